package indextrim_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestMain(m *testing.M) { parttest.Main(m) }

// mixed has a live file, a dead one, two that are mostly dead, and a newest that is mostly dead and partly past the checkpoint.
func mixed(t *testing.T) rig {
	r := newRig(t)
	r.Put(audit, 24)
	r.Put(jobs, 24)
	r.work(9, 5)
	r.finishJobs()
	parttest.Must(t, r.Checkpointer().Take())
	r.work(2, 5)
	r.finishJobs()
	r.Put(jobs, 2)
	parttest.Must(t, r.Syncer().Sync())
	parttest.Equal(t, "entries", r.entries(), []int32{24, 24, 24, 24, 20})
	return r
}

var mixedTrimmed = []int32{24, 13, 0}

func TestDeadEntriesGo(t *testing.T) {
	r := mixed(t)
	r.step()
	parttest.Equal(t, "entries", r.entries(), mixedTrimmed)
	expectKeys(r.Rig, r.Reader().Keys())
	parttest.Equal(t, "recent keys", len(parttest.Get(r.Reader().Keys().Recent(30))), 30)
	r.expectSound(r.FS.Crash(nil))

	r.work(30, 3)
	r.finishJobs()
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{24, 23, 18, 0})
	r.expectSound(r.FS.Crash(nil))
}

func TestTheIndexDoesNotGrowWithFinishedJobs(t *testing.T) {
	r := newRig(t, func(s *backend.Settings) { s.IndexSlots, s.IndexEntries = 500, 2000 })
	for range 12 {
		r.work(2, 150)
		r.finishJobs()
		r.step()
	}
	parttest.Equal(t, "entries", r.entries(), []int32{24, 0})
	r.work(1, 50) // too few to be worth another file's slots
	r.finishJobs()
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{24, 51})
	expectKeys(r.Rig, r.Reader().Keys())
}

func TestACopyIsSparseAndKeepsItsTimes(t *testing.T) {
	shape := layout.IndexShape{Slots: 200_000, Entries: 101}
	r := newRig(t, func(s *backend.Settings) { s.IndexSlots, s.IndexEntries = shape.Slots, shape.Entries })
	var stored []int64
	for range 6 {
		r.Clock = r.Clock.Add(61_700 * time.Millisecond)
		stored = append(stored, r.Clock.UnixMilli())
		r.work(1, 49)
	}
	r.Put(jobs, 1)
	r.finishJobs()
	r.step()
	index := r.Files.Index
	f := index.Files()[0]
	for i, e := range parttest.Get(index.Entries(f, 1, 100)) {
		if at := f.Header.FirstStored + 1000*int64(e.Seconds); at <= stored[i]-1000 || at >= stored[i]+1000 {
			t.Errorf("entry %d has the time %d, want %d", i+1, at, stored[i])
		}
	}
	parttest.Equal(t, "entries", r.entries(), []int32{6, 1})
	if info := parttest.Get(r.FS.Stat(index.Path(f.Name))); info.Size != shape.FileSize() || info.Allocated > keyindex.CopySpace(shape, 6) {
		t.Errorf("the copy is %+v", info)
	}
	parttest.Equal(t, "shape", parttest.Get(index.DetectShape(layout.IndexShape{Slots: 1, Entries: 1})), shape)
}

func TestAStoreOfTheFirstVersionIsLeftAlone(t *testing.T) {
	r := mixed(t)
	parttest.Must(t, r.Catalog().UpdateStore(func(row *catalog.Store) { row.Version = catalog.FirstVersion }))
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{24, 24, 24, 24, 20})
}

// expectIdle checks that a step reads nothing.
func (r rig) expectIdle() {
	r.T.Helper()
	r.FS.SetFault(func(op memfs.Op) error {
		if op.Kind != memfs.OpSpace {
			r.T.Errorf("an idle step calls %v", op)
		}
		return nil
	})
	r.step()
	r.FS.SetFault(nil)
}

