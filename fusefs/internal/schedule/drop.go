package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"mqfs/backend"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

const (
	// maxGaps bounds the gaps that short stretches of delivered records may make in a queue, as each costs memory and a row.
	// Past that, such a stretch stays until it has grown to worthAGap bytes, or a neighbour has gone.
	maxGaps   = 1024
	worthAGap = 64 << 10
)

// DropDelivered deletes the waiting records of delivered messages.
func (s *Schedule) DropDelivered(ctx context.Context) error {
	var spans []backend.Span
	var plans []*plan
	s.mu.Lock()
	for _, p := range s.ordered {
		if p.spent && p.indexes[0].waiting != nil && p.indexes[1].waiting != nil {
			p.spent, plans, spans = false, append(plans, p), append(spans, s.spentSpans(ctx, p)...)
		}
	}
	s.mu.Unlock()
	err := s.drop(ctx, spans)
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range plans {
		p.spent = true
	}
	return fmt.Errorf("the waiting copies of delivered messages cannot be deleted: %w", err)
}

func (s *Schedule) drop(ctx context.Context, spans []backend.Span) error {
	if len(spans) == 0 {
		return nil
	}
	if err := s.config.BeforeDrop(); err != nil {
		return err
	}
	return s.can.Deleter.Drop(ctx, spans)
}

// spentSpans needs mu.
func (s *Schedule) spentSpans(ctx context.Context, p *plan) (spans []backend.Span) {
	meanSize := p.delivered.bytes / max(p.delivered.messages, 1)
	for i := range p.indexes {
		x := &p.indexes[i]
		info, err := s.config.Backend.Queue(ctx, x.queue)
		if err != nil {
			continue // its topic is being deleted
		}
		gaps := s.can.Policies.Gaps(x.queue)
		stored, room := x.stored(info, gaps), maxGaps-len(gaps)
		for span := range stretches(roaring64.AndNot(stored, x.waiting)) {
			joins := span.From == info.First || !stored.Contains(uint64(span.From-1)) || span.To < x.end && !stored.Contains(uint64(span.To))
			if !joins && room <= 0 && int64(span.To-span.From)*meanSize < worthAGap {
				continue
			}
			if spans = append(spans, backend.Span{Queue: x.queue, Epoch: p.epoch, From: span.From, To: span.To}); !joins {
				room--
			}
		}
	}
	return spans
}

// stretches yields the ranges of consecutive offsets.
func stretches(offsets *roaring64.Bitmap) iter.Seq[backend.Gap] {
	return func(yield func(backend.Gap) bool) {
		for all := offsets.Iterator(); all.HasNext(); {
			from := all.Next()
			to := from + 1
			for ; all.HasNext() && all.PeekNext() == to; to++ {
				all.Next()
			}
			if !yield(backend.Gap{From: layout.QueueOffset(from), To: layout.QueueOffset(to)}) {
				return
			}
		}
	}
}

// Cancel durably deletes a message that waits, or returns backend.ErrNotFound.
func (s *Schedule) Cancel(ctx context.Context, at Place) error {
	return s.withhold(ctx, at, func(waits bool) error {
		if !waits {
			return backend.Errorf(backend.ErrNotFound, "the message has been delivered or cancelled")
		}
		return s.drop(ctx, []backend.Span{{Queue: at.Queue, From: at.Offset, To: at.Offset + 1}})
	})
}

// withhold keeps a message from being delivered while remove deletes its record. It is told whether the message still waited.
func (s *Schedule) withhold(ctx context.Context, at Place, remove func(waits bool) error) error {
	s.mu.Lock()
	p, err := s.sorted(ctx, at.Queue.Topic)
	if err != nil || at.Queue.ID >= waiting.Queues {
		s.mu.Unlock()
		return cmp.Or(err, backend.ErrNotFound)
	}
	x := &p.indexes[at.Queue.ID]
	waits := x.waiting.Contains(uint64(at.Offset))
	p.held[at]++
	s.mu.Unlock()

	err = remove(waits)

	s.mu.Lock()
	defer s.mu.Unlock()
	if p.held[at]--; p.held[at] == 0 {
		delete(p.held, at)
	}
	if err == nil && x.waiting != nil {
		x.waiting.Remove(uint64(at.Offset))
		p.spent = true // its neighbours may now be worth deleting
		_ = s.advance(p)
	}
	return err
}

// CancelAll durably deletes all of a topic's waiting messages.
func (s *Schedule) CancelAll(ctx context.Context, topic string) error {
	name := backend.WaitingTopic(topic)
	if !s.can.HoldsWaiting(name) {
		return nil
	}
	queues, err := s.config.Backend.Queues(ctx, name)
	var spans []backend.Span
	for _, q := range queues {
		if q.Messages() > 0 {
			spans = append(spans, backend.Span{Queue: q.Queue, Epoch: q.Epoch, To: q.Next})
		}
	}
	return errors.Join(err, s.drop(ctx, spans))
}

// DeleteTopic runs the deletion of a topic that has no waiting messages, and otherwise returns backend.ErrNotEmpty.
func (s *Schedule) DeleteTopic(ctx context.Context, topic string, deletion func() error) error {
	name := backend.WaitingTopic(topic)
	if err := s.checkEmpty(ctx, topic); err != nil {
		return err
	}
	defer s.making.forbid(name)()
	if !s.can.HoldsWaiting(name) {
		return deletion()
	}
	// The store refuses if a message has come since. So the waiting topic goes first, or that message would be left without a topic.
	var spans []backend.Span
	s.mu.Lock()
	if p, err := s.sorted(ctx, name); err == nil && s.count(ctx, p) == 0 {
		for i := range p.indexes {
			spans = append(spans, backend.Span{Queue: p.indexes[i].queue, Epoch: p.epoch, To: p.indexes[i].end})
		}
	}
	s.mu.Unlock()
	if err := s.drop(ctx, spans); err != nil {
		return err
	}
	if err := s.config.Backend.DeleteTopic(ctx, name); errors.Is(err, backend.ErrNotEmpty) {
		return errWaiting(topic)
	} else if err != nil {
		return err
	}
	s.forget(name)
	return deletion()
}

func errWaiting(topic string) error {
	return backend.Errorf(backend.ErrNotEmpty, "the topic %q still has messages, stored or in scheduled/; rm -r deletes them with it", topic)
}

// checkEmpty keeps a deletion that is going to fail from taking the waiting topic, for which an unfinished line may be saved.
func (s *Schedule) checkEmpty(ctx context.Context, topic string) error {
	if !s.can.HoldsWaiting(backend.WaitingTopic(topic)) {
		return nil
	}
	queues, err := s.config.Backend.Queues(ctx, topic)
	if slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return q.Messages() > 0 }) {
		return errWaiting(topic)
	}
	return err
}

func (s *Schedule) forget(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.plans[name]; p != nil && !s.closed {
		p.close()
		delete(s.plans, name)
		s.ordered = slices.DeleteFunc(s.ordered, func(other *plan) bool { return other == p })
		_ = s.manifest.Save(map[string]*row{name: nil}) // a row that stays is of an old epoch, and goes at the next start
	}
}
