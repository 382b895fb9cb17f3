package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"mqfs/backend"
)

// stallRest is how long a feed waits before it tries again a queue whose broker was down.
const stallRest = time.Second

// A feedSet tracks the open feeds of a subscription. progress.mu guards it.
type feedSet struct {
	reading int                                    // how many have begun to read
	waiters map[context.Context]context.CancelFunc // those that wait for a message
}

func (s *feedSet) wake() {
	for _, wake := range s.waiters {
		wake()
	}
}

// ErrEmpty is what a feed that follows gives in place of waiting, if asked to.
var ErrEmpty = errors.New("no message is pending")

// waiter returns a wait for changes to queues that were seen, for returned messages, or for the next retry.
// It needs both locks, and the wait neither.
func (f *Feed) waiter(ctx context.Context, seen []backend.QueueInfo) func() error {
	p := f.progress
	seen = slices.DeleteFunc(slices.Clone(seen), func(info backend.QueueInfo) bool { return isRetryQueue(info.Queue) })
	waiting, wake := context.WithCancel(ctx)
	put(&p.feeds.waiters, waiting, wake)
	stop := func() bool { return false }
	if rest := stallRest - time.Since(f.stalled); rest > 0 {
		stop = time.AfterFunc(rest, wake).Stop
	} else if due := p.claims.nextRetry(); !due.IsZero() {
		stop = time.AfterFunc(due.Sub(p.now()), wake).Stop
	}
	return func() error {
		err := p.source.Wait(waiting, seen)
		if waiting.Err() != nil {
			err = ctx.Err()
		}
		stop()
		wake()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.feeds.waiters, waiting)
		return err
	}
}

// Ready reports whether a read that goes on from the last would return at once, with bytes or an error.
func (f *Feed) Ready(ctx context.Context) bool {
	ready, _ := f.poll(ctx, false)
	return ready
}

// AwaitReady returns once the feed is Ready, or ctx is done.
func (f *Feed) AwaitReady(ctx context.Context) {
	for {
		if ready, wait := f.poll(ctx, true); ready || wait() != nil {
			return
		}
	}
}

// poll takes no message, so that a program which only looks keeps none from the others.
func (f *Feed) poll(ctx context.Context, mayWait bool) (ready bool, wait func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.follow || f.closed || len(f.held) > 0 && f.given < f.held[len(f.held)-1].end {
		return true, nil
	}
	p := f.progress
	err := p.withQueues(ctx, func(infos []backend.QueueInfo) error {
		listed, err := p.listed(ctx, infos)
		if err != nil {
			return err
		}
		for _, info := range listed {
			ready = ready || p.queues[info.Queue].pendingBefore(info.Next) > 0
		}
		if ready = ready && time.Since(f.stalled) >= stallRest; !ready && mayWait {
			wait = f.waiter(ctx, infos)
		}
		return nil
	})
	return ready || err != nil, wait
}
