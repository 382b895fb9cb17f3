package keyindex_test

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/parttest"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestBytesOnDisk(t *testing.T) {
	f := create(t, layout.IndexShape{Slots: 2, Entries: 5}, 3, 4, 5)
	f.checkpoint(t)
	want := layout.IndexHeader{FirstStored: 1000, LastStored: 3000, FirstOffset: 100, LastOffset: 300, SlotsUsed: 2, Next: 4}.Append(nil)
	want = append(want, 0, 0, 0, 2, 0, 0, 0, 3)
	for _, e := range []layout.IndexEntry{{}, {Hash: 3, LogOffset: 100}, {Hash: 4, LogOffset: 200, Seconds: 1}, {Hash: 5, LogOffset: 300, Seconds: 2, Previous: 1}, {}} {
		want = e.Append(want)
	}
	parttest.Equal(t, "path", f.path(0), "/index/20260102030405000")
	parttest.Equal(t, "size", parttest.Get(f.disk.Stat(f.path(0))).Size, int64(len(want)))
	parttest.Equal(t, "Index file", f.read(t, f.path(0), 0, len(want)), want)
	parttest.Equal(t, "check bytes", f.read(t, f.checksPath(0), 0, 7),
		[]byte{2, 3, 0, 0xA5 ^ 1 ^ 3 ^ 100, 0xA5 ^ 2 ^ 4 ^ 200 ^ 1, 0xA5 ^ 3 ^ 5 ^ (0x01 ^ 0x2C) ^ 2 ^ 1, 0})
}

func TestFilesRollOverInNameOrderThoughTheClockGoesBack(t *testing.T) {
	f := create(t, tiny, cycle(16, 1, 2, 5)...)
	parttest.Equal(t, "files when the last is just full", len(f.Files()), 2)
	parttest.Must(t, f.Reserve(1, now.Add(-time.Hour)))
	f.add(t, cycle(8, 1)...)
	parttest.Must(t, f.Reserve(1, now.Add(time.Hour)))
	f.add(t, 2)

	parttest.Must(t, errors.Join(f.pool.Create("/index/notes", 0), f.disk.Mkdir("/index/20270102030405000")))
	names := parttest.Get(f.Names())
	parttest.Equal(t, "names", names, []string{"20260102030405000", "20260102030405032", "20260102030405064", "20260102040405000"})
	parttest.Equal(t, "listed", []bool{keyindex.Listed(names, names[2]), keyindex.Listed(names, "notes")}, []bool{true, false})
	parttest.Equal(t, "second header", f.Files()[1].Header,
		layout.IndexHeader{FirstStored: 9000, LastStored: 16000, FirstOffset: 900, LastOffset: 1600, SlotsUsed: 2, Next: 9})
	f.checkSound(t)
}

func TestSparesAreReusedAndRemoved(t *testing.T) {
	f := create(t, tiny, 1)
	parttest.Must(t, errors.Join(f.Reserve(7+8+1, now), f.Reserve(7+8+1, now)))
	parttest.Equal(t, "files on disk", len(f.names("/index")), 3)
	parttest.Equal(t, "files in use", len(f.Files()), 1)

	f.add(t, cycle(8, 1)...)
	parttest.Must(t, f.RemoveSpares())
	parttest.Equal(t, "files on disk", len(f.names("/index")), 2)
	parttest.Equal(t, "check files", f.names("/checks"), f.names("/index"))
	f.checkSound(t)
}

func TestWhatIsReservedFitsOnAFullDisk(t *testing.T) {
	f := create(t, layout.IndexShape{Slots: 5000, Entries: 6000}, 1)
	parttest.Must(t, f.Reserve(7000, now))
	f.disk.SetCapacity(0)
	keys := f.next(cycle(7000, 1, 1500, 4999)...)
	f.keys = append(f.keys, keys[:parttest.Get(f.Add(keys))]...)
	f.checkpoint(t)

	parttest.Is(t, f.Reserve(20_000, now), syscall.ENOSPC)
	f.checkSound(t)
}

func TestAFailedReserveLeavesNoFile(t *testing.T) {
	f := create(t, tiny, 1)
	f.disk.SetCapacity(parttest.Get(f.disk.Space("/")).Used + 3*4096) // one file and a half
	parttest.Is(t, f.Reserve(20, now), syscall.ENOSPC)
	parttest.Equal(t, "files", f.names("/index"), []string{f.Files()[0].Name})
	parttest.Equal(t, "check files", f.names("/checks"), f.names("/index"))
}

