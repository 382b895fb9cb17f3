package view

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	// readAheadBatches is how many batches circulate between a read-ahead and its cursor.
	readAheadBatches = 8
	// readAheadAfter is how many reads in a row show that a cursor is being read in bulk.
	readAheadAfter = 16
	// readAheadIdle is how long a read-ahead waits for its cursor. It has to stop by itself, as cursors are never closed.
	readAheadIdle = 50 * time.Millisecond
	// maxReadAheads bounds the memory of all read-aheads together.
	maxReadAheads = 4

	// Over a network there is more to gain by starting, and more to lose by dropping what has been read.
	networkReadAheadAfter = 6
	networkReadAheadIdle  = time.Second
	maxNetworkReadAheads  = 16
	networkBatches        = 4
	// networkBatch is large enough for several of a broker's largest pulls to be under way at once.
	networkBatch = 2 << 20
)

var runningReadAheads atomic.Int32

// A readAhead copies and checks a queue's records on another core, while those before them
// are rendered and sent. It is only an optimisation: it stops in silence at the end and at any
// error, and its cursor then makes that read itself. If it keeps the cursor waiting,
// it passes over some records, so that the cursor checks those and both cores are busy.
type readAhead struct {
	backend backend.Reader
	filled  chan *prefetched // closed when no more will come
	free    chan *prefetched
	lent    *prefetched // the batch whose items the cursor has returned
	idle    time.Duration
	stop    context.CancelFunc
	memory  int // about what its batches hold

	mayShare bool        // whether to pass over records; over a network, that would only delay them
	awaited  atomic.Bool // the cursor has had to wait
}

// prefetched is a batch that has been read ahead.
type prefetched struct {
	backend.Batch
	from, next layout.QueueOffset
	resume     layout.QueueOffset // where the next batch starts; the cursor reads up to there itself
	deletions  uint64             // the back end's count before the read
}

// startReadAhead returns nil if too many are running.
func startReadAhead(s source, span backend.Span) *readAhead {
	running := runningReadAheads.Add(1)
	maxRunning, idle, batches, limit := int32(maxReadAheads), readAheadIdle, readAheadBatches, maxBatch
	if s.can.Networked {
		maxRunning, idle, batches = maxNetworkReadAheads, networkReadAheadIdle, networkBatches
		if running <= maxReadAheads { // or together they would pass the daemon's memory budget
			limit = networkBatch
		}
	}
	if running > maxRunning {
		runningReadAheads.Add(-1)
		return nil
	}
	ctx, stop := context.WithCancel(context.Background())
	a := &readAhead{
		backend: s.backend, idle: idle, stop: stop, memory: batches * limit, mayShare: !s.can.Networked,
		filled: make(chan *prefetched, batches), free: make(chan *prefetched, batches),
	}
	for range batches {
		a.free <- &prefetched{Batch: backend.Batch{Limit: limit, Admit: refuseLarge}}
	}
	go func() {
		defer runningReadAheads.Add(-1)
		defer stop()
		a.fill(ctx, span)
		close(a.filled)
		// The batches take memory, so it counts as running until they have been taken or dropped.
		for len(a.filled) > 0 && a.awaitFree(ctx) != nil {
		}
		for range a.filled {
		}
	}()
	return a
}

// refuseLarge ends a read-ahead at a large record. The cursor reads that itself, once it has a budget.Turn.
func refuseLarge(int) error { return errors.ErrUnsupported }

func (a *readAhead) fill(ctx context.Context, span backend.Span) {
	for batch := a.awaitFree(ctx); batch != nil; batch = a.awaitFree(ctx) {
		batch.from, batch.deletions = span.From, a.backend.Deletions()
		next, err := a.backend.Read(ctx, span, &batch.Batch)
		if err != nil || next <= span.From {
			return
		}
		batch.next, batch.resume = next, next
		if a.awaited.Swap(false) && a.mayShare {
			batch.resume += min(next-span.From, span.To-next)
		}
		span.From = batch.resume
		oversized := len(batch.Items) == 1 && batch.Items[0].Size() > maxBatch // several would take too much memory
		if a.filled <- batch; oversized {
			return
		}
	}
}

// awaitFree returns a batch to fill, or nil once the cursor has stopped taking them.
func (a *readAhead) awaitFree(ctx context.Context) *prefetched {
	select {
	case batch := <-a.free:
		return batch
	case <-time.After(a.idle):
		a.stop()
	case <-ctx.Done():
	}
	return nil
}

// passesOver reports whether the cursor has to read from an offset itself, and how far.
func (a *readAhead) passesOver(from layout.QueueOffset) (to layout.QueueOffset, ok bool) {
	if a == nil || a.lent == nil || from >= a.lent.resume {
		return 0, false
	}
	return a.lent.resume, true
}

// take returns the batch that starts at an offset, valid until the next call. If there is none,
// or something has been deleted since it was read, take returns nil and must not be called again.
func (a *readAhead) take(ctx context.Context, from layout.QueueOffset) *prefetched {
	if a.lent != nil {
		a.free <- a.lent
	}
	if len(a.filled) == 0 {
		a.awaited.Store(true)
	}
	select {
	case a.lent = <-a.filled:
		if a.lent != nil && a.lent.from == from && a.lent.deletions == a.backend.Deletions() {
			return a.lent
		}
	case <-ctx.Done():
	}
	a.stop()
	return nil
}
