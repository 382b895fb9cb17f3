package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"mqfs/internal/periodic"
)

// signal cuts short the wait of a background loop.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// background owns a store's goroutines.
type background struct {
	log     *slog.Logger
	ctx     context.Context // ends at stop
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// loop takes a step now, and then whenever one is due.
func (b *background) loop(what string, when periodic.Loop, step func() error) {
	b.running.Go(func() {
		var last string
		try := func() (ok bool) {
			last = b.report(what, step(), last)
			return last == ""
		}
		try()
		when.Repeat(b.ctx.Done(), try)
	})
}

// repeat takes a step after each pause, until one has found nothing to do.
func (b *background) repeat(what string, pause time.Duration, step func() (again bool, err error)) {
	b.running.Go(func() {
		var last string
		for again := true; again; {
			if b.sleep(pause); b.ctx.Err() != nil {
				return
			}
			var err error
			again, err = step()
			last = b.report(what, err, last)
		}
	})
}

// report logs an error when it first appears. It takes and returns the text of the last.
func (b *background) report(what string, err error, last string) string {
	switch {
	case err == nil:
		return ""
	case err.Error() == last || errors.Is(err, ErrFailed) || errors.Is(err, ErrClosed) || errors.Is(err, context.Canceled):
		return last
	}
	b.log.Error("cannot " + what + ": " + err.Error())
	return err.Error()
}

func (b *background) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.ctx.Done():
	}
}

func (b *background) stop() {
	b.cancel()
	b.running.Wait()
}
