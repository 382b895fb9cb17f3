package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"mqfs/backend"
	"mqfs/layout"
)

// crashKind is what a message may have to survive. A power cut is the worse.
type crashKind int

const (
	kill crashKind = iota
	powerCut
)

func (b crashKind) String() string { return [...]string{"kill", "power cut"}[b] }

type acknowledgement int

const (
	unacknowledged acknowledgement = iota
	unsaved
	saved
)

// message is one that was sent. Its body starts with its number, so that it is known wherever it turns up.
type message struct {
	number int
	queue  *queue
	key    string
	bodies []string // as it grew from close to close
	// promised is, for each kind of crash, how many of the bodies have been acknowledged.
	// The last of those or a later one has to survive. With none, the message may vanish.
	promised [2]int
	after    *message // which it may not be stored without
	draft    bool     // a restart may publish it again if the log has lost it
	hadRow   bool     // it was a draft
	names    []string // under which it may be held in its inbox
	held     bool     // nothing has asked for it to be published

	// The rest holds while it is in its queue, and once it has been deleted.
	placed bool
	body   string
	at     layout.LogOffset
	stored int64
	size   int64 // of its record
	// It may be deleted on its own, or has been.
	doomed, gone bool
	ack          acknowledgement
}

func (m *message) String() string { return fmt.Sprintf("message %d of %v", m.number, m.queue.name) }

func (m *message) last() string { return m.bodies[len(m.bodies)-1] }

// promise acknowledges the message as it stands.
func (m *message) promise(against crashKind) {
	for b := range against + 1 {
		m.promised[b] = len(m.bodies)
	}
}

// withdraw is for a message that its sender has removed, or has been told is refused.
func (m *message) withdraw() { m.promised = [2]int{} }

// survivedAs checks the body that has survived a crash, which is the only one from then on.
func (m *message) survivedAs(body string, b crashKind) {
	require(slices.Contains(m.bodies[max(m.promised[b]-1, 0):], body), "%v has changed to %.60q, of %d bytes", m, body, len(body))
	m.bodies = []string{body}
	m.promise(powerCut)
}

type queue struct {
	name backend.Queue
	log  []*message // from offset 0, with the deleted ones
	// The messages before first are deleted, and those before deletable may be.
	first, deletable int
	unseen           []*message // sent, and not seen in the queue
}

func (q *queue) live() []*message {
	return slices.DeleteFunc(slices.Clone(q.log[q.first:]), func(m *message) bool { return m.gone })
}

// lose notes that the store lacks the message at an offset.
func (q *queue) lose(offset int) {
	require(offset < len(q.log), "%v lacks the message %d, which was never seen", q.name, offset)
	m := q.log[offset]
	require(m.gone || m.doomed || offset < q.deletable, "%v is gone, but was not to be deleted", m)
	m.gone = true
}

// forget rules out that an unseen message ever turns up.
func (q *queue) forget(m *message) {
	q.unseen = slices.DeleteFunc(q.unseen, func(other *message) bool { return other == m })
}

// find returns the unseen message that has a body.
func (q *queue) find(body string) *message {
	digits, _, _ := strings.Cut(body, ":")
	number, _ := strconv.Atoi(digits)
	i := slices.IndexFunc(q.unseen, func(m *message) bool { return m.number == number })
	require(i >= 0, "%v has %.60q, which is doubled, deleted, lost earlier or was never sent", q.name, body)
	return q.unseen[i]
}

// appendRecord takes a record as the queue's next.
func (q *queue) appendRecord(r record, b crashKind) {
	require(r.offset == len(q.log), "%v skips to offset %d", q.name, r.offset)
	m := q.find(r.body)
	require(!m.held, "%v is published, though it is held", m)
	require(slices.Contains(m.bodies[max(m.promised[b]-1, 0):], r.body) && r.key == m.key, "%v has changed to %.60q with the key %q", m, r.body, r.key)
	require(m.after == nil || m.after.placed, "%v is stored without %v, which came before it", m, m.after)
	q.forget(m)
	m.placed, m.body, m.at, m.stored, m.size, m.hadRow = true, r.body, r.at, r.stored, r.size, m.draft
	q.log = append(q.log, m)
}

// cut ends the queue at an offset, as only a power cut may.
func (q *queue) cut(offset int, b crashKind) {
	for _, m := range q.log[offset:] {
		require(b == powerCut, "%v was visible, and a kill has lost it", m)
		require(!m.gone, "the offset of the deleted %v will be used again", m)
		require(m.ack != saved, "%v is lost, and its acknowledgement was saved", m)
		require(m.draft || m.promised[b] == 0, "%v was acknowledged, and is lost", m)
		if m.placed, m.doomed, m.ack = false, false, unacknowledged; m.draft {
			q.unseen = append(q.unseen, m)
		}
	}
	q.log = q.log[:offset]
}

// markSynced is for a sync of the log, which fixes both bodies and offsets.
func (q *queue) markSynced() {
	for _, m := range q.live() {
		m.bodies, m.draft = []string{m.body}, false
		m.promise(powerCut)
	}
}

// topic is one epoch of a topic's name.
type topic struct {
	name   string
	epoch  backend.Epoch // 0 until it has been seen
	queues []*queue
	// unsure means that its creation or deletion has begun and was not acknowledged.
	unsure     bool
	deleted    bool
	subscribed bool
	policies   []backend.Policy // one of which it has
}

// live returns the messages of all queues, in log order.
func (t *topic) live() []*message {
	live := slices.Concat(t.queues[0].live(), t.queues[1].live())
	slices.SortFunc(live, func(a, b *message) int { return cmp.Compare(a.at, b.at) })
	return live
}

// violation is the panic that ends a run.
type violation string

func (v violation) Error() string { return string(v) }

func require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation(fmt.Sprintf(format, args...)))
	}
}

func must(err error) { require(err == nil, "on a sound disk: %v", err) }
