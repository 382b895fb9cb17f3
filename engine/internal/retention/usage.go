package retention

import (
	"container/heap"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// usage sums the sizes of a topic's records, by queue. It reads each entry once as it comes, and once as it goes.
type usage struct {
	files  *storedir.Files
	queues map[int32]*counted
}

// counted is the size of a queue's messages before next. It is too high if the queue has had more losses since.
type counted struct {
	next   layout.QueueOffset
	losses int64
	bytes  int64
}

func (u *usage) total() (bytes int64) {
	for _, c := range u.queues {
		bytes += c.bytes
	}
	return bytes
}

// excess returns by how much these queues, which are all that have messages, are over a limit.
func (u *usage) excess(queues []queuetable.View, limit int64) (int64, error) {
	if err := u.update(queues, false); err != nil || u.total() <= limit {
		return 0, err
	}
	err := u.update(queues, true)
	return u.total() - limit, err
}

// update counts the new messages. If it is to be exact, it starts over with the queues from which something else has deleted.
func (u *usage) update(queues []queuetable.View, exact bool) error {
	old := u.queues
	u.queues = make(map[int32]*counted, len(queues))
	for i := range queues {
		v := &queues[i]
		c, losses := old[v.ID], v.Info().Losses()
		if c == nil || c.next <= v.First || c.losses > losses || exact && c.losses != losses {
			c = &counted{next: v.First, losses: losses}
		}
		u.queues[v.ID] = c
		for cursor := (queuetable.Cursor{View: v, At: v.Gaps.Skip(c.next)}); cursor.At < v.Next; cursor.At = v.Gaps.Skip(cursor.At) {
			e, err := cursor.Next()
			if err != nil {
				return err
			}
			c.next, c.bytes = cursor.At, c.bytes+u.sizeOf(v, e)
		}
	}
	return nil
}

// sizeOf gives a damaged entry no size, or it could have the whole topic deleted.
func (u *usage) sizeOf(v *queuetable.View, e layout.Entry) int64 {
	const trusted = 16 << 10 // a larger size has to be confirmed by its record
	if !e.Valid() || e.LogOffset < v.Head || e.End() > v.LogEnd {
		return 0
	}
	if e.Size > trusted {
		if stored, _ := u.files.StoredAt(e); stored == 0 {
			return 0
		}
	}
	return int64(e.Size)
}

// take chooses the oldest messages that make up excess, and counts them as gone. The counts must be exact.
// If the deletion then fails, the losses differ, and the next pass starts over.
func (u *usage) take(queues []queuetable.View, excess int64) (spans []backend.Span, err error) {
	heads := make(oldestFirst, len(queues))
	for i := range queues {
		heads[i] = &head{cursor: queuetable.Cursor{View: &queues[i], At: queues[i].First}}
		if err := heads[i].advance(); err != nil {
			return nil, err
		}
	}
	all := append(oldestFirst(nil), heads...)
	for heap.Init(&heads); excess > 0 && len(heads) > 0; {
		h := heads[0]
		size := u.sizeOf(h.cursor.View, h.entry)
		h.first, h.bytes, excess = h.cursor.View.Gaps.Skip(h.cursor.At), h.bytes+size, excess-size
		if h.cursor.At = h.first; h.first >= h.cursor.View.Next {
			heap.Pop(&heads)
		} else if err := h.advance(); err != nil {
			return nil, err
		} else if len(heads) > 1 {
			heap.Fix(&heads, 0)
		}
	}
	for _, h := range all {
		if v := h.cursor.View; h.first > 0 {
			c := u.queues[v.ID]
			c.bytes, c.losses = c.bytes-h.bytes, c.losses+lostBefore(v, h.first)
			spans = append(spans, frontOf(v, h.first))
		}
	}
	return spans, nil
}

// head is a queue's oldest message that has not been chosen.
type head struct {
	cursor queuetable.Cursor
	entry  layout.Entry
	first  layout.QueueOffset // those before it are chosen; 0 if none is
	bytes  int64              // their size
}

func (h *head) advance() (err error) {
	h.entry, err = h.cursor.Next()
	return err
}

// oldestFirst implements heap.Interface.
type oldestFirst []*head

func (o oldestFirst) Len() int           { return len(o) }
func (o oldestFirst) Less(i, j int) bool { return o[i].entry.LogOffset < o[j].entry.LogOffset }
func (o oldestFirst) Swap(i, j int)      { o[i], o[j] = o[j], o[i] }
func (o *oldestFirst) Push(h any)        { *o = append(*o, h.(*head)) }

func (o *oldestFirst) Pop() any {
	*o = (*o)[:len(*o)-1]
	return nil
}
