package group

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// maxRetrying is how many of a queue's dead letters a subscription may be retrying.
const maxRetrying = 1_000_000

var errNoLetter = backend.Errorf(backend.ErrNotFound, "there is no such dead letter: it has been retried, removed or deleted")

// DeadList is a subscription's dead letters: those in its group's dead-letter topic that came from its topic, until they are
// retried or discarded. Only that is saved. The letters themselves stay in their topic. Its methods may run concurrently.
type DeadList struct {
	backend backend.Backend
	sub     *Subscription
}

// A Letter is a dead letter as a listing shows it. Subscription.Item reads it, and it keeps its Ref if it is retried.
type Letter struct {
	Ref
	Label
}

// each yields, in order, the listed letters of each queue. It holds no lock while it reads, as it may have far to go.
func (d DeadList) each(ctx context.Context, yield func(retries backend.Queue, letters span) bool) error {
	p := d.sub.progress
	var infos []backend.QueueInfo
	err := p.locked(func() (err error) {
		infos, err = retries{p}.updateAll(ctx)
		return err
	})
	for i, more := 0, true; i < len(infos) && more && err == nil; i++ {
		more, err = d.eachOf(ctx, infos[i], span{infos[i].First, infos[i].Next}, yield)
	}
	return err
}

// eachOf is each for a span of one queue. It reports whether yield wants more.
func (d DeadList) eachOf(ctx context.Context, info backend.QueueInfo, within span, yield func(backend.Queue, span) bool) (more bool, err error) {
	p := d.sub.progress
	name, erased := p.id.retryQueue(info.Queue), Offsets{}
	if info.Missing > 0 {
		erased = OffsetsIn(d.backend.Capabilities().Policies.Gaps(info.Queue))
	}
	within = within.within(span{info.First, info.Next})
	for more = true; more && err == nil && within.len() > 0; {
		before, off := d.takenOff(name, pageOf(within.From))
		if within.From < before {
			within.From = before
			continue
		}
		part := within.within(pageSpan(pageOf(within.From)))
		err = p.sifter.sieve.each(ctx, info.Queue, info.Epoch, originFilter(p.id), part, func(ours span) bool {
			for listed := range off.gaps(ours) {
				for s := range erased.set.gaps(listed) {
					more = more && yield(name, s)
				}
			}
			return more
		})
		within.From = part.To
	}
	return more, err
}

// takenOff returns which letters are not listed: those before an offset, and some of a page.
func (d DeadList) takenOff(name backend.Queue, page int64) (before layout.QueueOffset, off pageBits) {
	p := d.sub.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queues[name]; q != nil {
		return q.letters.before, q.letters.pages[page].Letters.Off
	}
	return 0, off
}

// List returns the oldest of the letters that show, as many as Pending would.
func (d DeadList) List(ctx context.Context, shows func(Label) bool) (letters []Letter, failure error) {
	var batch backend.Batch
	err := d.each(ctx, func(q backend.Queue, s span) bool {
		failure = d.sub.eachLabel(ctx, q, s, &batch, func(l Label) {
			if len(letters) < maxPending && shows(l) {
				letters = append(letters, Letter{Ref{q, l.Offset}, l})
			}
		}, func(span, []backend.Item) {})
		return failure == nil && len(letters) < maxPending
	})
	return letters, errors.Join(err, failure)
}

// Count returns how many letters there are, whether or not List reaches them.
func (d DeadList) Count(ctx context.Context) (n int64, err error) {
	err = d.each(ctx, func(_ backend.Queue, s span) bool {
		n += s.len()
		return true
	})
	return n, err
}

// ListingTime returns when List was first seen to give what it does now.
func (d DeadList) ListingTime(ctx context.Context) (time.Time, error) {
	p := d.sub.progress
	sum, n := uint64(0), int64(0)
	err := d.each(ctx, func(q backend.Queue, s span) bool {
		sum, n = sum+maphash.Comparable(p.listings.seed, [2]Ref{{q, s.From}, {Offset: s.To}}), n+s.len()
		return n < maxPending
	})
	if err != nil {
		return time.Time{}, err
	}
	return p.listings.since(listingID{p.id, deadListing}, sum, p.now()), nil
}

// Find returns the label of a listed letter, whether or not List reaches it.
func (d DeadList) Find(ctx context.Context, m Ref) (Label, error) {
	_, l, err := d.find(ctx, m)
	return l, err
}

