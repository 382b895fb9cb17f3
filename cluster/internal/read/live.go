package read

import (
	"context"
	"errors"
	"math"

	"mqfs/backend"
	"mqfs/layout"
)

// Liveness tells whether a record of a broker's log is still a message of its queue.
type Liveness func(context.Context, layout.Record) (bool, error)

// Liveness returns that of a queue's records. Only in a compacted queue does each cost a request.
func (qs *Queues) Liveness(ctx context.Context, q backend.Queue) (Liveness, error) {
	from := func(start layout.LogOffset) Liveness {
		return func(_ context.Context, r layout.Record) (bool, error) { return r.LogOffset() >= start, nil }
	}
	info, err := qs.Get(ctx, q)
	switch {
	case errors.Is(err, backend.ErrNotFound) || err == nil && info.First == info.Next:
		return from(math.MaxInt64), nil
	case err != nil:
		return nil, err
	case info.Compacted:
		return func(ctx context.Context, r layout.Record) (bool, error) {
			if r.QueueOffset() < info.First || r.QueueOffset() >= info.Next {
				return false, nil
			}
			kept, err := qs.Puller.MessageAt(ctx, q, r.QueueOffset())
			return err == nil && kept.QueueOffset() == r.QueueOffset() && kept.Stored() == r.Stored(), err
		}, nil
	}
	first, err := qs.Puller.MessageAt(ctx, q, info.First)
	if unreadable(err) {
		return from(0), nil // one bad message must not hide the others
	} else if err != nil {
		return nil, err
	}
	return from(first.LogOffset()), nil
}
