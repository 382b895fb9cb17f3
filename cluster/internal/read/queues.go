package read

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/send"
	"mqfs/layout"
)

const (
	// manyQueues is the count past which describing all of a topic's queues on a broker costs more than asking about one.
	manyQueues = 64
	// slowestWaitPoll is the longest that Wait leaves between two looks. A long poll would answer sooner, but it
	// cannot be withdrawn, takes one request for each queue, and says nothing of expiry or of new queues.
	slowestWaitPoll = 200 * time.Millisecond
)

// Queues says where queues stand. Its answers include all that this mount has sent to them.
type Queues struct {
	Brokers    *brokers.Client
	Routes     *route.Table
	Puller     *Puller
	Dispatch   *Dispatch
	Acked      *send.Acked
	Compaction *route.Compaction

	bounds      cache.LRU[backend.Queue, bounds]
	deniedUntil cache.LRU[string, time.Time]              // by topic: this user may pull from it, but not inspect it
	filtering   cache.LRU[route.TopicOnBroker, filtering] // where this user may not see whether it is compacted
	expiries    atomic.Uint64
}

// Expiries counts the times that a queue was seen to have lost messages.
func (qs *Queues) Expiries() uint64 { return qs.expiries.Load() }

// List describes a topic's queues in order. It fails if a broker has no member that answers.
func (qs *Queues) List(ctx context.Context, topic string) ([]backend.QueueInfo, error) {
	return qs.list(ctx, topic, true)
}

// Glance is List without the wait for other clients' newest messages.
func (qs *Queues) Glance(ctx context.Context, topic string) ([]backend.QueueInfo, error) {
	return qs.list(ctx, topic, false)
}

