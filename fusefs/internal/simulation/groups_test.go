package simulation

import (
	"errors"
	"fmt"

	"mqfs/backend"
)

// consume acknowledges or claims some of a queue's messages, mostly the oldest.
func (w *world) consume(t *topic, q *queue) {
	if !t.subscribed {
		if t.subscribed = w.ok(w.store.EnsureGroup(ctx, groupName)) && w.ok(w.groups.Subscribe(ctx, groupName, t.name)); !t.subscribed {
			return
		}
	}
	sub, err := w.groups.Subscription(ctx, groupName, t.name)
	if !w.ok(err) {
		return
	}
	for offset, left := q.first, 1+w.rng.IntN(8); offset < len(q.log) && left > 0; offset++ {
		m, ref := q.log[offset], q.ref(offset)
		if m.gone || m.ack != unacknowledged || w.rng.IntN(4) == 0 {
			continue
		}
		left--
		name, how := fmt.Sprint("claim", m.number), w.rng.IntN(6)
		if how < 3 {
			err = sub.Acknowledge(ctx, ref)
		} else if err = sub.Claim(ctx, ref, name); err == nil && how == 3 {
			err = sub.Finish(ctx, name)
		} else if err == nil && how == 4 {
			err = sub.Return(ctx, name)
		}
		if _, _, unclaimed := sub.Claimed(ctx, name); unclaimed == nil && errors.Is(err, backend.ErrNotFound) {
			continue // a worker has it from an earlier turn
		}
		if !w.ok(err) {
			return
		}
		if how <= 3 {
			w.note("  acknowledge %d", m.number)
			m.ack = unsaved
		}
	}
}

func (w *world) saveAcknowledgements(*topic, *queue) {
	if w.ok(w.groups.Step(ctx)) {
		w.markAcknowledged()
	}
}

func (w *world) markAcknowledged() {
	for _, q := range w.queues() {
		for _, m := range q.live() {
			if m.ack == unsaved {
				m.ack = saved
			}
		}
	}
}
