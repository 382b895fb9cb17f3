package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func roomy(s *Settings) { s.SegmentSize, s.QueueFileSize = 16<<20, 200_000 }

// logSpace returns the disk space of the log, up to its end.
func (f *fixture) logSpace() (space int64) {
	for _, base := range f.files.Log.Segments() {
		must(f.t, f.files.Log.WalkNonZero(base, f.files.Log.SegmentEnd(base), func(b []byte, at layout.LogOffset) error {
			space += (int64(at)+int64(len(b))+4095)/4096*4096 - int64(at)/4096*4096
			return nil
		}))
	}
	return space
}

func (f *fixture) version() int {
	rows, err := catalog.Load(f.files.Dir)
	must(f.t, err)
	return rows.Store.Version
}

func (f *fixture) dropFront(q Queue, first layout.QueueOffset) {
	f.t.Helper()
	must(f.t, f.Capabilities().Deleter.Drop(f.t.Context(), []Span{{Queue: q, To: first}}))
}

// filesWith returns the files of the store that hold a text.
func (f *fixture) filesWith(dir, text string) (found []string) {
	entries, err := f.fs.ReadDir(dir)
	must(f.t, err)
	for _, e := range entries {
		if path := filepath.Join(dir, e.Name); e.IsDir {
			found = append(found, f.filesWith(path, text)...)
		} else if data, err := vfs.ReadFile(f.fs, path); err != nil || bytes.Contains(data, []byte(text)) {
			found = append(found, path)
		}
	}
	return found
}

func TestSmallDeletionsAddUpToFreeBlocks(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize = 1 << 20 })
	f.put(qa, 1)
	f.removeOldest(Dir{Kind: LogFile}) // so that a queue keeps only one placeholder
	kept := f.put(qa, 1)
	must(t, f.Capabilities().Upgrade())
	for n := range layout.QueueOffset(200) {
		f.putLarge(qb, 1, 1000)
		f.dropFront(qb, n+1)
		if must(t, f.Free()); n%50 == 0 {
			f.restart()
		}
	}
	if f.expect(qa, 1, kept); f.logSpace() > 3*4096 {
		t.Errorf("one message takes %d bytes of disk", f.logSpace())
	}
}

func TestASweepReadsLittleButWhatIsDead(t *testing.T) {
	bytesRead := func(livePerRound int) (n int64) {
		f := newFixture(t, roomy)
		for range 10 {
			f.putLarge(qa, livePerRound, 16<<10)
			f.putLarge(qb, 2000, 200)
		}
		f.fs.SetFault(func(op memfs.Op) error {
			if op.Kind == memfs.OpRead {
				n += op.Length
			}
			return nil
		})
		must(t, f.Purge(t.Context(), qb))
		must(t, f.Free())
		if f.fs.SetFault(nil); f.logSpace() > int64(livePerRound)*10*17<<10+512<<10 {
			t.Errorf("the log still takes %d bytes", f.logSpace())
		}
		return n
	}
	if small, large := bytesRead(20), bytesRead(200); large > small*5/4 || small > 10*2000*200 {
		t.Errorf("a sweep of 4 MB reads %d bytes, and %d in a store of ten times the size", small, large)
	}
}

func TestFreeingWorksOnAFullDisk(t *testing.T) {
	f := newFixture(t, roomy)
	f.fs.SetCapacity(4 << 20)
	f.restart(f.removing(storedir.ReserveFile))
	kept := f.put(qa, 3)
	f.putLarge(qb, 1, 100)
	large := []Message{{Body: bytes.Repeat([]byte("x"), 20_000)}}
	var err error
	for err == nil {
		_, err = f.Append(t.Context(), qb, 0, large)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 1)))
	must(t, f.Purge(t.Context(), qb))
	must(t, f.Free())
	if used := f.Status().Disk.Percent; used > 40 || len(f.filesWith(testDir, kept[1])) > 0 {
		t.Errorf("the disk is still %d%% full, and these have the erased message: %q", used, f.filesWith(testDir, kept[1]))
	}
	f.putLarge(qb, 50, 20_000)
}