func (qs *Queues) list(ctx context.Context, topic string, awaitDispatch bool) ([]backend.QueueInfo, error) {
	r, err := qs.Routes.Get(ctx, topic)
	if err != nil {
		return nil, err
	}
	infos := make([][]backend.QueueInfo, len(r.Brokers))
	err = concurrent.FanOut(ctx, len(infos), func(ctx context.Context, i int) error {
		if awaitDispatch {
			if err := qs.Dispatch.Await(ctx, r.Brokers[i]); err != nil {
				return err
			}
		}
		infos[i] = r.InfosOn(r.Brokers[i])
		return qs.Describe(ctx, infos[i])
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(infos...), nil
}

// Get describes one queue. It needs only that queue's broker.
func (qs *Queues) Get(ctx context.Context, q backend.Queue) (backend.QueueInfo, error) {
	r, q, err := qs.Routes.Resolve(ctx, q, 0)
	if err != nil {
		return backend.QueueInfo{}, err
	}
	describe := qs.describeAll
	if r.Data[q.Broker].ReadQueues > manyQueues {
		describe = qs.describeEach
	}
	infos := []backend.QueueInfo{{Queue: q, Epoch: r.Epoch}}
	if err := qs.describeAcked(ctx, infos, describe); err != nil {
		return backend.QueueInfo{}, err
	}
	return infos[0], nil
}

// Wait returns once one of these queues differs from what was seen, its topic has gained a queue or is gone, or ctx is done.
func (qs *Queues) Wait(ctx context.Context, seen []backend.QueueInfo) error {
	topics := make(map[string][]backend.QueueInfo)
	for _, info := range seen {
		topics[info.Topic] = append(topics[info.Topic], info)
	}
	for range concurrent.Attempts(ctx, time.Millisecond, slowestWaitPoll) {
		for topic, before := range topics {
			now, err := qs.Glance(ctx, topic)
			if err != nil && !errors.Is(err, backend.ErrNotFound) {
				return cmp.Or(ctx.Err(), err)
			}
			if !slices.EqualFunc(before, now, func(a, b backend.QueueInfo) bool {
				return a.Queue == b.Queue && a.Epoch == b.Epoch && a.First == b.First && a.Next == b.Next
			}) {
				return nil
			}
		}
	}
	return ctx.Err()
}

// AwaitAcked returns once some queues of one topic and broker show all that this mount has sent to them.
func (qs *Queues) AwaitAcked(ctx context.Context, infos []backend.QueueInfo) error {
	if !slices.ContainsFunc(infos, func(info backend.QueueInfo) bool { return qs.Acked.End(info.Queue, info.Epoch) > 0 }) {
		return nil
	}
	return qs.Describe(ctx, infos)
}

// Describe fills in where some queues of one topic and broker stand.
func (qs *Queues) Describe(ctx context.Context, infos []backend.QueueInfo) error {
	return qs.describeAcked(ctx, infos, qs.describeAll)
}

// describeAcked describes some queues of one topic and broker, again and again until they show all that this mount has sent.
func (qs *Queues) describeAcked(ctx context.Context, infos []backend.QueueInfo, describe func(context.Context, []backend.QueueInfo) error) error {
	r, err := qs.Routes.Get(ctx, infos[0].Topic)
	if err != nil {
		return err
	}
	compacted, err := qs.isCompacted(ctx, r, infos[0].Broker)
	if err != nil {
		return err
	} else if compacted {
		describe = qs.describeEach
	}
	acked := make([]layout.QueueOffset, len(infos))
	for i, info := range infos {
		acked[i], infos[i].Compacted = qs.Acked.End(info.Queue, info.Epoch), compacted
	}
	began := time.Now()
	for range concurrent.Attempts(ctx, time.Millisecond, slowestCatchUpPoll) {
		if err := describe(ctx, infos); err != nil {
			return err
		}
		var behind []int
		for i := range infos {
			if infos[i].Next < acked[i] {
				behind = append(behind, i)
			}
		}
		if len(behind) == 0 {
			return nil
		}
		q := infos[behind[0]].Queue
		_, masterDown := qs.Brokers.CallMaster(ctx, q.Broker, remoting.QueueRequest(remoting.GetMaxOffset, q))
		switch {
		case masterDown != nil: // Only a replica lacks the messages. They still count, so that a reader meets an error instead of the end.
			for _, i := range behind {
				infos[i].Next = acked[i]
			}
			return ctx.Err()
		case time.Since(began) > qs.Brokers.Timeout: // The messages are gone, as when another client has made the topic anew.
			for _, i := range behind {
				qs.Acked.Move(infos[i].Queue, infos[i].Epoch, acked[i], 0)
			}
			return ctx.Err()
		}
	}
	return ctx.Err()
}

// OffsetAt returns the first message stored at or after t, or the queue's next offset.
func (qs *Queues) OffsetAt(ctx context.Context, q backend.Queue, t time.Time) (layout.QueueOffset, error) {
	info, err := qs.Get(ctx, q)
	if err != nil {
		return 0, err
	}
	millis := t.UnixMilli()
	if info.First == info.Next || !info.LastStored.IsZero() && info.LastStored.UnixMilli() < millis {
		return info.Next, nil
	}
	// The broker's answer is only a guess: it may be the nearest, or any of one millisecond, and it picks a file by its mtime.
	guess, err := qs.askOffset(ctx, remoting.SearchOffsetByTimestamp, info.Queue, "timestamp", remoting.Decimal(millis))
	if err != nil && !errors.Is(err, backend.ErrDenied) {
		return 0, err
	}
	// This is a galloping search, which takes fewer pulls the better the guess is.
	low, high := info.First, info.Next
	guess = max(low, min(guess, high-1))
	for step := layout.QueueOffset(1); low < high; step = min(2*step, high-low) {
		if guess < low || guess >= high {
			guess = low + (high-low)/2
		}
		switch r, err := qs.Puller.MessageAt(ctx, info.Queue, guess); {
		case err != nil:
			return 0, err
		case r.Stored() >= millis:
			high, guess = guess, guess-step
		default:
			low, guess = guess+1, guess+step
		}
	}
	return low, nil
}
