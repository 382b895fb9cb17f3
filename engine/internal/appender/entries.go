package appender

import (
	"slices"

	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// entries is what one chunk adds to its queues. Its memory is reused.
type entries struct {
	queues []*queuetable.Dispatch // one for each queue that has messages; those past its length are spare
	byID   []*queuetable.Dispatch
}

// gather takes the entries of a chunk. All the chunks before it must have been published.
func (e *entries) gather(table *queuetable.Table, c *chunk) {
	for _, d := range e.queues {
		e.byID[d.Queue.ID], d.Queue = nil, nil
	}
	e.queues = e.queues[:0]
	var d *queuetable.Dispatch
	at := c.at
	for n, p := range c.places {
		if d == nil || d.Queue.ID != p.queue {
			d = e.dispatchFor(table, c.topic, p.queue)
		}
		m := &c.measures[n]
		if d.Sized() {
			d.Tally.Add(d.Next, m.sizes)
		}
		d.Add(layout.Entry{LogOffset: at, Size: p.size, TagCode: m.tagCode}, c.header.Stored, m.line)
		at += layout.LogOffset(p.size)
	}
}

// dispatchFor returns the dispatch of one of a topic's queues, which it begins if there is none yet.
func (e *entries) dispatchFor(table *queuetable.Table, t *queuetable.Topic, id int32) *queuetable.Dispatch {
	if lacking := int(id) + 1 - len(e.byID); lacking > 0 {
		e.byID = append(e.byID, make([]*queuetable.Dispatch, lacking)...)
	}
	if e.byID[id] == nil {
		n := len(e.queues)
		if e.queues = slices.Grow(e.queues, 1)[:n+1]; e.queues[n] == nil {
			e.queues[n] = new(queuetable.Dispatch)
		}
		e.byID[id] = e.queues[n]
		table.Read(func(*queuetable.State) { e.byID[id].Begin(t.Queues[id]) })
	}
	return e.byID[id]
}

func (e *entries) reserve() error {
	for _, d := range e.queues {
		if err := d.Reserve(); err != nil {
			return err
		}
	}
	return nil
}
