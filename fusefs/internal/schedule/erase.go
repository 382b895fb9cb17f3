package schedule

import (
	"context"
	"errors"
	"sync"

	"mqfs/backend"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

// Erase erases any message of the store, and calls before once it is sure to try.
// One that waits is cancelled, and one that has waited takes its waiting record with it.
func (s *Schedule) Erase(ctx context.Context, r layout.Record, before func() error) error {
	before = sync.OnceValue(before)
	erase := func(id layout.ID) error {
		if err := errors.Join(s.config.BeforeDrop(), before()); err != nil {
			return err
		}
		return s.can.Deleter.Erase(ctx, id)
	}
	topic := string(r.Topic())
	if s.can.HoldsWaiting(topic) {
		err := s.withhold(ctx, describe(r).Place, func(backend.Epoch) error { return erase(r.ID()) })
		if errors.Is(err, backend.ErrNotFound) {
			return backend.Errorf(backend.ErrGone, "the message has been delivered, and has another id in its topic")
		}
		return err
	}
	if m, ok := waiting.MarkOf(r.Properties()); ok {
		q := backend.Queue{Topic: backend.WaitingTopic(topic), ID: m.Queue}
		batch := backend.Batch{SkipBodies: true}
		_, err := s.config.Backend.Read(ctx, backend.Span{Queue: q, Epoch: m.Epoch, From: m.Offset, To: m.Offset + 1}, &batch)
		if err == nil && len(batch.Items) > 0 {
			err = erase(batch.Items[0].ID()) // first, as afterwards nothing would lead to it
		}
		if err != nil && !errors.Is(err, backend.ErrNotFound) && !errors.Is(err, backend.ErrGone) {
			return err
		}
	}
	return erase(r.ID())
}
