package simulation

import (
	"errors"
	"math"
	"os"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/group"
	"mqfs/layout"
)

// record is what the model needs of a stored message.
type record struct {
	body, key    string
	at           layout.LogOffset
	stored, size int64
	offset       int
}

func (w *world) read(q *queue, from int) (records []record) {
	for at := layout.QueueOffset(from); ; {
		next, err := w.store.Read(ctx, backend.Span{Queue: q.name, From: at, To: math.MaxInt64}, &w.batch)
		if must(err); next == at {
			return records
		}
		for _, item := range w.batch.Items {
			records = append(records, record{
				string(item.StoredBody()), string(item.Properties().Get(layout.PropKeys)), item.LogOffset(), item.Stored(), int64(item.Size()), int(item.QueueOffset()),
			})
		}
		at = next
	}
}

// bounds checks what a queue has lost, which may never come back. It returns where the queue starts and ends.
func (w *world) bounds(q *queue) (first, next int) {
	info, err := w.store.Queue(ctx, q.name)
	must(err)
	first, next = int(info.First), int(info.Next)
	require(first >= q.first, "%v starts at %d, so messages deleted before %d are back", q.name, first, q.first)
	for ; q.first < first; q.first++ {
		q.lose(q.first)
	}
	for _, gap := range w.store.Capabilities().Policies.Gaps(q.name) {
		for offset := gap.From; offset < gap.To; offset++ {
			q.lose(int(offset))
		}
	}
	return first, next
}

// observe notes what a running store has made visible, which acknowledges nothing.
func (w *world) observe() {
	defer w.suspendFaults()()
	for _, t := range w.topics {
		if t == nil || !w.exists(t) {
			continue
		}
		for _, q := range t.queues {
			_, next := w.bounds(q)
			require(next >= len(q.log), "%v has shrunk to %d", q.name, next)
			if next > len(q.log) {
				for _, r := range w.read(q, len(q.log)) {
					q.appendRecord(r, kill)
				}
			}
		}
	}
}

func (w *world) exists(t *topic) bool {
	info, err := w.store.QueueAt(ctx, t.name, 0)
	if errors.Is(err, backend.ErrNotFound) {
		require(t.unsure, "the topic %s is lost", t.name)
		return false
	}
	must(err)
	require(t.epoch == 0 || t.epoch == info.Epoch, "the topic %s has another epoch", t.name)
	t.epoch = info.Epoch
	return true
}

// judge compares a store that has just recovered with the model, which then takes it as the truth.
func (w *world) judge(b crashKind) {
	defer w.suspendFaults()()
	var names []string
	for i, t := range w.topics {
		if t == nil || !w.exists(t) {
			w.topics[i] = nil
			continue
		}
		t.unsure, names = false, append(names, t.name)
		t.policies = []backend.Policy{w.policy(t)}
		for _, q := range t.queues {
			w.judgeQueue(q, b)
			w.judgeInbox(t, q, b)
		}
		w.judgeKeys(t)
		w.judgeGroup(t)
	}
	found, err := w.store.Topics(ctx)
	must(err)
	require(slices.Equal(found, names), "the topics are %q, not %q", found, names)
}

// check runs the engine's own check on a copy of the disk, which has no lock.
func (w *world) check() {
	report, err := engine.Check(ctx, storeDir, w.options(w.disk.Kill()))
	must(err)
	require(report.Sound(), "a check finds damage: %v, lost: %v", report.Damage, report.Lost)
}

