package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

// Ref names a message, or the place in a queue where one would be.
type Ref struct {
	Queue  backend.Queue
	Offset layout.QueueOffset
}

func (m Ref) compare(other Ref) int {
	return cmp.Or(cmp.Compare(m.Offset, other.Offset), cmp.Compare(m.Queue.ID, other.Queue.ID), cmp.Compare(m.Queue.Broker, other.Queue.Broker))
}

// Subscription is one group's progress through one topic. Its methods may run concurrently.
// Once it or its topic has been deleted, they return backend.ErrNotFound.
type Subscription struct {
	*messageReader
	Dead DeadList

	progress    *progress
	permit      permit
	deadLetters *deadLetterWriter
	retryTopics retryTopics
	lister      lister // under progress.mu
	readOnly    func() error
	consumption *Consumption
}

// Epoch identifies the topic, so that a new topic of the same name is not mistaken for it.
func (sub *Subscription) Epoch() backend.Epoch { return sub.epoch }

// Names returns those of the group and the topic.
func (sub *Subscription) Names() (group, topic string) {
	return sub.progress.id.group, sub.progress.id.topic
}

// Offsets returns the first message of each queue that is not yet acknowledged.
func (sub *Subscription) Offsets(ctx context.Context) (offsets []Ref, err error) {
	err = sub.progress.withQueues(ctx, func(infos []backend.QueueInfo) error {
		for _, info := range infos {
			offsets = append(offsets, Ref{info.Queue, sub.progress.queues[info.Queue].offset})
		}
		return nil
	})
	return offsets, err
}

// PrepareMove takes the lease, if one is needed. It returns why the group could not be moved
// in these queues now, or with none given, in any.
func (sub *Subscription) PrepareMove(ctx context.Context, queues ...backend.Queue) error {
	return withPermit(ctx, sub.permit, func() error {
		return sub.progress.locked(func() error {
			for _, q := range queues {
				if err := sub.permit.useQueue(q); err != nil {
					return err
				}
			}
			return sub.permit.use()
		})
	})
}

// Move durably starts some queues afresh at these offsets, or at the nearest that exist.
// It drops their claims, attempts and acknowledgements. Under a lease, a failure may leave some moved.
func (sub *Subscription) Move(ctx context.Context, to map[backend.Queue]layout.QueueOffset) error {
	if err := sub.readOnly(); err != nil {
		return err
	}
	p := sub.progress
	defer sub.consumption.rewinding(p.id.topic)()
	return sub.permit.exclusively(ctx, func() error {
		return p.withQueues(ctx, func(infos []backend.QueueInfo) error {
			var changes []backend.Change
			for _, info := range infos {
				if offset, ok := to[info.Queue]; ok {
					if err := sub.permit.useQueue(info.Queue); err != nil {
						return err
					}
					offset = min(max(offset, info.First), info.Next)
					changes = append(changes, backend.Change{Queue: info.Queue, From: p.queues[info.Queue].committed, To: offset})
				}
			}
			return sub.applyMove(ctx, changes)
		})
	})
}

// applyMove deletes the rows durably before it commits: a crash in between then repeats messages, and hides none.
func (sub *Subscription) applyMove(ctx context.Context, changes []backend.Change) error {
	p := sub.progress
	for _, c := range changes {
		if err := p.deleteRows(p.queues[c.Queue]); err != nil {
			return err
		}
	}
	if err := p.table.Sync(); err != nil {
		return err
	}
	done, err := sub.permit.commit(ctx, changes)
	for _, c := range done {
		err = errors.Join(err, p.restart(p.queues[c.Queue], c.To))
		p.lost = 0
	}
	if len(done) > 0 {
		err = errors.Join(err, p.putHistory(p.history.movedTo(done)))
	}
	if err != nil && len(done) > 0 {
		return fmt.Errorf("only %d of %d queues were moved: %w", len(done), len(changes), err)
	}
	return err
}

// onPending runs work under the lock if a message is pending, and otherwise returns backend.ErrNotFound.
func (sub *Subscription) onPending(ctx context.Context, m Ref, work func(*queue) error) error {
	return sub.progress.locked(func() error {
		q, next, err := sub.progress.queueOf(ctx, m)
		if err != nil {
			return err
		}
		pending := m.Offset < next && q.isPending(m.Offset)
		if pending {
			if pending, err = sub.progress.sifter.takes(ctx, q, next, m.Offset); err != nil {
				return err
			}
		}
		if !pending {
			return backend.Errorf(backend.ErrNotFound, "message %d is not pending: it has been claimed, acknowledged or deleted, or has another tag", m.Offset)
		}
		return work(q)
	})
}

// takePending is onPending for work that takes the message, under a claim's name or none.
func (sub *Subscription) takePending(ctx context.Context, m Ref, name string, work func(*queue) error) error {
	if err := sub.readOnly(); err != nil {
		return err
	}
	return withPermit(ctx, sub.permit, func() error {
		return sub.onPending(ctx, m, func(q *queue) error {
			if err := sub.permit.useQueue(q.name); err != nil {
				return err
			}
			sub.progress.passSkipped(q)
			// Refusing a claim for lack of room spares a worker a job that it could not acknowledge.
			_, noRoom := sub.progress.ackRoom(q, m.Offset)
			if err := cmp.Or(sub.progress.claims.checkFree(name), noRoom); err != nil {
				return err
			}
			return work(q)
		})
	})
}

