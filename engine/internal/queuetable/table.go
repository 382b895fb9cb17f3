// Package queuetable is the table in memory of a store's topics and queues, and of how far each reaches.
//
// The table changes only after the bytes that it points to are written, and a change is made under
// one lock. So whatever a reader copies from it is a consistent cut across the log.
package queuetable

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/periodic"
	"mqfs/layout"
)

// State is the contents of a Table.
type State struct {
	Topics     map[string]*Topic
	Start, End layout.LogOffset // of the log
	LastStored int64            // the store time of the newest record

	// Unindexed are the newest keys, which the Index files still lack.
	Unindexed storedir.Keys
	// DerivedKeys has the keys that a broker's Index lacks, if the queues are derived from the log.
	DerivedKeys *keyindex.Index
	// NoIndex says why keys cannot be looked up, if the Index is on but unusable.
	NoIndex error

	// Resized counts the changes of Sizes, or of a last entry, that came with no new message.
	Resized uint64
	// PastLosses is what deleted topics add to Table.Losses.
	PastLosses int64
}

// Table guards a State, and lets readers wait for it to change.
type Table struct {
	// Activity is told of each change.
	Activity periodic.Activity

	closed    atomic.Bool
	deletions atomic.Uint64
	losses    atomic.Pointer[lossCount]
	waiters   waiters

	mu    sync.RWMutex
	state State
}

// lossCount is Losses as of a count of deletions.
type lossCount struct {
	deletions uint64
	n         int64
}

// New returns an empty table.
func New() *Table {
	return &Table{state: State{Topics: map[string]*Topic{}}, waiters: waiters{byTopic: map[string]map[chan struct{}]bool{}}}
}

// Read calls look, during which the state does not change.
func (t *Table) Read(look func(*State)) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	look(&t.state)
}

// Update makes a change that readers see all at once. If they may be waiting for it, call Wake next.
func (t *Table) Update(change func(*State)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.state)
	t.Activity.Note()
}

// Delete is Update for a change that hides messages. It counts in Deletions, and wakes every waiter.
func (t *Table) Delete(change func(*State)) {
	t.Update(func(s *State) {
		change(s)
		t.deletions.Add(1)
	})
	t.Wake(anyTopic)
}

// Unlocked returns the state for reading by the one goroutine that changes it, or for any use before the table is shared.
func (t *Table) Unlocked() *State { return &t.state }

// Deletions returns a number that changes whenever messages have been deleted.
func (t *Table) Deletions() uint64 { return t.deletions.Load() }

// Close makes View and Wait fail.
func (t *Table) Close() {
	t.closed.Store(true)
	t.Wake(anyTopic)
}

// Closed reports whether Close has been called.
func (t *Table) Closed() bool { return t.closed.Load() }

// Bounds returns where the log starts and ends.
func (t *Table) Bounds() (start, end layout.LogOffset) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.state.Start, t.state.End
}

// Epoch returns a topic's epoch, or 0 if there is no such topic.
func (t *Table) Epoch(name string) backend.Epoch {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if topic := t.state.Topics[name]; topic != nil {
		return topic.Epoch
	}
	return 0
}

// Losses counts the messages that have been deleted, and the repairs, in all the topics that there have been.
func (t *Table) Losses() int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if last := t.losses.Load(); last != nil && last.deletions == t.Deletions() {
		return last.n
	}
	n := t.state.PastLosses
	for q := range t.state.Queues() {
		n += q.Info().Losses()
	}
	t.losses.Store(&lossCount{t.Deletions(), n})
	return n
}

// Queues lists a topic's queues, as they all stood at one point of the log.
func (t *Table) Queues(name string) ([]backend.QueueInfo, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	topic, err := t.state.Topic(name)
	if err != nil {
		return nil, err
	}
	infos := make([]backend.QueueInfo, len(topic.Queues))
	for i, q := range topic.Queues {
		infos[i] = q.Info()
	}
	return infos, nil
}

// View copies a queue's position. An epoch other than 0 or the topic's is ErrGone.
func (t *Table) View(name backend.Queue, epoch backend.Epoch) (View, error) {
	if t.Closed() {
		return View{}, backend.ErrClosed
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	q, err := t.state.Queue(name, epoch)
	if err != nil {
		return View{}, err
	}
	return t.state.ViewOf(q), nil
}

// Live reports whether a record is a message that has not been deleted.
func (t *Table) Live(r layout.Record) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return !r.Placeholder() && t.state.Holds(r)
}

// Topic returns a topic, or ErrNotFound.
func (s *State) Topic(name string) (*Topic, error) {
	if topic := s.Topics[name]; topic != nil {
		return topic, nil
	}
	return nil, backend.Errorf(backend.ErrNotFound, "there is no topic %q", name)
}

// Queue returns a queue, with the errors of Table.View.
func (s *State) Queue(name backend.Queue, epoch backend.Epoch) (*Queue, error) {
	topic, err := s.Topic(name.Topic)
	switch {
	case epoch != 0 && (err != nil || topic.Epoch != epoch):
		return nil, backend.Errorf(backend.ErrGone, "the topic %q has been deleted", name.Topic)
	case err != nil:
		return nil, err
	case name.Broker != "" || name.ID < 0 || int(name.ID) >= len(topic.Queues):
		return nil, backend.Errorf(backend.ErrNotFound, "the topic %q has no queue %d", name.Topic, name.ID)
	}
	return topic.Queues[name.ID], nil
}

// Queues yields every queue, in no order.
func (s *State) Queues() iter.Seq[*Queue] {
	return func(yield func(*Queue) bool) {
		for _, topic := range s.Topics {
			for _, q := range topic.Queues {
				if !yield(q) {
					return
				}
			}
		}
	}
}

// SortedQueues is Queues for work on the disk, whose order should be the same in every run.
func (s *State) SortedQueues() []*Queue {
	var queues []*Queue
	for _, name := range slices.Sorted(maps.Keys(s.Topics)) {
		queues = append(queues, s.Topics[name].Queues...)
	}
	return queues
}

// ViewOf copies a queue's position.
func (s *State) ViewOf(q *Queue) View { return View{*q, q, s.Start, s.End} }
