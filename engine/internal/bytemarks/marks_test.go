package bytemarks_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"mqfs/engine/internal/bytemarks"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/segment"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

const markSize, marksPerFile = 20, 4096

type fixture struct {
	*bytemarks.Files[bytemarks.Mark]
	disk *memfs.FS
	pool *segment.Pool
}

func open(disk *memfs.FS) fixture {
	pool := segment.NewPool(disk, disk, "/", vfs.Read, 2)
	return fixture{bytemarks.New[bytemarks.Mark](pool, "/marks"), disk, pool}
}

// markNumber returns the mark that the tests store as number n.
func markNumber(n int64) bytemarks.Mark {
	return bytemarks.Mark{Offset: layout.QueueOffset(10 * n), Position: 1000 * n}
}

func (f fixture) write(t rapid.TB, from, to int64) {
	t.Helper()
	var b []byte
	for n := from; n < to; n++ {
		b = markNumber(n).Append(b)
	}
	parttest.Equal(t, "next number", parttest.Get(f.Write(b, from)), to)
}

func (f fixture) flipBit(t rapid.TB, n int64, bit int) {
	path, at := f.Locate(n)
	b := make([]byte, markSize)
	parttest.Must(t, f.pool.ReadAt(path, b, at))
	b[bit/8] ^= 1 << (bit % 8)
	parttest.Must(t, f.pool.WriteAt(path, b, at))
}

// readable returns those of the numbers whose marks are sound.
func (f fixture) readable(t rapid.TB, numbers ...int64) (sound []int64) {
	t.Helper()
	for _, n := range numbers {
		if mark, ok := f.At(n); ok {
			parttest.Equal(t, "mark", mark, markNumber(n))
			sound = append(sound, n)
		}
	}
	return sound
}

func TestStoredForm(t *testing.T) {
	fields := []byte{0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 3, 0, 0, 0, 4}
	want := binary.BigEndian.AppendUint32(append([]byte("kept"), fields...), crc32.ChecksumIEEE(fields))
	parttest.Equal(t, "bytes", bytemarks.Mark{Offset: 0x102, Position: 3<<32 | 4}.Append([]byte("kept")), want)
}

func TestDue(t *testing.T) {
	previous := bytemarks.Mark{Offset: 7, Position: 9}
	for mark, want := range map[bytemarks.Mark]bool{
		{Offset: 7 + 1023, Position: 9 + 256<<10 - 1}: false,
		{Offset: 7 + 1024, Position: 9}:               true,
		{Offset: 8, Position: 9 + 256<<10}:            true,
	} {
		parttest.Equal(t, fmt.Sprint(mark), mark.Due(previous), want)
	}
}

func TestMarksRollOverAndAreRemovedByFile(t *testing.T) {
	const last, first = marksPerFile - 1, marksPerFile
	f := open(memfs.New())
	f.write(t, last, first+2)
	path, at := f.Locate(first + 1)
	parttest.Equal(t, "place", fmt.Sprint(path, " ", at), "/marks/00000000000000081920 20")

	parttest.Must(t, f.pool.Sync())
	f = open(f.disk.Crash(nil))
	parttest.Equal(t, "after a crash", f.readable(t, last-1, last, first, first+1, first+2), []int64{last, first, first + 1})
	parttest.Must(t, f.RemoveBefore(last))
	parttest.Equal(t, "with a live mark in the first file", f.readable(t, last, first), []int64{last, first})
	parttest.Must(t, f.RemoveBefore(first))
	parttest.Equal(t, "with none", f.readable(t, last, first), []int64{first})
}

func TestAFailedWriteKeepsTheNumber(t *testing.T) {
	f := open(memfs.New())
	parttest.FailAll(f.disk, memfs.OpWrite, syscall.ENOSPC)
	n, err := f.Write(markNumber(5).Append(nil), 5)
	parttest.Is(t, err, syscall.ENOSPC)
	parttest.Equal(t, "next number", n, 5)
}

func TestAtNoticesEveryFlippedBitAndAFailingDisk(t *testing.T) {
	f := open(memfs.New())
	f.write(t, 0, 3)
	for bit := range markSize * 8 {
		f.flipBit(t, 1, bit)
		parttest.Equal(t, fmt.Sprint("sound marks with bit ", bit), f.readable(t, 0, 1, 2), []int64{0, 2})
		f.flipBit(t, 1, bit)
	}
	parttest.FailAll(f.disk, memfs.OpRead, syscall.EIO)
	parttest.Equal(t, "sound marks", f.readable(t, 0, 1, 2), nil)
}

func TestSearchAgreesWithALinearOneOverTheSoundMarks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const stored = 40
		f := open(memfs.New())
		f.write(t, 0, stored)
		damaged := rapid.SliceOfN(rapid.Bool(), stored, stored).Draw(t, "damaged")
		for n, is := range damaged {
			if is {
				f.flipBit(t, int64(n), n)
			}
		}
		r := bytemarks.Span[bytemarks.Mark]{First: rapid.Int64Range(0, stored).Draw(t, "first")}
		r.Next = rapid.Int64Range(r.First, stored).Draw(t, "next")
		low, high := markNumber(-1), markNumber(99)
		for target := range int64(stored + 1) {
			wantBefore, wantAfter, wantN := low, high, r.Next
			for n := r.First; n < wantN; n++ {
				if !damaged[n] && n < target {
					wantBefore = markNumber(n)
				} else if !damaged[n] {
					wantAfter, wantN = markNumber(n), n
				}
			}
			before, after, n := f.Search(r, low, high, func(m bytemarks.Mark) bool { return m.Offset >= markNumber(target).Offset })
			parttest.Equal(t, fmt.Sprint("marks around ", target), []bytemarks.Mark{before, after}, []bytemarks.Mark{wantBefore, wantAfter})
			parttest.Equal(t, "number", n, wantN)
		}
	})
}

func TestSearchBisects(t *testing.T) {
	f := open(memfs.New())
	f.write(t, 0, 1000)
	looks := 0
	_, _, n := f.Search(bytemarks.Span[bytemarks.Mark]{Next: 1000}, bytemarks.Mark{}, bytemarks.Mark{}, func(m bytemarks.Mark) bool {
		looks++
		return m.Position > 700_500
	})
	if n != 701 || looks > 10 {
		t.Errorf("found mark %d in %d looks, want 701 in at most 10", n, looks)
	}
}

func TestReadersRunBesideAWriter(t *testing.T) {
	const first = marksPerFile - 100
	f := open(memfs.New())
	written := make(chan int64, 200)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(written)
	for range 2 {
		wg.Go(func() {
			for n := range written {
				last, _, _ := f.Search(bytemarks.Span[bytemarks.Mark]{First: first, Next: n + 1}, bytemarks.Mark{}, bytemarks.Mark{}, func(bytemarks.Mark) bool { return false })
				if last != markNumber(n) {
					t.Errorf("the last mark is %v, want number %d", last, n)
				}
			}
		})
	}
	for n := int64(first); n < first+200; n++ {
		f.write(t, n, n+1)
		written <- n
	}
}
