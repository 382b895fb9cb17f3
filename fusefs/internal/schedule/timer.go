package schedule

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/waiting"
)

// Timer sends delayed messages to where they wait. It implements lines.Timer.
type Timer struct {
	Producer *producer.Producer
	Schedule *Schedule // nil if the back end has a timer of its own
}

// Delay returns the destination of a message that is to reach another after a delay. An age counts from now.
func (t Timer) Delay(ctx context.Context, to producer.Destination, d backend.Delay) (_ producer.Destination, err error) {
	ctx = context.WithoutCancel(ctx) // as a write runs to its end
	m := to.Metadata
	to.MayFailOver = false // another broker may have no timer
	if t.Schedule != nil {
		var due waiting.Due
		if to, due, err = t.Schedule.divert(ctx, to, d); err != nil {
			return to, err
		}
		m.Properties = waiting.Wrap(m.Properties, due)
	} else if timer := t.Producer.Reader().Capabilities().Timer; timer == nil {
		return to, backend.Errorf(backend.ErrNoTimer, "this back end cannot delay messages")
	} else if added, err := timer(ctx, to.Queue, d); err != nil {
		return to, err
	} else {
		m.Properties = slices.Concat(m.Properties, added)
	}
	if most := producer.MaxProperties - waiting.Room; len(m.Properties) > most {
		return to, backend.Errorf(backend.ErrTooLarge, "the keys, tag and properties of a delayed message may take about %d bytes", most)
	}
	t.Producer.SetMetadata(&to, m)
	to.MaxBody = min(to.MaxBody, t.Producer.MaxBody(to.Queue.Topic, len(m.Properties)+producer.IDSize+waiting.Room))
	return to, nil
}

// divert moves a destination to its topic's waiting topic, which it makes if need be.
func (s *Schedule) divert(ctx context.Context, to producer.Destination, d backend.Delay) (producer.Destination, waiting.Due, error) {
	q, at := backend.Queue{Topic: backend.WaitingTopic(to.Queue.Topic), ID: waiting.ByWallClock}, d.Until
	if at.IsZero() {
		now, err := s.config.Clock.Save()
		if err != nil {
			return to, waiting.Due{}, err
		}
		q.ID, at = waiting.BySteadyClock, now.Steady.Add(d.For)
	}
	due := waiting.Due{At: at.Add(time.Millisecond - 1).UnixMilli(), Queue: to.Queue.ID}
	check := func() error {
		_, err := s.config.Producer.QueueInfo(&to)
		return err
	}
	if err := check(); err != nil {
		return to, due, err
	}
	info, err := s.config.Backend.Queue(ctx, q)
	if errors.Is(err, backend.ErrNotFound) {
		err = s.making.run(q.Topic, check, func() error { return s.config.Backend.EnsureTopic(ctx, q.Topic, waiting.Queues) })
		if err == nil {
			info, err = s.config.Backend.Queue(ctx, q)
		}
	}
	if err == nil && !s.can.HoldsWaiting(q.Topic) {
		err = backend.Errorf(backend.ErrInvalid, "delayed messages would wait in the topic %s, which is in use; remove that first", q.Topic)
	}
	to.Queue, to.QueueIndex, to.Epoch = q, int(q.ID), info.Epoch
	return to, due, err
}

// making keeps a waiting topic from being made while its own topic is being deleted.
// A writer is refused rather than held up, since the deletion may be waiting for that writer's draft.
type making struct {
	mu        sync.Mutex
	forbidden map[string]int
}

func (m *making) run(name string, check, create func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.forbidden[name] > 0 {
		return backend.Errorf(backend.ErrGone, "the topic is being deleted")
	}
	if err := check(); err != nil {
		return err
	}
	return create()
}

func (m *making) forbid(name string) (allow func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.forbidden == nil {
		m.forbidden = map[string]int{}
	}
	m.forbidden[name]++
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.forbidden[name]--; m.forbidden[name] == 0 {
			delete(m.forbidden, name)
		}
	}
}
