package sizes_test

import (
	"sync"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/sizes"
	"mqfs/engine/internal/storetest"
	"mqfs/layout"
)

var a = storetest.A

// count is enough for a few marks.
const count = 3500

type rig struct {
	*storetest.Rig
	*sizes.Keeper
}

func newRig(t *testing.T) rig {
	r := storetest.New(t, func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexOff = 128<<10, 700*layout.EntrySize, true
	})
	r.Put(a, count)
	return rig{r, sizes.New(sizes.Config{Table: r.Table, Guard: r.Guard, Reader: r.Reader(), Pause: r.Appender().Pause})}
}

// forget makes the queue one that was written without being measured.
func (r rig) forget() {
	q := r.View(a).Original
	r.Table.Update(func(*queuetable.State) { q.Sizes = queuetable.Sizes{} })
}

func (r rig) reads(work func()) int64 {
	before, _ := r.Traffic.Out.Totals()
	work()
	after, _ := r.Traffic.Out.Totals()
	return after - before
}

// expectPositions compares positions all over the queue with the sums of its messages.
func (r rig) expectPositions() {
	r.T.Helper()
	v, ctx := r.View(a), r.T.Context()
	for _, form := range []render.Form{render.Lines, render.JSON, render.Rows} {
		text := backend.Text{Queue: a, Form: form}
		want := parttest.Get(r.Position(ctx, text, v.First))
		var sizer render.Sizer
		var b backend.Batch
		for offset := v.First; offset < v.Next; offset++ {
			if offset%397 == 0 {
				parttest.Equal(r.T, "position", parttest.Get(r.Position(ctx, text, offset)), want)
				found, start, err := r.Locate(ctx, text, want)
				if err != nil || found > offset || offset-found > 1024 || start != parttest.Get(r.Position(ctx, text, found)) {
					r.T.Fatalf("message %d is located at %d, %d: %v", offset, found, start, err)
				}
			}
			parttest.Get(r.Rig.Reader().Read(ctx, backend.Span{Queue: a, From: offset, To: offset + 1}, &b))
			if form == render.Lines {
				want += render.LineSize(b.Items[0].StoredBody())
			} else {
				want += sizer.Record(b.Items[0].Record, 0).Of(form)
			}
		}
		parttest.Equal(r.T, "end", parttest.Get(r.Position(ctx, text, v.Next)), want)
	}
}

func (r rig) removeOldestFile() {
	dir := backend.Dir{Kind: backend.QueueFile, Queue: a}
	parttest.Must(r.T, r.Deleter().RemoveFile(r.T.Context(), dir, parttest.Get(r.Rig.Reader().Files().List(dir))[0].Name))
}

func TestPositionsHoldThroughADeletion(t *testing.T) {
	r, text := newRig(t), backend.Text{Queue: a, Form: render.JSON}
	r.expectPositions()
	before, lines := parttest.Get(r.Position(t.Context(), text, 700)), parttest.Get(r.Extent(t.Context(), a))
	r.removeOldestFile()
	if read := r.reads(func() { parttest.Equal(t, "start", parttest.Get(r.Position(t.Context(), text, 700)), before) }); read > 1024 {
		t.Errorf("the new start took %d records", read)
	}
	if after := parttest.Get(r.Extent(t.Context(), a)); after.Start <= lines.Start || after.End != lines.End {
		t.Errorf("%+v became %+v", lines, after)
	}
	_, err := r.Position(t.Context(), text, 699)
	parttest.Is(t, err, backend.ErrGone)
	_, _, err = r.Locate(t.Context(), text, before-1)
	parttest.Is(t, err, backend.ErrGone)
	r.expectPositions()
}

func TestAQueueThatLagsIsMeasuredOnce(t *testing.T) {
	r := newRig(t)
	r.forget()
	r.Put(a, 10)
	r.removeOldestFile()
	parttest.Must(t, r.Checkpointer().Take())
	read := r.reads(func() {
		parttest.Equal(t, "lagged", parttest.Get(r.CatchUp(t.Context(), func(time.Duration) { t.Error("it rested in an idle store") })), true)
		r.Put(a, 1500)
		parttest.Equal(t, "lagged", parttest.Get(r.CatchUp(t.Context(), nil)), false)
		parttest.Get(r.Position(t.Context(), backend.Text{Queue: a, Form: render.Rows}, count+1510))
	})
	parttest.Equal(t, "records read", read, count+10-700)
	r.expectPositions()
}

func TestWhatHasBeenMeasuredIsSavedWithoutANewMessage(t *testing.T) {
	r := newRig(t)
	r.forget()
	parttest.Must(t, r.Checkpointer().Take())
	r.expectPositions()
	parttest.Must(t, r.Checkpointer().Take())
	v := r.View(a)
	if saved := parttest.Get(checkpoint.Load(r.Files.Dir)).SizesOf(v.Original); saved != v.Sizes || saved.End.Offset != count {
		t.Errorf("%+v was saved as %+v", v.Sizes, saved)
	}
}

func TestLaterDamageMovesNoPosition(t *testing.T) {
	r, text := newRig(t), backend.Text{Queue: a, Form: render.JSON}
	want := parttest.Get(r.Position(t.Context(), text, 1100))
	r.Damage(a, 1050)
	parttest.Equal(t, "position", parttest.Get(r.Position(t.Context(), text, 1100)), want)
}

func TestADamagedLastMessageShowsInTheSize(t *testing.T) {
	r, text := newRig(t), backend.Text{Queue: a, Form: render.JSON}
	readable := parttest.Get(r.Position(t.Context(), text, count-1))
	r.Damage(a, count-1)
	r.forget()
	parttest.Equal(t, "end", parttest.Get(r.Position(t.Context(), text, count)), readable+1)
}

func TestMeasuringJoinsAWriter(t *testing.T) {
	r := newRig(t)
	r.forget()
	var measuring sync.WaitGroup
	for range 2 {
		measuring.Go(func() {
			if _, err := r.CatchUp(t.Context(), func(time.Duration) {}); err != nil {
				t.Error(err)
			}
		})
	}
	for range 100 {
		r.Put(a, 20)
	}
	r.removeOldestFile()
	measuring.Wait()
	r.expectPositions()
}