func (f *fixture) refuseHoles(errno syscall.Errno) {
	f.fs.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpPunch {
			return errno
		}
		return nil
	})
}

func TestWithoutHolesDeadBytesAreZeroedAndCounted(t *testing.T) {
	f := newFixture(t, roomy)
	f.refuseHoles(syscall.EOPNOTSUPP)
	f.put(qa, 1)
	f.putLarge(qb, 100, 10_000)
	must(t, f.Purge(t.Context(), qb))
	if space := f.Status().Space; space.Dead < 1e6 || space.Most != qb || space.NoHoles {
		t.Errorf("before the sweep: %+v", space)
	}
	must(t, f.Free())
	f.restart()
	if space := f.Status().Space; space.Dead < 1e6 || !space.NoHoles || space.Oldest != qa || len(f.filesWith(testDir, "xxxx")) > 0 {
		t.Errorf("after the sweep: %+v, in %q", space, f.filesWith(testDir, "xxxx"))
	}
	must(t, f.Purge(t.Context(), qa))
	if dead := f.Status().Space.Dead; dead != 0 {
		t.Errorf("%d bytes are dead in an empty log", dead)
	}
}

func TestTheVersionRisesOnlyWithWhatIsNew(t *testing.T) {
	for name, use := range map[string]func(*fixture){
		"a policy": func(f *fixture) { f.setPolicy("a", backend.Policy{MaxBytes: 1 << 30}) },
		"erasing":  func(f *fixture) { must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 0))) },
		"freeing": func(f *fixture) {
			f.putLarge(qb, 100, 1000)
			must(t, f.Purge(t.Context(), qb))
			must(t, f.Free())
		},
	} {
		f := newFixture(t, roomy)
		f.put(qa, 3)
		f.put(qb, 3)
		f.setPolicy("a", backend.Policy{})
		must(t, f.Purge(t.Context(), qb))
		must(t, f.DeleteTopic(t.Context(), "b"))
		must(t, f.Free())
		if f.restart(); f.version() != catalog.FirstVersion {
			t.Fatal("small deletions have raised the version")
		}
		use(f)
		if f.restart(); f.version() != 2 {
			t.Errorf("after %s the version is %d", name, f.version())
		}
	}
}

func TestWhatAnEarlierReleaseDeletedIsFreed(t *testing.T) {
	f := newFixture(t, roomy)
	kept := f.put(qa, 1)
	f.putLarge(qb, 3000, 1000)
	must(t, f.Purge(t.Context(), qb))
	must(t, f.DeleteTopic(t.Context(), "b"))
	must(t, f.role.(*writer).deleter.Catalog.PutUnswept(catalog.Unswept{Losses: f.table.Losses()})) // it neither saves nor counts
	f.restart()
	must(t, f.Free())
	if f.expect(qa, 0, kept); f.logSpace() > 2*4096 {
		t.Errorf("the log still takes %d bytes", f.logSpace())
	}
}

func TestAWrongEntryCostsNoLiveMessage(t *testing.T) {
	for bit := range 12 * 8 {
		f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize = 128<<10, 2000 })
		f.put(qa, 1)
		f.removeOldest(Dir{Kind: LogFile})
		kept := f.put(qa, 1)
		f.putLarge(qb, 80, 1024)
		kept = append(kept, f.put(qa, 5)...)
		f.putLarge(qb, 3, 1024)
		f.flip(f.files.Path(storedir.QueueDir, "b", "0", layout.FileName(0)), int64(79*layout.EntrySize+bit/8), bit%8)
		must(t, f.Purge(t.Context(), qb))
		must(t, f.Free())
		f.expect(qa, 1, kept)
	}
}

