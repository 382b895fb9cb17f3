package schedule

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

// A step delivers about this much to a topic, and then lets the others have their turn.
const (
	stepMessages = 4096
	stepBytes    = 2 << 20
)

// A pick is a message that an index has chosen.
type pick struct {
	queue int32
	key   runs.Key
	end   layout.QueueOffset // of the index then
}

func (p *plan) placeOf(m pick) Place { return Place{p.indexes[m.queue].queue, offsetOf(m.key)} }

// pick returns a plan's soonest messages, in order. within bounds how long they may still have to wait, in milliseconds. It needs mu.
func (s *Schedule) pick(p *plan, now clocks, within int64, limit int) (picks []pick, _ error) {
	for i := range p.indexes {
		x := &p.indexes[i]
		if x.waiting == nil { // it has been reset since it was sorted
			return nil, nil
		}
		all, most := x.cursors(0), len(picks)+limit
		for key := range x.soonest(all) {
			if dueOf(key)-now[i] > within || len(picks) == most {
				break
			}
			picks = append(picks, pick{int32(i), key, x.end})
		}
		if err := all.Err(); err != nil {
			s.resetIfDamaged(p, err)
			return nil, err
		}
	}
	slices.SortStableFunc(picks, func(a, b pick) int { return cmp.Compare(dueOf(a.key)-now[a.queue], dueOf(b.key)-now[b.queue]) })
	return picks[:min(len(picks), limit)], nil
}

// readPicks visits the picks in order until visit returns false. A message that has been deleted has no record.
func readPicks(ctx context.Context, b backend.Reader, p *plan, picks []pick, batch *backend.Batch, visit func(pick, *backend.Item) bool) error {
	for len(picks) > 0 {
		first, n := p.placeOf(picks[0]), 1
		for n < len(picks) && picks[n].queue == picks[0].queue && picks[n].key.Low == picks[0].key.Low+int64(n) {
			n++
		}
		next, err := b.Read(ctx, backend.Span{Queue: first.Queue, Epoch: p.epoch, From: first.Offset, To: first.Offset + layout.QueueOffset(n)}, batch)
		if err != nil && !errors.Is(err, backend.ErrGone) {
			return err
		}
		items := batch.Items
		for range max(next-first.Offset, 1) {
			var item *backend.Item
			if len(items) > 0 && items[0].QueueOffset() == offsetOf(picks[0].key) {
				item, items = &items[0], items[1:]
			}
			if !visit(picks[0], item) {
				return nil
			}
			picks = picks[1:]
		}
	}
	return nil
}

// A parcel is a picked message, ready to join its topic.
type parcel struct {
	pick
	message *backend.Message // nil if it has been deleted
	to      int              // the queue
}

func (m pick) mark(epoch backend.Epoch) waiting.Mark {
	return waiting.Mark{Epoch: epoch, Queue: m.queue, Offset: offsetOf(m.key), Due: dueOf(m.key), End: m.end}
}

// deliver appends the soonest of an armed plan's due messages. They are read first, so that producers do not wait for that.
func (s *Schedule) deliver(ctx context.Context, p *plan, now clocks) error {
	queues, err := s.ownQueues(ctx, p)
	if err != nil {
		return err
	}
	s.mu.Lock()
	picks, err := s.pick(p, now, 0, stepMessages)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	var parcels []parcel
	var size int
	unread := readPicks(ctx, s.config.Backend, p, picks, new(backend.Batch), func(m pick, item *backend.Item) bool {
		next := parcel{pick: m}
		if item != nil {
			due, _ := waiting.DueOf(item.Properties())
			body := item.StoredBody()
			copied := append(make([]byte, 0, len(body)+len(item.Properties())+waiting.Room/2), body...)
			properties := m.mark(p.epoch).AppendTo(waiting.Unwrap(copied[len(body):], item.Properties()))
			next.message, next.to = &backend.Message{Body: copied, Properties: properties, Born: item.Born()}, int(due.Queue)%len(queues)
			size += int(item.Size())
		}
		parcels = append(parcels, next)
		return size < stepBytes
	})
	return errors.Join(s.append(ctx, p, queues[0], parcels), unread)
}

// append stores parcels in a topic, and notes that in the same hold of mu, so that Settle sees all or nothing.
func (s *Schedule) append(ctx context.Context, p *plan, topic backend.QueueInfo, parcels []parcel) error {
	defer s.config.Producer.LockTopic(topic.Topic)()
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.indexes[0].waiting == nil || p.indexes[1].waiting == nil { // the plan has been reset or deleted meanwhile
		return nil
	}
	var messages []backend.Message
	var queues []int
	for i := range parcels {
		m := &parcels[i]
		if p.held[p.placeOf(m.pick)] > 0 { // those behind it wait, in case the cancelling fails
			parcels = parcels[:i]
			break
		}
		if !p.indexes[m.queue].waits(m.key) {
			m.message = nil
		}
		if m.message != nil {
			messages, queues = append(messages, *m.message), append(queues, m.to)
		}
	}
	stored, err := s.config.Backend.Scatter(backend.Hurried(ctx), topic.Topic, topic.Epoch, messages, queues)
	p.unsure = p.unsure || errors.Is(err, backend.ErrFailed)
	var last [waiting.Queues]*parcel
	for i, m := range parcels {
		if m.message != nil {
			if stored--; stored < 0 {
				break
			}
			p.delivered.messages, p.delivered.bytes = p.delivered.messages+1, p.delivered.bytes+int64(layout.RecordOverhead+len(m.message.Body)+len(m.message.Properties))
		}
		p.indexes[m.queue].waiting.Remove(uint64(m.key.Low))
		last[m.queue] = &parcels[i]
	}
	for _, m := range last {
		if m != nil {
			p.noteDelivered(m.mark(p.epoch))
			p.unsaved, p.spent = true, true
		}
	}
	return errors.Join(err, s.advance(p))
}

// advance is that of each index. It needs mu.
func (s *Schedule) advance(p *plan) (err error) {
	for i := range p.indexes {
		if x := &p.indexes[i]; x.waiting != nil {
			err = errors.Join(err, x.advance())
		}
	}
	if s.resetIfDamaged(p, err) {
		return nil
	}
	return err
}
