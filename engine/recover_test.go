package engine

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

func (f *fixture) entry(q Queue, offset layout.QueueOffset) layout.Entry {
	f.t.Helper()
	v, err := f.table.View(q, 0)
	must(f.t, err)
	e, err := v.Entry(offset)
	must(f.t, err)
	return e
}

func (f *fixture) noted(text string) bool {
	return slices.ContainsFunc(f.Status().Notes, func(note string) bool { return strings.Contains(note, text) })
}

func TestDamageCostsOneMessage(t *testing.T) {
	for _, lost := range [][]string{nil, {storedir.StateFile}, {storedir.QueueDir}} {
		for _, victim := range []layout.QueueOffset{0, 17, 39} {
			for _, at := range []int64{1, 3, 5, 27, 35, 39, 87, 90, 110, 125} {
				f := newFixture(t)
				want := f.put(qa, 40)
				e := f.entry(qa, victim)
				f.restart(f.removing(lost...), func() { f.flip(f.files.Log.Path(e.LogOffset), int64(e.LogOffset%4096)+at, 4) })
				want = append(want, f.put(qa, 1)...)

				before, err := f.read(qa, 0)
				var damage *CorruptionError
				if !errors.As(err, &damage) || damage.Message != victim || damage.LogOffset != e.LogOffset {
					t.Fatalf("without %q, byte %d of message %d: %v", lost, at, victim, err)
				}
				after, err := f.read(qa, victim+1)
				must(t, err)
				if got := append(before, after...); !slices.Equal(got, slices.Delete(want, int(victim), int(victim)+1)) {
					t.Fatalf("without %q, byte %d of message %d: %q", lost, at, victim, got)
				}
			}
		}
	}
}

func TestTornTailIsCutAndCopied(t *testing.T) {
	f := newFixture(t)
	want := f.put(qa, 3)
	must(t, f.Sync(t.Context()))
	f.put(qa, 3)
	torn := f.entry(qa, 3)
	f.fs = f.fs.Kill()
	f.overwrite(f.files.Log.Path(0), int64(torn.LogOffset)+50, make([]byte, 50))
	f.open()
	f.expect(qa, 0, want)
	copies, err := f.fs.ReadDir(f.files.Path(storedir.CutDir))
	must(t, err)
	if b, err := vfs.ReadFile(f.fs, f.files.Path(storedir.CutDir, copies[0].Name)); err != nil || !strings.Contains(string(b), "a-0-5") || !f.noted("torn tail") {
		t.Fatalf("the cut was not kept and reported: %v, %q", err, f.Status().Notes)
	}

	// The records that followed the tear would line up behind one of the same size.
	want = append(want, f.put(qa, 1)...)
	f.fs = f.fs.Kill()
	f.open()
	f.expect(qa, 0, want)
}

func TestBadEntriesAreMended(t *testing.T) {
	for name, damage := range map[string][]byte{
		"hole":            make([]byte, 5*layout.EntrySize),
		"huge size":       layout.Entry{LogOffset: 0, Size: 1 << 30}.Append(nil),
		"another message": layout.Entry{LogOffset: 0, Size: 128}.Append(nil),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var want []string
			for range 8 {
				want = append(want, f.put(qa, 5)...)
				f.put(qb, 3)
			}
			path := f.files.Path(storedir.QueueDir, "a/0", layout.FileName(200))
			sound, err := vfs.ReadFile(f.fs, path)
			must(t, err)
			f.restart(func() { f.overwrite(path, 2*layout.EntrySize, damage) })
			f.reader().expect(qa, 0, want)
			f.expect(qa, 0, want)
			if now, _ := vfs.ReadFile(f.fs, path); !slices.Equal(now, sound) {
				t.Error("the file was left damaged")
			}
		})
	}
}

func TestCleanStartRebuildsNothing(t *testing.T) {
	f := newFixture(t)
	f.put(qa, 100)
	f.put(qb, 100)
	must(t, f.Checkpoint())
	f.removeOldest(Dir{})
	f.removeOldest(Dir{Kind: QueueFile, Queue: qb})
	f.fs = f.fs.Kill()
	if f.open(); f.noted("rebuilding") {
		t.Errorf("after a kill: %q", f.Status().Notes)
	}
	if f.restart(); len(f.Status().Notes) > 0 {
		t.Errorf("after a clean stop: %q", f.Status().Notes)
	}
}

