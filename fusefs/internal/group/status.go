package group

import (
	"context"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// Status is all that a mount knows of how a subscription stands. Each part fails by itself, as it is asked for when things are wrong.
type Status struct {
	Lag        Lag
	LagErr     error
	Backlog    Backlog // its Oldest and Pending count the retries too
	BacklogErr error
	Queues     []QueueStatus

	// These are about this mount's own workers.
	Claimed, Reserved int64 // by name, and by the readers of feeds
	Readers           int
	Retrying          int64 // in their retry delay, or dead letters that are pending again
}

// QueueStatus is where a group stands in a queue.
type QueueStatus struct {
	backend.Queue
	Offset, Next layout.QueueOffset
}

// Status changes nothing, and needs no lease.
func (sub *Subscription) Status(ctx context.Context) (s Status) {
	p := sub.progress
	s.Lag, s.LagErr = sub.lag(ctx, effort{})
	if s.Backlog, s.BacklogErr = sub.Backlog(ctx); s.BacklogErr == nil && s.Lag.Retries > 0 && s.Lag.RetriesErr == nil {
		var stored time.Time
		if stored, s.BacklogErr = sub.retryTopics.oldest(ctx, p.id); !stored.IsZero() {
			s.Backlog.Pending, s.Backlog.Oldest = true, max(s.Backlog.Oldest, p.now().Sub(stored))
		}
	}
	_ = p.withQueues(ctx, func(infos []backend.QueueInfo) error { // LagErr has its failure
		for _, info := range infos {
			s.Queues = append(s.Queues, QueueStatus{info.Queue, p.queues[info.Queue].offset, info.Next})
		}
		return nil
	})
	_ = p.locked(func() error { // one that has ended has no workers
		s.Claimed, s.Readers = int64(len(p.claims.named)), p.feeds.reading
		for _, l := range p.claims.delayed {
			s.Retrying += int64(l.Len())
		}
		for _, q := range p.queues {
			s.Reserved += q.notPending.count - q.acked.count - q.skipped.count - int64(len(q.claims))
			if q.letters != nil {
				s.Retrying += q.pendingBefore(q.end)
			}
		}
		return nil
	})
	return s
}