func (w *world) judgeQueue(q *queue, b crashKind) {
	first, next := w.bounds(q)
	q.deletable = first
	// Its id would be given out again, and a broker would take the queue's next offset from a dead entry.
	require(first == 0 || q.log[first-1].at < w.store.Status().LogEnd, "the log ends before the last deleted message of %v", q.name)
	records := w.read(q, first)
	end, rest := first, records
	for ; end < min(next, len(q.log)); end++ {
		m := q.log[end]
		if m.doomed = false; m.gone {
			require(len(rest) == 0 || rest[0].offset > end, "the deleted %v is back", m)
		} else if len(rest) > 0 && rest[0] == (record{m.body, m.key, m.at, m.stored, m.size, end}) {
			rest = rest[1:]
		} else {
			break
		}
	}
	require(end+len(rest) == next, "%v has %d new messages from %d to %d", q.name, len(rest), end, next)
	q.cut(end, b)
	for _, r := range rest {
		q.appendRecord(r, b)
	}
	q.markSynced()

	var size int64
	for _, r := range records {
		size += int64(len(r.body) + 1)
	}
	extent, err := w.store.Extent(ctx, q.name)
	must(err)
	require(extent.End-extent.Start == size, "%v has a size of %d, not %d", q.name, extent.End-extent.Start, size)
}

// judgeInbox accounts for the messages that are not in the queue: each is held, rests, or was never promised.
func (w *world) judgeInbox(t *topic, q *queue, b crashKind) {
	var waiting []*message
	root := w.inbox(t, q)
	for _, child := range owner.List(root) {
		file, err := root.Lookup(child.Name)
		must(err)
		h, err := owner.Open(file, os.O_RDONLY)
		must(err)
		body := make([]byte, file.Stat(0).Size)
		_, err = h.ReadAt(ctx, body, 0)
		must(errors.Join(err, h.Release(ctx)))
		m := q.find(string(body))
		require(slices.Contains(m.names, child.Name), "%v is held as %s, not as one of %q", m, child.Name, m.names)
		m.survivedAs(string(body), b)
		m.names, m.held = []string{child.Name}, !strings.HasSuffix(child.Name, restingSuffix)
		q.forget(m)
		if waiting = append(waiting, m); m.held {
			w.held = append(w.held, m)
		}
	}
	for _, m := range q.unseen {
		require(m.promised[b] == 0, "%v was acknowledged, and is lost", m)
	}
	q.unseen = waiting
}

func (w *world) judgeKeys(t *topic) {
	live := t.live()
	for _, key := range keys[1:] {
		var want []layout.LogOffset
		for _, m := range live {
			if m.key == key {
				want = append(want, m.at)
			}
		}
		got := w.lookUp(backend.KeyQuery{Topic: t.name, Keys: []string{key}})
		require(slices.Equal(got, want), "the key %s of %s leads to the records at %v, not %v", key, t.name, got, want)
	}
}

func (w *world) lookUp(query backend.KeyQuery) (found []layout.LogOffset) {
	for after := (*layout.ID)(nil); ; {
		ids, err := w.store.Find(ctx, query, after)
		if must(err); len(ids) == 0 {
			return found
		}
		for after = &ids[len(ids)-1]; len(ids) > 0; {
			n, err := w.store.Get(ctx, ids, &w.batch)
			must(err)
			for _, item := range w.batch.Items {
				if query.Matches(item.Record) {
					found = append(found, item.LogOffset())
				}
			}
			ids = ids[n:]
		}
	}
}

func (w *world) judgeGroup(t *topic) {
	sub, err := w.groups.Subscription(ctx, groupName, t.name)
	if !t.subscribed && errors.Is(err, backend.ErrNotFound) {
		return
	}
	must(err)
	t.subscribed = true
	pending, err := sub.Pending(ctx)
	must(err)
	count := 0
	for _, q := range t.queues {
		for i, m := range q.log[q.first:] {
			if m.gone {
				continue
			} else if slices.Contains(pending, refName(q.ref(q.first+i), "")) {
				require(m.ack != saved, "%v is pending, though its acknowledgement was saved", m)
				m.ack = unacknowledged
				count++
			} else {
				require(m.ack != unacknowledged, "%v is not pending, though nobody acknowledged it", m)
				m.ack = saved
			}
		}
	}
	require(count == len(pending), "%s has %d pending messages, of which %d exist", t.name, len(pending), count)
}

func (q *queue) ref(offset int) group.Ref {
	return group.Ref{Queue: q.name, Offset: layout.QueueOffset(offset)}
}
