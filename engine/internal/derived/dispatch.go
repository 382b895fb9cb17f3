package derived

import (
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// pending is what has been read from the log and not yet written. Writing many entries at once spares a store with many queues a write for each.
type pending struct {
	queues  []*Queue
	entries int
	keys    storedir.Keys
	scratch []layout.Entry
	err     error // of a write that could not wait
}

// maxPendingKeys take 1.5 MB.
const maxPendingKeys = 64 << 10

// maxEntries allows for about a block in each queue, within 2.5 to 15 MB.
func (p *pending) maxEntries() int { return min(max(200*len(p.queues), 128<<10), 768<<10) }

// add takes in a record.
func (c *Cache) add(r layout.Record, indexed layout.LogOffset) {
	p := &c.pending
	p.scratch = r.AppendEntries(p.scratch[:0])
	c.Last, c.LastStored = p.scratch[0], r.Stored()
	if c.own != nil && r.LogOffset() >= indexed {
		p.keys = c.store.AppendKeys(p.keys, r)
	}
	if c.own != nil {
		p.keys = c.store.AppendInnerKeys(p.keys, r)
	}
	if !r.SysFlag().Queued() {
		return
	}
	q := c.queueOf(r)
	if q != nil && r.QueueOffset() == 0 && !q.Empty() && !q.Deleted {
		c.remake(string(r.Topic()), q.Last.LogOffset, r.LogOffset())
	}
	if q != nil && c.enqueue(q, r.QueueOffset(), r, p.scratch) {
		q.Batched = q.Batched || r.SysFlag().Batch()
	} else if len(c.Misplaced) < maxDamage && !r.Placeholder() {
		c.Misplaced = append(c.Misplaced, r.LogOffset())
	}
	for name, offset := range r.LightQueues() {
		if q := c.queue(name, 0); !q.Repeats(r, offset) {
			c.enqueue(q, offset, r, p.scratch[:1])
		}
	}
}

// queueOf returns a record's queue, or nil if it names none that there can be.
func (c *Cache) queueOf(r layout.Record) *Queue {
	id, queues := r.QueueID(), c.Topics[string(r.Topic())]
	switch {
	case !queuetable.PlausiblePlace(r, len(queues)):
		return nil
	case int(id) < len(queues) && queues[id].Next > 0:
		return queues[id] // with no copy of the topic's name
	case !queuetable.ValidName(string(r.Topic())):
		return nil
	}
	return c.queue(string(r.Topic()), id)
}

// enqueue puts a record's entries at an offset of a queue, unless they cannot lie there.
func (c *Cache) enqueue(q *Queue, offset layout.QueueOffset, r layout.Record, entries []layout.Entry) bool {
	if offset != q.Next {
		c.write(q) // its pending entries have to be consecutive
		at := q.Position
		if offset == 0 || q.Deleted || q.Empty() {
			at = queuetable.Position{}
		}
		if !at.Reach(offset, r.LogOffset(), c.Start, 0) {
			return false
		}
		q.Position = at
	}
	if c.own != nil && len(q.pending) == 0 {
		c.pending.queues = append(c.pending.queues, q)
	}
	for _, e := range entries {
		if q.Add(e, r.Stored(), 0); c.own != nil {
			q.pending = e.Append(q.pending)
		}
	}
	q.Deleted, c.pending.entries = false, c.pending.entries+len(entries)
	return true
}

// remake is for a topic of which one queue has started again from offset 0. A broker leaves no other sign in its log
// that it has deleted a topic. That queue's last message is from before then, so any queue that began earlier is too.
func (c *Cache) remake(topic string, last, at layout.LogOffset) {
	c.Remade[topic] = at
	for _, q := range c.Topics[topic] {
		q.Deleted = q.Deleted || q.Head <= last
	}
}

// writeError is a failure of the cache's disk.
type writeError struct{ error }

func (e writeError) Unwrap() error { return e.error }

func (c *Cache) write(q *Queue) {
	if n := len(q.pending) / layout.EntrySize; n > 0 && c.pending.err == nil {
		c.pending.err = q.entries.Write(q.pending, q.Next-layout.QueueOffset(n))
	}
	q.pending = nil // or each queue would keep the most that it ever needed
}

// flush writes what is pending: all of it, or only what has grown to its limit.
func (c *Cache) flush(all bool) error {
	p := &c.pending
	if all || p.entries >= p.maxEntries() {
		for _, q := range p.queues {
			c.write(q)
		}
		p.queues, p.entries = p.queues[:0], 0
	}
	if p.err == nil && len(p.keys) > 0 && (all || len(p.keys) >= maxPendingKeys) {
		if p.err = c.own.ReserveKeys(p.keys); p.err == nil {
			_, p.err = c.own.AddKeys(p.keys)
		}
		p.keys = p.keys[:0]
	}
	if p.err != nil {
		return writeError{p.err}
	}
	return nil
}
