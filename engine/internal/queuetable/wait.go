package queuetable

import (
	"context"
	"sync"

	"mqfs/backend"
)

// anyTopic has every waiter, for the changes that concern them all. No topic has this name.
const anyTopic = ""

// waiters are kept by topic, so that an append costs nothing for the readers of other topics.
type waiters struct {
	mu      sync.Mutex
	byTopic map[string]map[chan struct{}]bool
	hooks   map[*func(topic string)]bool
}

// OnChange implements the capability of that name.
func (t *Table) OnChange(changed func(topic string)) (stop func()) {
	w := &t.waiters
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hooks == nil {
		w.hooks = map[*func(string)]bool{}
	}
	w.hooks[&changed] = true
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.hooks, &changed)
	}
}

// Wait returns once one of these queues has changed, or their topic has more queues or is gone.
// seen holds whole results of Queues.
func (t *Table) Wait(ctx context.Context, seen []backend.QueueInfo) error {
	topics := []string{anyTopic}
	for i, info := range seen {
		if i == 0 || info.Topic != seen[i-1].Topic {
			topics = append(topics, info.Topic)
		}
	}
	woken := make(chan struct{}, 1)
	t.waiters.add(topics, woken) // before looking, or a change in between would be missed
	defer t.waiters.remove(topics, woken)
	for {
		if t.Closed() {
			return backend.ErrClosed
		}
		if t.differs(seen) {
			return nil
		}
		select {
		case <-woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (t *Table) differs(seen []backend.QueueInfo) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for i, info := range seen {
		q, _ := t.state.Queue(info.Queue, info.Epoch)
		last := i == len(seen)-1 || seen[i+1].Topic != info.Topic
		if q == nil || q.First != info.First || q.Next != info.Next || q.Gaps.Missing() != info.Missing || last && len(q.Topic.Queues) > int(info.ID)+1 {
			return true
		}
	}
	return false
}

// Wake has those who wait for a topic look at it again.
func (t *Table) Wake(topic string) {
	t.waiters.mu.Lock()
	defer t.waiters.mu.Unlock()
	for changed := range t.waiters.hooks {
		(*changed)(topic)
	}
	for woken := range t.waiters.byTopic[topic] {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
}

func (w *waiters) add(topics []string, woken chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, topic := range topics {
		if w.byTopic[topic] == nil {
			w.byTopic[topic] = map[chan struct{}]bool{}
		}
		w.byTopic[topic][woken] = true
	}
}

func (w *waiters) remove(topics []string, woken chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, topic := range topics {
		if delete(w.byTopic[topic], woken); len(w.byTopic[topic]) == 0 {
			delete(w.byTopic, topic)
		}
	}
}
