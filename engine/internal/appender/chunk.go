package appender

import (
	"cmp"
	"net/netip"
	"slices"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// chunkSize keeps a write to the log within the processor's cache, yet takes what cat sends of short lines whole.
const chunkSize = 384 << 10

// chunk is the records, entries and keys of one write to the log. Its memory is reused.
type chunk struct {
	files *storedir.Files
	table *queuetable.Table
	host  netip.AddrPort

	records []byte
	keys    storedir.Keys
	queues  []*queuetable.Dispatch // one for each queue that has messages; those past its length are spare
	byID    []*queuetable.Dispatch

	template layout.Template
	sizer    render.Sizer
	hashes   []int32
}

// encode fills the chunk with the first n messages, for the log offset at. It stops when the
// chunk or the segment is full, or with an error at a message that cannot be stored.
func (c *chunk) encode(q *queuetable.Queue, msgs []backend.Message, ids []int, at layout.LogOffset, stored int64) (n int, err error) {
	c.reset()
	topic := q.Topic.Name
	room := int(c.files.Log.SegmentEnd(at)-at) - layout.PrefixSize
	header := layout.Header{Stored: stored, StoreHost: c.host, BornHost: netip.AddrPortFrom(c.host.Addr(), layout.SealedPort)}
	var maxBody, tagCode int64
	var d *queuetable.Dispatch
	for ; n < len(msgs) && len(c.records) < chunkSize; n++ {
		m, id := &msgs[n], q.ID
		if len(ids) > 0 {
			id = int32(ids[n])
		}
		if n == 0 || id != header.QueueID || !sameHeader(m, &msgs[n-1]) {
			if err := checkProperties(m.Properties); err != nil {
				return n, err
			}
			header.QueueID, header.Born = id, cmp.Or(m.Born, stored)
			c.template.Reset(header, topic, m.Properties)
			maxBody, tagCode = c.files.MaxBody(topic, len(m.Properties)), layout.TagCode(m.Properties.Tag())
			c.sizer.Reset(&header, topic, m.Properties, tagCode)
			c.hashes = c.files.AppendHashes(c.hashes[:0], []byte(topic), m.Properties)
		}
		if int64(len(m.Body)) > maxBody {
			return n, backend.Errorf(backend.ErrTooLarge, "a message of %d bytes is past this store's limit of %d; raise --max-message-size or --segment-size",
				len(m.Body), max(maxBody, 0))
		}
		size := c.template.Size(len(m.Body))
		if len(c.records)+size > room {
			break
		}
		if d == nil || d.Queue.ID != id {
			d = c.dispatchFor(q.Topic, id)
		}
		here := at + layout.LogOffset(len(c.records))
		c.records = c.template.Append(c.records, m.Body, d.Next, here)
		if d.Sized() {
			d.Tally.Add(d.Next, c.sizer.Message(m.Body, d.Next, here, size))
		}
		d.Add(layout.Entry{LogOffset: here, Size: int32(size), TagCode: tagCode}, stored, render.LineSize(m.Body))
		c.keys.Add(c.hashes, here, stored)
	}
	return n, nil
}

func (c *chunk) reset() {
	for _, d := range c.queues {
		c.byID[d.Queue.ID], d.Queue = nil, nil
	}
	c.records, c.keys, c.queues = c.records[:0], c.keys[:0], c.queues[:0]
}

// dispatchFor returns the dispatch of one of a topic's queues, which it begins if the chunk has none yet.
func (c *chunk) dispatchFor(t *queuetable.Topic, id int32) *queuetable.Dispatch {
	if lacking := int(id) + 1 - len(c.byID); lacking > 0 {
		c.byID = append(c.byID, make([]*queuetable.Dispatch, lacking)...)
	}
	if c.byID[id] == nil {
		n := len(c.queues)
		if c.queues = slices.Grow(c.queues, 1)[:n+1]; c.queues[n] == nil {
			c.queues[n] = new(queuetable.Dispatch)
		}
		c.byID[id] = c.queues[n]
		c.table.Read(func(*queuetable.State) { c.byID[id].Begin(t.Queues[id]) })
	}
	return c.byID[id]
}

func (c *chunk) reserveEntries() error {
	for _, d := range c.queues {
		if err := d.Reserve(); err != nil {
			return err
		}
	}
	return nil
}

// sameHeader reports whether two messages share all but their bodies, so that one template encodes both.
func sameHeader(a, b *backend.Message) bool {
	return a.Born == b.Born && len(a.Properties) == len(b.Properties) &&
		(len(a.Properties) == 0 || &a.Properties[0] == &b.Properties[0])
}

func checkProperties(p layout.Properties) error {
	switch {
	case len(p) > layout.MaxProperties:
		return backend.Errorf(backend.ErrTooLarge, "a message's keys, tag and properties take %d bytes, and the limit is %d", len(p), layout.MaxProperties)
	case !p.Closed():
		return backend.Errorf(backend.ErrInvalid, "a message's properties must be built by Properties.Append")
	}
	return nil
}
