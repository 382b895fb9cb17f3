package group

import (
	"cmp"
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
		letters[i].mark, letters[i].err = d.mark(ctx, l.claim, topic, "")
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
// It returns the letter, or the zero Ref if that cannot be found again.
func (d *deadLetterWriter) write(ctx context.Context, c *claim, reason deadletter.Reason) (Ref, error) {
	topic := deadletter.NewTopic(d.backend, d.progress.id.group)
	mark, err := d.mark(ctx, c, topic, reason)
	if err == nil && mark != (deadletter.Mark{}) {
		err = d.copy(ctx, letter{claim: c, mark: mark}, topic)
	}
	if err != nil {
		return Ref{}, fmt.Errorf("the message cannot go to %s: %w", topic.Name, err)
	}
	if err := d.backend.Sync(ctx); err != nil {
		return Ref{}, err
	}
	written, _ := d.find(ctx, c, deadletter.NewTopic(d.backend, d.progress.id.group)) // it is there all the same
	return written, nil
}

// find returns the dead letter at a message's mark, or the zero Ref.
func (d *deadLetterWriter) find(ctx context.Context, c *claim, topic *deadletter.Topic) (Ref, error) {
	d.progress.mu.Lock()
	mark := c.queue.attempts[c.offset].DeadLetter
	d.progress.mu.Unlock()
	if mark == (deadletter.Mark{}) {
		return Ref{}, nil
	}
	written, err := d.letterOf(ctx, c)
	if err != nil {
		return Ref{}, err
	}
	offset, found, err := topic.Find(ctx, mark, written)
	if !found {
		return Ref{}, err
	}
	return Ref{d.progress.id.retryQueue(topic.Queue(mark)), offset}, nil
}

// mark records in the journal where a message's dead letter will go, unless an earlier try has written one.
// A reason replaces that of the last attempt.
func (d *deadLetterWriter) mark(ctx context.Context, c *claim, topic *deadletter.Topic, reason deadletter.Reason) (deadletter.Mark, error) {
	var none deadletter.Mark
	if earlier, err := d.find(ctx, c, topic); earlier.IsLetter() || err != nil {
		return none, err
	}
	source, _ := d.messages.locate(c.queue.name)
	mark, err := topic.NextMark(ctx, source.Broker)
	if err != nil {
		return none, err
	}
	d.progress.mu.Lock()
	defer d.progress.mu.Unlock()
	if !c.live() { // the message has been deleted, or the group moved
		return none, nil
	}
	r := c.queue.attempts[c.offset]
	r.Reason, r.DeadLetter = cmp.Or(reason, r.Reason), mark
	return mark, c.queue.putAttempts(c.offset, r)
}

// copy writes a dead letter once its mark is durable.
func (d *deadLetterWriter) copy(ctx context.Context, l letter, topic *deadletter.Topic) error {
	if err := d.progress.table.Sync(); err != nil { // only the first has anything to wait for
		return err
	}
	written, err := d.letterOf(ctx, l.claim)
	if err != nil {
		return err
	}
	if string(deadletter.Origin(written.Properties)) != d.progress.id.topic {
		d.progress.report(fmt.Errorf("message %d of queue %s goes to %s, but not into dead/, as its properties leave no room to name its topic",
			l.claim.offset, l.claim.queue.name.Name(), topic.Name))
	}
	defer d.lockTopic(topic.Name)()
	return topic.Append(ctx, l.mark, written)
}

func (d *deadLetterWriter) letterOf(ctx context.Context, c *claim) (backend.Message, error) {
	item, err := d.messages.Item(ctx, c.ref())
	if err != nil {
		return backend.Message{}, err
	}
	d.progress.mu.Lock()
	cause := c.queue.causeOf(c.offset)
	d.progress.mu.Unlock()
	return deadletter.LetterOf(item, d.progress.id.topic, cause)
}
