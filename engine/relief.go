package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/internal/vfs"
)

const (
	// reliefPatience is how long appends to a full disk wait for a sweep, or for acknowledged messages to be dropped.
	reliefPatience = 5 * time.Second
	reliefPoll     = 20 * time.Millisecond
)

// relief keeps a producer that outruns the background from finding the disk full of messages that are dead, or about to be.
type relief struct {
	freer   *freer
	enforce func() error // applies the topics' policies
	uptime  func() time.Duration
	wait    func(context.Context) bool // pauses, and reports whether the caller still waits

	fullSince atomic.Pointer[time.Duration] // of uptime; nil once a message has been stored

	mu    sync.Mutex
	round *reliefRound // the one under way, or nil
}

type reliefRound struct {
	done     chan struct{}
	deadline time.Time // nobody waits for it longer
	freed    bool
}

func newRelief(f *freer, enforce func() error, uptime func() time.Duration) *relief {
	return &relief{freer: f, enforce: enforce, uptime: uptime, wait: func(ctx context.Context) bool {
		time.Sleep(reliefPoll)
		return ctx.Err() == nil
	}}
}

// append calls store, with how many messages are stored already, until it has stored the rest or no room can be made.
// Without a relief it calls it once.
func (r *relief) append(ctx context.Context, store func(done int) (int, error)) (n int, err error) {
	if r == nil {
		return store(0)
	}
	// A try follows even the last makeRoom, as the background may have made room meanwhile.
	for hopeful := true; ; hopeful = r.makeRoom(ctx) {
		var more int
		if more, err = store(n); more > 0 && r.fullSince.Load() != nil {
			r.fullSince.Store(nil)
		}
		if n += more; !vfs.IsFull(err) || !hopeful && more == 0 || backend.IsHurried(ctx) {
			return n, err
		}
	}
}

// makeRoom has what is dead swept or else waits a little for more, and reports whether it is worth doing again.
func (r *relief) makeRoom(ctx context.Context) bool {
	if !r.freer.mayUpgrade() {
		return false
	}
	round := r.begin()
	select {
	case <-round.done:
	case <-time.After(time.Until(round.deadline)):
		return false
	case <-ctx.Done():
		return false
	}
	if round.freed {
		return true
	}
	r.fullSince.CompareAndSwap(nil, new(r.uptime()))
	if since := r.fullSince.Load(); since != nil && r.uptime()-*since >= reliefPatience {
		return false
	}
	return dropsAcknowledged(r.freer.sweeper.Table) && r.wait(ctx)
}

// begin returns the round that is under way, or starts one. It has a goroutine of its own, since
// a deletion waits for the mount to settle its drafts, and the caller may be publishing one.
func (r *relief) begin() *reliefRound {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.round == nil {
		round := &reliefRound{done: make(chan struct{}), deadline: time.Now().Add(reliefPatience)}
		r.round = round
		go func() {
			defer close(round.done)
			if round.freed = r.sweep(); !round.freed {
				_ = r.enforce() // the background meets the same error, and reports it
				round.freed = r.sweep()
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.round = nil
		}()
	}
	return r.round
}

// sweep reports whether it has found something to free.
func (r *relief) sweep() bool {
	s := r.freer.sweeper
	dead, _ := s.Ledger.Waiting()
	if dead == 0 || r.freer.all() != nil {
		return false
	}
	left, _ := s.Ledger.Waiting()
	return left < dead
}

// dropsAcknowledged reports whether the store has messages that go once they are acknowledged.
func dropsAcknowledged(table *queuetable.Table) (found bool) {
	table.Read(func(s *queuetable.State) {
		for q := range s.Queues() {
			if found = q.Topic.Policy.DropAcknowledged && !q.Empty(); found {
				return
			}
		}
	})
	return found
}
