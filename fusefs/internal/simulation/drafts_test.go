package simulation

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/lines"
	"mqfs/fusefs/internal/producer"
)

// owner may change everything in an inbox.
var owner inbox.User

// writer is an open file of lines.
type writer struct {
	*lines.Writer
	topic *topic
	queue *queue
	key   string
	lines []*message // the last may be the tail
	tail  *message   // the unfinished line
}

func (w *world) draftSize() int {
	if w.large && w.rng.IntN(3) == 0 {
		return 33 << 10
	}
	return w.rng.IntN(300)
}

// maintain is a pass of the drafts' background loop.
func (w *world) maintain() bool {
	if !w.ok(w.ingest.Maintain()) {
		return false
	}
	w.observe()
	if w.faults > 0 { // Maintain does not report a full disk
		return true
	}
	for _, m := range w.closed {
		m.promised[powerCut] = m.promised[kill]
	}
	w.closed = nil
	return true
}

type openFile interface {
	Flush(context.Context) error
	Sync(context.Context) error
}

// flush is a close or an fsync of the file that some messages were written to.
func (w *world) flush(file openFile, messages ...*message) bool {
	call, against := file.Flush, powerCut
	if w.rng.IntN(4) == 0 {
		call = file.Sync
	} else if w.async {
		against = kill
	}
	w.note("  flush against a %v", against)
	if !w.ok(call(ctx)) {
		return false
	}
	for _, m := range messages {
		m.promise(against)
	}
	w.closed = append(w.closed, messages...)
	return true
}

// writeLines takes up an open writer or a new one, writes, and perhaps closes it.
func (w *world) writeLines(t *topic, q *queue) {
	var wr *writer
	if i := w.rng.IntN(3); i < len(w.writers) {
		wr = w.writers[i]
		w.writers = slices.Delete(w.writers, i, i+1)
	} else {
		wr = &writer{topic: t, queue: q, key: w.pickKey()}
		var err error
		if wr.Writer, err = w.ingest.Lines.Open(ctx, producer.Target{Topic: t.name, Queue: &q.name, Key: wr.key}); !w.ok(err) {
			return
		}
	}
	if wr.topic.unsure {
		if wr.topic.deleted {
			_ = wr.Release(ctx) // the model objects if its line turns up in a new topic of that name
		}
		return
	}
	sound := w.write(wr)
	if sound && w.rng.IntN(4) == 0 {
		w.writers = append(w.writers, wr)
		return
	}
	if w.afterCrash != nil {
		return
	}
	if sound && w.flush(wr, wr.lines...) && w.rng.IntN(2) == 0 {
		w.writers = append(w.writers, wr) // that close was not the last
	} else if w.afterCrash == nil {
		w.note("  release")
		w.ok(wr.Release(ctx))
	}
}

func (w *world) write(wr *writer) bool {
	text, tail := "", wr.tail
	if tail != nil {
		text, tail.bodies = "+", append(tail.bodies, tail.last()+"+")
	}
	begin := func(size int) {
		m := w.newMessage(wr.queue, wr.key, size)
		if len(wr.lines) > 0 {
			m.after = wr.lines[len(wr.lines)-1]
		}
		text, wr.lines, wr.tail = text+m.last(), append(wr.lines, m), m
	}
	for range w.rng.IntN(3) {
		if wr.tail == nil {
			begin(w.rng.IntN(300))
		}
		text, wr.tail = text+"\n", nil
	}
	if wr.tail == nil && (text == "" || w.rng.IntN(3) > 0) {
		begin(w.draftSize())
		wr.tail.draft = true
	}
	err := wr.Write(ctx, []byte(text))
	if w.refused(err) && tail != nil {
		tail.withdraw()
	}
	return err == nil && w.afterCrash == nil
}

// dropFile writes a file into an inbox, under a name that holds it, one that lets it rest, or one that does neither.
func (w *world) dropFile(t *topic, q *queue) {
	name := fmt.Sprint("f", w.count)
	kind := w.rng.IntN(4)
	if kind == 0 {
		name += restingSuffix
	}
	m := w.newMessage(q, name, w.draftSize())
	if m.draft, m.held = true, kind > 1; m.held {
		name += ".tmp"
	}
	if kind != 1 {
		m.names = []string{name}
	}
	w.writeFile(t, m, name, m.last())
}

// restingSuffix keeps a file in its inbox for a few seconds, after which it is published under that name.
const restingSuffix = ".writing"

// endRests lets those seconds pass.
func (w *world) endRests(*topic, *queue) {
	w.clock, w.uptime = w.clock.Add(5*time.Second), w.uptime+5*time.Second
	w.ingest.Inboxes.PublishRested()
}

// writeFile appends to a file and closes it.
func (w *world) writeFile(t *topic, m *message, name, text string) {
	w.note("  write %s", name)
	h, err := owner.Create(w.inbox(t, m.queue), name, os.O_WRONLY, inbox.Attr{})
	if !w.ok(err) {
		return
	}
	err = h.Write(ctx, []byte(text))
	if w.refused(err) {
		m.withdraw()
	}
	flushed := w.afterCrash == nil && err == nil && w.flush(h, m)
	if w.afterCrash == nil && w.ok(h.Release(ctx)) && flushed && m.held {
		w.held = append(w.held, m)
	}
}

// takeHeld returns a queue's oldest held file, if it has one.
func (w *world) takeHeld(q *queue) *message {
	i := slices.IndexFunc(w.held, func(m *message) bool { return m.queue == q })
	if i < 0 {
		return nil
	}
	m := w.held[i]
	w.held = slices.Delete(w.held, i, i+1)
	return m
}

func (w *world) changeHeld(t *topic, q *queue) {
	m := w.takeHeld(q)
	if m == nil {
		return
	}
	switch w.rng.IntN(6) {
	case 0:
		w.removeHeld(t, m)
	case 1:
		m.bodies = append(m.bodies, m.last()+"+")
		w.writeFile(t, m, m.names[0], "+")
	case 2:
		m.names = append(m.names, "."+m.names[0])
		if w.rename(t, m, m.names[1]) {
			w.held = append(w.held, m)
		}
	default:
		m.held = false
		w.rename(t, m, m.key)
	}
}

func (w *world) heldFile(t *topic, m *message) *inbox.Node {
	file, err := w.inbox(t, m.queue).Lookup(m.names[0])
	require(err == nil, "%v is no longer held: %v", m, err)
	return file
}

func (w *world) rename(t *topic, m *message, name string) bool {
	w.note("  rename %s to %s", m.names[0], name)
	if !w.ok(owner.Rename(w.heldFile(t, m), w.inbox(t, m.queue), name)) {
		return false
	}
	m.names = m.names[1:]
	m.promise(powerCut)
	return true
}

func (w *world) removeHeld(t *topic, m *message) {
	w.note("  remove %s", m.names[0])
	if m.withdraw(); w.ok(w.heldFile(t, m).Remove()) {
		m.queue.forget(m)
	}
}
