package sweep

import (
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// fate is what a sweep does with a record.
type fate uint8

const (
	keep    fate = iota
	pad          // it leaves no trace
	replace      // it leaves a placeholder
)

// fates judges records by copies of the table's queues, which hold as long as nothing is deleted.
type fates struct {
	table  *queuetable.Table
	topics map[string]*topicCopy
}

type topicCopy struct {
	since  layout.LogOffset
	live   *queuetable.Topic // nil if it has been deleted
	queues map[int32]*queuetable.Queue
}

// of keeps whatever it cannot account for.
func (f *fates) of(r layout.Record) fate {
	t := f.topic(r.Topic())
	switch {
	case t.live == nil && (string(r.Topic()) == layout.PaddingTopic || queuetable.ValidName(string(r.Topic()))), r.LogOffset() < t.since:
		return pad
	case t.live == nil || !r.SysFlag().Queued():
		return keep
	}
	switch q, offset := f.queue(t, r.QueueID()), r.QueueOffset(); {
	case q == nil || offset < 0:
		return keep
	case offset < q.Front.Padded:
		return pad
	case !r.Placeholder() && (offset < q.First || q.Gaps.Has(offset)):
		return replace
	}
	return keep
}

func (f *fates) topic(name []byte) *topicCopy {
	t := f.topics[string(name)]
	if t == nil {
		t = &topicCopy{queues: map[int32]*queuetable.Queue{}}
		f.table.Read(func(s *queuetable.State) {
			if t.live = s.Topics[string(name)]; t.live != nil {
				t.since = t.live.Since
			}
		})
		f.topics[string(name)] = t
	}
	return t
}

func (f *fates) queue(t *topicCopy, id int32) *queuetable.Queue {
	q := t.queues[id]
	if q == nil {
		f.table.Read(func(*queuetable.State) {
			if id >= 0 && int(id) < len(t.live.Queues) {
				q = new(*t.live.Queues[id])
			}
		})
		t.queues[id] = q
	}
	return q
}
