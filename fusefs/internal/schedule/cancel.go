package schedule

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/waiting"
)

// A cancellation is a request that has begun to cancel a message. If the process dies before it answers, the
// message is gone by the time the request comes again, and only this tells that it was not delivered instead.
type cancellation struct {
	Place
	Epoch backend.Epoch
}

var cancellations = handover.Define[uint64, cancellation]("cancellations")

// keptCancellations is far more than can lack their answers at once.
const keptCancellations = 1024

// Cancel durably deletes a message that waits, or returns backend.ErrNotFound.
func (s *Schedule) Cancel(ctx context.Context, at Place) error {
	request := handover.CallOf(ctx).Request
	return s.withhold(ctx, at, func(epoch backend.Epoch) error {
		s.noteCancellation(request, cancellation{at, epoch})
		return s.finishCancellation(ctx, request, cancellation{at, epoch})
	})
}

func (s *Schedule) noteCancellation(request uint64, c cancellation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancellations.Put(request, c)
	if s.cancelled = append(s.cancelled, request); len(s.cancelled) > keptCancellations {
		s.cancellations.Delete(s.cancelled[0])
		s.cancelled = s.cancelled[1:]
	}
}

func (s *Schedule) finishCancellation(ctx context.Context, request uint64, c cancellation) error {
	err := s.drop(ctx, []backend.Span{{Queue: c.Queue, Epoch: c.Epoch, From: c.Offset, To: c.Offset + 1}})
	if err != nil {
		s.cancellations.Delete(request)
	}
	return err
}

// FinishCancellations completes those of the last process. It must come after the drafts' recovery, and before any Step.
func (s *Schedule) FinishCancellations(ctx context.Context) {
	inherited := s.cancellations.All()
	s.cancelled = slices.Sorted(maps.Keys(inherited))
	for _, request := range s.cancelled {
		if _, err := read(ctx, s.config.Backend, inherited[request].Place, &backend.Batch{SkipBodies: true}); !errors.Is(err, backend.ErrNotFound) {
			_ = s.finishCancellation(ctx, request, inherited[request]) // the request comes again, and meets the same error
		}
	}
}

// HasCancelled reports whether a request that the last process did not answer has had its effect.
func (s *Schedule) HasCancelled(request uint64) bool {
	_, ok := s.cancellations.Get(request)
	return ok
}

// withhold keeps a message from being delivered while remove deletes its record. One that does not wait is backend.ErrNotFound.
func (s *Schedule) withhold(ctx context.Context, at Place, remove func(backend.Epoch) error) error {
	s.mu.Lock()
	p, err := s.sorted(ctx, at.Queue.Topic)
	if err != nil || at.Queue.ID >= waiting.Queues || !p.indexes[at.Queue.ID].waiting.Contains(uint64(at.Offset)) {
		s.mu.Unlock()
		return cmp.Or(err, backend.Errorf(backend.ErrNotFound, "the message has been delivered or cancelled"))
	}
	p.held[at]++
	s.mu.Unlock()

	err = remove(p.epoch)

	s.mu.Lock()
	defer s.mu.Unlock()
	if p.held[at]--; p.held[at] == 0 {
		delete(p.held, at)
	}
	if x := &p.indexes[at.Queue.ID]; err == nil && x.waiting != nil {
		x.waiting.Remove(uint64(at.Offset))
		p.spent = true   // its neighbours may now be worth deleting
		_ = s.advance(p) // the next step meets the same error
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
