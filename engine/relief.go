package engine

import (
	"context"
	"sync/atomic"
	"time"

	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/retention"
	"mqfs/internal/vfs"
)

const (
	// reliefPatience is how long appends to a full disk wait for acknowledged messages to be dropped.
	reliefPatience = 5 * time.Second
	reliefPoll     = 20 * time.Millisecond
)

// relief keeps a producer that outruns the background from finding the disk full of messages that are dead, or about to be.
type relief struct {
	freer    *freer
	enforcer *retention.Enforcer
	uptime   func() time.Duration
	wait     func(context.Context) bool // pauses, and reports whether the caller still waits

	fullSince atomic.Pointer[time.Duration] // of uptime; nil once a message has been stored
}

func newRelief(f *freer, e *retention.Enforcer, uptime func() time.Duration) *relief {
	return &relief{freer: f, enforcer: e, uptime: uptime, wait: func(ctx context.Context) bool {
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
		if n += more; !vfs.IsFull(err) || !hopeful && more == 0 {
			return n, err
		}
	}
}

// makeRoom sweeps what is dead or else waits a little for more, and reports whether it is worth doing again.
// Its errors are left for the background to meet and report.
func (r *relief) makeRoom(ctx context.Context) bool {
	s := r.freer.sweeper
	if !r.freer.mayUpgrade() {
		return false
	}
	_ = r.enforcer.Enforce(ctx, true)
	if dead, _ := s.Ledger.Waiting(); dead > 0 && r.freer.exclusive(s.All) == nil {
		if left, _ := s.Ledger.Waiting(); left < dead {
			return ctx.Err() == nil
		}
	}
	r.fullSince.CompareAndSwap(nil, new(r.uptime()))
	if since := r.fullSince.Load(); since != nil && r.uptime()-*since >= reliefPatience {
		return false
	}
	return dropsAcknowledged(s.Table) && r.wait(ctx)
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
