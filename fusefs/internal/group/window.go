package group

import (
	"context"
	"time"

	"mqfs/backend"
)

// A Window follows which messages Pending lists, for a caller that keeps something for each. Its zero value has none.
type Window struct {
	listed  queueSets
	retries map[backend.Queue]*queue // as they were listed
	// Full means that there may be more pending messages than are listed.
	Full bool

	growth  growth // at the last complete Update
	updated time.Time
}

// growth changes whenever a message becomes pending.
type growth struct {
	progress         *progress
	returns, entries int64
}

func (p *progress) growth(infos []backend.QueueInfo) growth {
	g := growth{progress: p, returns: p.returns}
	for _, info := range infos {
		g.entries += int64(info.Next)
	}
	return g
}

// HasAll reports whether no message has become pending since the last Update, at much less than its cost.
// Those that have moved up into a full listing count only after a moment.
func (w *Window) HasAll(ctx context.Context, sub *Subscription) (all bool) {
	p := sub.progress
	_ = p.withListed(ctx, func(infos []backend.QueueInfo) error { // Update will say what is wrong
		all = w.growth == p.growth(infos) && (!w.Full || fresh(w.updated, p.now()))
		return nil
	})
	return all
}

// Update tells of the messages that have left the listing since the last call, and then of those that have entered.
// It reads only the latter. After an error, the next call goes on from what has been told.
func (w *Window) Update(ctx context.Context, sub *Subscription, left func(Ref), entered func(Ref, Label)) error {
	var chosen []queueSpan
	var grown growth
	w.growth = growth{}
	if err := sub.progress.withListed(ctx, func(infos []backend.QueueInfo) error {
		chosen, grown = new(lister).choose(sub.progress.queues, infos), sub.progress.growth(infos)
		return nil
	}); err != nil {
		return err
	}
	if w.listed == nil {
		w.listed = queueSets{}
	}
	now, count := queueSets{}, int64(0)
	for _, s := range chosen {
		if name := s.queue.name; isRetryQueue(name) && w.retries[name] != s.queue { // the same offsets may now be other letters
			w.leave(name, new(spanSet), left)
			put(&w.retries, name, s.queue)
		}
		set := now.of(s.queue.name)
		set.spans, set.count, count = append(set.spans, s.span), set.count+s.len(), count+s.len() // they come in order, and do not touch
	}
	w.Full = count >= maxPending
	for q := range w.listed {
		w.leave(q, now.of(q), left)
	}
	var batch backend.Batch
	var last *queue
	for _, c := range chosen {
		if c.queue == last {
			continue
		}
		last = c.queue
		q, set := c.queue.name, w.listed.of(c.queue.name)
		for _, s := range now[q].minus(set) {
			if err := sub.label(ctx, queueSpan{c.queue, s}, &batch, func(l Label) {
				set.add(one(l.Offset))
				entered(Ref{q, l.Offset}, l)
			}); err != nil {
				return err
			}
		}
	}
	w.growth, w.updated = grown, sub.progress.now()
	return nil
}

// leave takes out a queue's messages, except those that stay.
func (w *Window) leave(q backend.Queue, stay *spanSet, left func(Ref)) {
	set := w.listed.of(q)
	for _, s := range set.minus(stay) {
		set.remove(s)
		for offset := s.From; offset < s.To; offset++ {
			left(Ref{q, offset})
		}
	}
}
