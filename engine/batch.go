package engine

import (
	"slices"

	"mqfs/layout"
)

const defaultBatchLimit = 256 << 10

func (b *Batch) limit() int {
	if b.Limit > 0 {
		return b.Limit
	}
	return defaultBatchLimit
}

// reset empties the batch, and lets go of memory that one large message needed.
func (b *Batch) reset() {
	if cap(b.data) > 4*max(b.limit(), defaultBatchLimit) {
		clear(b.Items[:cap(b.Items)])
		b.data = nil
	}
	b.Items, b.data = b.Items[:0], b.data[:0]
}

// full reports whether a record of n bytes must wait for the next call.
func (b *Batch) full(n int) bool { return len(b.data) > 0 && len(b.data)+n > b.limit() }

// extend returns room for n more bytes. Earlier items keep their memory if it has to move.
func (b *Batch) extend(n int) []byte {
	start := len(b.data)
	b.data = slices.Grow(b.data, n)[:start+n]
	return b.data[start:]
}

// keep adds a copy of a record.
func (b *Batch) keep(r layout.Record) {
	raw := b.extend(int(r.Size()))
	copy(raw, r.Bytes())
	r, _ = layout.ParseRecord(raw) // it has been parsed before
	b.Items = append(b.Items, Item{Record: r})
}
