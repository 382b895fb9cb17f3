package journal

import (
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func TestAWholeTableIsOldOrNewWhateverFails(t *testing.T) {
	old := map[string]string{"a": "1", "b": "2"}
	for _, next := range []map[string]string{{"a": "3"}, nil} {
		for failAt, failed := 0, true; failed; failAt++ {
			disk := memfs.New()
			w := OpenWhole[string](disk, path, false)
			is(t, w.Replace(old), nil)
			left := failAt
			disk.SetFault(func(op memfs.Op) error {
				if left--; left == -1 {
					return syscall.EIO
				}
				return nil
			})
			failed = w.Replace(next) != nil
			disk.SetFault(nil)
			crashed := OpenWhole[string](disk.Crash(rand.New(rand.NewPCG(uint64(failAt), 0))), path, false)
			for _, r := range []*Reading[string]{w.Read(), crashed.Read()} {
				if r.Err != nil || !maps.Equal(r.Rows, next) && (!failed || !maps.Equal(r.Rows, old)) {
					t.Fatalf("with call %d failing: %+v", failAt, r)
				}
			}
		}
	}
}

func TestAWholeTableLosesNoRowUnnoticed(t *testing.T) {
	disk, rows := memfs.New(), map[string]string{"a": "1", "b": "2", "c": "3"}
	is(t, OpenWhole[string](disk, path, false).Replace(rows), nil)
	data := must(vfs.ReadFile(disk, path))
	follower := OpenWhole[string](disk, path, true)
	for at := range data {
		for _, damaged := range [][]byte{data[:at], data[at:], slices.Concat(data[:at], data[min(at+len(data)/2, len(data)):])} {
			is(t, vfs.ReplaceFile(disk, path, damaged), nil)
			if r := follower.Read(); r.Err == nil && !maps.Equal(r.Rows, rows) {
				t.Fatalf("%q reads as %v", damaged, r.Rows)
			}
		}
	}
	is(t, vfs.ReplaceFile(disk, path, data), nil)
	if r := follower.Read(); !maps.Equal(r.Rows, rows) {
		t.Errorf("the restored file reads as %+v", r)
	}
}
