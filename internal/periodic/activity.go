package periodic

import (
	"sync/atomic"
	"time"
)

const (
	// dozeAfter is longer than work is put off, unless its loop is Busy meanwhile.
	dozeAfter = 15 * time.Second
	// dozeEvery bounds the delay of work that comes from outside, such as another program's filling the disk.
	dozeEvery = 10 * time.Second
)

// An Activity keeps loops at their pace. It is safe for concurrent use, and a nil one ignores Note.
type Activity struct {
	notes atomic.Uint64
	woken atomic.Pointer[chan struct{}] // nil unless a loop dozes
}

// Note says that something has happened which may leave work for a step.
func (a *Activity) Note() {
	if a == nil {
		return
	}
	if a.notes.Add(1); a.woken.Load() != nil {
		if woken := a.woken.Swap(nil); woken != nil {
			close(*woken)
		}
	}
}

// nextNote returns a channel that is closed at the next Note, or at one that is under way.
func (a *Activity) nextNote() <-chan struct{} {
	for {
		a.woken.CompareAndSwap(nil, new(make(chan struct{})))
		if woken := a.woken.Load(); woken != nil {
			return *woken
		}
	}
}

// A quietSpell is the time since one loop last saw a Note.
type quietSpell struct {
	activity *Activity
	notes    uint64
	since    time.Time
}

// doze returns what ends a doze, or nil if the loop has to keep its pace.
func (q *quietSpell) doze(busy func() bool) (woken <-chan struct{}) {
	if q.activity == nil {
		return nil
	}
	if time.Since(q.since) >= dozeAfter && !busy() {
		woken = q.activity.nextNote() // before looking, or a Note in between would be missed
	}
	if notes := q.activity.notes.Load(); notes != q.notes {
		q.notes, q.since = notes, time.Now()
		return nil
	}
	return woken
}
