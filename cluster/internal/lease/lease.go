package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// lease is the right to move one group in one topic. It implements backend.Lease.
type lease struct {
	*Config
	key
	release func(context.Context, *lease)
	users   int // guarded by Manager.mu

	mu     sync.Mutex                 // held through each call, with its requests
	locked map[string][]backend.Queue // by broker: all that it may have granted
}

// Release unlocks, unless the lease has other users.
func (l *lease) Release(ctx context.Context) { l.release(ctx, l) }

// Renew goes through the brokers in order, so that of two mounts that start together, one wins.
func (l *lease) Renew(ctx context.Context) (backend.Holding, error) {
	if l.ErrReadOnly != nil {
		return backend.Holding{}, l.ErrReadOnly
	}
	r, err := l.Routes.Get(ctx, l.topic)
	if err != nil {
		return backend.Holding{}, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	held := backend.Holding{Epoch: r.Epoch, Offsets: map[backend.Queue]layout.QueueOffset{}, Down: map[string]error{}}
	for _, broker := range r.Brokers {
		queues := r.QueuesOn(broker)
		_, had := l.locked[broker]
		var offsets []layout.QueueOffset
		if offsets, err = l.acquire(ctx, queues); errors.Is(err, backend.ErrUnavailable) {
			held.Down[broker] = err
			continue
		} else if err != nil {
			return backend.Holding{}, err
		}
		l.locked[broker] = queues
		l.announce(ctx, broker)
		if !had {
			l.OffsetsChanged(broker)
		}
		for i, q := range queues {
			held.Offsets[q] = offsets[i]
		}
	}
	if len(held.Offsets) == 0 {
		return held, err
	}
	return held, nil
}

// acquire locks queues of one broker, if nobody else consumes there, and then reads their offsets.
func (l *lease) acquire(ctx context.Context, queues []backend.Queue) ([]layout.QueueOffset, error) {
	if err := l.Consumers.CheckNone(ctx, queues[0].Broker, l.group, l.topic); err != nil {
		return nil, err
	}
	if err := l.lock(ctx, queues); err != nil {
		return nil, err
	}
	offsets := make([]layout.QueueOffset, len(queues))
	return offsets, concurrent.FanOut(ctx, len(queues), func(ctx context.Context, i int) (err error) {
		offsets[i], err = l.offset(ctx, queues[i])
		return err
	})
}

// offset returns the group's offset in a queue. It is 0 where there is none, as a broker itself says of a queue whose start it has in memory.
func (l *lease) offset(ctx context.Context, q backend.Queue) (layout.QueueOffset, error) {
	reply, err := l.Brokers.CallMaster(ctx, q.Broker, remoting.QueueRequest(remoting.QueryConsumerOffset, q, "consumerGroup", l.group))
	switch {
	case err != nil || reply.Code == remoting.QueryNotFound:
		return 0, err
	case reply.Code != remoting.Success:
		return 0, reply.Refusal(q.Broker)
	}
	return reply.Offset(q.Broker, "offset")
}

// Advance checks the locks and offsets again, since a broker takes an offset from anyone, and forgets its locks when it restarts.
func (l *lease) Advance(ctx context.Context, epoch backend.Epoch, changes []backend.Change) ([]backend.Change, error) {
	byBroker := map[string][]backend.Change{}
	for _, change := range changes {
		byBroker[change.Queue.Broker] = append(byBroker[change.Queue.Broker], change)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := l.Routes.InEpoch(ctx, l.topic, epoch); errors.Is(err, backend.ErrGone) {
		return nil, route.NotFound(l.topic)
	} else if err != nil {
		return nil, err
	}
	var done []backend.Change
	var failure error
	for _, broker := range slices.Sorted(maps.Keys(byBroker)) {
		made, err := l.advanceOn(ctx, byBroker[broker])
		l.OffsetsChanged(broker)
		if done = append(done, made...); errors.Is(err, backend.ErrTaken) {
			return done, err
		} else if err != nil {
			failure = err
		}
	}
	// Changes that raced with this mount's deletion of the topic would hide messages of the next of its name, so they are undone.
	// Only a change from 0 can have got through, since that is what a cleared offset reads as.
	fromZero := slices.ContainsFunc(done, func(change backend.Change) bool { return change.From == 0 && change.To > 0 })
	if fromZero && l.TopicDeleted(ctx, l.topic, epoch) {
		for _, change := range done {
			_ = l.commit(ctx, backend.Change{Queue: change.Queue, To: remoting.NoOffset}) // RocketMQ 5 refuses, and has no need of it
		}
		return nil, route.NotFound(l.topic)
	}
	return done, failure
}

// advanceOn makes the changes of one broker.
func (l *lease) advanceOn(ctx context.Context, changes []backend.Change) (done []backend.Change, err error) {
	queues := make([]backend.Queue, len(changes))
	for i, change := range changes {
		queues[i] = change.Queue
	}
	offsets, err := l.acquire(ctx, queues)
	if err != nil {
		return nil, err
	}
	for i, change := range changes {
		if err := l.checkOffset(change, offsets[i]); err != nil {
			return nil, err
		}
	}
	var mu sync.Mutex
	err = concurrent.FanOut(ctx, len(changes), func(_ context.Context, i int) error { // a failure must not cancel the others, and leave them in doubt
		err := l.commit(ctx, changes[i])
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			done = append(done, changes[i])
		}
		return err
	})
	return done, err
}

// checkOffset fails if someone else has moved the group. It accepts a change that was made already, as its reply may have been lost.
func (l *lease) checkOffset(change backend.Change, offset layout.QueueOffset) error {
	if offset == change.From || offset == change.To {
		return nil
	}
	return backend.Errorf(backend.ErrUnavailable, "the group %s is now at %d in queue %s, not at %d, so this mount goes on from there",
		l.group, offset, change.Queue.Name(), change.From)
}

// commit sets an offset. RocketMQ 5 has two reasons not to take one, and each has a remedy that is tried once.
func (l *lease) commit(ctx context.Context, change backend.Change) error {
	broker, request := change.Queue.Broker, remoting.CommitRequest(l.group, change.Queue, change.To)
	for retried := false; ; retried = true {
		reply, err := l.Brokers.CallMaster(ctx, broker, request)
		switch {
		case err != nil, reply.Code == remoting.Success && reply.Remark == "", reply.Code == remoting.GroupNotExist && change.To == remoting.NoOffset:
			return err
		case reply.Code == remoting.GroupNotExist && !retried: // the broker may have joined since the group was made
			err = l.CopyGroup(ctx, broker, l.group)
		case reply.Code == remoting.Success && !retried:
			err = l.acceptReset(ctx, change)
		default:
			return reply.Refusal(broker)
		}
		if err != nil {
			return err
		}
	}
}

// acceptReset pulls as the group. After mqadmin has reset an offset, RocketMQ 5 ignores commits until such a pull.
func (l *lease) acceptReset(ctx context.Context, change backend.Change) error {
	q := change.Queue
	if _, err := l.Brokers.CallMaster(ctx, q.Broker, remoting.PullRequest(l.group, q, change.From, 1, clients.OwnFilter)); err != nil {
		return err
	}
	offset, err := l.offset(ctx, q)
	if err != nil {
		return err
	}
	return l.checkOffset(change, offset)
}
