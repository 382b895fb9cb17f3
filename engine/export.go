package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"mqfs/internal/brokerjson"
)

// exporter keeps RocketMQ's files in config/ in step with the journals, a moment behind.
type exporter struct {
	topicsStale, offsetsStale atomic.Bool

	mu        sync.Mutex
	topics    *brokerjson.Topics
	deletions uint64 // how many the offsets allow for
}

func (s *Store) topicsChanged() {
	s.w.export.topicsStale.Store(true)
	s.wakeExport()
}

func (s *Store) wakeExport() {
	if s.w != nil {
		wake(s.w.wakeExport)
	}
}

// exportConfig rewrites the files that are stale.
func (s *Store) exportConfig() error {
	e := &s.w.export
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := s.deletions.Load(); n != e.deletions {
		e.deletions = n
		e.offsetsStale.Store(true)
	}
	return errors.Join(refresh(&e.topicsStale, s.saveTopics), refresh(&e.offsetsStale, s.saveOffsets))
}

func refresh(stale *atomic.Bool, save func() error) error {
	if !stale.Swap(false) {
		return nil
	}
	err := save()
	if err != nil {
		stale.Store(true)
	}
	return err
}

func (s *Store) saveTopics() error {
	s.w.export.topics.Queues = s.queueCounts()
	return s.w.export.topics.Save(s.disk, s.path(configDir), s.now())
}

func (s *Store) queueCounts() map[string]int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	counts := make(map[string]int, len(s.topics))
	for name, t := range s.topics {
		counts[name] = len(t.queues)
	}
	return counts
}
