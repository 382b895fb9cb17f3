package engine

import (
	"context"
	"maps"
	"slices"
)

// Topics lists the topics in name order.
func (s *Store) Topics(context.Context) ([]string, error) {
	s.mu.RLock()
	names := slices.Collect(maps.Keys(s.topics))
	s.mu.RUnlock()
	slices.Sort(names)
	return names, nil
}

// Queues lists a topic's queues in order, as they all stood at one point of the log.
func (s *Store) Queues(_ context.Context, topic string) ([]QueueInfo, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t, err := s.topic(topic)
	if err != nil {
		return nil, err
	}
	infos := make([]QueueInfo, len(t.queues))
	for i, q := range t.queues {
		infos[i] = q.info()
	}
	return infos, nil
}

// QueueCount returns how many queues a topic has.
func (s *Store) QueueCount(_ context.Context, topic string) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	t, err := s.topic(topic)
	if err != nil {
		return 0, err
	}
	return len(t.queues), nil
}

// QueueAt returns where the nth queue of a topic stands.
func (s *Store) QueueAt(ctx context.Context, topic string, n int) (QueueInfo, error) {
	return s.Queue(ctx, Queue{Topic: topic, ID: int32(max(min(n, MaxQueues), -1))})
}

// Queue returns where a queue stands.
func (s *Store) Queue(_ context.Context, name Queue) (QueueInfo, error) {
	v, err := s.view(name, 0)
	if err != nil {
		return QueueInfo{}, err
	}
	return v.info(), nil
}

// Deletions returns a number that changes whenever messages have been deleted.
func (s *Store) Deletions() uint64 { return s.deletions.Load() }

// Wait returns once one of these queues has changed, or their topic has more or is gone.
// seen holds whole results of Queues.
func (s *Store) Wait(ctx context.Context, seen []QueueInfo) error {
	for {
		changed, err := s.watch(seen)
		if changed == nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// watch returns the channel of the next change, or nil if there is no need to wait.
func (s *Store) watch(seen []QueueInfo) (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return nil, ErrClosed
	}
	for i, info := range seen {
		q, _ := s.queue(info.Queue, info.Epoch)
		last := i == len(seen)-1 || seen[i+1].Topic != info.Topic
		if q == nil || q.First != info.First || q.Next != info.Next || last && len(q.topic.queues) > int(info.ID)+1 {
			return nil, nil
		}
	}
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed, nil
}
