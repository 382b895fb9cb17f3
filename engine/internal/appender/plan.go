package appender

import (
	"net/netip"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// A planner cuts an append into chunks, and gives each message its place in the log and in its queue.
// Places depend only on lengths, so a chunk can be encoded before the one in front of it has been written.
type planner struct {
	files *storedir.Files
	table *queuetable.Table
	host  netip.AddrPort
	// segmentFill is how much a segment holds when it ends.
	segmentFill int64

	queue *queuetable.Queue // of the messages, unless there are ids
	msgs  []backend.Message // those that have no place yet
	ids   []int
	// refusal says why the first of msgs cannot be stored.
	refusal error

	at, segment layout.LogOffset
	stored      int64
	ends        []queueEnd // by the queue's id
	plans       uint64     // counts the calls of begin
}

// A queueEnd is the next offset of a queue. It holds only in the plan that has set it.
type queueEnd struct {
	next layout.QueueOffset
	plan uint64
}

// begin starts a plan at the end of the log. It covers no more than that segment.
func (p *planner) begin(q *queuetable.Queue, msgs []backend.Message, ids []int) {
	p.table.Read(func(s *queuetable.State) { p.at, p.stored = s.End, s.LastStored })
	p.queue, p.msgs, p.ids, p.refusal, p.segment = q, msgs, ids, nil, p.files.Log.Base(p.at)
	p.plans++
}

// fill gives a chunk the next messages. It returns false at their end, at the segment's, and at a refusal.
func (p *planner) fill(c *chunk) bool {
	if len(p.msgs) == 0 || p.refusal != nil || int64(p.at-p.segment) >= p.segmentFill {
		return false
	}
	p.stored = max(p.stored, p.files.Now().UnixMilli()) // store times never go back
	c.topic, c.at, c.places = p.queue.Topic, p.at, c.places[:0]
	c.header = layout.Header{Stored: p.stored, StoreHost: p.host, BornHost: netip.AddrPortFrom(p.host.Addr(), layout.SealedPort)}
	room := int(p.files.Log.SegmentEnd(p.segment)-p.at) - layout.PrefixSize
	var total, overhead int
	var maxBody int64
	var end *queueEnd
	for n, id := 0, p.queue.ID; n < len(p.msgs) && total < chunkSize; n++ {
		m := &p.msgs[n]
		if n == 0 || !sameProperties(m, &p.msgs[n-1]) {
			if p.refusal = checkProperties(m.Properties); p.refusal != nil {
				break
			}
			overhead, maxBody = layout.SealedSize(&c.header, c.topic.Name, m.Properties), p.files.MaxBody(c.topic.Name, len(m.Properties))
		}
		if int64(len(m.Body)) > maxBody {
			p.refusal = backend.Errorf(backend.ErrTooLarge, "a message of %d bytes is past this store's limit of %d; raise --max-message-size or --segment-size",
				len(m.Body), max(maxBody, 0))
			break
		}
		size := overhead + len(m.Body)
		if total+size > room {
			break
		}
		if len(p.ids) > 0 {
			id, end = int32(p.ids[n]), nil
		}
		if end == nil {
			end = p.endOf(id)
		}
		c.places = append(c.places, place{offset: end.next, queue: id, size: int32(size)})
		end.next++
		total += size
	}
	n := len(c.places)
	c.msgs, p.msgs, p.ids = p.msgs[:n], p.msgs[n:], p.ids[min(n, len(p.ids)):]
	p.at += layout.LogOffset(total)
	return n > 0
}

func (p *planner) endOf(id int32) *queueEnd {
	if lacking := int(id) + 1 - len(p.ends); lacking > 0 {
		p.ends = slices.Grow(p.ends, lacking)[:id+1]
	}
	end := &p.ends[id]
	if end.plan != p.plans {
		p.table.Read(func(*queuetable.State) { *end = queueEnd{p.queue.Topic.Queues[id].Next, p.plans} })
	}
	return end
}

// sameProperties reports whether two messages share the very same bytes for them, as the lines of one write do.
func sameProperties(a, b *backend.Message) bool {
	return len(a.Properties) == len(b.Properties) && (len(a.Properties) == 0 || &a.Properties[0] == &b.Properties[0])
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
