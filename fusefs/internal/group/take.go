package group

import (
	"context"
	"errors"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// This file is how a feed takes messages from one queue.

// take holds the first pending messages of a queue, from among those that it had when it was seen.
func (f *Feed) take(ctx context.Context, seen backend.QueueInfo, size int) error {
	p := f.progress
	for len(f.held) == 0 {
		q, end, err := f.reach(ctx, seen)
		if err != nil {
			return err
		}
		first := q.firstPending(end)
		if first.len() == 0 {
			return nil
		}
		if err := f.permit.useQueue(q.name); err != nil {
			return err
		}
		room, err := p.ackRoom(q, first.From)
		if err != nil {
			return err
		}
		s := q.batchOf(span{first.From, end}, min(f.batchSize, room))
		var tags []string
		if s.To > first.To {
			tags = p.sifter.filter.tags
		}
		next, err := f.messages.read(ctx, q.name, s, &f.batch, tags...)
		if errors.Is(err, backend.ErrGone) {
			q.endSeen = time.Time{} // so that queueOf asks again, and sees the deletion
			continue
		}
		if err != nil || next <= s.From {
			return unreadable(err, Ref{q.name, s.From})
		}
		if tags != nil {
			f.batch.Items = slices.DeleteFunc(f.batch.Items, func(item backend.Item) bool { return !q.isPending(item.QueueOffset()) })
		}
		if s.To = next; int64(len(f.batch.Items)) < s.len()-q.skipped.countInside(s) {
			p.skipMissing(q, s, f.batch.Items)
		}
		if err := f.hold(q, size); err != nil {
			return err
		}
	}
	return nil
}

// reach brings a queue up to date, and returns where the messages end that may be taken.
func (f *Feed) reach(ctx context.Context, seen backend.QueueInfo) (q *queue, end layout.QueueOffset, err error) {
	p := f.progress
	if q, end, err = p.queueOf(ctx, Ref{seen.Queue, seen.Next - 1}); err != nil {
		return nil, 0, err
	}
	if q.letters != nil {
		return q, min(end, seen.Next), nil
	}
	end, err = p.sifter.sift(ctx, q, seen.Next, f.batchSize)
	if q.skipped.count > 0 && f.permit.useQueue(q.name) == nil {
		p.passSkipped(q)
	}
	return q, end, err
}

// batchOf returns the start of a span that has up to n pending messages, with only skipped ones between them.
func (q *queue) batchOf(within span, n int64) span {
	s := span{within.From, within.From}
	for run := range q.notPending.gaps(within) {
		if between := (span{s.To, run.From}); n == 0 || q.skipped.countInside(between) < between.len() {
			break
		}
		taken := min(run.len(), n)
		s.To, n = run.From+layout.QueueOffset(taken), n-taken
	}
	return s
}

// hold renders the batch until the text has that size. A message that cannot be rendered fails only when it is first.
func (f *Feed) hold(q *queue, size int) error {
	format, formatFor := f.format.after(0), 0
	for _, item := range f.batch.Items {
		h := heldMessage{queue: q, offset: item.QueueOffset()}
		if len(q.attempts) > 0 {
			h.attempts = q.attemptsAt(h.offset)
		}
		if h.attempts != formatFor {
			format, formatFor = f.format.after(h.attempts), h.attempts
		}
		if len(f.batch.Items) == 1 && format.Long != nil { // a long message is always read alone
			if f.long = format.Long(item); f.long != nil {
				h.end = f.start + f.long.Len()
				f.held = append(f.held, h)
				break
			}
		}
		text, err := format.Append(f.text, item)
		if err != nil && len(f.held) == 0 {
			return &UnreadableError{h.ref(), err}
		}
		if err != nil || len(text) > size && len(f.held) > 0 {
			break
		}
		h.end = f.start + int64(len(text))
		f.text, f.held = text, append(f.held, h)
	}
	eachRun(f.held, func(q *queue, s span) { q.notPending.add(s) })
	f.queueID = f.progress.idOf(q)
	return nil
}
