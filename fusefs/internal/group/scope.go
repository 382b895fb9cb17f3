package group

import (
	"context"
	"errors"

	"mqfs/backend"
)

// OwnQueues lists a topic's queues without those in other clusters, where a group of the same name is someone else's.
// It asks no broker of those clusters.
func OwnQueues(ctx context.Context, b backend.Reader, topic string) (own []backend.QueueInfo, _ error) {
	can := b.Capabilities()
	if can.Manages == nil {
		return b.Queues(ctx, topic)
	}
	count, err := b.QueueCount(ctx, topic)
	if err != nil {
		return nil, err
	}
	for n := range count {
		info, err := b.QueueAt(ctx, topic, n)
		if err == nil {
			err = can.Manages(ctx, info.Broker)
		}
		if err == nil {
			own = append(own, info)
		} else if !errors.Is(err, backend.ErrOtherCluster) {
			return nil, err
		}
	}
	if len(own) == count {
		return b.Queues(ctx, topic) // which takes one request for each broker
	}
	for i := range own {
		if own[i], err = b.Queue(ctx, own[i].Queue); err != nil {
			return nil, err
		}
	}
	return own, nil
}