func TestErasingReachesSetAsideBytes(t *testing.T) {
	f := newFixture(t)
	secret := strings.Repeat("a letter to Ada, ", 20) + "with love"
	f.put(qa, 2)
	must(t, f.Sync(t.Context()))
	store := func() {
		_, err := f.Append(t.Context(), qa, 0, []Message{keyed(secret, "ada@example.org")})
		must(t, err)
	}
	store()
	f.put(qa, 1)
	torn, killed := f.idOf(qa, 2).Offset, f.fs.Kill()
	must(t, f.Close())
	f.fs = killed
	f.overwrite(f.files.Log.Path(torn), int64(torn), make([]byte, 200))
	f.open()
	if len(f.filesWith(f.files.Path(storedir.CutDir), "with love")) != 1 {
		t.Fatal("the torn tail has not been set aside")
	}
	store()
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 2)))
	f.restart()
	for _, text := range []string{"Ada", "with love", "ada@"} {
		if found := f.filesWith(testDir, text); len(found) > 0 {
			t.Errorf("%q is in %q", text, found)
		}
	}
	if len(f.filesWith(f.files.Path(storedir.CutDir), "a-0-3")) != 1 {
		t.Error("another message has gone from the set-aside bytes")
	}
}

func TestAnErasedMessageDoesNotWaitForALongSweep(t *testing.T) {
	f := newFixture(t, roomy)
	f.put(qa, 1)
	for range 20 { // two batches' worth, which have to be read as they lie among live ones
		must(t, f.EnsureTopic(t.Context(), "b", 2))
		_, err := f.Scatter(t.Context(), "b", 0, make([]Message, 2000), alternating(2000))
		must(t, err)
	}
	erased := f.put(qa, 2)[0]
	must(t, f.Purge(t.Context(), qb))
	must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qa, 1)))
	sweeper := f.role.(*writer).freer.sweeper
	more, err := sweeper.Step(false)
	if must(t, err); !more || len(f.filesWith(testDir, erased)) > 0 {
		t.Errorf("after one batch, more is to do: %v; the message is in %q", more, f.filesWith(testDir, erased))
	}
	must(t, f.Free())
	f.restart(f.removing(storedir.StateFile))
	f.expect(Queue{Topic: "b", ID: 1}, 0, make([]string, 20_000))
}

func alternating(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i % 2
	}
	return ids
}

func TestReadersMeetNoDamageWhileSpaceIsFreed(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize, s.IndexEntries = 1<<20, 2000, 5000 })
	kept := f.put(qa, 1)
	f.put(qb, 1)
	must(t, f.Capabilities().Upgrade())
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for _, s := range []*Store{f.Store, f.reader().Store} {
		readers.Go(func() {
			for ctx.Err() == nil {
				if err := readEverything(t, s, kept[0]); err != nil && !errors.Is(err, ErrGone) {
					t.Error(err)
					return
				}
			}
		})
	}
	for round := range layout.QueueOffset(60) {
		f.put(qb, 40)
		f.putLarge(qb, 2, 9000)
		must(t, f.Capabilities().Deleter.Erase(t.Context(), f.idOf(qb, round*42+30)))
		f.dropFront(qb, round*42+10)
		must(t, f.Free())
	}
	stop()
	readers.Wait()
}

// readEverything reads a store by queue, by key and by file.
func readEverything(t *testing.T, s *Store, keptKey string) error {
	info, err := s.Queue(t.Context(), qb)
	if err = errors.Join(err, s.Refresh()); err != nil {
		return err
	}
	var keys []string
	err = each(t, s, qb, info.First, func(item Item) { keys = append(keys, string(item.Properties().Get(layout.PropKeys))) })
	found := false
	err = errors.Join(err, lookup(t, s, KeyQuery{Keys: append(keys, keptKey)}, func(item Item) { found = found || string(item.Topic()) == "a" }))
	var b Batch
	for from, next := int64(math.MinInt64), int64(0); err == nil && next != from; {
		from, b.Limit = next, 2000
		next, err = s.ReadFile(t.Context(), LogFile, layout.FileName(0), from, &b)
	}
	if err == nil && !found {
		return errors.New("a live key has not been found")
	}
	return err
}