func TestAStepReadsOnlyWhereSomethingHasDied(t *testing.T) {
	r := mixed(t)
	r.step()
	r.step()
	r.expectIdle()
	r.Put(jobs, 30)
	r.finishJobs()
	r.FailOn(memfs.OpRead, r.Files.Index.Files()[0].Name, syscall.EIO)
	r.step()
}

func TestAFileThatDiesLaterIsTrimmed(t *testing.T) {
	r := newRig(t)
	r.work(5, 11)
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{24, 24, 12})
	r.finishJobs()
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{5, 0})
}

func TestACrashAtEachCallLosesNoKey(t *testing.T) {
	r, random := mixed(t), rand.New(rand.NewPCG(1, 2))
	var disks []*memfs.FS
	r.FS.SetFault(func(op memfs.Op) error {
		if op.Mutates() {
			disks = append(disks, r.FS.Kill(), r.FS.Crash(random))
		}
		return nil
	})
	r.step()
	r.FS.SetFault(nil)
	for _, disk := range disks {
		r.expectSound(disk)
		next := r.restart(disk)
		expectKeys(next.Rig, next.Reader().Keys())
		next.step()
		parttest.Equal(t, "entries", next.entries(), mixedTrimmed)
		r.expectSound(disk.Crash(nil))
	}
}

func TestAShortageAtEachCallOnlyPutsItOff(t *testing.T) {
	start := mixed(t)
	for n, reached := 1, true; reached; n++ {
		r, calls := start.restart(start.FS.Kill()), 0
		r.FS.SetFault(func(op memfs.Op) error {
			shortage := syscall.ENOSPC
			if op.Opens() {
				shortage = syscall.EMFILE
			} else if op.Kind != memfs.OpWrite && op.Kind != memfs.OpAllocate && op.Kind != memfs.OpRename {
				return nil
			}
			if calls++; calls < n {
				return nil
			}
			return shortage
		})
		r.step()
		r.FS.SetFault(nil)
		reached = calls >= n
		expectKeys(r.Rig, r.Reader().Keys())
		r.expectSound(r.FS.Crash(nil))
		parttest.Must(t, r.Checkpointer().Take())
		r.expectSound(r.FS.Crash(nil))
		r.step()
		parttest.Equal(t, "entries", r.entries(), mixedTrimmed)
	}
}

func TestOnAFullDiskOnlyDeadFilesGo(t *testing.T) {
	r := mixed(t)
	parttest.Must(t, errors.Join(r.Checkpointer().Take(), r.Guard.Reserve.Fill()))
	used := parttest.Get(r.FS.Space(storetest.Root)).Used
	r.FS.SetCapacity(used)
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{24, 24, 24, 20})
	r.FS.SetCapacity(2 * used)
	r.step()
	parttest.Equal(t, "entries", r.entries(), mixedTrimmed)
}

// A broker's search from a time stops at a file that has no header.
func TestAFileThatIsStartedEarlyGetsItsHeaderEvenIfNothingIsCopied(t *testing.T) {
	r := newRig(t)
	r.work(2, 9)
	r.finishJobs()
	parttest.Must(t, r.Checkpointer().Take())
	r.FailOn(memfs.OpWrite, "copy.tmp", syscall.ENOSPC)
	r.step()
	parttest.Equal(t, "entries", r.entries(), []int32{20, 0})
	onDisk := r.Files.NewIndex()
	parttest.Must(t, onDisk.Load())
	parttest.Equal(t, "headers", onDisk.Files(), r.Files.Index.Files())
}

func TestADamagedFileStays(t *testing.T) {
	r := mixed(t)
	index := r.Files.Index
	r.Overwrite(index.Path(index.Files()[2].Name), index.Shape().EntryAt(7), []byte{0x55})
	if err := r.trimmer.Step(t.Context()); err == nil || !strings.Contains(err.Error(), "is damaged") {
		t.Errorf("the step gave %v", err)
	}
	parttest.Equal(t, "entries", r.entries(), []int32{24, 24, 9, 0})
	expectKeys(r.Rig, r.Reader().Keys())
	r.step()
	r.expectIdle()
}

