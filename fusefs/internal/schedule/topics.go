package schedule

import (
	"context"
	"errors"
	"slices"

	"mqfs/backend"
)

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
