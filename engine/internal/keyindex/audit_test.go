package keyindex_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/parttest"
	"mqfs/internal/vfs/memfs"
)

func TestAuditReportsEachKindOfDamage(t *testing.T) {
	const (
		first, second = "/index/20260102030405000", "/index/20260102030405032"
		badEntry      = "the entry does not match its check byte or its chain"
		badSlot       = "the slot does not lead to its newest entry"
		short         = "the file is missing or cut short"
	)
	problem := func(path string, at int64, cause string) string { return fmt.Sprintf("%s@%d: %s", path, at, cause) }
	noEntry := func(path string, n int32, at offset) string {
		return problem(path, tiny.EntryAt(n), fmt.Sprintf("a key of the record at log offset %d has no entry", at))
	}
	for _, c := range []struct {
		name   string
		damage func(*fixture)
		want   []string
	}{
		{"none", func(*fixture) {}, nil},
		{"entry's time", func(f *fixture) { f.flip(t, first, tiny.EntryAt(3)+15, 1) },
			[]string{problem(first, tiny.EntryAt(3), badEntry), noEntry(first, 4, 300)}},
		{"entry's offset", func(f *fixture) { f.flip(t, first, tiny.EntryAt(3)+5, 1) },
			[]string{problem(first, tiny.EntryAt(3), badEntry), noEntry(first, 4, 300)}},
		{"link and its check byte", func(f *fixture) {
			f.flip(t, first, tiny.EntryAt(3)+19, 1)
			f.flip(t, f.checksPath(0), int64(tiny.Slots)+3, 1)
		}, []string{problem(first, tiny.EntryAt(3), badEntry)}},
		{"slot's check byte", func(f *fixture) { f.flip(t, f.checksPath(1), 2, 1) }, []string{problem(second, tiny.SlotAt(2), badSlot)}},
		{"slot and its check byte", func(f *fixture) {
			f.flip(t, first, tiny.SlotAt(1)+3, 2)
			f.flip(t, f.checksPath(0), 1, 2)
		}, []string{problem(first, tiny.SlotAt(1), badSlot)}},
		{"header", func(f *fixture) { f.flip(t, first, 3, 1) }, []string{problem(first, 0, "the header is not the one that was saved")}},
		{"short file", func(f *fixture) { f.truncate(t, first, tiny.EntryAt(4)) },
			[]string{problem(first, tiny.EntryAt(1), short), noEntry(second, 1, 100)}},
		{"missing file", func(f *fixture) { parttest.Must(t, f.pool.Remove(first)) },
			[]string{problem(first, tiny.EntryAt(1), short), noEntry(second, 1, 100)}},
		{"keys that were never added", func(f *fixture) { f.keys[1].Hash, f.keys[2].Hash, f.keys[4].Hash = 9, 9, 9 },
			[]string{noEntry(first, 3, 200), noEntry(first, 6, 500)}},
		{"entries of deleted records", func(f *fixture) { f.keys = f.keys[3:5] }, nil},
		{"damage after the last record", func(f *fixture) {
			f.keys = f.keys[:1]
			f.flip(t, second, tiny.EntryAt(2), 1)
		}, []string{problem(second, tiny.EntryAt(2), badEntry)}},
	} {
		t.Run(c.name, func(t *testing.T) {
			writer := create(t, tiny, cycle(12, 1, 2)...)
			f := writer.checkpoint(t).follow(writer.disk, tiny)
			c.damage(f)
			parttest.Equal(t, "problems", f.audit(t, true), c.want)
		})
	}
}

func TestAuditLeavesTheNewestSlotsToALiveWriter(t *testing.T) {
	writer := create(t, tiny, cycle(10, 1, 2)...)
	f := writer.checkpoint(t).follow(writer.disk, tiny)
	writer.add(t, 1)
	writer.checkpoint(t)
	parttest.Equal(t, "problems", f.audit(t, false), nil)
	parttest.Equal(t, "problems if it were idle", len(f.audit(t, true)), 2)
	f.flip(t, f.checksPath(0), 1, 1)
	parttest.Equal(t, "problems with an older file's slot", len(f.audit(t, false)), 1)
}

func TestAuditOfARecordWhoseKeysSpanFiles(t *testing.T) {
	f := create(t, tiny, cycle(7, 1)...)
	parttest.Must(t, f.Reserve(2, now))
	parttest.Get(f.Add([]keyindex.Key{{Hash: 2, LogOffset: 800}, {Hash: 3, LogOffset: 800}}))
	for want, hashes := range [][]int32{{3, 2}, {3, 2, 4}} {
		problems := 0
		a := f.Audit(false, func(string, int64, error) { problems++ })
		parttest.Must(t, errors.Join(a.Expect(700, nil), a.Expect(800, hashes), a.Finish()))
		parttest.Equal(t, "problems", problems, want)
	}
}

func TestAuditReturnsAFailingRead(t *testing.T) {
	f := create(t, tiny, 1)
	parttest.FailAll(f.disk, memfs.OpRead, syscall.EIO)
	a := f.Audit(true, func(_ string, _ int64, cause error) { t.Errorf("reported as damage: %v", cause) })
	parttest.Is(t, a.Expect(100, []int32{1}), syscall.EIO)
}
