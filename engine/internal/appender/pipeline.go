package appender

import (
	"cmp"
	"runtime"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
)

const (
	// minShared is the fewest messages in a chunk for which a second core pays. Longer ones are mostly copying.
	minShared = 512
	// maxSpin is about how long a chunk takes.
	maxSpin = 300 * time.Microsecond
)

// progress is how far the chunks of one plan have been stored.
type progress struct {
	stored  int
	err     error
	stopped bool // the later chunks have to be planned anew, if at all
}

// appendSome stores one chunk or more, or else starts a new segment.
//
// With many short messages, two goroutines take every other. Each encodes its chunk while the other writes, and then
// writes it itself, as moving the bytes to another core's cache would cost as much as writing them.
func (a *Appender) appendSome(q *queuetable.Queue, msgs []backend.Message, ids []int) (n int, err error) {
	first, second := &a.chunks[0], &a.chunks[1]
	a.planner.begin(q, msgs, ids)
	defer func() {
		a.planner.msgs, a.planner.ids = nil, nil
		first.release()
		second.release()
	}()
	if !a.planner.fill(first) {
		if a.planner.refusal != nil {
			return 0, a.planner.refusal
		}
		return 0, a.roll()
	}
	if len(first.msgs) < minShared || runtime.NumCPU() == 1 || !a.planner.fill(second) {
		first.encode(a.Files)
		n, err = a.store(first)
		return n, cmp.Or(err, a.planner.refusal)
	}

	// Whoever holds the progress has the turn to write and to plan.
	turns, done := [2]chan *progress{make(chan *progress, 1), make(chan *progress, 1)}, make(chan struct{})
	p := new(progress)
	turns[0] <- p
	go func() {
		defer close(done)
		a.storeEveryOther(second, turns[1], turns[0])
	}()
	a.storeEveryOther(first, turns[0], turns[1])
	if <-done; p.stopped {
		return p.stored, p.err
	}
	return p.stored, a.planner.refusal
}

func (a *Appender) storeEveryOther(c *chunk, turn <-chan *progress, pass chan<- *progress) {
	for more := true; more; {
		c.encode(a.Files)
		p := await(turn)
		if !p.stopped {
			var n int
			n, p.err = a.store(c)
			p.stored, p.stopped = p.stored+n, p.err != nil || !a.backlog.empty()
		}
		more = !p.stopped && a.planner.fill(c)
		pass <- p
	}
}

// await spins before it sleeps. Two goroutines that keep waking each other are left on one core.
func await(turn <-chan *progress) *progress {
	for began := time.Now(); len(turn) == 0 && time.Since(began) < maxSpin; {
	}
	return <-turn
}
