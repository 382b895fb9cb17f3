package group

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/layout"
)

// A dead letter is retried where it lies, so that one change of the journal does it and no other group is affected.
// For that, each queue of the dead-letter topic has a retry queue among the subscription's own. In it, every offset
// counts as acknowledged but those being retried, so that claims, feeds and listings treat it as they do the others.

// IsLetter reports whether a message is one of the group's dead letters. Its queue is named as one of the subscription's.
func (m Ref) IsLetter() bool { return isRetryQueue(m.Queue) }

func isRetryQueue(q backend.Queue) bool { return strings.HasPrefix(q.Broker, layout.DeadLetterPrefix) }

// A letterSource is a group's dead-letter topic, as one subscription reads it.
type letterSource struct {
	topic string
	epoch atomic.Int64 // as it was last seen
}

// queueOf returns the queue whose letters a retry queue has.
func (s *letterSource) queueOf(retries backend.Queue) backend.Queue {
	return backend.Queue{Topic: s.topic, Broker: strings.TrimPrefix(retries.Broker, layout.DeadLetterPrefix), ID: retries.ID}
}

func (id subID) retryQueue(letters backend.Queue) backend.Queue {
	return backend.Queue{Topic: id.topic, Broker: layout.DeadLetterPrefix + letters.Broker, ID: letters.ID}
}

// anyEpoch stands for one that only another process knows.
const anyEpoch backend.Epoch = -1

// A letterPage is what a subscription has done with a page of dead letters.
type letterPage struct {
	Epoch backend.Epoch `json:"epoch"` // of the dead-letter topic
	// Before is where the queue ended when the subscription began.
	Before  layout.QueueOffset `json:"before,omitzero"`
	Off     pageBits           `json:"off,omitzero"`     // they are no longer listed
	Retried pageBits           `json:"retried,omitzero"` // those of them that are being retried
	// One letter that is off, and its store time, tell whether a cluster's queue is still the same.
	Witness layout.QueueOffset `json:"witness,omitzero"`
	Stored  int64              `json:"stored,omitzero"`
}

// letterRows is the part of a retry queue that the others lack.
type letterRows struct {
	epoch   backend.Epoch
	before  layout.QueueOffset // see letterPage
	first   layout.QueueOffset // the queue's, when it was last seen
	pages   map[int64]row
	checked bool // a witness has been found, or none is needed
}

// reopen makes acknowledged offsets of a retry queue pending.
func (q *queue) reopen(s span) {
	if s.To > q.end {
		q.markAcked(span{q.end, s.To})
		q.end = s.To
	}
	if passed := (span{s.From, q.offset}); passed.len() > 0 {
		q.acked.add(passed)
		q.notPending.add(passed)
		q.offset = s.From
	}
	q.acked.remove(s)
	q.notPending.remove(s)
}

// retrying counts the messages of a retry queue that are not yet acknowledged.
func (q *queue) retrying() int64 { return int64(q.end-q.offset) - q.acked.count }

// putLetters writes a page, if the change or the acknowledgements since have altered it.
func (q *queue) putLetters(page int64, change func(*letterPage)) error {
	r := q.letters.pages[page]
	old := r.Letters
	r.Letters.Retried = bitsOf(slices.Collect(q.acked.gaps(pageSpan(page).within(span{q.offset, q.end}))))
	if change(&r.Letters); r.Letters == old || q.dropped {
		return nil
	}
	r.rowOwner, r.Offset, r.Letters.Epoch = q.owner, pageSpan(page).From, q.letters.epoch
	err := q.table.Put(r.key(), r)
	if err == nil {
		put(&q.letters.pages, page, r)
	}
	return err
}

// deleteLetters deletes the pages that match.
func (q *queueRows) deleteLetters(match func(page int64) bool) error {
	for _, page := range slices.Sorted(maps.Keys(q.letters.pages)) {
		if match(page) {
			if err := deleteRows(q.table, q.letters.pages[page]); err != nil {
				return err
			}
			delete(q.letters.pages, page)
		}
	}
	return nil
}

// retries is the part of a progress that looks after its retry queues. Its methods need progress.mu.
type retries struct{ *progress }

func (p retries) queueFor(name backend.Queue, epoch backend.Epoch) *queue {
	q := p.queues[name]
	if q == nil {
		q = p.addQueue(name, 0)
		q.letters = &letterRows{epoch: epoch}
		p.retryQueues = append(p.retryQueues, q)
		slices.SortFunc(p.retryQueues, func(a, b *queue) int { return Ref{Queue: a.name}.compare(Ref{Queue: b.name}) })
	}
	return q
}

// applyRow takes one of the journal's pages into a new progress.
func (p retries) applyRow(r row) {
	q := p.queueFor(r.queue(), r.Letters.Epoch)
	put(&q.letters.pages, pageOf(r.Offset), r)
	q.letters.before = max(q.letters.before, r.Letters.Before)
	for s := range r.Letters.Retried.within(pageSpan(pageOf(r.Offset))) {
		q.reopen(s)
	}
	p.letterSource.epoch.Store(int64(max(r.Letters.Epoch, 0)))
}

