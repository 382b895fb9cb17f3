package retention

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/setaside"
	"mqfs/engine/internal/sweep"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Drop implements backend.Deleter.
func (d *Deleter) Drop(ctx context.Context, spans []backend.Span) error {
	return d.Run(func() error { return d.drop(ctx, spans) })
}

// Erase implements backend.Deleter.
func (d *Deleter) Erase(ctx context.Context, id layout.ID) error {
	return d.Run(func() error {
		var b backend.Batch
		if _, err := d.Reader.Get([]layout.ID{id}, &b); err != nil || len(b.Items) == 0 {
			return cmp.Or(err, backend.Errorf(backend.ErrNotFound, "there is no message with the id %s", id))
		}
		r := b.Items[0].Record
		if err := d.Catalog.Upgrade(); err != nil {
			return err
		}
		// First, since afterwards nothing says what to look for.
		if err := setaside.Scrub(d.Files, d.Guard.Spare, r); err != nil {
			return d.Files.ExplainFull(err)
		}
		d.Ledger.Hurry(r.Entry())
		return d.drop(ctx, []backend.Span{{Queue: backend.Queue{Topic: string(r.Topic()), ID: r.QueueID()}, From: r.QueueOffset(), To: r.QueueOffset() + 1}})
	})
}

// SetPolicy implements backend.Deleter.
func (d *Deleter) SetPolicy(_ context.Context, topic string, epoch backend.Epoch, change func(*backend.Policy)) error {
	return d.Checkpointer.Change(func() error { // so that once it returns, nothing is deleted by the old one
		v, err := d.Table.View(backend.Queue{Topic: topic}, epoch)
		if err != nil {
			return err
		}
		policy := v.Topic.Policy
		switch change(&policy); {
		case policy == v.Topic.Policy:
			return nil
		case policy.Retention < backend.Forever || policy.MaxBytes < 0 || policy.UniqueKeys < 0:
			return backend.Errorf(backend.ErrInvalid, "no age or limit of a topic can be negative")
		}
		if err := d.Catalog.Upgrade(); err != nil {
			return err
		}
		if err := d.Catalog.Commit(d.Catalog.UpdateTopic(topic, func(row *catalog.Topic) { row.Policy = policy })); err != nil {
			return err
		}
		d.Table.Update(func(*queuetable.State) { v.Topic.Policy = policy })
		return nil
	})
}

// A cut is one row's worth of a deletion: a queue's front or, if gap is not empty, a gap.
type cut struct {
	view     *queuetable.View
	messages int64
	last     layout.Entry

	trim  queuetable.Trim
	front queuetable.Front
	gap   queuetable.Gap
}

func (c *cut) isGap() bool { return c.gap.To > 0 }

// drop deletes the messages of spans, with one commit.
func (d *Deleter) drop(ctx context.Context, spans []backend.Span) error {
	spans = slices.SortedFunc(slices.Values(spans), func(a, b backend.Span) int {
		return cmp.Or(cmp.Compare(a.Queue.Topic, b.Queue.Topic), cmp.Compare(a.Queue.ID, b.Queue.ID), cmp.Compare(a.From, b.From))
	})
	var cuts []cut
	var hints sweep.Hints
	for len(spans) > 0 {
		n := 1
		for n < len(spans) && spans[n].Queue == spans[0].Queue {
			n++
		}
		v, err := d.Table.View(spans[0].Queue, 0)
		if err == nil {
			cuts, err = d.planCuts(ctx, cuts, &v, spans[:n], &hints)
		}
		if spans = spans[n:]; err != nil && !errors.Is(err, backend.ErrNotFound) {
			return err
		}
	}
	if len(cuts) == 0 {
		return nil
	}
	if err := d.prepare(cuts, &hints); err != nil {
		return err
	}
	// The rows that are written count, even if there is no room for the rest.
	var failure error
	for i := range cuts {
		if failure = d.record(&cuts[i]); failure != nil {
			cuts = cuts[:i]
			break
		}
	}
	if err := d.Catalog.Commit(nil); err != nil {
		return err
	} else if failure == nil {
		d.Ledger.Confirm(&hints)
	}
	return errors.Join(d.Files.ExplainFull(failure), d.apply(cuts))
}

