package simulation

import (
	"fmt"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// An action is one thing that a user or a background loop does. It tells the
// model what may happen before it calls the store, and what is promised after.
type action struct {
	name   string
	weight int
	do     func(*world, *topic, *queue)
}

var actions = []action{
	{"append", 20, (*world).appendBatch},
	{"write", 16, (*world).writeLines},
	{"drop", 8, (*world).dropFile},
	{"change a held file", 8, (*world).changeHeld},
	{"end rests", 3, (*world).endRests},
	{"consume", 12, (*world).consume},
	{"save acknowledgements", 6, (*world).saveAcknowledgements},
	{"sync", 4, (*world).sync},
	{"maintain", 3, func(w *world, _ *topic, _ *queue) { w.maintain() }},
	{"checkpoint", 4, (*world).checkpoint},
	{"step the clock", 3, (*world).stepClock},
	{"set a policy", 4, (*world).setPolicy},
	{"erase", 5, (*world).erase},
	{"drop what is acknowledged", 4, (*world).dropAcknowledged},
	{"free", 5, (*world).free},
	{"remove a queue file", 3, (*world).removeQueueFile},
	{"remove a segment", 2, (*world).removeSegment},
	{"purge", 3, (*world).purge},
	{"expire", 3, (*world).expire},
	{"delete the topic", 2, (*world).deleteTopic},
}

var totalWeight = func() (total int) {
	for _, a := range actions {
		total += a.weight
	}
	return total
}()

func (w *world) pickAction() action {
	n, i := w.rng.IntN(totalWeight), 0
	for ; n >= actions[i].weight; i++ {
		n -= actions[i].weight
	}
	return actions[i]
}

// act takes an action on a queue of a topic, which it first creates if need be.
func (w *world) act(a action, topicIndex, queueIndex int) {
	if w.topics[topicIndex] == nil {
		w.createTopic(topicIndex)
	}
	t := w.topics[topicIndex]
	if w.afterCrash != nil || t.unsure {
		return
	}
	w.clock, w.uptime = w.clock.Add(time.Millisecond), w.uptime+time.Millisecond
	w.note("%s %s/%d", a.name, t.name, queueIndex)
	if a.do(w, t, t.queues[queueIndex]); w.afterCrash == nil {
		w.observe()
	}
}

func (w *world) createTopic(i int) {
	t := &topic{name: string(rune('a' + i)), unsure: true, policies: []backend.Policy{{}}}
	for id := range int32(2) {
		t.queues = append(t.queues, &queue{name: backend.Queue{Topic: t.name, ID: id}})
	}
	w.topics[i] = t
	w.note("create %s", t.name)
	if w.ok(w.store.EnsureTopic(ctx, t.name, len(t.queues))) {
		t.unsure = false
		w.observe()
	}
}

func (w *world) newMessage(q *queue, key string, size int) *message {
	w.count++
	m := &message{number: w.count, queue: q, key: key, bodies: []string{fmt.Sprint(w.count, ":", strings.Repeat("x", size))}}
	q.unseen = append(q.unseen, m)
	w.note("  message %d", m.number)
	return m
}

func (w *world) pickKey() string { return keys[w.rng.IntN(len(keys))] }

func (w *world) appendBatch(_ *topic, q *queue) {
	var sent []*message
	var batch []backend.Message
	var previous *message
	for range 1 + w.rng.IntN(6) {
		m := w.newMessage(q, w.pickKey(), w.rng.IntN(600))
		m.after, previous = previous, m
		var properties layout.Properties
		if m.key != "" {
			properties = properties.With(layout.PropKeys, m.key)
		}
		sent, batch = append(sent, m), append(batch, backend.Message{Body: []byte(m.last()), Properties: properties})
	}
	n, err := w.store.Append(ctx, q.name, 0, batch)
	if w.ok(err); w.afterCrash != nil {
		return
	}
	defer w.suspendFaults()()
	for i, m := range sent {
		if i < n {
			m.promise(kill)
		} else if w.store.Status().Failure == nil {
			q.forget(m)
		}
	}
}

func (w *world) sync(*topic, *queue) {
	if w.ok(w.store.Sync(ctx)) {
		w.markSynced()
	}
}

func (w *world) checkpoint(*topic, *queue) {
	if w.ok(w.store.Checkpoint()) {
		w.markSynced()
	}
}

func (w *world) stepClock(*topic, *queue) {
	w.clock = w.clock.Add(time.Duration(w.rng.IntN(241)-120) * time.Minute)
}

// deleting runs a deletion as the mount does. bound gives the offset at which each queue will then start.
func (w *world) deleting(bound func(q *queue) int, remove func() error) bool {
	if !w.maintain() {
		return false
	}
	starts := map[*queue]int{}
	for _, q := range w.queues() {
		starts[q] = max(bound(q), q.first)
		q.deletable = max(q.deletable, starts[q])
		for _, m := range q.log[min(q.first, len(q.log)):min(q.deletable, len(q.log))] {
			w.mayRepeat(m)
		}
	}
	if !w.ok(remove()) {
		return false
	}
	for q, first := range starts {
		q.first = first
	}
	return true
}

// upTo is the bound of a deletion that takes one queue's messages before an offset.
func upTo(target *queue, offset int) func(*queue) int {
	return func(q *queue) int {
		if q != target {
			return 0
		}
		return min(offset, len(q.log))
	}
}

// leading counts a queue's messages up to the first that is not old.
func leading(q *queue, old func(*message) bool) int {
	n := q.first
	for n < len(q.log) && (q.log[n].gone || old(q.log[n])) {
		n++
	}
	return n
}

func (w *world) purge(_ *topic, q *queue) {
	w.deleting(upTo(q, w.count), func() error { return w.store.Purge(ctx, q.name) })
}

func (w *world) removeOldest(dir backend.Dir, bound func(to int64) func(*queue) int) {
	if files, err := w.store.Files(ctx, dir); w.ok(err) && len(files) > 0 {
		w.deleting(bound(files[0].To), func() error { return w.store.RemoveFile(ctx, dir, files[0].Name) })
	}
}

func (w *world) removeQueueFile(_ *topic, q *queue) {
	w.removeOldest(backend.Dir{Kind: backend.QueueFile, Queue: q.name}, func(to int64) func(*queue) int { return upTo(q, int(to)) })
}

func (w *world) removeSegment(*topic, *queue) {
	w.removeOldest(backend.Dir{Kind: backend.LogFile}, func(to int64) func(*queue) int {
		return func(q *queue) int { return leading(q, func(m *message) bool { return int64(m.at) < to }) }
	})
}

// deleteTopic is rm -r, which leaves the topic's writers open.
func (w *world) deleteTopic(t *topic, _ *queue) {
	for _, q := range t.queues {
		for m := w.takeHeld(q); m != nil && w.afterCrash == nil; m = w.takeHeld(q) {
			w.removeHeld(t, m)
		}
		if w.afterCrash == nil {
			w.endRests(t, q)
		}
		if w.afterCrash == nil {
			w.observe()
			w.purge(t, q)
		}
	}
	if other := w.topics['b'-t.name[0]]; w.afterCrash == nil && other != nil && !other.unsure {
		w.appendBatch(other, other.queues[0]) // so that the log has something unsynced
	}
	if w.afterCrash != nil {
		return
	}
	w.observe()
	t.unsure = true
	if w.ok(w.ingest.Inboxes.DeleteTopic(t.name, func() error { return w.store.DeleteTopic(ctx, t.name) })) {
		t.deleted, w.topics[t.name[0]-'a'] = true, nil
		w.markSynced() // the deletion is recorded with the log's end, which must therefore stay
	}
}

// loseState makes the next start rebuild queues and Index from the log.
func (w *world) loseState() {
	w.note("lose the state file")
	must(vfs.RemoveAll(w.afterCrash, storeDir+"/mqfs/state"))
}
