package engine

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// withRelief gives a Manual store a relief, and a disk of 2 MiB with a message that stays.
func withRelief(t *testing.T, policy backend.Policy) (*fixture, *relief) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize = 64<<20, 1000*layout.EntrySize })
	f.put(qa, 1)
	f.setPolicy(qb.Topic, policy)
	space, _ := f.fs.Space(testDir)
	f.fs.SetCapacity(space.Used + 2<<20)
	w, _ := f.role.writer()
	w.relief = newRelief(w.freer, w.enforceNow, f.options(WriteOwn).Uptime)
	return f, w.relief
}

// flood appends 5 MB.
func (f *fixture) flood(ctx context.Context) (int, error) {
	msgs := make([]Message, 250)
	for i := range msgs {
		msgs[i].Body = make([]byte, 20_000)
	}
	return f.Scatter(ctx, qb.Topic, 0, msgs, make([]int, len(msgs)))
}

func TestAnAppendToAFullDiskFreesWhatIsDue(t *testing.T) {
	f, _ := withRelief(t, backend.Policy{MaxBytes: 100 << 10})
	if n, err := f.flood(t.Context()); n != 250 || err != nil || f.info(qb).Next != 250 {
		t.Errorf("%d messages were stored, up to %d: %v", n, f.info(qb).Next, err)
	}
}

func TestAnAppendToAFullDiskWaitsForAcknowledgedMessagesToGo(t *testing.T) {
	f, r := withRelief(t, backend.Policy{DropAcknowledged: true})
	r.wait = func(ctx context.Context) bool { return f.Purge(ctx, qb) == nil }
	if n, err := f.flood(t.Context()); n != 250 || err != nil {
		t.Fatalf("%d messages were stored: %v", n, err)
	}

	waits := 0
	r.wait = func(context.Context) bool { waits++; f.pass(time.Second); return true }
	for range 2 { // the second does not wait again
		if _, err := f.flood(t.Context()); !errors.Is(err, syscall.ENOSPC) || waits != int(reliefPatience/time.Second) {
			t.Errorf("with nothing acknowledged, %d waits end in %v", waits, err)
		}
	}
}

func TestAnAppendToADiskFullOfKeptMessagesDoesNotWait(t *testing.T) {
	f, r := withRelief(t, backend.Policy{Retention: backend.Forever})
	r.wait = func(context.Context) bool { t.Error("it waits"); return false }
	if n, err := f.flood(t.Context()); !errors.Is(err, syscall.ENOSPC) || layout.QueueOffset(n) != f.info(qb).Next {
		t.Errorf("%d messages of %d are counted: %v", n, f.info(qb).Next, err)
	}
}

func TestAnAppendThatADeletionWaitsForIsNotStuckOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, _ := withRelief(t, backend.Policy{MaxBytes: 100 << 10})
		published := make(chan struct{})
		f.Capabilities().BeforeExpiry(func() error { <-published; return nil })
		if _, err := f.flood(t.Context()); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("while it holds up the deletion: %v", err)
		}
		close(published)
		synctest.Wait()
		if _, err := f.Append(t.Context(), qb, 0, []Message{{Body: make([]byte, 20_000)}}); err != nil {
			t.Errorf("afterwards: %v", err)
		}
	})
}