func TestAddAndPersistCanBeRepeatedAfterAnyFailedWrite(t *testing.T) {
	for failing, failed := 1, true; failed; failing++ {
		f := create(t, tiny, 1, 5, 2)
		keys := f.next(cycle(12, 1, 5, 3)...)
		parttest.Must(t, f.Reserve(len(keys), now))
		writes := 0
		f.disk.SetFault(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite {
				if writes++; writes == failing {
					return memfs.ShortWrite{N: int(op.Length / 2), Err: syscall.ENOSPC}
				}
			}
			return nil
		})
		n, err := f.Add(keys)
		if files := f.Files(); err == nil {
			err = f.Persist(files[len(files)-1])
		}
		if failed = writes >= failing; failed {
			parttest.Is(t, err, syscall.ENOSPC)
		}
		f.disk.SetFault(nil)
		f.keys = append(f.keys, keys[:n]...)
		f.checkQuery(t, f.query(0, noLimit, 1, 2, 3, 5))
		parttest.Equal(t, "scans of the log", f.logScans, nil)

		parttest.Equal(t, "keys added later", parttest.Get(f.Add(keys[n:])), len(keys)-n)
		f.keys = append(f.keys, keys[n:]...)
		f.checkSound(t)
	}
}

func TestRemoveBeforeKeepsTheNewestFile(t *testing.T) {
	f := create(t, tiny, cycle(20, 1)...)
	all := f.names("/index")
	f.checkLookups(t) // so that the files are open
	used := parttest.Get(f.disk.Space("/")).Used
	for _, c := range []struct {
		start offset
		want  []string
	}{{800, all}, {801, all[1:]}, {noLimit, all[2:]}} {
		parttest.Must(t, f.RemoveBefore(c.start))
		parttest.Equal(t, "files", f.names("/index"), c.want)
		parttest.Equal(t, "check files", f.names("/checks"), c.want)
	}
	parttest.Equal(t, "space freed", used-parttest.Get(f.disk.Space("/")).Used, 4*4096)
	parttest.Equal(t, "offsets", parttest.Get(f.Find(f.query(0, noLimit, 1))), []offset{1700, 1800, 1900, 2000})
}

func TestLoadFollowsAWriterAndIgnoresCheckBytes(t *testing.T) {
	writer := create(t, tiny, cycle(10, 1, 2)...)
	writer.checkpoint(t)
	reader := open(writer.disk, paged, nil)
	reader.SetShape(tiny)
	parttest.Equal(t, "shape", reader.Shape(), tiny)
	parttest.Must(t, reader.Load())
	parttest.Equal(t, "files", reader.Files(), writer.Files())

	writer.add(t, cycle(10, 1, 2)...)
	writer.checkpoint(t)
	writer.flip(t, writer.checksPath(1), 1, 1)
	writer.flip(t, writer.checksPath(1), int64(tiny.Slots)+1, 1)
	full := writer.path(0)
	writer.disk.SetFault(func(op memfs.Op) error {
		if op.Path == full {
			t.Errorf("Load went back to a full file: %v", op)
		}
		return nil
	})
	parttest.Must(t, reader.Load())
	parttest.Equal(t, "files", reader.Files(), writer.Files())

	writer.disk.SetFault(nil)
	reader.keys = writer.keys
	reader.checkLookups(t)
	parttest.Equal(t, "scans of the log", reader.logScans, nil)

	parttest.FailAll(writer.disk, memfs.OpRead, syscall.EIO)
	parttest.Is(t, reader.Load(), syscall.EIO)
	parttest.Equal(t, "files after a failure", reader.Files(), writer.Files())
}

func TestLookupsRunBesideAddsCheckpointsAndRemovals(t *testing.T) {
	f := create(t, tiny)
	added, snapshots := make(chan keyindex.Key, 4), make(chan checkpoint, 1)
	var removedBefore atomic.Int64
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			for k := range added {
				q := keyindex.Query{Hashes: []int32{k.Hash}, From: k.LogOffset, To: k.LogOffset + 1}
				found, err := f.Find(q)
				if gone := int64(k.LogOffset) < removedBefore.Load(); err != nil || !gone && !slices.Equal(found, []offset{k.LogOffset}) {
					t.Errorf("Find(%v) = %v, %v", k, found, err)
				}
			}
		})
	}
	wg.Go(func() {
		for c := range snapshots {
			newest := c.files[len(c.files)-1]
			start := newest.Header.LastOffset - 500
			removedBefore.Store(int64(start))
			if err := errors.Join(f.Persist(newest), f.RemoveBefore(start)); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range int32(300) {
		f.add(t, i%7)
		added <- f.keys[i]
		if i%3 == 0 {
			snapshots <- f.snapshot()
		}
	}
	close(added)
	close(snapshots)
	wg.Wait()
	f.keys = f.keys[f.Files()[0].Header.FirstOffset/100-1:]
	f.checkSound(t)
}
