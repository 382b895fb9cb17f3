package keyindex_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/parttest"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestLookupsAgreeWithASearchOfTheKeys(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := layout.IndexShape{Slots: rapid.Int32Range(1, 5).Draw(t, "slots"), Entries: rapid.Int32Range(2, 12).Draw(t, "entries")}
		hash := rapid.SampledFrom([]int32{0, 1, 2, 5, 6, 60, math.MaxInt32})
		f := create(t, shape)
		for i, hashes := range rapid.SliceOfN(rapid.SliceOfN(hash, 1, 3), 0, 20).Draw(t, "keys of each record") {
			var keys []keyindex.Key
			for _, hash := range hashes {
				keys = append(keys, keyindex.Key{Hash: hash, LogOffset: offset(i)})
			}
			parttest.Must(t, f.Reserve(len(keys), now))
			f.keys = append(f.keys, keys[:parttest.Get(f.Add(keys))]...)
		}
		follower := f.checkpoint(t).follow(f.disk, shape)
		for range 5 {
			hashes := slices.Sorted(slices.Values(rapid.SliceOfNDistinct(hash, 0, 3, rapid.ID).Draw(t, "hashes")))
			from := rapid.Int64Range(0, 20).Draw(t, "from")
			q := f.query(offset(from), offset(rapid.Int64Range(from, 21).Draw(t, "to")), hashes...)
			f.checkQuery(t, q)
			follower.checkQuery(t, q)
		}
		parttest.Equal(t, "scans of the log", f.logScans, nil)
	})
}

func TestAFrequentKeyComesInPagesOldestFirst(t *testing.T) {
	f := create(t, layout.IndexShape{Slots: 4, Entries: 2*keyindex.PageSize + 100}, cycle(2*keyindex.PageSize+200, 1, 5)...)
	next, pages := offset(100), 0
	for from := offset(0); ; pages++ {
		page := parttest.Get(f.Find(f.query(from, noLimit, 1)))
		if len(page) == 0 {
			break
		}
		for _, at := range page {
			if at != next {
				t.Fatalf("page %d has %d, want %d", pages, at, next)
			}
			from, next = at+1, next+200
		}
	}
	parttest.Equal(t, "pages", pages, 2)
	parttest.Equal(t, "offsets", int(next/200), keyindex.PageSize+100)
}

func TestAnyTriesTheNewestFirstAndStopsWhenAccepted(t *testing.T) {
	f := create(t, tiny, cycle(12, 1, 5, 2)...)
	for wanted, want := range map[offset][]offset{700: {1000, 700}, 200: {1000, 700, 400, 100}} {
		var tried []offset
		found := parttest.Get(f.Any(f.query(0, noLimit, 1), func(at offset) bool { tried = append(tried, at); return at == wanted }))
		parttest.Equal(t, "found", found, wanted == 700)
		parttest.Equal(t, "tried", tried, want)
	}
}

func TestNoFlippedBitHidesAKey(t *testing.T) {
	f := create(t, tiny, cycle(11, 1, 5, 2, 1)...)
	c := f.checkpoint(t)
	g := c.follow(f.disk, tiny)
	for _, path := range []string{f.path(0), f.checksPath(0)} {
		for at := range parttest.Get(f.disk.Stat(path)).Size {
			for _, bit := range []byte{1, 4, 0x80} {
				f.flip(t, path, at, bit)
				g.checkLookups(t)
				g.checkQuery(t, g.query(350, 650, 1, 5))
				f.flip(t, path, at, bit)
			}
		}
	}
}

func TestTheLogIsScannedOnlyAroundDamagedEntries(t *testing.T) {
	for _, c := range []struct {
		name    string
		entries []int32
		want    [][2]offset
	}{
		{"first", []int32{1}, [][2]offset{{100, 201}}},
		{"last", []int32{8}, [][2]offset{{700, 801}}},
		{"neighbours", []int32{3, 4}, [][2]offset{{200, 501}}},
		{"apart", []int32{2, 6}, [][2]offset{{100, 301}, {500, 701}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := create(t, tiny, cycle(8, 1)...)
			for _, n := range c.entries {
				f.flip(t, f.path(0), tiny.EntryAt(n), 1)
			}
			q := f.query(0, noLimit, 1)
			parttest.Equal(t, "offsets", len(parttest.Get(f.Find(q))), 8)
			parttest.Equal(t, "scans of the log", f.logScans, c.want)

			q.Scan = func(_, _ offset, _ func(offset) bool) (bool, error) { return true, syscall.EIO }
			_, err := f.Find(q)
			parttest.Is(t, err, syscall.EIO)
		})
	}
}

