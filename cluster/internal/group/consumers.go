package group

import (
	"context"
	"errors"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/send"
	"mqfs/layout"
)

// Consumers implements backend.Consumers.
type Consumers struct {
	Groups *Service
	Finder *clients.Finder
	Sender *send.Sender

	standInMu sync.Mutex // held while a stand-in group exists
}

// Clients lists RocketMQ's own consumers, and then the other mounts that hold the subscription.
func (c *Consumers) Clients(ctx context.Context, group, topic string) ([]backend.Client, error) {
	r, err := c.Groups.Routes.Get(ctx, topic)
	if err != nil {
		return nil, err
	}
	all, err := c.Finder.Describe(ctx, r.Brokers, group, topic)
	for _, broker := range r.Brokers {
		for _, mount := range c.Groups.Leases.Holders(ctx, broker, group, topic) {
			if !slices.ContainsFunc(all, func(other backend.Client) bool { return other.ID == mount.ID }) {
				all = append(all, mount)
			}
		}
	}
	return all, err
}

// RetryTopics goes by the group's offsets, which a broker sets as it makes a topic for POP. Only the group's own retry
// topic can have messages and no offset, so only that costs a request to the name servers.
func (c *Consumers) RetryTopics(ctx context.Context, group, topic string) ([]string, error) {
	r, err := c.Groups.Routes.Get(ctx, topic)
	if err != nil {
		return nil, err
	}
	names := layout.RetryTopics(group, topic)
	used, err := c.Groups.Tables.withOffsets(ctx, r.Brokers, group, names)
	if err != nil || slices.Contains(used, names[0]) {
		return used, err
	}
	if _, err = c.Groups.Routes.Get(ctx, names[0]); err == nil {
		used = append(used, names[0])
	} else if errors.Is(err, backend.ErrNotFound) || errors.Is(err, backend.ErrUnavailable) { // lag outlasts the name servers
		err = nil
	}
	return used, err
}
