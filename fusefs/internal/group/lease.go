package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	renewEvery = 2 * time.Second
	// idleAfter is how long a lease outlasts its last use.
	idleAfter = 2 * time.Second
)

// errNoLease asks withPermit for a renewal. A caller sees it only if renewals do not help.
var errNoLease = backend.Errorf(backend.ErrUnavailable, "the topic's queues keep changing, so they cannot be locked")

// withPermit runs work, and again after renewing the lease if it needed that.
func withPermit(ctx context.Context, p permit, work func() error) error {
	err := work()
	for try := 0; try < 3 && errors.Is(err, errNoLease); try++ {
		if err = p.exclusively(ctx, func() error { return nil }); err == nil {
			err = work()
		}
	}
	return err
}

// A lease is the permit of a subscription that others consume too.
// Its methods other than permit's need mu, unless they say otherwise.
type lease struct {
	leases      backend.Leases
	schedule    func() // asks for a step, as the lease does for as long as it is held
	progress    *progress
	messages    *messageReader
	deadLetters *deadLetterWriter
	held        atomic.Bool // there is a grant

	mu        sync.Mutex // held while the back end's offsets are read or changed
	grant     *grant     // set under progress.mu too, so either lock is enough to read it
	refreshed time.Time  // when the offsets were last read without a grant
	deleting  int        // how many requests to delete the subscription are under way
	failing   bool       // the last step's failure has been reported
}

// A grant is the back end's lease, with the result of its last renewal.
type grant struct {
	backend.Lease
	backend.Holding
	renewed time.Time // the start of that renewal
	tried   time.Time // the last try, or zero to have the next step renew; under lease.mu alone
	used    time.Time // under progress.mu alone
}

// use also notes that the lease is still needed.
func (l *lease) use() error {
	now := l.progress.now()
	if l.grant == nil || now.Sub(l.grant.renewed) >= backend.LeaseTime {
		return errNoLease
	}
	l.grant.used = now
	return nil
}

// useQueue also fails if the queue's master is down.
func (l *lease) useQueue(q backend.Queue) error {
	if err := l.use(); err != nil {
		return err
	}
	if _, held := l.grant.Offsets[q]; held || isRetryQueue(q) { // which has no offset on a broker
		return nil
	}
	if err := l.grant.Down[q.Broker]; err != nil {
		return err
	}
	return errNoLease
}

func (l *lease) exclusively(ctx context.Context, work func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.renew(ctx); err != nil {
		return err
	}
	return work()
}

// commit may make only some changes, as no request moves several queues at once.
// After a failure, a prompt renewal finds out where the offsets are.
func (l *lease) commit(ctx context.Context, changes []backend.Change) ([]backend.Change, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	done, err := l.grant.Advance(ctx, l.progress.epoch, changes)
	if err != nil {
		l.grant.tried = time.Time{}
	}
	return done, err
}

