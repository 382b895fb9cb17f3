package view

import (
	"context"
	"hash/crc32"
	"slices"
	"sort"
	"sync"
	"unicode/utf8"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/layout"
)

const (
	// largeRecord is the size past which a message is read in chunks, where the back end allows it.
	largeRecord = 1 << 20
	// chunkSize is how much of such a body is checked and encoded at a time. Base64 needs a multiple of 3.
	chunkSize = 24 << 10
)

// A frame is a rendering of one message in a form that can be produced in chunks: a prefix, the encoded body and a suffix.
type frame struct {
	prefix, suffix []byte
	encode         func(dst, chunk []byte) []byte // nil leaves the bytes as they are
	wholeRunes     bool                           // a chunk must not end within a character
}

// largeText is a large message that stays in the store, so that any number of readers can pause in one at little cost.
// The message has been read whole once, which verified it and gave each chunk's position and checksum.
type largeText struct {
	frame
	records backend.Records
	record  layout.LogOffset
	chunks  []chunk // with one more, for the end
}

type chunk struct {
	inText   int64 // where it starts in the encoded body
	inRecord int32
	crc      uint32
}

type chunkBuffers struct{ raw, encoded []byte }

var chunkBufferPool = sync.Pool{New: func() any { return new(chunkBuffers) }}

// LargeText returns a text that reads a large item from the back end on demand, so that it need
// not stay in memory. It returns nil if the item is small, compressed or unpacked, or cannot be read that way.
func (r Rendering) LargeText(b backend.Reader, item *backend.Item) budget.Text {
	if item.Size() <= largeRecord || compressed(item) || item.Holder != nil || r.frame == nil || b.Capabilities().Records == nil {
		return nil
	}
	t := &largeText{frame: r.frame(item), records: b.Capabilities().Records, record: item.LogOffset()}
	raw := item.Bytes()
	at, end := layout.BodyBounds(raw)
	var size int64
	var encoded []byte
	for at < end {
		data := t.firstChunk(raw[at:end])
		t.chunks = append(t.chunks, chunk{size, int32(at), crc32.ChecksumIEEE(data)})
		at += len(data)
		size += int64(len(t.encodeChunk(&encoded, data)))
	}
	t.chunks = append(t.chunks, chunk{inText: size, inRecord: int32(end)})
	return t
}

func (f *frame) firstChunk(body []byte) []byte {
	if len(body) <= chunkSize {
		return body
	}
	for n := chunkSize; f.wholeRunes && n > chunkSize-utf8.UTFMax; n-- {
		if utf8.RuneStart(body[n]) {
			return body[:n]
		}
	}
	return body[:chunkSize]
}

// encodeChunk returns a chunk's text, which may lie in buf.
func (f *frame) encodeChunk(buf *[]byte, data []byte) []byte {
	if f.encode == nil {
		return data
	}
	*buf = f.encode((*buf)[:0], data)
	return *buf
}

func (t *largeText) bodyLen() int64 { return t.chunks[len(t.chunks)-1].inText }
func (t *largeText) Len() int64     { return int64(len(t.prefix)+len(t.suffix)) + t.bodyLen() }
func (*largeText) Close()           {}

func (t *largeText) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	n := copy(dst, t.prefix[min(off, int64(len(t.prefix))):])
	off = max(off-int64(len(t.prefix)), 0)
	if more := int(min(int64(len(dst)-n), t.bodyLen()-off)); more > 0 {
		if err := t.readBody(ctx, dst[n:n+more], off); err != nil {
			return 0, err
		}
		n += more
	} else if n > 0 { // the prefix has the keys, which must not outlast an erasure
		if err := t.records.ReadPart(ctx, t.record, 0, make([]byte, 1)); err != nil {
			return 0, err
		}
	}
	return n + copy(dst[n:], t.suffix[min(max(off-t.bodyLen(), 0), int64(len(t.suffix))):]), nil
}

// readBody fills dst from a position of the encoded body.
func (t *largeText) readBody(ctx context.Context, dst []byte, off int64) error {
	first := sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].inText > off }) - 1
	last := sort.Search(len(t.chunks), func(i int) bool { return t.chunks[i].inText >= off+int64(len(dst)) })
	buffers := chunkBufferPool.Get().(*chunkBuffers)
	defer chunkBufferPool.Put(buffers)
	size := int(t.chunks[last].inRecord - t.chunks[first].inRecord)
	buffers.raw = slices.Grow(buffers.raw[:0], size)
	raw := buffers.raw[:size]
	if err := t.records.ReadPart(ctx, t.record, int(t.chunks[first].inRecord), raw); err != nil {
		return err
	}
	for i := first; i < last; i++ {
		data := raw[:t.chunks[i+1].inRecord-t.chunks[i].inRecord]
		if raw = raw[len(data):]; crc32.ChecksumIEEE(data) != t.chunks[i].crc {
			return &backend.CorruptionError{File: "commitlog", Offset: int64(t.record), LogOffset: t.record, Cause: layout.ErrBodyCRC}
		}
		dst = dst[copy(dst, t.encodeChunk(&buffers.encoded, data)[max(off-t.chunks[i].inText, 0):]):]
	}
	return nil
}
