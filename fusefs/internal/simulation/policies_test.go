package simulation

import (
	"cmp"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// doom lets a message be deleted on its own.
func (w *world) doom(m *message) {
	m.doomed = true
	w.mayRepeat(m)
}

// mayRepeat is for a message that is about to be deleted. A disk that is too full to record a draft's
// publication lets a restart repeat it, once the message has gone.
func (w *world) mayRepeat(m *message) {
	if q := m.queue; m.hadRow && w.faults > 0 {
		m.hadRow, q.unseen = false, append(q.unseen, &message{number: m.number, queue: q, key: m.key, bodies: []string{m.body}, draft: true})
	}
}

func (w *world) erase(_ *topic, q *queue) {
	if !w.maintain() || len(q.live()) == 0 {
		return
	}
	m := q.live()[w.rng.IntN(len(q.live()))]
	w.note("  erase %d", m.number)
	if w.doom(m); w.ok(w.store.Capabilities().Deleter.Erase(ctx, layout.ID{Offset: m.at})) {
		m.gone = true
	}
}

// free also upgrades the store, or so few dead bytes would be left as they are.
func (w *world) free(*topic, *queue) {
	if w.ok(w.store.Capabilities().Upgrade()) && w.ok(w.store.Free()) && w.faults == 0 {
		require(w.store.Status().Space.Dead == 0, "a sweep has left dead bytes")
	}
}

func (w *world) setPolicy(t *topic, _ *queue) {
	policy := backend.Policy{
		Retention:        []time.Duration{0, 0, backend.Forever, retention / 4, 2 * retention}[w.rng.IntN(5)],
		MaxBytes:         []int64{0, 0, 3000}[w.rng.IntN(3)],
		DropAcknowledged: w.rng.IntN(2) == 0,
	}
	w.note("  policy %+v", policy)
	t.policies = append(t.policies, policy)
	if w.ok(w.store.Capabilities().Deleter.SetPolicy(ctx, t.name, t.epoch, func(p *backend.Policy) { *p = policy })) {
		if w.faults == 0 { // otherwise an earlier row may be in the journal, and the same value writes none
			t.policies = []backend.Policy{policy}
		}
		w.groups.Consumption.Note(t.name)
	}
}

// policy checks a topic's, and returns it.
func (w *world) policy(t *topic) backend.Policy {
	policy := w.store.Capabilities().Policies.Policy(t.name)
	require(slices.Contains(t.policies, policy), "%s has the policy %+v, not one of %+v", t.name, policy, t.policies)
	return policy
}

// dropAcknowledged takes two steps, far enough apart for the second to drop what the first has seen.
func (w *world) dropAcknowledged(*topic, *queue) {
	for range 2 {
		if !w.maintain() {
			return
		}
		for _, t := range w.topics {
			if t != nil && !t.unsure && w.policy(t).DropAcknowledged {
				for _, m := range t.live() {
					if m.ack != unacknowledged {
						w.doom(m)
					}
				}
			}
		}
		if w.clock, w.uptime = w.clock.Add(5*time.Second), w.uptime+5*time.Second; !w.ok(w.retain.Step(ctx)) {
			return
		}
	}
}

// expire lets time pass. Without a retention of their own messages go by the segment, so the model knows only which ones may.
func (w *world) expire(*topic, *queue) {
	passed := time.Duration(w.rng.IntN(90)) * time.Minute
	w.clock, w.uptime = w.clock.Add(passed), w.uptime+passed
	w.deleting(func(q *queue) int {
		t := w.topics[q.name.Topic[0]-'a']
		if t.unsure {
			return 0
		}
		policy := w.policy(t)
		if age := cmp.Or(policy.Retention, retention); age != backend.Forever {
			cutoff := w.clock.Add(-age).UnixMilli()
			q.deletable = max(q.deletable, leading(q, func(m *message) bool { return m.stored <= cutoff }))
		}
		if policy.MaxBytes == 0 {
			return 0
		}
		kept := t.newest(policy.MaxBytes)
		over := leading(q, func(m *message) bool { return !slices.Contains(kept, m) })
		if q.deletable = max(q.deletable, over); w.faults > 0 { // a deletion that failed may have left a gap
			return 0
		}
		return over
	}, w.store.Clean)
}

// newest returns as many of a topic's last messages as fit a limit.
func (t *topic) newest(limit int64) []*message {
	live := t.live()
	for i, m := range slices.Backward(live) {
		if limit -= m.size; limit < 0 {
			return live[i+1:]
		}
	}
	return live
}
