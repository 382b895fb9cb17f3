package group

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/layout"
)

// This file keeps a message's attempts and its back-off in the journal, so that they outlast the mount.

// attemptsAt returns how many attempts a message has had, with the one that is under way.
func (q *queueRows) attemptsAt(offset layout.QueueOffset) int {
	if r := q.attempts[offset]; !r.Untried {
		return r.Attempts
	}
	return 0
}

// countAttempt begins an attempt.
func (q *queueRows) countAttempt(offset layout.QueueOffset) error {
	r := q.attempts[offset]
	r.Attempts, r.Untried, r.Reason, r.Returned = q.attemptsAt(offset)+1, false, "", moment{}
	if err := q.putAttempts(offset, r); err != nil {
		return fmt.Errorf("cannot count the attempt: %w", err)
	}
	return nil
}

// causeOf says why a message is to become a dead letter. Only the end of the mount leaves an attempt without a reason.
func (q *queueRows) causeOf(offset layout.QueueOffset) deadletter.Cause {
	return deadletter.Cause{Reason: cmp.Or(q.attempts[offset].Reason, deadletter.Interrupted), Attempts: q.attemptsAt(offset)}
}

// noteEnd records how a claim's attempt has ended and, unless that is zero, when its retry delay began.
// If that fails, the delay still holds for as long as the mount does.
func (t *claimTable) noteEnd(c *claim, reason deadletter.Reason, returned time.Time) {
	r := c.queue.attempts[c.offset]
	if r.Reason, r.Returned = reason, (moment{}); !returned.IsZero() {
		r.Returned = t.momentOf(returned)
	}
	if err := c.queue.putAttempts(c.offset, r); err != nil {
		t.report(fmt.Errorf("cannot save the retry delay of message %d of queue %s: %w", c.offset, c.queue.name.Name(), err))
	}
	t.unsaved(c.queue)
}

// endAttempt ends one that did not succeed.
func (t *claimTable) endAttempt(c *claim, reason deadletter.Reason, at time.Time) {
	t.noteEnd(c, reason, at)
	t.fail(c, at)
}

// endDelay makes a message pending. The row forgets the delay, or a longer one or another clock would hide the message again.
func (t *claimTable) endDelay(c *claim) {
	if r := c.queue.attempts[c.offset]; r.Returned != (moment{}) {
		t.noteEnd(c, r.Reason, time.Time{})
	}
	t.release(c)
}

// resumeDelays keeps back the messages whose retry delay was running when the last process stopped.
func (p *progress) resumeDelays() {
	type delay struct {
		Ref
		since time.Time
		stale bool
	}
	var delays []delay
	for _, q := range p.queues {
		for offset, r := range q.attempts {
			if r.Returned != (moment{}) && q.isPending(offset) && !p.claims.isExhausted(q, offset) {
				since, stale := p.claims.timeOf(r.Returned)
				delays = append(delays, delay{Ref{q.name, offset}, since, stale})
			}
		}
	}
	slices.SortFunc(delays, func(a, b delay) int { return cmp.Or(a.since.Compare(b.since), a.compare(b.Ref)) })
	for _, d := range delays {
		c := p.claims.add(p.queues[d.Queue], d.Offset)
		if d.stale {
			p.claims.noteEnd(c, c.queue.attempts[c.offset].Reason, d.since)
		}
		p.claims.delay(c, d.since)
	}
}
