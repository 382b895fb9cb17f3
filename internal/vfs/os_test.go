package vfs_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"mqfs/internal/vfs"
)

func TestLockExcludesABrokers(t *testing.T) {
	path := t.TempDir() + "/lock"
	ours := must(vfs.OS{}.Lock(path))
	broker := must(os.OpenFile(path, os.O_RDWR, 0))
	defer func() { _ = broker.Close() }()
	lockAsJava := func() error {
		return unix.FcntlFlock(broker.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Len: 1})
	}
	is(t, lockAsJava(), unix.EAGAIN)
	is(t, errors.Join(ours.Close(), lockAsJava()), nil)
	is(t, errOf(vfs.OS{}.Lock(path)), vfs.ErrLocked)
}

func TestLinksAreListedAsTargetsButRemovedAsLinks(t *testing.T) {
	disk, dir, target := vfs.OS{}, t.TempDir()+"/d", t.TempDir()
	is(t, errors.Join(disk.Mkdir(dir), os.Symlink(target, dir+"/a"), os.Symlink("none", dir+"/b")), nil)
	is(t, vfs.ReplaceFile(disk, target+"/f", []byte("kept")), nil)
	if got := must(disk.ReadDir(dir)); !slices.Equal(got, []vfs.DirEntry{{Name: "a", IsDir: true}, {Name: "b"}}) {
		t.Fatal(got)
	}
	if shared := (must(os.Stat(dir)).Mode() | must(os.Stat(target+"/f")).Mode()) & 0o077; shared != 0 {
		t.Fatalf("others get %v", shared)
	}
	is(t, vfs.RemoveAll(disk, dir), nil)
	holds(t, disk, target+"/f", "kept")
}

func TestMappedReadsDoNotAllocate(t *testing.T) {
	f := open(t, vfs.OS{}, t.TempDir()+"/f", vfs.Create|vfs.Mapped)
	is(t, f.Truncate(1<<16), nil)
	buf, pieces := make([]byte, 64), []vfs.Piece{{Offset: 9000, Size: 60}, {Size: 4}}
	if allocs := testing.AllocsPerRun(100, func() {
		must(f.ReadAt(buf, 5))
		must(0, vfs.ReadAtEach(f, buf, pieces))
	}); allocs != 0 {
		t.Fatalf("%v allocations", allocs)
	}
}
