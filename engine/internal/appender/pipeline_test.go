package appender_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// bulk is an append of several chunks, to three queues, that crosses a segment's end.
type bulk struct {
	*storetest.Rig
	msgs []backend.Message
	ids  []int
}

var lastQueue = backend.Queue{Topic: a.Topic, ID: 2}

func newBulk(t *testing.T) bulk {
	b := bulk{Rig: storetest.New(t, func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 1<<20, 2000*layout.EntrySize, 101, 4000
	})}
	b.Put(lastQueue, 0)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 6000 {
		m := backend.Message{Body: fmt.Appendf(nil, "%*d", random.IntN(200), i), Properties: layout.Properties(nil).With(layout.PropKeys, fmt.Sprint(i))}
		if i%7 == 0 { // which makes the record longer than its parts
			m.Properties = m.Properties.With("CLUSTER", "c")
		}
		b.msgs, b.ids = append(b.msgs, m), append(b.ids, random.IntN(3))
	}
	return b
}

func (b bulk) appendFrom(n int) (int, error) {
	return b.Appender().Append(lastQueue, 0, b.msgs[n:], b.ids[n:])
}

// expect checks that the queues have just the first n messages.
func (b bulk) expect(n int) {
	b.T.Helper()
	want := make([][]string, 3)
	for i, m := range b.msgs[:n] {
		want[b.ids[i]] = append(want[b.ids[i]], string(m.Body))
	}
	var batch backend.Batch
	for id := range want {
		var got []string
		span := backend.Span{Queue: backend.Queue{Topic: a.Topic, ID: int32(id)}}
		for span.To = b.View(span.Queue).Next; span.From < span.To; {
			span.From = parttest.Get(b.Reader().Read(b.T.Context(), span, &batch))
			for _, item := range batch.Items {
				got = append(got, string(item.StoredBody()))
			}
		}
		if !slices.Equal(got, want[id]) {
			b.T.Fatalf("after %d messages, queue %d has %d, want %d in their order", n, id, len(got), len(want[id]))
		}
	}
}

func (b bulk) indexed() (keys int) {
	for _, f := range b.Files.Index.Files() {
		keys += int(f.Header.Next - 1)
	}
	return keys
}

func TestABulkAppendGoesOnAfterAShortageAtEachCall(t *testing.T) {
	for failing, calls := 1, 1; failing <= calls; failing++ {
		b := newBulk(t)
		calls = 0
		b.FS.SetFault(func(op memfs.Op) error {
			if op.Kind != memfs.OpWrite && op.Kind != memfs.OpAllocate {
				return nil
			} else if calls++; calls < failing {
				return nil
			} else if calls == failing && op.Kind == memfs.OpWrite {
				return memfs.ShortWrite{N: int(op.Length / 2), Err: syscall.ENOSPC}
			}
			return syscall.ENOSPC
		})
		n, err := b.appendFrom(0)
		if n < len(b.msgs) && !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("with call %d failing, %d are stored: %v", failing, n, err)
		}
		b.FS.SetFault(nil)
		b.expect(n)
		parttest.Get(b.appendFrom(n))
		if b.expect(len(b.msgs)); b.indexed() != len(b.msgs) {
			t.Fatalf("with call %d failing, the Index has %d keys of %d", failing, b.indexed(), len(b.msgs))
		}
	}
}

func TestABulkAppendStopsAtABadMessageInAnyChunk(t *testing.T) {
	for bad := 0; bad < 6000; bad += 545 {
		b := newBulk(t)
		b.msgs[bad].Body = make([]byte, 1<<20)
		if n, err := b.appendFrom(0); n != bad || !errors.Is(err, backend.ErrTooLarge) {
			t.Fatalf("with message %d too large, %d are stored: %v", bad, n, err)
		}
		b.expect(bad)
	}
}
