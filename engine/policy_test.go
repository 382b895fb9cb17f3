package engine

import (
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

func (f *fixture) setPolicy(topic string, policy backend.Policy) {
	f.t.Helper()
	must(f.t, f.EnsureTopic(f.t.Context(), topic, 1))
	must(f.t, f.Capabilities().Deleter.SetPolicy(f.t.Context(), topic, 0, func(p *backend.Policy) { *p = policy }))
}

func TestATopicsRetentionWinsOverTheStores(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.Retention = time.Hour })
	short := Queue{Topic: "short"}
	f.setPolicy("a", backend.Policy{Retention: backend.Forever})
	f.setPolicy("short", backend.Policy{Retention: time.Minute})
	var kept []string
	for range 5 {
		kept = append(kept, f.put(qa, 1)...)
		f.put(qb, 30)
		f.put(short, 2)
	}
	f.pass(59 * time.Second)
	late := f.put(short, 1)
	if must(t, f.Clean()); f.info(short).First != 0 || !strings.Contains(f.Status().Due["short"], "message 0 of queue 0 goes next, at 2026-01-01 12:01:00") {
		t.Fatalf("before its time: %+v, %q", f.info(short), f.Status().Due)
	}
	f.pass(time.Second)
	must(t, f.Clean())
	f.expect(short, 10, late)
	if f.info(qb).First != 0 {
		t.Error("the store's retention has been cut short")
	}

	f.restart(f.removing(storedir.StateFile))
	f.pass(2 * time.Hour)
	must(t, f.Clean())
	f.expect(qa, 0, kept)
	f.expect(qb, 150, nil)
	f.removeOldest(Dir{Kind: LogFile})
	f.expect(qa, 1, kept[1:])
}

func TestAJumpOfTheClockExpiresNothingOfATopic(t *testing.T) {
	f := newFixture(t)
	f.setPolicy("a", backend.Policy{Retention: time.Hour})
	bodies := f.put(qa, 3)
	must(t, f.Clean())
	f.clock = f.clock.Add(48 * time.Hour)
	must(t, f.Clean())
	f.expect(qa, 0, bodies)
}

func TestForcedCleaningFreesAroundASparedTopic(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize, s.ForceCleanRatio = 256<<10, 20_000, 50 })
	f.fs.SetCapacity(8 << 20)
	f.restart(f.removing(storedir.ReserveFile))
	f.setPolicy("a", backend.Policy{Retention: backend.Forever})
	var kept []string
	for range 50 {
		kept = append(kept, f.put(qa, 1)...)
		f.putLarge(qb, 10, 10<<10)
	}
	must(t, f.Clean())
	f.expect(qa, 0, kept)
	if used, left := f.Status().Disk.Percent, f.info(qb).Messages(); used > 50 || left < 200 {
		t.Errorf("the disk is %d%% full, with %d of 500 messages left", used, left)
	}
}

func TestMaxBytesTakesTheOldestOfAllQueues(t *testing.T) {
	f := newFixture(t)
	other := Queue{Topic: "a", ID: 1}
	size := func(q Queue) (bytes int64) {
		must(t, each(t, f.Store, q, f.info(q).First, func(item Item) { bytes += int64(item.Size()) }))
		return bytes
	}
	f.put(qa, 20)
	f.put(other, 10)
	newest := f.put(qa, 10)
	const record = 130 // from offset 10 on
	f.setPolicy("a", backend.Policy{MaxBytes: 13 * record})
	must(t, f.Clean())
	f.expect(qa, 20, newest)
	if taken := size(qa) + size(other); taken > 13*record || taken <= 12*record {
		t.Fatalf("the topic takes %d bytes", taken)
	}

	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 25)))
	first := f.info(other).First
	f.put(qa, 1)
	if must(t, f.Clean()); f.info(other).First != first {
		t.Error("an erased message has been counted")
	}
	f.put(qa, 1)
	if must(t, f.Clean()); f.info(other).First <= first {
		t.Error("nothing has made room for a new message")
	}
}

func TestAPolicyOutlastsRepairButNotItsTopic(t *testing.T) {
	f := newFixture(t)
	policy := backend.Policy{Retention: time.Hour, MaxBytes: 1 << 20, DropAcknowledged: true}
	f.put(qa, 1)
	r := f.reader()
	f.setPolicy("a", policy)
	if must(t, r.Refresh()); r.Capabilities().Policies.Policy("a") != policy {
		t.Error("a reader has not followed")
	}
	f.restart(func() {
		_, err := Repair(t.Context(), testDir, f.options(WriteOwn))
		must(t, err)
	})
	if got := f.Capabilities().Policies.Policy("a"); got != policy {
		t.Errorf("after a repair: %+v", got)
	}
	must(t, f.Purge(t.Context(), qa))
	must(t, f.DeleteTopic(t.Context(), "a"))
	f.put(qa, 1)
	if f.restart(); f.Capabilities().Policies.Policy("a") != (backend.Policy{}) {
		t.Error("a new topic has the policy of an old one")
	}
}

// putLarge appends n messages of one size, with no keys.
func (f *fixture) putLarge(q Queue, n, size int) {
	f.t.Helper()
	must(f.t, f.EnsureTopic(f.t.Context(), q.Topic, int(q.ID)+1))
	msgs := make([]Message, n)
	for i := range msgs {
		msgs[i].Body = []byte(strings.Repeat("x", size-layout.RecordOverhead))
	}
	_, err := f.Append(f.t.Context(), q, 0, msgs)
	must(f.t, err)
}
