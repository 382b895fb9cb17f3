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

// around returns the last mark for which past is false, and the next. The former may be that of a deleted message.
func (t *text) around(past func(bytemarks.Mark) bool) (before, after bytemarks.Mark) {
	if t.form == render.Lines {
		before, after, _ = t.MarkFiles.Search(t.Marks, t.start, t.end, past)
	} else {
		low, high, _ := t.SizeFiles.Search(t.Sizes.Marks, t.Sizes.Start, t.Sizes.End, func(m bytemarks.SizeMark) bool { return past(m.In(t.form)) })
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
		switch {
		case err != nil:
			return 0, err
		case offset < t.First:
			return 0, t.Gone()
		case offset >= t.end.Offset:
			return t.end.Position, nil
		case offset == t.start.Offset:
			return t.start.Position, nil
		case offset == t.First:
			err = k.findStart(ctx, &t)
		default:
			var position int64
			if position, err = k.between(ctx, &t, offset); err == nil {
				return position, nil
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
		if position = m.Position + sum.of(t.form); m.Offset > offset {
			position = m.Position - sum.of(t.form)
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
		_, sizes, _ = t.SizeFiles.Search(t.Sizes.Marks, sizes, sizes, func(m bytemarks.SizeMark) bool { return m.Offset >= t.First })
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
			q.TextStart = max(lines.Position-sum.lines, 0)
		default:
			q.Sizes.Start = bytemarks.SizeMark{Offset: t.First, Sizes: sizes.Minus(sum.Sizes)}
		}
	})
	return nil
}

// total is the length of some messages, either as lines or in the other forms.
type total struct {
	lines int64
	render.Sizes
}

func (t total) of(f render.Form) int64 {
	if f == render.Lines {
		return t.lines
	}
	return t.Of(f)
}

func (k *Keeper) sum(ctx context.Context, t *text, from, to layout.QueueOffset) (sum total, damaged bool, err error) {
	var sizer render.Sizer
	_, err = k.scan(ctx, &t.View, from, to, math.MaxInt, func(_ layout.QueueOffset, item *backend.Item) {
		switch damaged = damaged || item == nil; {
		case t.form != render.Lines:
			sum.Sizes = sum.Plus(sizesOf(&sizer, item))
		case item == nil:
			sum.lines += render.Unreadable
		default:
			sum.lines += queuetable.RecordTextSize(item.Record)
		}
	})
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
	return backend.Extent{QueueInfo: t.Info(), Start: t.start.Position, End: t.end.Position}, nil
}

// Locate implements backend.Extents.
func (k *Keeper) Locate(ctx context.Context, name backend.Text, position int64) (layout.QueueOffset, int64, error) {
	t, err := k.openWhole(ctx, name)
	switch {
	case err != nil:
		return 0, 0, err
	case position < t.start.Position:
		return 0, 0, t.Gone()
	case position >= t.end.Position:
		return t.end.Offset, t.end.Position, nil
	case position == t.start.Position:
		return t.start.Offset, t.start.Position, nil
	}
	mark, _ := t.around(func(m bytemarks.Mark) bool { return m.Position > position })
	return mark.Offset, mark.Position, nil
}

// Floor implements backend.Extents. The entry of the last deleted message is usually still in its file.
func (k *Keeper) Floor(_ context.Context, name backend.Queue, epoch backend.Epoch) (layout.LogOffset, error) {
	v, err := k.Table.View(name, epoch)
	switch {
	case err != nil || v.First == 0:
		return 0, err
	case v.Empty():
		return v.Last.End(), nil
	}
	last, err := v.Entry(v.First - 1)
	if last.Valid() && last != layout.Filler() && last.End() <= v.Head {
		return last.End(), err
	}
	return v.Head, err
}
