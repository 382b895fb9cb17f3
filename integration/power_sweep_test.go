package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/layout"
)

// A mount sweeps once a second, which a cut would seldom meet. So this drives the engine itself, on a real file system.
func TestPowerCutsWhileFreeing(t *testing.T) {
	s := newImageSandbox(t, "256M")
	dir, ctx := s.path("disk/store"), t.Context()
	options := engine.Options{Manual: true, Configure: func(s *engine.Settings) { s.SegmentSize, s.IndexOff = 8<<20, true }}
	var synced, dropped layout.QueueOffset // of audit and of bulk
	inMidBatch := 0
	for range *cuts {
		store, err := engine.Open(dir, options)
		s.must(err)
		s.must(errors.Join(store.EnsureTopic(ctx, "audit", 1), store.EnsureTopic(ctx, "bulk", 1)))
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for churn(ctx, store, &synced, &dropped) == nil {
			}
		}()
		time.Sleep(rand.N(60 * time.Millisecond))
		s.cutPower()
		<-stopped
		_ = store.Close() // its disk has gone
		s.restorePower()
		if _, err := os.Stat(dir + "/commitlog/sweep"); err == nil {
			inMidBatch++
		}

		store, err = engine.Open(dir, options)
		s.must(err)
		var b engine.Batch
		next := layout.QueueOffset(0)
		for more := true; more; more = len(b.Items) > 0 {
			_, err = store.Read(ctx, engine.Span{Queue: engine.Queue{Topic: "audit"}, From: next, To: math.MaxInt64}, &b)
			s.must(err)
			for _, item := range b.Items {
				if string(item.StoredBody()) != fmt.Sprint(next) {
					t.Fatalf("message %d of audit is %q", next, item.StoredBody())
				}
				next++
			}
		}
		bulk, err := store.Queue(ctx, engine.Queue{Topic: "bulk"})
		if s.must(err); next < synced || bulk.First < dropped {
			t.Fatalf("audit has %d messages of %d, and bulk starts at %d after a deletion up to %d", next, synced, bulk.First, dropped)
		}
		s.must(store.Close())
		if report, err := engine.Check(ctx, dir, options); err != nil || !report.Sound() {
			t.Fatalf("check: %+v, %v", report, err)
		}
	}
	t.Logf("%d of %d cuts fell within a batch, and %d messages were freed around %d", inMidBatch, *cuts, dropped, synced)
}

// churn writes to two topics by turns, and frees all of one. It notes how far each has been promised to be.
func churn(ctx context.Context, store *engine.Store, synced, dropped *layout.QueueOffset) error {
	audit, bulk := engine.Queue{Topic: "audit"}, engine.Queue{Topic: "bulk"}
	info, err := store.Queue(ctx, audit)
	for i := 0; i < 20 && err == nil; i++ {
		if _, err = store.Append(ctx, audit, 0, []engine.Message{{Body: fmt.Append(nil, info.Next)}}); err == nil {
			info.Next++
			_, err = store.Append(ctx, bulk, 0, []engine.Message{{Body: bytes.Repeat([]byte("x"), rand.N(40_000))}})
		}
	}
	end, queueErr := store.Queue(ctx, bulk)
	if err = errors.Join(err, queueErr); err != nil {
		return err
	}
	if err := store.Capabilities().Deleter.Drop(ctx, []backend.Span{{Queue: bulk, To: end.Next}}); err != nil {
		return err
	}
	*synced, *dropped = info.Next, end.Next
	return store.Free()
}
