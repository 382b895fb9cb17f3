package queuetable

import (
	"slices"

	"mqfs/layout"
)

// Cursor reads a queue's entries in order. It reads further ahead the longer it is used.
type Cursor struct {
	View *View
	// At is the offset of the entry that Next returns. The caller may move it forward.
	At layout.QueueOffset

	raw  []byte
	from layout.QueueOffset // of raw
}

// Next returns the entry at At, and moves on.
func (c *Cursor) Next() (layout.Entry, error) {
	const minEntries, maxEntries = 16, 4096
	at := int(c.At-c.from) * layout.EntrySize
	if at >= len(c.raw) {
		size := min(max(2*len(c.raw), minEntries*layout.EntrySize), maxEntries*layout.EntrySize)
		c.raw, c.from, at = slices.Grow(c.raw[:0], size)[:size], c.At, 0
		if err := c.View.ReadEntries(c.raw, c.At); err != nil {
			c.raw = nil
			return layout.Entry{}, err
		}
	}
	c.At++
	return layout.ParseEntry(c.raw[at:]), nil
}
