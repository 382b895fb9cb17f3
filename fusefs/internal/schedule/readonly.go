package schedule

import (
	"cmp"
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/scan"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/waiting"
)

// ReadOnly is the Lister of a store that another process may write. It goes by what that has saved, and reads every waiting message to list them.
type ReadOnly struct {
	Backend backend.Reader
	State   backend.State
	Clock   *steady.Clock
}

// saved returns a waiting topic's queues and its row.
func (r ReadOnly) saved(ctx context.Context, name string) ([]backend.QueueInfo, row, error) {
	if !r.Backend.Capabilities().HoldsWaiting(name) {
		return nil, row{}, backend.ErrNotFound
	}
	queues, err := r.Backend.Queues(ctx, name)
	if err != nil {
		return nil, row{}, err
	}
	rows, err := runs.LoadRows[row](r.State, stateName)
	return queues[:min(len(queues), waiting.Queues)], rows[name], err
}

// List implements Lister.
func (r ReadOnly) List(ctx context.Context, topic string) (listed []Message, _ error) {
	queues, saved, err := r.saved(ctx, backend.WaitingTopic(topic))
	cut := func() {
		slices.SortFunc(listed, func(a, b Message) int { return cmp.Or(a.Due.Compare(b.Due), cmp.Compare(a.Offset, b.Offset)) })
		listed = listed[:min(len(listed), MaxListed)]
	}
	ahead := r.Clock.Now().Ahead
	for i := 0; i < len(queues) && err == nil; i++ {
		span := backend.Span{Queue: queues[i].Queue, Epoch: queues[i].Epoch, From: queues[i].First, To: queues[i].Next}
		err = scan.Span(ctx, r.Backend, &span, func(item backend.Item) bool {
			if key := keyOfRecord(item.Record); !saved.Queues[i].Delivered.has(key) {
				m := describe(item.Record)
				m.Due = dueTime(int32(i), key, ahead)
				if listed = append(listed, m); len(listed) == 2*MaxListed {
					cut()
				}
			}
			return true
		}, nil)
	}
	cut()
	return listed, err
}

// Find implements Lister.
func (r ReadOnly) Find(ctx context.Context, at Place) (Message, error) {
	_, saved, err := r.saved(ctx, at.Queue.Topic)
	if err != nil {
		return Message{}, err
	}
	return find(ctx, r.Backend, at, r.Clock.Now().Ahead, func(key runs.Key) bool { return saved.Queues[at.Queue.ID].Delivered.has(key) })
}
