package runs

import (
	"iter"
	"slices"
)

// A Cursor goes through sorted entries, of a run or in memory.
type Cursor struct {
	run   *Run
	next  int64   // in the run, the entry after those of rest
	rest  []Entry // what has been read, and not passed
	space []Entry
	err   error
}

// From returns a cursor that has passed that many entries.
func (r *Run) From(passed int64) *Cursor { return &Cursor{run: r, next: passed} }

// Over returns a cursor over sorted entries in memory.
func Over(entries []Entry) *Cursor { return &Cursor{rest: entries} }

// Peek returns the next entry. There is none at the end, or after an error.
func (c *Cursor) Peek() (Entry, bool) {
	if len(c.rest) == 0 && !c.fill() {
		return Entry{}, false
	}
	return c.rest[0], true
}

func (c *Cursor) fill() bool {
	if c.run == nil || c.next >= c.run.Entries || c.err != nil {
		return false
	}
	b := blocks.Get().(*block)
	defer blocks.Put(b)
	var n int
	if n, c.err = c.run.read(c.next/perBlock, b); c.err != nil {
		return false
	}
	c.space = slices.Grow(c.space[:0], perBlock)
	for i := int(c.next % perBlock); i < n; i++ {
		c.space = append(c.space, b.at(i))
	}
	c.rest, c.next = c.space, c.next+int64(len(c.space))
	return true
}

// Pass moves past the entry that Peek has returned.
func (c *Cursor) Pass() { c.rest = c.rest[1:] }

// Passed returns what to give From, to go on from here.
func (c *Cursor) Passed() int64 { return c.next - int64(len(c.rest)) }

// Cursors are read as one. They go from the oldest entries to the newest.
type Cursors []*Cursor

// Merged yields the entries in order, and of those with one key only the newest. It stops early at an error.
func (all Cursors) Merged() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for {
			var least Entry
			var found bool
			for _, c := range all {
				if e, ok := c.Peek(); ok && (!found || e.Compare(least.Key) <= 0) {
					least, found = e, true
				} else if c.err != nil {
					return
				}
			}
			if !found || !yield(least) {
				return
			}
			for _, c := range all {
				if len(c.rest) > 0 && c.rest[0].Key == least.Key {
					c.Pass()
				}
			}
		}
	}
}

// Err returns the error at which a cursor has stopped.
func (all Cursors) Err() error {
	for _, c := range all {
		if c.err != nil {
			return c.err
		}
	}
	return nil
}