func (d DeadList) find(ctx context.Context, m Ref) (info backend.QueueInfo, l Label, err error) {
	p := d.sub.progress
	if !m.IsLetter() {
		return info, l, errNoLetter
	}
	if err := p.locked(func() (err error) {
		info, err = retries{p}.updateOne(ctx, m.Queue)
		return err
	}); err != nil {
		return info, l, err
	}
	absent, err := d.eachOf(ctx, info, one(m.Offset), func(backend.Queue, span) bool { return false })
	if err == nil && absent {
		err = errNoLetter
	} else if err == nil {
		l, err = d.sub.Label(ctx, m)
	}
	return info, l, err
}

// Discard takes a letter off the list. That reaches the disk as an acknowledgement does.
func (d DeadList) Discard(ctx context.Context, m Ref) error { return d.takeOff(ctx, m, false) }

// Retry durably takes a letter off the list and makes it pending, with no attempts.
func (d DeadList) Retry(ctx context.Context, m Ref) error {
	if err := d.takeOff(ctx, m, true); err != nil {
		return err
	}
	return d.sub.progress.table.Sync()
}

func (d DeadList) takeOff(ctx context.Context, m Ref, retry bool) error {
	if err := d.sub.readOnly(); err != nil {
		return err
	}
	info, l, err := d.find(ctx, m)
	if err != nil {
		return err
	}
	// After a power cut, another letter must not have the offset that the row names.
	if err := d.backend.Sync(ctx); err != nil {
		return err
	}
	if upgrade := d.backend.Capabilities().Upgrade; retry && upgrade != nil { // an older mqfs would not deliver it
		if err := upgrade(); err != nil {
			return err
		}
	}
	p := d.sub.progress
	return withPermit(ctx, d.sub.permit, func() error {
		return p.locked(func() error {
			if err := d.sub.permit.use(); err != nil {
				return err
			}
			if backend.Epoch(p.letterSource.epoch.Load()) != info.Epoch {
				return errNoLetter
			}
			return d.markOff(retries{p}.queueFor(m.Queue, info.Epoch), l, retry)
		})
	})
}

// markOff needs progress.mu.
func (d DeadList) markOff(q *queue, l Label, retry bool) error {
	p, letter, page := d.sub.progress, one(l.Offset), pageOf(l.Offset)
	if off := q.letters.pages[page].Letters.Off; off.has(l.Offset) { // another caller has come first
		return errNoLetter
	}
	if retry && q.retrying() >= maxRetrying {
		return backend.Errorf(backend.ErrLimit, "the group %s is retrying %d dead letters, which is the limit; acknowledge some first", p.id.group, maxRetrying)
	}
	if err := q.putLetters(page, func(to *letterPage) {
		if to.Off.add(letter); retry {
			to.Retried.add(letter)
		}
		to.setWitness(l)
	}); err != nil {
		return fmt.Errorf("cannot take the dead letter off the list: %w", err)
	}
	if p.markUnsaved(q); retry {
		q.reopen(letter)
		q.losses = 0 // so that the gaps are looked at again, in case it has just been erased
		p.wake(q, letter)
	}
	return nil
}

func (page *letterPage) setWitness(l Label) {
	if page.Witness, page.Stored = l.Offset, 0; !l.Stored.IsZero() {
		page.Stored = l.Stored.UnixMilli()
	}
}

// startEmpty keeps the letters of earlier subscriptions off a new one's list.
func (d DeadList) startEmpty(ctx context.Context) error {
	p := d.sub.progress
	return p.locked(func() error {
		infos, err := retries{p}.updateAll(ctx)
		if err != nil || len(infos) == 0 {
			return err
		}
		if err := d.backend.Sync(ctx); err != nil { // as in takeOff
			return err
		}
		for _, info := range infos {
			if info.Next == info.First {
				continue
			}
			q := retries{p}.queueFor(p.id.retryQueue(info.Queue), info.Epoch)
			last, _ := d.sub.Label(ctx, Ref{q.name, info.Next - 1}) // it is only a witness
			last.Offset = info.Next - 1
			if err := q.putLetters(pageOf(last.Offset), func(to *letterPage) {
				to.Before = info.Next
				to.setWitness(last)
			}); err != nil {
				return err
			}
			q.letters.before = info.Next
		}
		return p.table.Sync()
	})
}
