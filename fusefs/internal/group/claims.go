package group

import (
	"container/list"
	"io/fs"
	"iter"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// delayLists is how many attempts can have a retry delay of their own.
const delayLists = 32

// A claim keeps a message from being pending.
type claim struct {
	queue   *queue
	offset  layout.QueueOffset
	name    string     // while a worker has it
	since   time.Time  // when it entered its list, or was last touched
	list    *list.List // nil while its message is being copied elsewhere, when it cannot time out
	element *list.Element
}

func (c *claim) ref() Ref { return Ref{c.queue.name, c.offset} }

// live reports whether nothing has ended the claim.
func (c *claim) live() bool { return c.queue.claims[c.offset] == c }

// pause takes the claim out of its list.
func (c *claim) pause() {
	if c.list != nil {
		c.list.Remove(c.element)
		c.list = nil
	}
}

// A claimTable holds a subscription's claims, and applies its Policy to them. progress.mu guards it.
type claimTable struct {
	policy Policy
	clock
	wake     func(*queue, span) // tells those who wait that a message is pending or, with no span, will be
	schedule func()             // asks for a step
	unsaved  func(*queue)       // has the next step make a row durable
	report   func(error)
	kept     *handover.Table[claimKey, claimState]

	changes int64 // to named
	named   map[string]*claim
	// The lists are in order of deadline under any policy, because all claims of a list wait equally long.
	working   list.List    // a worker has them
	delayed   []*list.List // they wait for their next attempt, by how many they have had
	exhausted list.List    // they wait to become dead letters
}

func front(l *list.List) *claim {
	if l.Len() == 0 {
		return nil
	}
	return l.Front().Value.(*claim)
}

// needsStep reports whether any claim is in a list.
func (t *claimTable) needsStep() bool {
	return t.working.Len()+t.exhausted.Len() > 0 || !t.nextRetry().IsZero()
}

// nextRetry returns when the first delayed message is due, or zero.
func (t *claimTable) nextRetry() (due time.Time) {
	for n, l := range t.delayed {
		if c := front(l); c != nil {
			if at := c.since.Add(t.policy.delayAfter(n)); due.IsZero() || at.Before(due) {
				due = at
			}
		}
	}
	return due
}

func (t *claimTable) enqueue(c *claim, to *list.List, since time.Time) {
	if c.list == nil {
		t.schedule()
	}
	c.pause()
	c.list, c.element, c.since = to, to.PushBack(c), since
	t.keep(c)
}

// add claims a pending message, with no name and no timeout.
func (t *claimTable) add(q *queue, offset layout.QueueOffset) *claim {
	c := &claim{queue: q, offset: offset}
	put(&q.claims, offset, c)
	q.notPending.add(one(offset))
	return c
}

func (t *claimTable) checkFree(name string) error {
	if t.named[name] != nil {
		return backend.Errorf(fs.ErrExist, "another message is claimed as %q", name)
	}
	return nil
}

// rename gives a claim another name, or none.
func (t *claimTable) rename(c *claim, name string) {
	if name != c.name {
		t.changes++
	}
	delete(t.named, c.name)
	if c.name = name; name != "" {
		put(&t.named, name, c)
	}
}

// touch starts a claim's timeout anew.
func (t *claimTable) touch(c *claim) { t.work(c, t.now()) }

func (t *claimTable) work(c *claim, from time.Time) { t.enqueue(c, &t.working, from) }

// remove ends a claim without making its message pending.
func (t *claimTable) remove(c *claim) {
	t.rename(c, "")
	c.pause()
	delete(c.queue.claims, c.offset)
	t.kept.Delete(c.key())
}

// release ends a claim, and makes its message pending.
func (t *claimTable) release(c *claim) {
	t.remove(c)
	c.queue.release(one(c.offset))
	t.wake(c.queue, one(c.offset))
}

// isExhausted reports whether a message is to have no further attempt.
func (t *claimTable) isExhausted(q *queue, offset layout.QueueOffset) bool {
	return q.attemptsAt(offset) >= t.policy.MaxAttempts || q.hasDeadLetter(offset)
}

// fail has a message wait for its next attempt, or to become a dead letter.
func (t *claimTable) fail(c *claim, at time.Time) {
	t.rename(c, "")
	if t.isExhausted(c.queue, c.offset) {
		t.enqueue(c, &t.exhausted, at)
	} else {
		t.delay(c, at)
	}
}

// delay keeps a message back for the retry delay.
func (t *claimTable) delay(c *claim, from time.Time) {
	n := min(max(c.queue.attempts[c.offset].Attempts, 1), delayLists) - 1
	for len(t.delayed) <= n {
		t.delayed = append(t.delayed, list.New())
	}
	t.enqueue(c, t.delayed[n], from)
	t.wake(c.queue, span{}) // so that they wait anew, until this deadline
}

// expire fails the claims that have timed out, and releases those whose delay is over.
func (t *claimTable) expire() {
	if !t.needsStep() {
		return
	}
	now := t.now()
	for c := range overdue(&t.working, t.policy.ClaimTimeout, now) {
		t.endAttempt(c, deadletter.TimedOut, c.since.Add(t.policy.ClaimTimeout))
	}
	for n, l := range t.delayed {
		for c := range overdue(l, t.policy.delayAfter(n), now) {
			t.endDelay(c)
		}
	}
}

// overdue yields the claims that have been in a list for that long. The caller must take each out.
func overdue(l *list.List, wait time.Duration, now time.Time) iter.Seq[*claim] {
	return func(yield func(*claim) bool) {
		for c := front(l); c != nil && now.Sub(c.since) >= wait && yield(c); {
			c = front(l)
		}
	}
}

// setPolicy applies a new policy to the claims that there are.
func (t *claimTable) setPolicy(policy Policy) {
	t.policy = policy
	now := t.now()
	for c := range overdue(&t.working, policy.ClaimTimeout, now) {
		t.endAttempt(c, deadletter.TimedOut, now) // not at its new deadline, which may lie before those that have failed already
	}
	for _, l := range t.delayed {
		for e := l.Front(); e != nil; {
			c := e.Value.(*claim)
			if e = e.Next(); t.isExhausted(c.queue, c.offset) {
				t.fail(c, now)
			}
		}
	}
}

// takeExhausted pauses and returns the claims whose messages are to become dead letters.
func (t *claimTable) takeExhausted() (claims []*claim) {
	for c := front(&t.exhausted); c != nil; c = front(&t.exhausted) {
		c.pause()
		claims = append(claims, c)
	}
	return claims
}
