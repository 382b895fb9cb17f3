package engine

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/samples"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestALongGapIsSweptInFewBatches(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize = 64<<20, 6_000_000 })
	f.putLarge(qa, 200_000, 100)
	must(t, f.Capabilities().Deleter.Drop(t.Context(), []Span{{Queue: qa, From: 1, To: 200_000}}))
	for range 20 {
		more, err := f.role.(*writer).freer.sweeper.Step(true)
		if must(t, err); !more {
			return
		}
	}
	t.Errorf("%d bytes are left", f.Status().Space.Dead)
}

func TestGapsBehindOneMessageDoNotPileUp(t *testing.T) {
	f := newFixture(t, roomy)
	kept := f.put(qa, 1)
	for offset := layout.QueueOffset(1); offset < 400; offset += 2 {
		f.put(qa, 2)
		must(t, f.Capabilities().Deleter.Drop(t.Context(), []Span{{Queue: qa, From: offset, To: offset + 2}}))
	}
	for range 2 {
		if gaps := f.Capabilities().Policies.Gaps(qa); len(gaps) > 20 {
			t.Errorf("200 deletions have left %d gaps", len(gaps))
		}
		if got, err := f.read(qa, 0); err != nil || !slices.Equal(got, kept) {
			t.Errorf("the queue has %q: %v", got, err)
		}
		must(t, f.Close())
		f.open()
	}
}

func TestOutdatedEntriesDoNotMisleadASweep(t *testing.T) {
	for name, outdate := range map[string]func(*fixture){
		"a batch that a full disk has cut short": func(f *fixture) {
			must(t, f.Purge(t.Context(), qb))
			f.fs.SetFault(func(op memfs.Op) error {
				if op.Kind == memfs.OpWrite && strings.Contains(op.Path, "commitlog/0") {
					return syscall.ENOSPC
				}
				return nil
			})
			if err := f.Free(); !errors.Is(err, syscall.ENOSPC) {
				t.Fatal(err)
			}
			f.fs.SetFault(nil)
		},
		"entries that a read has repaired": func(f *fixture) {
			f.overwrite(f.files.Path(storedir.QueueDir, "b", "0", layout.FileName(0)), 200, make([]byte, 980*layout.EntrySize))
			_, err := f.read(qb, 0)
			must(t, errors.Join(err, f.Purge(t.Context(), qb), f.Free()))
		},
	} {
		f := newFixture(t, roomy)
		kept := f.put(qa, 1)
		f.putLarge(qb, 1000, 100)
		kept = append(kept, f.put(qa, 1)...)
		outdate(f)
		f.putLarge(qb, 1100, 100)
		must(t, errors.Join(f.Purge(t.Context(), qb), f.Free()))
		f.expect(qa, 0, kept)
		if must(t, f.Close()); !f.check().Sound() {
			t.Errorf("after %s: %v", name, f.check().Damage)
		}
	}
}

func TestABadSectorHoldsUpNeitherErasingNorFreeing(t *testing.T) {
	f := newFixture(t, roomy)
	f.put(qa, 1)
	f.putLarge(qb, 100, 10_000)
	f.putLarge(qa, 100, 10_000)
	secret := f.put(qa, 2)[0]
	bad := int64(f.idOf(qb, 50).Offset)
	must(t, f.Purge(t.Context(), qb))
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 101)))
	f.fs.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpRead && strings.Contains(op.Path, "commitlog/0") && op.Offset <= bad && bad < op.Offset+op.Length {
			return syscall.EIO
		}
		return nil
	})
	for range 10 {
		if err := f.Free(); !errors.Is(err, syscall.EIO) {
			must(t, err)
		}
	}
	must(t, f.Free())
	if f.fs.SetFault(nil); len(f.filesWith(testDir, secret)) > 0 || f.Status().Space.Dead > 0 {
		t.Errorf("the erased message is in %q, and %d bytes are dead", f.filesWith(testDir, secret), f.Status().Space.Dead)
	}
}