// The step comes when the lookup has found its first key.
func TestALookupThatAStepOvertakesMissesNothing(t *testing.T) {
	for _, checkpointErr := range []error{nil, syscall.ENOSPC} { // without a checkpoint the old files stay, and the newest lacks slots
		r := mixed(t)
		index, all := r.Files.Index, keyindex.Query{To: storedir.EndOfTime}
		missed := map[layout.LogOffset]bool{}
		for offset := range r.View(audit).Next {
			all.Hashes = append(all.Hashes, layout.KeyHash([]byte(audit.Topic), []byte(storetest.Body(audit, offset))))
			missed[parttest.Get(r.View(audit).Entry(offset)).LogOffset] = true
		}
		slices.Sort(all.Hashes)
		step := sync.OnceFunc(r.step)
		r.FailOn(memfs.OpRename, storedir.StateFile, checkpointErr)
		parttest.Get(index.Any(all, func(at layout.LogOffset) bool {
			step()
			delete(missed, at)
			return false
		}))
		parttest.Equal(t, "missed", len(missed), 0)
		parttest.Equal(t, "files", len(index.Files()), len(mixedTrimmed))
	}
}

func TestAFollowerFindsKeysWhoseFilesHaveBeenReplaced(t *testing.T) {
	r := mixed(t)
	ro, f, keys := r.follow(r.FS)
	r.step()
	for _, pool := range ro.Files.Pools() {
		pool.EvictStale()
	}
	expectKeys(r.Rig, keys)
	parttest.Must(t, f.CatchUp())
	expectKeys(r.Rig, keys)
	parttest.Equal(t, "files", ro.Files.Index.Files(), r.Files.Index.Files())
}

func TestAFollowerThatLoadsDuringAStepHasItsIndex(t *testing.T) {
	r := mixed(t)
	var stepped atomic.Bool
	r.FS.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpReadDir && strings.HasSuffix(op.Path, storedir.IndexDir) && !stepped.Swap(true) {
			r.step()
		}
		return nil
	})
	_, _, keys := r.follow(r.FS)
	parttest.Equal(t, "entries", r.entries(), mixedTrimmed)
	expectKeys(r.Rig, keys)
}

func TestAReaderOfAReplacedFileIsTold(t *testing.T) {
	r := mixed(t)
	files, name := r.Reader().Files(), r.Files.Index.Files()[2].Name
	r.step()
	_, err := files.Read(backend.IndexFile, name, 3, &backend.Batch{})
	parttest.Is(t, err, backend.ErrGone)
}

func TestLookupsAndAppendsDuringSteps(t *testing.T) {
	r := mixed(t)
	var places []layout.LogOffset
	for v := r.View(audit); len(places) < int(v.Next); {
		places = append(places, parttest.Get(v.Entry(layout.QueueOffset(len(places)))).LogOffset)
	}
	_, f, followed := r.follow(r.FS)
	var done atomic.Bool
	var running sync.WaitGroup
	repeat := func(do func() error) {
		running.Go(func() {
			for !done.Load() {
				if err := do(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for _, keys := range []reader.Keys{r.Reader().Keys(), followed} {
		repeat(func() (err error) {
			for offset, at := range slices.Backward(places) {
				err = errors.Join(err, findKey(keys, audit, layout.QueueOffset(offset), at))
			}
			return err
		})
	}
	repeat(f.CatchUp)
	repeat(func() error { return r.trimmer.Step(t.Context()) })
	repeat(r.Checkpointer().Take)
	for range 40 {
		r.work(1, 15)
		r.finishJobs()
	}
	done.Store(true)
	running.Wait()
	r.step()
	parttest.Must(t, r.Checkpointer().Take())
	expectKeys(r.Rig, r.Reader().Keys())
	r.expectSound(r.FS.Crash(nil))
}
