package engine

import (
	"context"
	"errors"
	"time"
)

const (
	syncEvery       = 250 * time.Millisecond
	checkpointEvery = 5 * time.Second
	cleanEvery      = 10 * time.Second
	exportEvery     = time.Second
	followEvery     = 20 * time.Millisecond
)

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// startLoops runs each of the store's steps at its own pace, until Close.
func (s *Store) startLoops(ctx context.Context) {
	if s.w == nil {
		s.loop(ctx, "follow the store", followEvery, nil, s.Refresh)
		return
	}
	var checkpointed = s.end
	s.loop(ctx, "sync", syncEvery, s.w.wakeSyncer, func() error {
		if _, end := s.bounds(); end-checkpointed >= s.w.checkpoint.spacing() {
			checkpointed = end
			wake(s.w.wakeKeeper)
		}
		return s.sync()
	})
	s.loop(ctx, "checkpoint", checkpointEvery, s.w.wakeKeeper, s.Checkpoint)
	s.loop(ctx, "clean", cleanEvery, nil, s.Clean)
	s.loop(ctx, "save RocketMQ's config files", exportEvery, s.w.wakeExport, func() error {
		// A save costs O(topics). Resting in proportion keeps that cost off a run of changes.
		began := time.Now()
		err := s.exportConfig()
		select {
		case <-time.After(20 * time.Since(began)):
		case <-ctx.Done():
		}
		return err
	})
}

// loop takes a step now, and then on each tick or wake. It logs an error when it first appears.
func (s *Store) loop(ctx context.Context, what string, every time.Duration, woken <-chan struct{}, step func() error) {
	s.running.Go(func() {
		ticker := time.NewTicker(every)
		defer ticker.Stop()
		var last string
		for {
			switch err := step(); {
			case err == nil:
				last = ""
			case err.Error() != last && !errors.Is(err, ErrFailed) && !errors.Is(err, ErrClosed):
				last = err.Error()
				s.logger.Error("cannot " + what + ": " + last)
			}
			select {
			case <-ticker.C:
			case <-woken:
			case <-ctx.Done():
				return
			}
		}
	})
}
