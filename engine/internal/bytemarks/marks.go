// Package bytemarks keeps sparse marks that tie a queue's offsets to positions
// in the text of its bodies, so that the text can be sized and sought in without
// reading it. They can be rebuilt from the log, and a damaged one is passed over.
package bytemarks

import (
	"encoding/binary"
	"hash/crc32"

	"mqfs/engine/internal/segment"
	"mqfs/layout"
)

const (
	markSize = 20
	fileSize = 4096 * markSize

	// A seek reads at most about this much from the mark before it.
	messagesApart = 1024
	bytesApart    = 256 << 10
)

// Mark says where in the text a message starts.
type Mark struct {
	Offset   layout.QueueOffset
	Position int64
}

// Due reports whether the next mark belongs at m.
func (m Mark) Due(previous Mark) bool {
	return m.Offset-previous.Offset >= messagesApart || m.Position-previous.Position >= bytesApart
}

// Append appends the mark's stored form: both fields and their CRC-32.
func (m Mark) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(m.Offset))
	dst = binary.BigEndian.AppendUint64(dst, uint64(m.Position))
	return binary.BigEndian.AppendUint32(dst, crc32.ChecksumIEEE(dst[len(dst)-16:]))
}

// Range is the numbers of the marks that count, and the last of them.
type Range struct {
	First, Next int64
	Last        Mark
}

// Marks is one queue's marks. Reads may run concurrently with anything; the caller orders the calls that change it.
type Marks struct{ run segment.Run }

// New returns the marks in dir, which is made with the first mark.
func New(pool *segment.Pool, dir string) *Marks {
	return &Marks{segment.Run{Pool: pool, Dir: dir, FileSize: fileSize}}
}

// Write stores encoded marks from number n on, and returns the next number.
func (m *Marks) Write(marks []byte, n int64) (int64, error) {
	if err := m.run.WriteAt(marks, n*markSize); err != nil {
		return n, err
	}
	return n + int64(len(marks)/markSize), nil
}

// Place returns the file that holds mark n, and where in it.
func (m *Marks) Place(n int64) (path string, at int64) {
	return m.run.Path(n * markSize), n * markSize % fileSize
}

// At reads mark n, and reports whether it is sound.
func (m *Marks) At(n int64) (Mark, bool) {
	var b [markSize]byte
	if m.run.ReadAt(b[:], n*markSize) != nil {
		return Mark{}, false
	}
	mark := Mark{layout.QueueOffset(binary.BigEndian.Uint64(b[:])), int64(binary.BigEndian.Uint64(b[8:]))}
	return mark, binary.BigEndian.Uint32(b[16:]) == crc32.ChecksumIEEE(b[:16])
}

// Search returns the last sound mark that is not past and the first that is,
// with the number of the latter. Where there is none, it returns low or high.
func (m *Marks) Search(r Range, low, high Mark, past func(Mark) bool) (before, after Mark, n int64) {
	before, after, n = low, high, r.Next
	for from, to := r.First, r.Next; from < to; {
		middle := from + (to-from)/2
		i := middle
		mark, ok := m.At(i)
		for ; !ok && i+1 < to; i++ {
			mark, ok = m.At(i + 1)
		}
		switch {
		case !ok:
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
func (m *Marks) RemoveBefore(n int64) error { return m.run.RemoveBefore(n * markSize) }