// forget drops a retry queue whose letters have gone with their topic.
func (p retries) forget(q *queue) error {
	// The rows of two epochs must not meet after a power cut.
	if err := cmp.Or(q.deleteAll(), p.table.Sync()); err != nil {
		return err
	}
	p.lost += q.retrying()
	p.retryQueues = slices.DeleteFunc(slices.Clone(p.retryQueues), func(other *queue) bool { return other == q })
	p.drop(q)
	return nil
}

// update takes in what has been deleted from a queue of the dead-letter topic.
func (p retries) update(ctx context.Context, info backend.QueueInfo) error {
	p.letterSource.epoch.Store(int64(info.Epoch))
	q := p.queues[p.id.retryQueue(info.Queue)]
	if q == nil {
		return nil
	}
	if same, err := p.isOf(ctx, q.letters, info); err != nil {
		return err
	} else if !same {
		return p.forget(q)
	}
	q.endSeen = p.now()
	first := info.First
	info.First, info.Next = min(info.First, q.end), q.end
	if p.skipDeleted(q, info); first == q.letters.first {
		return nil
	}
	q.letters.first = first
	return q.deleteLetters(func(page int64) bool { return page < pageOf(first) })
}

// isOf reports whether rows are about the letters that a queue has now.
// Another host may have made a cluster's topic anew, and left the epoch as it was.
func (p retries) isOf(ctx context.Context, l *letterRows, info backend.QueueInfo) (bool, error) {
	if same := l.epoch == info.Epoch || l.epoch == anyEpoch; !same || l.checked || !p.networked || len(l.pages) == 0 {
		return same, nil
	}
	last := l.pages[slices.Max(slices.Collect(maps.Keys(l.pages)))].Letters
	if last.Witness >= info.Next {
		return false, nil
	}
	if last.Witness >= info.First && last.Stored != 0 {
		var batch backend.Batch
		_, err := p.source.Read(ctx, backend.Span{Queue: info.Queue, From: last.Witness, To: last.Witness + 1}, &batch)
		if errors.Is(err, backend.ErrUnavailable) || ctx.Err() != nil {
			return false, errors.Join(err, ctx.Err())
		}
		if err == nil && len(batch.Items) > 0 && batch.Items[0].Stored() != last.Stored {
			return false, nil
		}
	}
	l.checked = true
	return true, nil
}

// updateOne returns the queue whose letters a retry queue has, or backend.ErrNotFound.
func (p retries) updateOne(ctx context.Context, name backend.Queue) (backend.QueueInfo, error) {
	info, err := p.source.Queue(ctx, p.letterSource.queueOf(name))
	switch q := p.queues[name]; {
	case err == nil && p.id.retryQueue(info.Queue) == name:
		return info, p.update(ctx, info)
	case err != nil && !errors.Is(err, backend.ErrNotFound):
		return info, err
	case q != nil:
		if err := p.forget(q); err != nil {
			return info, err
		}
	}
	return info, errNoLetter
}

// updateAll returns the queues of the dead-letter topic, which need not exist.
func (p retries) updateAll(ctx context.Context) ([]backend.QueueInfo, error) {
	infos, err := p.source.Queues(ctx, p.letterSource.topic)
	if errors.Is(err, backend.ErrNotFound) {
		infos, err = nil, nil
		for _, q := range p.retryQueues {
			err = errors.Join(err, p.forget(q))
		}
	}
	for i := 0; i < len(infos) && err == nil; i++ {
		err = p.update(ctx, infos[i])
	}
	return infos, err
}

// queueOf is progress.queueOf for a retry queue. One that does not exist is empty.
func (p retries) queueOf(ctx context.Context, name backend.Queue) (*queue, layout.QueueOffset, error) {
	if q := p.queues[name]; q != nil && q.retrying() > 0 && (!p.networked || !fresh(q.endSeen, p.now())) {
		if _, err := p.updateOne(ctx, name); err != nil && !errors.Is(err, backend.ErrNotFound) {
			return nil, 0, err
		}
	}
	q := cmp.Or(p.queues[name], &queue{name: name, dropped: true, queueRows: queueRows{letters: new(letterRows)}})
	return q, q.end, nil
}

// after returns some queues, followed by the retry queues that have messages.
func (p retries) after(ctx context.Context, infos []backend.QueueInfo) ([]backend.QueueInfo, error) {
	for _, old := range p.retryQueues {
		q, next, err := p.queueOf(ctx, old.name)
		if err != nil {
			return nil, err
		}
		if q.retrying() > 0 {
			infos = append(slices.Clip(infos), backend.QueueInfo{Queue: q.name, Next: next})
		}
	}
	return infos, nil
}
