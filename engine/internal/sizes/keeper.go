// Package sizes tells where a queue's messages lie in each of its texts: as lines, as JSON and as rows.
//
// The table has the ends of each text, and marks have positions in between, so an answer reads at most the
// messages between two marks. The appender measures what it stores. What it has not measured, because recovery replayed
// it or another program wrote it, is measured here: in the background, or when somebody asks.
package sizes

import (
	"context"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

const (
	// stepSize is about how many bytes of records are measured before the result is shown, and others get a turn.
	stepSize = 4 << 20
	// While the log grows, the background rests this many times as long as it has worked.
	restFactor = 30
)

// Config is what a Keeper needs.
type Config struct {
	Table  *queuetable.Table
	Guard  *storedir.Guard
	Reader *reader.Reader
	// Pause runs do while no append is in progress.
	Pause func(do func() error) error
}

// Keeper implements backend.Extents for a store that this process writes.
type Keeper struct {
	Config
	turn chan struct{} // held for a step, so that none is done twice and only one large record is in memory
}

// New returns a keeper.
func New(c Config) *Keeper { return &Keeper{Config: c, turn: make(chan struct{}, 1)} }

// CatchUp measures the queues that lag, and reports whether there were any. Once a queue has been measured
// to its end, the appender keeps it so. It gives way to writers by calling rest.
func (k *Keeper) CatchUp(ctx context.Context, rest func(time.Duration)) (lagged bool, err error) {
	queues := k.unsized()
	for _, q := range queues {
		for more := true; more; {
			began, before := time.Now(), k.logEnd()
			if more, err = k.step(ctx, q.Name(), q.Topic.Epoch); err != nil && !isGone(err) {
				return true, err
			}
			if k.logEnd() != before {
				rest(restFactor * time.Since(began))
			}
		}
	}
	return len(queues) > 0, nil
}

func (k *Keeper) logEnd() layout.LogOffset {
	_, end := k.Table.Bounds()
	return end
}

func (k *Keeper) unsized() (queues []*queuetable.Queue) {
	k.Table.Read(func(s *queuetable.State) {
		for q := range s.Queues() {
			if q.Unsized() {
				queues = append(queues, q)
			}
		}
	})
	return queues
}

// step measures some of the messages that follow a queue's measured ones. It reports whether the queue had more.
func (k *Keeper) step(ctx context.Context, name backend.Queue, epoch backend.Epoch) (more bool, err error) {
	select {
	case k.turn <- struct{}{}:
		defer func() { <-k.turn }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	v, err := k.Table.View(name, epoch)
	if err != nil || !v.Unsized() {
		return false, err
	}
	var tally queuetable.Tally
	var sizer render.Sizer
	tally.Begin(&v.Queue)
	next, err := k.scan(ctx, &v, tally.End.Offset, v.Next, stepSize, func(offset layout.QueueOffset, item *backend.Item) {
		tally.Add(offset, sizesOf(&sizer, item))
	}, func(gap queuetable.Gap) { tally.Add(gap.To-1, gap.Sizes) })
	if isGone(err) {
		return true, nil // the next step starts after the deletion
	} else if err != nil {
		return false, err
	}
	tally.End.Offset = next
	return next < v.Next, k.Pause(func() error { return k.publish(&v, &tally) })
}

// publish shows a tally, unless a deletion has outdated it. It needs the appender paused.
func (k *Keeper) publish(v *queuetable.View, tally *queuetable.Tally) error {
	now, err := k.Table.View(v.Name(), v.Topic.Epoch)
	if err != nil || now.Sizes.End != v.Sizes.End || now.Gaps != v.Gaps {
		return err
	}
	if k.Guard.Writable() == nil { // sizes are still told when writes have stopped
		if err := tally.Write(v.Original); err != nil {
			return k.Guard.Fail(err)
		}
	}
	k.Table.Update(func(s *queuetable.State) {
		tally.Publish(v.Original)
		s.Resized++
	})
	return nil
}

// scan visits the messages between two offsets, until it has read about limit bytes. A damaged one has a nil item.
// It passes each gap whole, and returns the offset to go on from. A gap that the view lacks is backend.ErrGone.
func (k *Keeper) scan(
	ctx context.Context, v *queuetable.View, from, to layout.QueueOffset, limit int, visit func(layout.QueueOffset, *backend.Item), pass func(queuetable.Gap),
) (layout.QueueOffset, error) {
	var b backend.Batch
	for read := 0; read < limit && from < to && ctx.Err() == nil; read += max(b.Size(), layout.RecordOverhead) {
		if gap := v.Gaps.Next(from); gap.From <= from {
			pass(gap)
			from = gap.To
			b.Reset()
			continue
		}
		next, err := k.Reader.Read(ctx, backend.Span{Queue: v.Name(), Epoch: v.Topic.Epoch, From: from, To: to}, &b)
		if reader.IsDamage(err) {
			visit(from, nil)
			from++
			continue
		} else if err != nil {
			return from, err
		}
		for i := range b.Items {
			visit(b.Items[i].QueueOffset(), &b.Items[i])
		}
		from = next
	}
	if now, err := k.Table.View(v.Name(), v.Topic.Epoch); err == nil && now.Gaps != v.Gaps {
		return from, backend.ErrGone
	}
	return from, ctx.Err()
}

func sizesOf(s *render.Sizer, item *backend.Item) render.Sizes {
	if item == nil {
		return render.Sizes{JSON: render.Unreadable, Rows: render.Unreadable}
	}
	return s.Record(item.Record, item.Code)
}
