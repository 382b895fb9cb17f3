package group

import (
	"context"
	"fmt"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
)

// A deadLetterWriter turns the messages whose attempts have run out into dead letters, each once.
type deadLetterWriter struct {
	backend   backend.Backend
	progress  *progress
	messages  *messageReader
	lockTopic func(topic string) (unlock func())
}

// A letter is one message on its way.
type letter struct {
	claim *claim
	mark  deadletter.Mark // zero if there is nothing to copy
	err   error
}

// writeAll marks all such messages, then copies them, then acknowledges them, so that they share their syncs.
// One that cannot be copied is reported and becomes pending again, so its next failure is another try.
func (d *deadLetterWriter) writeAll(ctx context.Context) {
	p := d.progress
	var letters []letter
	_ = p.locked(func() error { // one that has ended has no claims
		for _, c := range p.claims.takeExhausted() {
			letters = append(letters, letter{claim: c})
		}
		return nil
	})
	if len(letters) == 0 {
		return
	}
	topic := deadletter.NewTopic(d.backend, p.id.group)
	for i, l := range letters {
		letters[i].mark, letters[i].err = d.mark(ctx, l.claim, topic)
	}
	for i, l := range letters {
		if l.err == nil && l.mark != (deadletter.Mark{}) {
			letters[i].err = d.copy(ctx, l, topic)
		}
	}
	for _, l := range letters {
		if l.err == nil {
			l.err = d.backend.Sync(ctx) // only the first has anything to wait for
		}
		p.finishOr(l.claim, l.err, func() {
			p.report(fmt.Errorf("message %d of queue %s has had its %d attempts, but stays pending, as it cannot go to %s: %w",
				l.claim.offset, l.claim.queue.name.Name(), p.claims.policy.MaxAttempts, topic.Name, l.err))
			p.claims.delay(l.claim, p.now())
		})
	}
}

// write makes a durable dead letter of one message, whose claim cannot time out meanwhile.
func (d *deadLetterWriter) write(ctx context.Context, c *claim) error {
	topic := deadletter.NewTopic(d.backend, d.progress.id.group)
	mark, err := d.mark(ctx, c, topic)
	if err == nil && mark != (deadletter.Mark{}) {
		err = d.copy(ctx, letter{claim: c, mark: mark}, topic)
	}
	if err != nil {
		return fmt.Errorf("the message cannot go to %s: %w", topic.Name, err)
	}
	return d.backend.Sync(ctx)
}

// mark records in the journal where a message's dead letter will go, unless an earlier try has written one.
func (d *deadLetterWriter) mark(ctx context.Context, c *claim, topic *deadletter.Topic) (deadletter.Mark, error) {
	var none deadletter.Mark
	d.progress.mu.Lock()
	earlier := c.queue.attempts[c.offset].DeadLetter
	d.progress.mu.Unlock()
	if earlier != none {
		item, err := d.messages.Item(ctx, c.ref())
		if err != nil {
			return none, err
		}
		if found, err := topic.Find(ctx, earlier, item); found || err != nil {
			return none, err
		}
	}
	mark, err := topic.NextMark(ctx, c.queue.name.Broker)
	if err != nil {
		return none, err
	}
	d.progress.mu.Lock()
	defer d.progress.mu.Unlock()
	if !c.live() { // the message has been deleted, or the group moved
		return none, nil
	}
	r := c.queue.attempts[c.offset]
	r.Attempts, r.DeadLetter = max(r.Attempts, 1), mark
	return mark, c.queue.putAttempts(c.offset, r)
}

// copy writes a dead letter once its mark is durable.
func (d *deadLetterWriter) copy(ctx context.Context, l letter, topic *deadletter.Topic) error {
	if err := d.progress.table.Sync(); err != nil { // only the first has anything to wait for
		return err
	}
	item, err := d.messages.Item(ctx, l.claim.ref())
	if err != nil {
		return err
	}
	defer d.lockTopic(topic.Name)()
	return topic.Append(ctx, l.mark, item)
}