// onClaim runs work under the lock on the claim of that name, or returns backend.ErrNotFound.
func (sub *Subscription) onClaim(ctx context.Context, name string, work func(*claim) error) error {
	return sub.progress.locked(func() error {
		c := sub.progress.claims.named[name]
		if c != nil { // the claim ends if its message has been deleted
			if _, _, err := sub.progress.queueOf(ctx, c.ref()); err != nil {
				return err
			}
		}
		if c == nil || !c.live() {
			return backend.Errorf(backend.ErrNotFound, "there is no claim %q: it has ended or timed out", name)
		}
		return work(c)
	})
}

// changeClaim is onClaim for work that needs the permit.
func (sub *Subscription) changeClaim(ctx context.Context, name string, work func(*claim)) error {
	return withPermit(ctx, sub.permit, func() error {
		return sub.onClaim(ctx, name, func(c *claim) error {
			err := sub.permit.useQueue(c.queue.name)
			if err == nil {
				work(c)
			}
			return err
		})
	})
}

// Acknowledge acknowledges a pending message.
func (sub *Subscription) Acknowledge(ctx context.Context, m Ref) error {
	return sub.takePending(ctx, m, "", func(q *queue) error {
		sub.progress.acknowledge(q, one(m.Offset))
		return nil
	})
}

// Claim gives a pending message to a worker, under a name. One that is in use is fs.ErrExist.
func (sub *Subscription) Claim(ctx context.Context, m Ref, name string) error {
	claims := &sub.progress.claims
	return sub.takePending(ctx, m, name, func(q *queue) error {
		// The attempt is counted first, since the job may be what kills the daemon.
		if err := q.countAttempt(m.Offset); err != nil {
			return err
		}
		c := claims.add(q, m.Offset)
		claims.rename(c, name)
		claims.touch(c)
		sub.progress.listings.changed(sub.progress.id, q.name, span{}) // a full listing takes in another
		return nil
	})
}

// Claims lists the names of the workers' claims.
func (sub *Subscription) Claims(ctx context.Context) (names []string, err error) {
	err = sub.progress.withQueues(ctx, func([]backend.QueueInfo) error {
		_, err := retries{sub.progress}.after(ctx, nil) // which ends the claims of deleted letters
		names = slices.Sorted(maps.Keys(sub.progress.claims.named))
		return err
	})
	return names, err
}

// Claimed returns the message that is claimed under a name, and when the claim was made or last touched.
func (sub *Subscription) Claimed(ctx context.Context, name string) (m Ref, touched time.Time, err error) {
	err = sub.onClaim(ctx, name, func(c *claim) error {
		m, touched = c.ref(), c.since
		return nil
	})
	return m, touched, err
}

// Touch starts a claim's timeout anew.
func (sub *Subscription) Touch(ctx context.Context, name string) error {
	return sub.onClaim(ctx, name, func(c *claim) error {
		sub.progress.claims.touch(c)
		return nil
	})
}

// Fate returns whether a message is acknowledged, and the name of its claim if a worker has it.
func (sub *Subscription) Fate(m Ref) (acknowledged bool, claim string) {
	_ = sub.progress.locked(func() error { // one that has ended knows of none
		if q := sub.progress.queues[m.Queue]; q != nil {
			if acknowledged = q.isAcked(m.Offset); q.claims[m.Offset] != nil {
				claim = q.claims[m.Offset].name
			}
		}
		return nil
	})
	return acknowledged, claim
}

// Attempts returns how many a message has had. A claim counts from its start.
func (sub *Subscription) Attempts(m Ref) (n int) {
	_ = sub.progress.locked(func() error { // one that has ended knows of none
		if q := sub.progress.queues[m.Queue]; q != nil {
			n = q.attemptsAt(m.Offset)
		}
		return nil
	})
	return n
}

// Rename gives a claim another name.
func (sub *Subscription) Rename(ctx context.Context, name, to string) error {
	return sub.onClaim(ctx, name, func(c *claim) error {
		err := sub.progress.claims.checkFree(to)
		if err == nil {
			sub.progress.claims.rename(c, to)
			sub.progress.claims.keep(c)
		}
		return err
	})
}

// Finish acknowledges a claimed message.
func (sub *Subscription) Finish(ctx context.Context, name string) error {
	return sub.changeClaim(ctx, name, sub.progress.finish)
}

// Return gives a claim up. If that was the last attempt, the message is a dead letter when it returns.
func (sub *Subscription) Return(ctx context.Context, name string) error {
	return sub.giveUp(ctx, name, false)
}

// PutBack is Return without the retry delay.
func (sub *Subscription) PutBack(ctx context.Context, name string) error {
	return sub.giveUp(ctx, name, true)
}

func (sub *Subscription) giveUp(ctx context.Context, name string, atOnce bool) error {
	err := sub.onClaim(ctx, name, func(c *claim) error {
		if claims := &sub.progress.claims; atOnce && !claims.isExhausted(c.queue, c.offset) {
			claims.noteEnd(c, deadletter.Returned, time.Time{})
			claims.release(c)
		} else {
			claims.endAttempt(c, deadletter.Returned, sub.progress.now())
		}
		return nil
	})
	sub.deadLetters.writeAll(ctx)
	return err
}