// refresh need not read the offsets while the lease is held, as nobody else can change them.
func (l *lease) refresh(ctx context.Context) error {
	p := l.progress
	epoch, err := l.leases.Epoch(ctx, p.id.topic)
	if err == nil && epoch != p.epoch {
		err = p.errEnded()
	}
	if err != nil || l.held.Load() {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held.Load() || fresh(l.refreshed, p.now()) {
		return p.locked(func() error { return nil }) // which fails if it has ended
	}
	saved, fromReplica, err := l.leases.Look(ctx, p.id.group, p.id.topic)
	if err != nil {
		return err
	}
	l.refreshed = p.now()
	return p.locked(func() error {
		offsets := map[backend.Queue]layout.QueueOffset{}
		maps.Copy(offsets, saved.Offsets)
		for name, q := range p.queues {
			offsets[name] = saved.Offsets[name]
			if fromReplica[name.Broker] { // it may lag
				offsets[name] = max(offsets[name], q.committed)
			}
		}
		return l.adopt(offsets)
	})
}

func (l *lease) end(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releaseIf(ctx, always)
	return l.progress.end()
}

// addDeleting takes mu itself, and so waits for a step that is under way.
func (l *lease) addDeleting(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deleting += n
}

// step renews a lease that is held, saves, and releases it if it is idle.
func (l *lease) step(ctx context.Context) (err error) {
	defer l.schedule()
	if l.deleting > 0 {
		return nil
	}
	if l.progress.now().Sub(l.grant.tried) >= renewEvery {
		if err = l.renew(ctx); l.grant == nil {
			return nil // lose has reported why
		}
	}
	l.deadLetters.writeAll(ctx)
	failure := l.save(ctx)
	if errors.Is(failure, backend.ErrTaken) {
		return nil // likewise
	}
	l.releaseIf(ctx, func() bool { return l.progress.idle() && l.progress.now().Sub(l.grant.used) >= idleAfter })
	return cmp.Or(failure, err)
}

// save commits the offsets that have moved. It then writes the rows of the queues whose offsets are
// up to date, and leaves the other queues to the next step.
func (l *lease) save(ctx context.Context) error {
	p := l.progress
	sv := prepareSave(p)
	if sv == nil {
		return nil
	}
	var changes []backend.Change
	var down error
	uncommitted := map[backend.Queue]bool{}
	for _, qs := range sv.queues {
		name := qs.queue.name
		if to := sv.position.Offsets[name]; to != qs.queue.committed {
			uncommitted[name] = true
			if _, held := l.grant.Offsets[name]; held {
				changes = append(changes, backend.Change{Queue: name, From: qs.queue.committed, To: to})
			} else {
				down = l.grant.Down[name.Broker]
			}
		}
	}
	done, refused := l.commit(ctx, changes)
	clear(sv.position.Offsets)
	for _, c := range done {
		sv.position.Offsets[c.Queue] = c.To
		delete(uncommitted, c.Queue)
	}
	sv.postpone(func(q *queue) bool { return uncommitted[q.name] })
	err := sv.write()
	if err == nil {
		err = p.table.Sync()
	}
	if err != nil {
		sv.postpone(everyQueue)
	}
	if errors.Is(refused, backend.ErrNotFound) { // the subscription is gone, so there is nothing to save
		l.lose(ctx, refused)
		return err
	}
	if errors.Is(refused, backend.ErrTaken) {
		l.lose(ctx, refused)
	}
	if err := errors.Join(refused, down, err); err != nil {
		return fmt.Errorf("cannot save the acknowledgements of %s in %s: %w", p.id.group, p.id.topic, err)
	}
	return nil
}

// lose releases a lease that is no longer ours, with its claims and the acknowledgements that cannot be saved.
func (l *lease) lose(ctx context.Context, cause error) {
	var err error
	l.releaseIf(ctx, func() bool {
		err = l.progress.rollBack()
		return true
	})
	if errors.Is(cause, backend.ErrTaken) {
		err = errors.Join(err, fmt.Errorf("this mount has stopped consuming, and its claims and latest acknowledgements will be delivered again: %w", cause))
	}
	if err != nil {
		l.progress.report(err)
	}
}

// releaseIf releases the lease if it is held and ready agrees.
// ready runs under progress.mu, so that no change comes between its answer and the end of the grant.
func (l *lease) releaseIf(ctx context.Context, ready func() bool) {
	l.progress.mu.Lock()
	g := l.grant
	release := g != nil && ready()
	if release {
		l.grant, l.refreshed = nil, time.Time{}
		l.held.Store(false)
	}
	l.progress.mu.Unlock()
	if release {
		g.Release(ctx)
	}
}

func always() bool { return true }

// renew takes or keeps the lease, and goes on from the offsets that it finds.
func (l *lease) renew(ctx context.Context) error {
	p, old := l.progress, l.grant
	now := p.now()
	next := &grant{renewed: now, tried: now, used: now}
	if old != nil {
		next.Lease, old.tried = old.Lease, now
	} else {
		next.Lease = l.leases.Lease(p.id.group, p.id.topic)
	}
	var err error
	if next.Holding, err = next.Renew(ctx); err == nil {
		err = l.accept(ctx, next)
	}
	switch {
	case err == nil, ctx.Err() != nil && old != nil:
	case old == nil:
		next.Release(ctx)
	case errors.Is(err, backend.ErrTaken), errors.Is(err, backend.ErrNotFound):
		l.lose(ctx, err)
	default: // every queue counts as down, and what has been acknowledged waits for the masters
		p.mu.Lock()
		defer p.mu.Unlock()
		old.Down = map[string]error{}
		for name := range p.queues {
			old.Down[name.Broker] = err
		}
		old.Offsets, old.renewed = nil, now
	}
	return err
}

// accept puts in force a grant whose queues have just been locked.
func (l *lease) accept(ctx context.Context, next *grant) error {
	p, old := l.progress, l.grant
	if next.Epoch != p.epoch {
		return p.errEnded()
	}
	// A grant gives the offset 0 for a subscription that someone has deleted, so ask whether it is still there.
	if old == nil || l.wentBack(next.Offsets) {
		if _, _, err := l.leases.Look(ctx, p.id.group, p.id.topic); errors.Is(err, backend.ErrNotFound) {
			return err
		}
	}
	var infos []backend.QueueInfo
	if old == nil {
		infos, _ = p.source.Queues(ctx, p.id.topic) // a broker that is down must not keep us from the others
	}
	return p.locked(func() error {
		if err := l.adopt(next.Offsets); err != nil {
			return err
		}
		for _, info := range infos {
			if _, held := next.Offsets[info.Queue]; held {
				if err := l.dropStale(ctx, p.queues[info.Queue], info); err != nil {
					return err
				}
			}
		}
		if old == nil {
			p.claimExhausted()
		} else {
			next.used = old.used
		}
		l.grant = next
		l.held.Store(true)
		l.schedule()
		return nil
	})
}

func (l *lease) wentBack(offsets map[backend.Queue]layout.QueueOffset) bool {
	l.progress.mu.Lock()
	defer l.progress.mu.Unlock()
	for name, offset := range offsets {
		if q := l.progress.queues[name]; q != nil && offset < q.committed {
			return true
		}
	}
	return false
}

// adopt goes on from the back end's offsets. Where one has gone back, all that was known of its queue is void.
// It also needs progress.mu.
func (l *lease) adopt(offsets map[backend.Queue]layout.QueueOffset) error {
	p := l.progress
	for name, offset := range offsets {
		switch q := p.queues[name]; {
		case q == nil:
			p.addQueue(name, offset)
		case offset < q.committed:
			if l.held.Load() {
				p.report(fmt.Errorf("the offset of queue %s went back from %d to %d, by a reset or a broker's crash, so those messages come again",
					name.Name(), q.committed, offset))
			}
			if err := p.restart(q, offset); err != nil {
				return err
			}
		case offset > q.committed:
			q.committed = offset
			p.skipTo(q, offset)
			if len(q.pages)+len(q.attempts) > 0 {
				p.markUnsaved(q)
			}
		}
	}
	return nil
}

// dropStale drops what would hide messages: an offset past the end, and ranges that are older than their messages.
// Both are left by a topic that was deleted and made anew while this mount held no lease. It also needs progress.mu.
func (l *lease) dropStale(ctx context.Context, q *queue, info backend.QueueInfo) error {
	p := l.progress
	if q.committed > info.Next {
		if err := p.restart(q, info.Next); err != nil {
			return err
		}
		p.queues[q.name].committed = q.committed // so that the next save corrects the back end's
		p.markUnsaved(p.queues[q.name])
		return nil
	}
	newest := q.offset - 1
	if q.acked.count > 0 {
		newest = q.acked.spans[len(q.acked.spans)-1].To - 1
	}
	if q.ackedAt.IsZero() || newest < max(q.committed, info.First) {
		return nil
	}
	if newest < info.Next {
		item, err := l.messages.Item(ctx, Ref{q.name, newest})
		if errors.Is(err, backend.ErrUnavailable) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if err != nil || item.Stored() <= q.ackedAt.UnixMilli() {
			return nil
		}
	}
	return p.restart(q, q.committed)
}