func TestTheLogIsNotScannedLongBeforeTheQuery(t *testing.T) {
	f := create(t, tiny, cycle(8, 1)...)
	f.flip(t, f.path(0), tiny.EntryAt(5), 1)
	parttest.Equal(t, "offsets", parttest.Get(f.Find(f.query(500, 700, 1))), []offset{500, 600})
	parttest.Equal(t, "scans of the log", f.logScans, [][2]offset{{400, 601}})
}

// A broker's files have no check bytes, so only the shape of a chain can show damage.
func TestABadLinkIsNotFollowed(t *testing.T) {
	for name, previous := range map[string]int32{"loop": 5, "forward": 7, "past the file": 1000, "negative": -1, "into another slot": 2} {
		t.Run(name, func(t *testing.T) {
			f := create(t, tiny, cycle(8, 1, 2)...)
			f.checkpoint(t)
			parttest.Must(t, f.pool.WriteAt(f.path(0), binary.BigEndian.AppendUint32(nil, uint32(previous)), tiny.EntryAt(6)-4))
			g := open(f.disk, tiny, f.keys)
			parttest.Must(t, g.Load())
			g.checkLookups(t)
		})
	}
}

func TestLookupsInMissingShortAndUnreadableFiles(t *testing.T) {
	f := create(t, tiny, cycle(10, 1)...)
	c := f.checkpoint(t)
	find := func() ([]offset, error) { return c.follow(f.disk, tiny).Find(f.query(0, noLimit, 1)) }

	f.truncate(t, f.checksPath(0), 0)
	parttest.Equal(t, "with short check bytes", len(parttest.Get(find())), 10)
	parttest.Must(t, f.pool.Remove(f.checksPath(0)))
	parttest.Equal(t, "with no check bytes", len(parttest.Get(find())), 10)

	f.truncate(t, f.path(0), tiny.EntryAt(3))
	_, err := find()
	parttest.Equal(t, "with a short file", fmt.Sprint(err), f.path(0)+" is cut short; restore it, or let a writable mount rebuild it")
	parttest.Must(t, f.pool.Remove(f.path(0)))
	parttest.Equal(t, "with a removed file", parttest.Get(find()), []offset{900, 1000})

	parttest.FailAll(f.disk, memfs.OpRead, syscall.EIO)
	_, err = find()
	parttest.Is(t, err, syscall.EIO)
	_, err = f.Any(f.query(0, noLimit, 1), func(offset) bool { return true })
	parttest.Is(t, err, syscall.EIO)
}

func TestAFileIsRemovedDuringALookup(t *testing.T) {
	f := create(t, tiny, cycle(20, 1)...)
	var tried []offset
	parttest.Get(f.Any(f.query(0, noLimit, 1), func(at offset) bool {
		if tried = append(tried, at); at == 1500 {
			parttest.Must(t, f.RemoveBefore(1700))
		}
		return false
	}))
	parttest.Equal(t, "offsets tried", len(tried), 4+8+4) // the open file to its end, none of the oldest, and then what is left
}

func TestEntries(t *testing.T) {
	f := create(t, tiny, 1, 2, 5, 3, 4)
	file := f.Files()[0]
	parttest.Equal(t, "two", parttest.Get(f.Entries(file, 2, 2)),
		[]layout.IndexEntry{{Hash: 2, LogOffset: 200, Seconds: 1}, {Hash: 5, LogOffset: 300, Seconds: 2, Previous: 1}})
	parttest.Equal(t, "to the end", len(parttest.Get(f.Entries(file, 2, 100))), 4)
	parttest.Equal(t, "past the end", parttest.Get(f.Entries(file, 7, 100)), nil)

	f.flip(t, f.path(0), tiny.EntryAt(4), 1)
	entries, err := f.Entries(file, 1, 100)
	parttest.Is(t, err, keyindex.ErrInconsistent)
	parttest.Equal(t, "before damage", len(entries), 3)
}
