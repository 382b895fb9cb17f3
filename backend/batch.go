package backend

import (
	"slices"
	"unsafe"

	"mqfs/layout"
)

const (
	defaultBatchLimit = 256 << 10
	largeRecord       = 1 << 20
)

// Batch receives messages. Each call that fills it overwrites what it held, and reuses its memory.
type Batch struct {
	Items []Item
	// Limit is about how many bytes of records one call may read; 0 means 256 KiB.
	// A call that has any message to give reads at least one.
	Limit int
	// SkipBodies lets Read and Get give a long message with an empty body, for a caller that needs only
	// its other fields. Such an item has not been checked against its checksum, and is alone in the batch.
	SkipBodies bool
	// Skipped is the length of the stored body that the last call left out, or 0.
	Skipped int
	// Admit, if set, is called before more than 1 MiB is taken for one record. Its error fails the call.
	Admit func(size int) error

	data []byte // what Items borrow
}

// Memory returns about how many bytes the batch holds.
func (b *Batch) Memory() int { return cap(b.data) + cap(b.Items)*int(unsafe.Sizeof(Item{})) }

// The remaining methods are for a back end that fills the batch.

// Reset empties the batch, and frees the memory that one large message needed.
func (b *Batch) Reset() {
	if cap(b.data) > 4*max(b.Capacity(), defaultBatchLimit) {
		clear(b.Items[:cap(b.Items)])
		b.data = nil
	}
	b.Items, b.data, b.Skipped = b.Items[:0], b.data[:0], 0
}

// Capacity returns Limit, or its default.
func (b *Batch) Capacity() int {
	if b.Limit > 0 {
		return b.Limit
	}
	return defaultBatchLimit
}

// Size returns how many bytes of records the batch has.
func (b *Batch) Size() int { return len(b.data) }

// Full reports whether a record of n bytes must wait for the next call.
func (b *Batch) Full(n int) bool {
	return b.Skipped > 0 || len(b.data) > 0 && len(b.data)+n > b.Capacity()
}

// Reserve asks Admit before a large record is read.
func (b *Batch) Reserve(size int) error {
	if b.Admit == nil || size <= largeRecord {
		return nil
	}
	return b.Admit(size)
}

// Extend returns room for n more bytes. Earlier items stay valid.
func (b *Batch) Extend(n int) []byte {
	start := len(b.data)
	b.data = slices.Grow(b.data, n)[:start+n]
	return b.data[start:]
}

// Shrink gives back the last n bytes that Extend returned.
func (b *Batch) Shrink(n int) { b.data = b.data[:len(b.data)-n] }

// Add appends a copy of a record.
func (b *Batch) Add(r layout.Record) {
	raw := b.Extend(int(r.Size()))
	copy(raw, r.Bytes())
	r, _ = layout.ParseRecord(raw) // it has been parsed before
	b.Items = append(b.Items, Item{Record: r})
}

// MatchesItem is Matches, but a message also answers to the UNIQ_KEY of its batch record, which is the id that its producer was told.
func (q KeyQuery) MatchesItem(item Item) bool {
	return q.Matches(item.Record) || q.Unique && item.Holder != nil && q.Matches(*item.Holder)
}