func TestMaxBytesDoesNotTrustADamagedEntry(t *testing.T) {
	f := newFixture(t, roomy)
	f.put(qa, 100)
	f.putLarge(qb, 300, 10_000)
	f.put(qa, 1)
	f.setPolicy("a", backend.Policy{MaxBytes: 1 << 20})
	f.restart(func() {
		f.flip(f.files.Path(storedir.QueueDir, "a", "0", layout.FileName(0)), 90*layout.EntrySize+9, 5)
	})
	must(t, f.Clean())
	if info := f.info(qa); info.First > 0 {
		t.Errorf("a topic of 13 KB with max-bytes 1 MiB has lost %d messages", info.First)
	}
}

func TestASmallDeletionDoesNotHideAnEarlierReleases(t *testing.T) {
	f := newFixture(t, roomy)
	kept := f.put(qa, 2)
	f.putLarge(qb, 3000, 1000)
	must(t, f.Purge(t.Context(), qb))
	must(t, f.role.(*writer).deleter.Catalog.PutUnswept(catalog.Unswept{}))
	f.restart()
	f.dropFront(qa, 1)
	must(t, f.Free())
	f.restart()
	must(t, f.Free())
	if f.expect(qa, 1, kept[1:]); f.logSpace() > 1<<20 {
		t.Errorf("the log still takes %d bytes; status says %d are dead", f.logSpace(), f.Status().Space.Dead)
	}
}

func TestAnEarlierReleasesSmallDeletionKeepsTheVersion(t *testing.T) {
	f := newFixture(t, roomy)
	f.putLarge(qa, 100, 1000)
	f.put(qb, 1)
	must(t, f.Purge(t.Context(), qb))
	must(t, f.role.(*writer).deleter.Catalog.PutUnswept(catalog.Unswept{}))
	f.restart()
	if must(t, f.Free()); f.version() != 1 {
		t.Error("one dead record has raised the version")
	}
}

func (f *fixture) setAside(data []byte) string {
	must(f.t, vfs.MkdirAll(f.fs, f.files.Path(storedir.DamagedDir)))
	path := f.files.Path(storedir.DamagedDir, "copy")
	must(f.t, vfs.ReplaceFile(f.fs, path, data))
	return path
}

func TestErasingSparesALikeMessageThatIsSetAside(t *testing.T) {
	f := newFixture(t, roomy)
	f.put(qa, 1)
	other := `{"schema":"https://example.org/order/v1","customer":"bob","amount":1100}`
	path := f.setAside([]byte(other))
	_, err := f.Append(t.Context(), qa, 0, []Message{keyed(`{"schema":"https://example.org/order/v1","customer":"ada","amount":1900}`, "1")})
	must(t, err)
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 1)))
	if got, _ := vfs.ReadFile(f.fs, path); string(got) != other {
		t.Errorf("another message's only copy is now %q", got)
	}
}

func TestScrubbingCostsNoMoreThanTheCopy(t *testing.T) {
	for _, c := range []struct{ body, aside int }{{1, 64 << 10}, {256 << 10, 256 << 10}} {
		f := newFixture(t, roomy)
		f.put(qa, 1)
		f.setAside(bytes.Repeat([]byte("x"), c.aside))
		_, err := f.Append(t.Context(), qa, 0, []Message{{Body: bytes.Repeat([]byte("x"), c.body)}})
		must(t, err)
		var writes, written int64
		f.fs.SetFault(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite {
				writes, written = writes+1, written+op.Length
			}
			return nil
		})
		must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 1)))
		if writes > 1000 || written > 4*int64(c.aside) {
			t.Errorf("%+v: %d writes of %d bytes", c, writes, written)
		}
	}
}

