package group

import (
	"cmp"
	"context"
	"errors"

	"mqfs/backend"
)

// This file is what can be done to a group while RocketMQ's own consumers have it, and so without a lease.

// ForceMove is Move, but has the brokers do it if such consumers are online.
func (sub *Subscription) ForceMove(ctx context.Context, to backend.Position) error {
	if err := sub.Move(ctx, to.Offsets); !errors.Is(err, backend.ErrConsumersOnline) {
		return err
	}
	p := sub.progress
	if err := p.source.Capabilities().Consumers.Reset(ctx, p.id.group, p.id.topic, to); err != nil {
		return err
	}
	return p.locked(func() (err error) { // what this mount has acknowledged ahead of the old offsets is void
		for name, offset := range to.Offsets {
			if q := p.queues[name]; q != nil {
				err = errors.Join(err, p.restart(q, offset))
			}
		}
		p.lost = 0
		return cmp.Or(err, p.table.Sync())
	})
}

// Resend gives a letter to the group's consumers on a cluster, and only then takes it off the list, durably.
// A store's groups have no consumers but the mount's, so there it is Retry.
func (d DeadList) Resend(ctx context.Context, m Ref) error {
	consumers := d.backend.Capabilities().Consumers
	if consumers == nil {
		return d.Retry(ctx, m)
	} else if err := d.sub.readOnly(); err != nil {
		return err
	}
	p := d.sub.progress
	info, l, err := d.find(ctx, m)
	if err != nil {
		return err
	}
	letter, err := d.sub.Item(ctx, m)
	if err != nil {
		return err
	}
	if err := leaseOf(d.sub).giveBack(ctx); err != nil {
		return err
	}
	refused := consumers.Resend(context.WithoutCancel(ctx), p.id.group, p.id.topic, letter.Record, info.Queue)
	if refused != nil && !errors.Is(refused, backend.ErrDeadAgain) { // after that, the new letter stands for this one
		return refused
	}
	err = p.locked(func() error { return d.markOff(retries{p}.queueFor(m.Queue, info.Epoch), l, false) })
	return cmp.Or(err, p.table.Sync(), refused)
}

// giveBack releases the lease now, unless it is in use. It takes mu itself.
func (l *lease) giveBack(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.held.Load() {
		return nil
	}
	err := l.save(ctx)
	if l.releaseIf(ctx, l.progress.idle); err == nil && l.held.Load() {
		id := l.progress.id
		return backend.Errorf(backend.ErrTaken, "this mount consumes %s as the group %s, and reads no retry topic; move the letter to pending/", id.topic, id.group)
	}
	return err
}