func TestBusyKeyStreams(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.QueueFileSize, s.IndexEntries = 1<<22, 1<<20, 40_000 })
	f.put(qa, 1)
	const n = 3 * keyindex.PageSize
	_, err := f.Append(t.Context(), qa, 0, slices.Repeat([]Message{keyed("x", "busy busy")}, n))
	must(t, err)
	if page, _ := f.Find(t.Context(), KeyQuery{Keys: []string{"busy"}}, nil); len(page) > keyindex.PageSize {
		t.Errorf("a page has %d matches", len(page))
	}
	if got := f.find("", "busy"); len(got) != n {
		t.Errorf("got %d matches, want %d", len(got), n)
	}
}

func TestIndexOffAndOn(t *testing.T) {
	off := true
	f := newFixture(t, func(s *Settings) { s.IndexOff = off })
	want := f.put(qa, 1)
	if _, err := f.HasKey(t.Context(), KeyQuery{Keys: want}); !errors.Is(err, ErrNoIndex) {
		t.Fatal(err)
	}
	off = false
	f.restart()
	if got := f.find("a", want[0]); !slices.Equal(got, want) {
		t.Fatalf("got %q", got)
	}
	must(t, f.Close())
	f.removing(storedir.IndexDir)()
	if _, err := f.reader().HasKey(t.Context(), KeyQuery{Keys: want}); !errors.Is(err, ErrNoIndex) {
		t.Fatalf("a missing Index passes for an empty one: %v", err)
	}
}

func TestOpenRefusals(t *testing.T) {
	for _, c := range []struct {
		name, file, says string
		want             error
	}{
		{"other files", "/other/notes.txt", "notes.txt", ErrNotStore},
		{"a file", "/other", "is a file", ErrNotStore},
		{"queues without a log", "/other/consumequeue/t/0/00000000000000000000", "no segments", ErrNotStore},
		{"RocksDB, with no cache", "/other/consumequeue/CURRENT", "RocksDB", ErrUnsupported},
	} {
		f := newFixture(t)
		must(t, vfs.MkdirAll(f.fs, c.file[:max(strings.LastIndex(c.file, "/"), 1)]))
		must(t, vfs.ReplaceFile(f.fs, c.file, nil))
		for _, access := range []Access{ReadOnly, Writable} {
			if _, err := Open("/other", f.options(access)); !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) {
				t.Errorf("%s: %v", c.name, err)
			}
		}
	}

	f := newFixture(t)
	if _, err := Open(testDir, f.options(Writable)); !errors.Is(err, ErrLocked) {
		t.Errorf("a second writer: %v", err)
	}
	must(t, f.role.(*writer).deleter.Catalog.UpdateStore(func(row *catalog.Store) { row.Version = FormatVersion + 1 }))
	must(t, f.Close())
	if _, err := Open(testDir, f.options(ReadOnly)); !errors.Is(err, ErrUnsupported) {
		t.Errorf("a newer format: %v", err)
	}
}

func TestSettingsAreRememberedAndFilesDecide(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.Retention, s.DeleteWhen = 1000, []int{4} })
	want := f.put(qa, 50)
	f.configure = func(s *Settings) { s.SegmentSize, s.QueueFileSize, s.IndexSlots = 1<<20, 1000, 99 }
	f.restart()
	f.expect(qa, 0, want)
	if s := f.Status().Settings; s.Retention != 1000 || len(s.DeleteWhen) != 1 || s.SegmentSize != 4096 || s.QueueFileSize != 200 || s.IndexSlots != 7 {
		t.Errorf("the settings are %+v", s)
	}
	if !f.noted("the files decide") {
		t.Error("nothing says why the sizes were not taken")
	}
}

// A power cut can keep the name of a queue's next file and lose the one before.
func TestRebuildIsNotMisledByAnEmptyQueueFile(t *testing.T) {
	f := newFixture(t)
	f.put(qa, 10)
	must(t, f.Purge(t.Context(), qa)) // the log no longer starts at 0
	want := f.put(qa, 4)
	f.restart(f.removing(storedir.StateFile, storedir.QueueDir+"/a/0"), func() {
		must(t, f.fs.Mkdir(f.files.Path(storedir.QueueDir, "a", "0")))
		must(t, vfs.ReplaceFile(f.fs, f.files.Path(storedir.QueueDir, "a", "0", layout.FileName(20*layout.EntrySize)), make([]byte, 10*layout.EntrySize)))
	})
	f.expect(qa, 10, want)
}
