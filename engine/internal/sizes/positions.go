package sizes

import (
	"context"
	"errors"
	"math"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/bytemarks"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

func isGone(err error) bool { return errors.Is(err, backend.ErrGone) }

// text is a view of a queue in one form.
type text struct {
	queuetable.View
	form render.Form
	// start has an offset before the queue's first if it is not known. end is where the measured messages end.
	start, end bytemarks.Mark
}

// open returns a text that is measured at least up to an offset, or to the queue's end.
func (k *Keeper) open(ctx context.Context, name backend.Text, upTo layout.QueueOffset) (t text, err error) {
	for t.form = name.Form; ; {
		if t.View, err = k.Table.View(name.Queue, name.Epoch); err != nil {
			return t, err
		}
		if t.form == render.Lines {
			t.start, t.end = bytemarks.Mark{Offset: t.First, Position: t.TextStart}, bytemarks.Mark{Offset: t.Next, Position: t.TextEnd}
			if t.TextStart == queuetable.UnknownStart {
				t.start.Offset = -1
			}
			return t, nil
		}
		t.Sizes, name.Epoch, upTo = t.Sizes.From(t.First), t.Topic.Epoch, min(upTo, t.Next)
		if t.start, t.end = t.Sizes.Start.In(t.form), t.Sizes.End.In(t.form); t.end.Offset >= upTo {
			return t, nil
		}
		if _, err := k.step(ctx, name.Queue, name.Epoch); err != nil {
			return t, err
		}
	}
}

// shown returns a mark's position once the gaps before it are left out. Only such positions leave this package.
func (t *text) shown(m bytemarks.Mark) int64 { return m.Position - t.Gaps.Before(m.Offset).Of(t.form) }

// around returns the last mark for which past is false, and the next. The former may be that of a deleted message.
func (t *text) around(past func(bytemarks.Mark) bool) (before, after bytemarks.Mark) {
	if t.form == render.Lines {
		before, after, _ = t.SearchMarks(t.start, t.end, past)
	} else {
		low, high, _ := t.SearchSizes(t.Sizes.Start, t.Sizes.End, func(m bytemarks.SizeMark) bool { return past(m.In(t.form)) })
		before, after = low.In(t.form), high.In(t.form)
	}
	if before.Offset < t.start.Offset {
		before = t.start
	}
	return before, after
}

// Position implements backend.Extents.
func (k *Keeper) Position(ctx context.Context, name backend.Text, offset layout.QueueOffset) (int64, error) {
	for {
		t, err := k.open(ctx, name, offset)
		switch offset := min(offset, t.Gaps.Next(offset).From); {
		case err != nil:
			return 0, err
		case offset < t.First:
			return 0, t.Gone()
		case offset >= t.end.Offset:
			return t.shown(t.end), nil
		case offset == t.start.Offset:
			return t.shown(t.start), nil
		case offset == t.First:
			err = k.findStart(ctx, &t)
		default:
			var position int64
			if position, err = k.between(ctx, &t, offset); err == nil {
				return t.shown(bytemarks.Mark{Offset: offset, Position: position}), nil
			}
		}
		if err != nil && !isGone(err) { // after a deletion, the next round tells whether it matters
			return 0, err
		}
		name.Epoch = t.Topic.Epoch
	}
}

// between measures from the nearer mark. A message may have been damaged since it was counted, so then it tries the other.
func (k *Keeper) between(ctx context.Context, t *text, offset layout.QueueOffset) (position int64, err error) {
	before, after := t.around(func(m bytemarks.Mark) bool { return m.Offset > offset })
	marks := []bytemarks.Mark{after, before}
	if before.Offset < t.First {
		marks = marks[:1]
	} else if offset-before.Offset < after.Offset-offset {
		marks = []bytemarks.Mark{before, after}
	}
	for _, m := range marks {
		sum, damaged, err := k.sum(ctx, t, min(m.Offset, offset), max(m.Offset, offset))
		if position = m.Position + sum.Of(t.form); m.Offset > offset {
			position = m.Position - sum.Of(t.form)
		}
		if err != nil || !damaged {
			return position, err
		}
	}
	return position, nil
}

// findStart notes where a text starts after a deletion, by reading from the queue's first message to the next mark.
func (k *Keeper) findStart(ctx context.Context, t *text) error {
	lines, sizes := t.end, t.Sizes.End
	if t.form == render.Lines {
		lines, _ = t.MarkFrom(t.First)
	} else {
		_, sizes, _ = t.SearchSizes(sizes, sizes, func(m bytemarks.SizeMark) bool { return m.Offset >= t.First })
		lines = sizes.In(t.form)
	}
	sum, _, err := k.sum(ctx, t, t.First, lines.Offset)
	if err != nil {
		return err
	}
	k.Table.Update(func(*queuetable.State) {
		switch q := t.Original; {
		case q.First != t.First:
		case t.form == render.Lines:
			q.TextStart = max(lines.Position-sum.Lines, 0)
		default:
			q.Sizes.Start = bytemarks.SizeMark{Offset: t.First, Sizes: sizes.Minus(sum.Sizes)}
		}
	})
	return nil
}

func (k *Keeper) sum(ctx context.Context, t *text, from, to layout.QueueOffset) (sum queuetable.Lengths, damaged bool, err error) {
	var sizer render.Sizer
	_, err = k.scan(ctx, &t.View, from, to, math.MaxInt, func(_ layout.QueueOffset, item *backend.Item) {
		switch damaged = damaged || item == nil; {
		case t.form != render.Lines:
			sum.Sizes = sum.Sizes.Plus(sizesOf(&sizer, item))
		case item == nil:
			sum.Lines += render.Unreadable
		default:
			sum.Lines += queuetable.RecordTextSize(item.Record)
		}
	}, func(gap queuetable.Gap) { sum = sum.Plus(gap.Lengths) })
	return sum, damaged, err
}

// openWhole returns a text whose start and end are both known.
func (k *Keeper) openWhole(ctx context.Context, name backend.Text) (text, error) {
	for {
		t, err := k.open(ctx, name, queuetable.MaxOffset)
		if err != nil || t.start.Offset == t.First {
			return t, err
		}
		if err := k.findStart(ctx, &t); err != nil && !isGone(err) {
			return t, err
		}
	}
}

// Extent sizes a queue's lines.
func (k *Keeper) Extent(ctx context.Context, name backend.Queue) (backend.Extent, error) {
	t, err := k.openWhole(ctx, backend.Text{Queue: name, Form: render.Lines})
	if err != nil {
		return backend.Extent{}, err
	}
	return backend.Extent{QueueInfo: t.Info(), Start: t.shown(t.start), End: t.shown(t.end)}, nil
}

// Locate implements backend.Extents.
func (k *Keeper) Locate(ctx context.Context, name backend.Text, position int64) (layout.QueueOffset, int64, error) {
	t, err := k.openWhole(ctx, name)
	switch {
	case err != nil:
		return 0, 0, err
	case position < t.shown(t.start):
		return 0, 0, t.Gone()
	case position >= t.shown(t.end):
		return t.end.Offset, t.shown(t.end), nil
	case position == t.shown(t.start):
		return t.start.Offset, position, nil
	}
	mark, _ := t.around(func(m bytemarks.Mark) bool { return t.shown(m) > position })
	return t.Gaps.Skip(mark.Offset), t.shown(mark), nil
}

// Floor implements backend.Extents. The entry of the last deleted message is usually still in its file.
func (k *Keeper) Floor(_ context.Context, name backend.Queue, epoch backend.Epoch) (layout.LogOffset, error) {
	v, err := k.Table.View(name, epoch)
	switch {
	case err != nil || v.First == 0:
		return 0, err
	case v.Front.Offset == v.First && (v.Empty() || v.Front.End <= v.Head): // its entry may lead to a placeholder by now
		return v.Front.End, nil
	case v.Empty():
		return v.Last.End(), nil
	}
	last, err := v.Entry(v.First - 1)
	if last.Valid() && last != layout.Filler() && last.End() <= v.Head {
		return last.End(), err
	}
	return v.Head, err
}

// Measure returns the lengths of a range of messages that has no gap, for one that is about to be made.
// It also measures the queue that far, so that the end of its sizes cannot fall within the gap.
func (k *Keeper) Measure(ctx context.Context, q backend.Queue, epoch backend.Epoch, r backend.Gap) (lengths queuetable.Lengths, err error) {
	if r.To-r.From <= shortRange {
		if lengths, ok := k.sumAll(ctx, backend.Text{Queue: q, Epoch: epoch, Form: render.JSON}, r); ok {
			return lengths, nil
		}
	}
	into := [...]*int64{render.Lines: &lengths.Lines, render.JSON: &lengths.JSON, render.Rows: &lengths.Rows}
	for form := render.Lines; form <= render.Rows; form++ {
		name := backend.Text{Queue: q, Epoch: epoch, Form: form}
		end, err := k.Position(ctx, name, r.To)
		if err != nil {
			return lengths, err
		}
		start, err := k.Position(ctx, name, r.From)
		if *into[form] = end - start; err != nil {
			return lengths, err
		}
	}
	return lengths, nil
}

// shortRange is how many messages are quicker to read than the stretches from their ends to the marks.
const shortRange = 64

// sumAll reads a range for its lengths in every form. If a message is damaged, only the marks can tell those.
func (k *Keeper) sumAll(ctx context.Context, name backend.Text, r backend.Gap) (_ queuetable.Lengths, ok bool) {
	t, err := k.open(ctx, name, r.To)
	if err != nil {
		return queuetable.Lengths{}, false
	}
	sizes, damaged, sizesErr := k.sum(ctx, &t, r.From, r.To)
	t.form = render.Lines
	lines, _, err := k.sum(ctx, &t, r.From, r.To)
	return sizes.Plus(lines), !damaged && errors.Join(sizesErr, err) == nil
}