// planCuts appends the cuts for one queue's spans, which are in order.
func (d *Deleter) planCuts(ctx context.Context, cuts []cut, v *queuetable.View, spans []backend.Span, hints *sweep.Hints) ([]cut, error) {
	first, done := v.First, v.First
	var gaps []backend.Gap
	for _, span := range spans {
		from, to := max(span.From, done), min(span.To, v.Next)
		if from >= to || span.Epoch != 0 && span.Epoch != v.Topic.Epoch {
			continue
		}
		if from <= first {
			first = v.Gaps.Skip(max(first, to))
		} else {
			gaps = append(gaps, v.Gaps.Outside(from, to)...)
		}
		done = max(to, first)
	}
	if first > v.First {
		c, err := d.planFront(ctx, v, first)
		if err != nil {
			return nil, err
		}
		cuts = append(cuts, c)
		hints.AddFront(v, first, c.front.Padded)
	}
	for _, gap := range gaps {
		lengths, measureErr := d.Measure(ctx, v.Name(), v.Topic.Epoch, gap)
		last, err := d.Reader.CheckedEntry(ctx, v, gap.To-1)
		if err = errors.Join(measureErr, err); err != nil {
			return nil, err
		}
		hints.AddGap(v, gap)
		cuts = append(cuts, cut{view: v, messages: int64(gap.To - gap.From), last: last, gap: queuetable.Gap{Gap: gap, Lengths: lengths}})
	}
	return cuts, nil
}

func (d *Deleter) planFront(ctx context.Context, v *queuetable.View, first layout.QueueOffset) (c cut, err error) {
	c = cut{view: v, last: v.Last, messages: lostBefore(v, first)}
	if first < v.Next {
		if c.last, err = d.Reader.CheckedEntry(ctx, v, first-1); err != nil {
			return c, err
		}
	}
	if c.trim, err = d.PlanTrim(ctx, v, first); err != nil {
		return c, err
	}
	// A broker takes the next offset from the last placeholder. And while the log starts at 0, it takes a filler for a lost record
	// there, and skips the rest of the first segment in that pull. So no pull may reach from a filler to a live message.
	placeholders := layout.QueueOffset(1)
	if v.LogStart == 0 && d.Files.Log.Base(c.trim.Head) == 0 {
		placeholders = queuetable.MaxPull
	}
	c.front = queuetable.Front{Offset: first, End: c.last.End(), Padded: v.PaddedFor(first, placeholders)}
	return c, nil
}

// lostBefore counts a queue's messages before an offset.
func lostBefore(v *queuetable.View, first layout.QueueOffset) int64 {
	return int64(first-v.First) - v.Gaps.Missing() + v.Gaps.From(first).Missing()
}

// prepare makes durable what the cuts' rows will rely on.
func (d *Deleter) prepare(cuts []cut, hints *sweep.Hints) error {
	if err := d.SyncLog(); err != nil {
		return err
	}
	var messages int64
	var covered layout.LogOffset
	for _, c := range cuts {
		if messages += c.messages; c.isGap() && c.messages > 1 {
			covered = max(covered, c.last.End()) // a replay counts a gap's text whole, so none may start within it
		}
	}
	if slices.ContainsFunc(cuts, func(c cut) bool { return c.isGap() }) {
		if err := errors.Join(d.Catalog.Upgrade(), d.Checkpointer.Cover(covered)); err != nil {
			return d.Files.ExplainFull(err)
		}
	}
	d.Ledger.Add(hints)
	return vfs.IgnoreShortage(d.Ledger.Save(messages))
}

func (d *Deleter) record(c *cut) error {
	if c.isGap() {
		return d.Catalog.PutGap(&c.view.Queue, c.gap, c.last.LogOffset)
	}
	after := c.view.Queue
	after.Front = c.front
	return d.Catalog.PutFloor(&after, c.trim.First, c.last)
}

// apply hides the messages of recorded cuts, and removes the files and rows that are left with nothing live.
func (d *Deleter) apply(cuts []cut) error {
	added := map[*queuetable.Queue][]queuetable.Gap{}
	for _, c := range cuts {
		if c.isGap() {
			added[c.view.Original] = append(added[c.view.Original], c.gap)
		}
	}
	gaps := map[*queuetable.Queue]*queuetable.Gaps{} // made first, as producers wait for the table
	for q, more := range added {
		gaps[q] = q.Gaps.With(more)
	}
	d.Table.Delete(func(*queuetable.State) {
		for q, all := range gaps {
			q.Gaps = all
		}
		for _, c := range cuts {
			if !c.isGap() {
				c.trim.Apply()
				c.view.Original.Front = c.front
			}
		}
	})
	for _, c := range cuts {
		if c.isGap() {
			continue
		}
		all := c.view.Gaps.List()
		passed := all[:len(all)-len(c.view.Gaps.From(c.trim.First).List())]
		if err := errors.Join(vfs.IgnoreShortage(d.Catalog.ForgetGaps(&c.view.Queue, passed)), d.RemoveQueueFiles(c.trim)); err != nil {
			return err
		}
	}
	for _, c := range cuts { // in order, so that a seeded run repeats
		if q := c.view.Original; len(added[q]) > 0 {
			delete(added, q)
			if err := d.joinGaps(q); err != nil {
				return err
			}
		}
	}
	return nil
}