func TestADamagedLastPlaceholderKeepsItsOffset(t *testing.T) {
	f := newFixture(t, roomy)
	f.put(qa, 1)
	f.putLarge(qa, 1, 1000)
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 1)))
	f.put(qb, 1)
	must(t, f.Checkpoint())
	must(t, f.Free())
	at := f.entry(qa, 1).LogOffset
	f.restart(f.removing(storedir.QueueDir), func() { f.overwrite(f.files.Log.Path(at), int64(at), []byte("garbage!")) })
	if next := f.info(qa).Next; next != 2 {
		t.Errorf("the queue goes on at %d, want 2", next)
	}
}

func TestForcedCleaningStopsWhenItFreesNothing(t *testing.T) {
	f := newFixture(t, func(s *Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexEntries, s.ForceCleanRatio = 64<<10, 200_000, 10_000, 85
	})
	f.put(qa, 1)
	f.setPolicy("a", backend.Policy{Retention: backend.Forever})
	for range 2000 {
		f.put(qa, 1)
		f.put(qb, 1)
	}
	must(t, f.Checkpoint())
	f.fillDiskTo(90)
	must(t, errors.Join(f.Clean(), f.Clean(), f.Clean()))
	if lost := f.info(qb).First; lost > 500 || !strings.Contains(f.Status().Cleanup, "would free nothing") {
		t.Errorf("%d of 2000 messages were forced out: %s", lost, f.Status().Cleanup)
	}
}

func TestARefusedHoleIsWrittenAsZeros(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EPERM, syscall.ENOSPC} {
		f := newFixture(t, roomy)
		f.put(qa, 1)
		f.putLarge(qb, 100, 10_000)
		must(t, f.Purge(t.Context(), qb))
		f.refuseHoles(errno)
		must(t, f.Free())
		if f.restart(); len(f.filesWith(testDir, "xxxx")) > 0 {
			t.Errorf("after %v, the messages are still there", errno)
		}
	}
}

func TestErasingAndFreeingInABrokersStore(t *testing.T) {
	samples.Each(t, func(t *testing.T, sample samples.Store) {
		if !strings.Contains(t.Name(), "unusual") { // these have every kind of record
			return
		}
		o := Options{Manual: true, Access: Writable}
		s := openStore(t, sample.Dir, o)
		var left []samples.Message
		for i, m := range sample.Messages {
			if i%97 == 0 || i%500 < 4 {
				id, _ := layout.ParseID(m.ID)
				must(t, s.Capabilities().Deleter.Erase(t.Context(), id))
				if i%5 == 0 {
					must(t, s.Free())
				}
			} else {
				left = append(left, m)
			}
		}
		last := left[len(left)-1].Topic
		qs, _ := s.Queues(t.Context(), last)
		for _, q := range qs {
			must(t, s.Purge(t.Context(), q.Queue))
		}
		must(t, s.DeleteTopic(t.Context(), last))
		sample.Messages = slices.DeleteFunc(left, func(m samples.Message) bool { return m.Topic == last })
		must(t, s.Free())
		must(t, s.Close())
		r, err := Check(t.Context(), sample.Dir, Options{})
		if must(t, err); !r.Sound() || int(r.Messages) != len(sample.Messages) {
			t.Fatalf("%+v", r)
		}
		must(t, os.RemoveAll(filepath.Join(sample.Dir, storedir.QueueDir)))
		expectSample(t, openStore(t, sample.Dir, o), sample)
	})
}

func TestASearchForOldDeletionsGetsPastAHugeMessage(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize = 64 << 20 })
	f.put(qa, 1)
	f.put(qb, 1)
	f.putLarge(qa, 1, 17<<20)
	f.putLarge(qb, 100, 1000)
	must(t, f.Purge(t.Context(), qb))
	must(t, f.role.(*writer).deleter.Catalog.PutUnswept(catalog.Unswept{}))
	f.restart()
	if must(t, f.Free()); f.version() != 2 || f.Status().Space.Dead > 0 {
		t.Errorf("the store has version %d, and %d dead bytes", f.version(), f.Status().Space.Dead)
	}
}
