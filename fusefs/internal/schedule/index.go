package schedule

import (
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/scan"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

// never is when a message is due whose record does not say. It waits until it is cancelled.
const never = 253402300799000 // the last second of 9999

// noKey is past every message.
var noKey = runs.Key{High: math.MaxInt64}

// An index sorts one queue of a waiting topic by when its messages are due. All of it but delivered can be derived from the log.
type index struct {
	queue     backend.Queue
	delivered progress

	// The runs have the messages before filed, and recent has those from there to end.
	saved      []runs.Info // until load opens them
	runs       []*runs.Run
	passed     []int64 // how many of each run's entries are known to wait no longer
	recent     []runs.Entry
	filed, end layout.QueueOffset

	waiting *roaring64.Bitmap // the offsets before end that are neither delivered nor cancelled; nil until load
	next    runs.Key          // the soonest of them, or noKey
}

func keyOfRecord(r layout.Record) runs.Key {
	due, ok := waiting.DueOf(r.Properties())
	if !ok {
		due.At = never
	}
	return keyOf(due.At, r.QueueOffset())
}

func (x *index) waits(k runs.Key) bool { return x.waiting.Contains(uint64(k.Low)) }

// load opens the runs, and reads them to find which messages wait.
func (x *index) load(dir *runs.Dir) error {
	opened, err := dir.Open(x.saved)
	if err != nil {
		return err
	}
	offsets := roaring64.New()
	for _, r := range opened {
		all := runs.Cursors{r.From(0)}
		for e := range all.Merged() {
			if !x.delivered.has(e.Key) {
				offsets.Add(uint64(e.Low))
			}
		}
		if err := all.Err(); err != nil {
			runs.Close(opened)
			return err
		}
	}
	x.saved, x.runs, x.passed, x.waiting, x.end = nil, opened, make([]int64, len(opened)), offsets, x.filed
	return x.advance()
}

// reset has the next load start from nothing, so that the queue is sorted anew.
func (x *index) reset() {
	runs.Close(x.runs)
	*x = index{queue: x.queue, delivered: x.delivered}
}

func (x *index) infos() []runs.Info { return append(runs.Infos(x.runs), x.saved...) }

// extend sorts in at most limit more messages of a queue.
func (x *index) extend(ctx context.Context, b backend.Reader, info backend.QueueInfo, limit int, damaged func(error)) error {
	var added []runs.Entry
	add := func(k runs.Key) {
		if !x.delivered.has(k) {
			added = append(added, runs.Entry{Key: k})
			x.waiting.Add(uint64(k.Low))
		}
	}
	span := backend.Span{Queue: x.queue, Epoch: info.Epoch, From: max(x.end, info.First), To: info.Next}
	err := scan.Span(ctx, b, &span, func(item backend.Item) bool {
		add(keyOfRecord(item.Record))
		limit--
		return limit > 0
	}, func(damage *backend.CorruptionError) {
		add(keyOf(never, damage.Message))
		damaged(damage)
	})
	x.end, x.recent = span.From, insertSorted(x.recent, added)
	return errors.Join(err, x.advance())
}

// insertSorted adds entries to sorted ones, without comparing those again.
func insertSorted(sorted, added []runs.Entry) []runs.Entry {
	slices.SortFunc(added, runs.ByKey)
	end := len(sorted)
	sorted = append(sorted, added...)
	for i, e := range slices.Backward(added) {
		at, _ := slices.BinarySearchFunc(sorted[:end], e, runs.ByKey)
		copy(sorted[at+i+1:], sorted[at:end])
		sorted[at+i], end = e, at
	}
	return sorted
}

// cursors starts at the runs that follow the first kept.
func (x *index) cursors(kept int) (all runs.Cursors) {
	for i := kept; i < len(x.runs); i++ {
		all = append(all, x.runs[i].From(x.passed[i]))
	}
	return append(all, runs.Over(x.recent))
}

// advance finds the next message, after some have been added or wait no longer.
func (x *index) advance() error {
	all, next := x.cursors(0), noKey
	for i, c := range all {
		e, ok := c.Peek()
		for ; ok && !x.waits(e.Key); e, ok = c.Peek() {
			c.Pass()
		}
		if ok && e.Compare(next) < 0 {
			next = e.Key
		}
		if i < len(x.runs) {
			x.passed[i] = c.Passed()
		}
	}
	if err := all.Err(); err != nil {
		return err
	}
	first := slices.IndexFunc(x.recent, func(e runs.Entry) bool { return x.waits(e.Key) })
	if x.next = next; first < 0 {
		x.recent = nil
	} else {
		x.recent = x.recent[first:]
	}
	x.delivered = x.delivered.simplified(x.end, next)
	return nil
}

// soonest yields the messages that wait, in order. Afterwards the cursors tell of an error.
func (x *index) soonest(all runs.Cursors) iter.Seq[runs.Key] {
	return func(yield func(runs.Key) bool) {
		for e := range all.Merged() {
			if x.waits(e.Key) && !yield(e.Key) {
				return
			}
		}
	}
}

// file moves the recent entries to a run. With nothing waiting, that leaves no runs.
func (x *index) file(dir *runs.Dir) (err error) {
	var written []*runs.Run
	var kept int
	if x.next != noKey {
		kept = runs.Kept(x.runs, len(x.recent))
		if written, err = dir.Write(x.cursors(kept), func(e runs.Entry) bool { return x.waits(e.Key) }); err != nil {
			return err
		}
	}
	runs.Close(x.runs[kept:])
	x.runs, x.passed = append(x.runs[:kept], written...), append(x.passed[:kept], make([]int64, len(written))...)
	x.recent, x.filed = nil, x.end
	return nil
}

// stored returns the offsets before end that the queue still has.
func (x *index) stored(info backend.QueueInfo, gaps []backend.Gap) *roaring64.Bitmap {
	offsets, from := roaring64.New(), info.First
	for _, g := range append(gaps, backend.Gap{From: x.end, To: x.end}) {
		if to := min(g.From, x.end); from < to {
			offsets.AddRange(uint64(from), uint64(to))
		}
		from = max(from, g.To)
	}
	return offsets
}
