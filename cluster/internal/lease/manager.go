// Package lease moves a group's offsets in a topic, and only while no other client consumes as that group.
//
// A lease is the brokers' locks on the topic's queues, for the group. A broker tells only
// clients apart, so all of this mount's users share one lease, and the last of them unlocks it.
package lease

import (
	"context"
	"maps"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/route"
)

// Config is what a lease needs.
type Config struct {
	Brokers     *brokers.Client
	Routes      *route.Table
	Consumers   *clients.Finder
	ClientID    string
	ErrReadOnly error // what every renewal gets, if any
	// CopyGroup creates a group on a broker that lacks it, if another broker has it.
	CopyGroup func(ctx context.Context, broker, group string) error
	// OffsetsChanged is called when offsets on a broker may have changed.
	OffsetsChanged func(broker string)
	// TopicDeleted reports whether that epoch of a topic has ended, once any deletion under way is over.
	TopicDeleted func(ctx context.Context, topic string, epoch backend.Epoch) bool
}

// Manager gives out leases, and counts their users.
type Manager struct {
	Config

	mu     sync.Mutex
	leases map[key]*lease
}

type key struct{ group, topic string }

// Lease returns a lease that holds nothing until it is renewed. It must be released.
func (m *Manager) Lease(group, topic string) backend.Lease {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leases == nil {
		m.leases = map[key]*lease{}
	}
	k := key{group, topic}
	if m.leases[k] == nil {
		m.leases[k] = &lease{Config: &m.Config, key: k, release: m.release, locked: map[string][]backend.Queue{}}
	}
	m.leases[k].users++
	return m.leases[k]
}

// release keeps the lease until it is unlocked, so that a new user waits for that, and does not lose its locks to it.
func (m *Manager) release(ctx context.Context, l *lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m.mu.Lock()
	last := l.users == 1
	m.mu.Unlock()
	if last {
		l.unlock(context.WithoutCancel(ctx))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if l.users--; l.users == 0 {
		delete(m.leases, l.key)
	}
}

// Close unlocks the leases that have not been released.
func (m *Manager) Close() {
	m.mu.Lock()
	leases := slices.Collect(maps.Values(m.leases))
	m.mu.Unlock()
	var all sync.WaitGroup
	for _, l := range leases {
		all.Go(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.unlock(context.Background())
		})
	}
	all.Wait()
}
