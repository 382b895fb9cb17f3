// Package bytemarks keeps a sparse index from a queue's offsets to byte positions in its text.
// The text is the queue's message bodies one after another, as the file "messages" shows them.
// With the index, a reader can seek in the text without reading all that comes before.
//
// A mark is one pair of offset and position. Marks are numbered from 0 and stored in that order,
// in which both fields grow. A size mark is the same for the queue as JSON and as rows. The files are mqfs's own; RocketMQ has nothing like them.
//
// The files do not say which marks count. The caller keeps that as a [Span], which it extends
// only after Write has returned, and saves only after it has synced the pool. Marks can be
// rebuilt from the log. Each has a checksum, and Search skips one that fails it.
package bytemarks

import (
	"encoding/binary"
	"hash/crc32"

	"mqfs/backend/render"
	"mqfs/engine/internal/segment"
	"mqfs/layout"
)

const (
	markSize     = 20
	sizeMarkSize = 28
	marksPerFile = 4096

	// These bound, roughly, how much a seek has to read after the nearest mark.
	maxMessagesApart = 1024
	maxBytesApart    = 256 << 10
)

// Mark says where in the text a message starts.
type Mark struct {
	Offset   layout.QueueOffset
	Position int64
}

// Due reports whether m is far enough from the previous mark to be stored as the next.
func (m Mark) Due(previous Mark) bool {
	return m.Offset-previous.Offset >= maxMessagesApart || m.Position-previous.Position >= maxBytesApart
}

// Append appends the mark's stored form: both fields and their CRC-32.
func (m Mark) Append(dst []byte) []byte { return appendFields(dst, int64(m.Offset), m.Position) }

func (Mark) size() int64 { return markSize }

func (Mark) parse(b []byte) Mark { return Mark{layout.QueueOffset(field(b, 0)), field(b, 1)} }

// SizeMark says where a message starts in the queue's JSON, and among its rows.
type SizeMark struct {
	Offset layout.QueueOffset
	render.Sizes
}

// Due is Mark.Due. The fields around a body fill JSON about twice as fast as the text.
func (m SizeMark) Due(previous SizeMark) bool {
	return m.Offset-previous.Offset >= maxMessagesApart || m.JSON-previous.JSON >= 2*maxBytesApart
}

// In returns the mark in one of its two forms.
func (m SizeMark) In(f render.Form) Mark { return Mark{m.Offset, m.Of(f)} }

// Append appends the mark's stored form: its fields and their CRC-32.
func (m SizeMark) Append(dst []byte) []byte {
	return appendFields(dst, int64(m.Offset), m.JSON, m.Rows)
}

func (SizeMark) size() int64 { return sizeMarkSize }

func (SizeMark) parse(b []byte) SizeMark {
	return SizeMark{layout.QueueOffset(field(b, 0)), render.Sizes{JSON: field(b, 1), Rows: field(b, 2)}}
}

func appendFields(dst []byte, fields ...int64) []byte {
	start := len(dst)
	for _, f := range fields {
		dst = binary.BigEndian.AppendUint64(dst, uint64(f))
	}
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

func field(b []byte, i int) int64 { return int64(binary.BigEndian.Uint64(b[8*i:])) }

// kind is one of the two types of mark.
type kind[M any] interface {
	Mark | SizeMark
	size() int64
	parse(b []byte) M
}

// Span says which marks count: those numbered from First up to Next, of which Last is the newest.
type Span[M kind[M]] struct {
	First, Next int64
	Last        M
}

// Files is one queue's marks of one kind. Reads may run concurrently with anything. The caller serialises the calls that change it.
type Files[M kind[M]] struct {
	run  segment.Run
	size int64 // of a mark
}

// New returns the marks in dir, which is created with the first mark.
func New[M kind[M]](pool *segment.Pool, dir string) *Files[M] {
	var m M
	return &Files[M]{segment.Run{Pool: pool, Dir: dir, FileSize: marksPerFile * m.size()}, m.size()}
}

// Write stores encoded marks from number n on, and returns the next number.
func (m *Files[M]) Write(marks []byte, n int64) (int64, error) {
	if err := m.run.WriteAt(marks, n*m.size); err != nil {
		return n, err
	}
	return n + int64(len(marks))/m.size, nil
}

// Locate returns the file that holds mark n, and where in it.
func (m *Files[M]) Locate(n int64) (path string, at int64) {
	return m.run.Path(n * m.size), n % marksPerFile * m.size
}

// At reads mark n, and reports whether it could be read and matches its checksum.
func (m *Files[M]) At(n int64) (mark M, sound bool) {
	b := make([]byte, m.size)
	if m.run.ReadAt(b, n*m.size) != nil {
		return mark, false
	}
	fields := b[:len(b)-crc32.Size]
	return mark.parse(fields), binary.BigEndian.Uint32(b[len(fields):]) == crc32.ChecksumIEEE(fields)
}

// Search bisects the marks in r by past, which must be false for a prefix of them and true for the rest.
// It returns the last mark for which past is false, or low, and the first for which it is true, or high.
// n is the number of the latter, or r.Next. Damaged marks are skipped.
func (m *Files[M]) Search(r Span[M], low, high M, past func(M) bool) (before, after M, n int64) {
	return m.SearchAmong(r, low, high, func(M) bool { return true }, past)
}

// SearchAmong is Search that also skips the marks that are not usable.
func (m *Files[M]) SearchAmong(r Span[M], low, high M, usable, past func(M) bool) (before, after M, n int64) {
	at := func(n int64) (M, bool) {
		mark, sound := m.At(n)
		return mark, sound && usable(mark)
	}
	before, after, n = low, high, r.Next
	for from, to := r.First, r.Next; from < to; {
		middle := from + (to-from)/2
		i := middle
		mark, ok := at(i)
		for ; !ok && i+1 < to; i++ {
			mark, ok = at(i + 1)
		}
		switch {
		case !ok: // the whole upper half is damaged
			to = middle
		case past(mark):
			after, n, to = mark, i, middle
		default:
			before, from = mark, i+1
		}
	}
	return before, after, n
}

// RemoveBefore removes the files that hold only marks before number n.
func (m *Files[M]) RemoveBefore(n int64) error {
	if n < marksPerFile {
		return nil
	}
	return m.run.RemoveBefore(n * m.size)
}
