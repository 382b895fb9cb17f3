package view

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// inBulk is a number of numbered lines after which a reader has a read-ahead.
const inBulk = (readAheadAfter + 2) * maxBatch / lineSize

// bulkReader returns a reader of a long queue that has a read-ahead running.
func bulkReader(t *testing.T, s *store) (r *Reader, position int) {
	t.Helper()
	s.numbered(inBulk+2000, 1)
	r = s.messages(s).Open()
	for buf := make([]byte, 10*lineSize); position < inBulk*lineSize; position += len(buf) {
		_, err := r.ReadAt(t.Context(), buf, int64(position))
		check(t, err)
	}
	synctest.Wait()
	if a := r.cursor.(*queueCursor).readAhead; a == nil || len(a.filled) == 0 {
		t.Fatal("nothing has been read ahead")
	}
	return r, position
}

// withReadAhead runs a test on a fake clock, once the read-aheads of earlier tests have ended.
func withReadAhead(t *testing.T, test func(*testing.T, *store)) {
	for runningReadAheads.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
	synctest.Test(t, func(t *testing.T) {
		test(t, newStore(t, 1, segments(16<<20)))
		time.Sleep(2 * readAheadIdle)
	})
}

func TestReadAheadGivesAllAndThenWhatIsAdded(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		r, position := bulkReader(t, s)
		wantRest(t, r, position, s.lines(every)[position:])
		position = len(s.lines(every))
		s.numbered(3, 1)
		wantRest(t, r, position, s.lines(every)[position:])
	})
}

func TestReadAheadLetsGoOfAnIdleReader(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		r, position := bulkReader(t, s)
		time.Sleep(2 * readAheadIdle)
		if held := len(r.cursor.(*queueCursor).readAhead.filled); held > 0 || runningReadAheads.Load() > 0 {
			t.Errorf("%d batches are held, and %d read-aheads run", held, runningReadAheads.Load())
		}
		wantRest(t, r, position, s.lines(every)[position:])
	})
}

func TestWhatWasReadAheadGoesWithAPurge(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		r, position := bulkReader(t, s)
		c := r.cursor
		check(t, s.Purge(t.Context(), queue(0)))
		if items, err := c.next(t.Context()); !errors.Is(err, backend.ErrGone) {
			t.Errorf("the cursor gave %d deleted messages, and %v", len(items), err)
		}
		wantGone(t, r, position)
	})
}

func TestReadAheadStopsExactlyAtDamage(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		const damaged = inBulk + 1900
		r, position := bulkReader(t, s)
		s.damage(fmt.Sprintf("<%d>", damaged))
		got, err := rest(t, r, position)
		if damage, ok := errors.AsType[*backend.CorruptionError](err); !ok || damage.Message != damaged {
			t.Errorf("the error is %v", err)
		}
		same(t, got, s.lines(every)[position:damaged*lineSize])
	})
}

// slowStore takes a moment for each read, so that a cursor always outruns its read-ahead. It counts the reads that have an end.
type slowStore struct {
	backend.Reader
	shared atomic.Int64
}

func (s *slowStore) Read(ctx context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	if time.Sleep(time.Millisecond); span.To != maxOffset {
		s.shared.Add(1)
	}
	return s.Reader.Read(ctx, span, into)
}

func TestACursorThatSharesTheReadingGivesAllUpToDamage(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		const count, perBatch = inBulk + 2000, maxBatch / lineSize
		s.numbered(count, 1)
		slow := &slowStore{Reader: s}
		wantRest(t, s.messages(slow).Open(), 0, s.lines(every))
		if slow.shared.Load() < 2 {
			t.Fatalf("the cursor has read %d parts itself", slow.shared.Load())
		}
		for damaged := count - 1; damaged > count-4*perBatch; damaged -= perBatch / 2 {
			s.damage(fmt.Sprintf("<%d>", damaged))
			got, err := rest(t, s.messages(slow).Open(), 0)
			if damage, ok := errors.AsType[*backend.CorruptionError](err); !ok || damage.Message != layout.QueueOffset(damaged) {
				t.Errorf("with message %d damaged, the error is %v", damaged, err)
			}
			same(t, got, s.lines(every)[:damaged*lineSize])
		}
	})
}

// slowBroker adds up the sizes that it is asked for, and takes a moment to find nothing.
type slowBroker struct {
	backend.Reader
	asked atomic.Int64
}

func (b *slowBroker) Read(_ context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	b.asked.Add(int64(into.Limit))
	time.Sleep(time.Millisecond)
	return span.From, nil
}

func TestRemoteReadAheadsTogetherHoldLittle(t *testing.T) {
	withReadAhead(t, func(t *testing.T, s *store) {
		b := &slowBroker{Reader: s}
		for range 100 {
			startReadAhead(source{b, &backend.Capabilities{Networked: true}}, backend.Span{Queue: backend.Queue{Topic: "t", Broker: "b"}})
		}
		synctest.Wait()
		if held := b.asked.Load() * networkBatches; held == 0 || held > 48<<20 {
			t.Errorf("their batches may hold %d MiB", held>>20)
		}
	})
}
