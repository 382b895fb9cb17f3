package vfs_test

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func holds(t *testing.T, disk vfs.FS, path, want string) {
	t.Helper()
	if got, err := vfs.ReadFile(disk, path); err != nil || string(got) != want {
		t.Fatalf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func open(t *testing.T, disk vfs.FS, path string, mode vfs.Mode) vfs.File {
	f := must(disk.Open(path, mode))
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// TestConformance holds the fake to what the real disk does.
func TestConformance(t *testing.T) {
	for name, test := range map[string]func(*testing.T, vfs.FS, string){
		"contents": testContents, "names": testNames, "holes": testHoles, "punch": testPunch, "lock": testLock, "pieces": testPieces, "close": testClose,
	} {
		t.Run(name+"/os", func(t *testing.T) { test(t, vfs.OS{}, t.TempDir()) })
		t.Run(name+"/mem", func(t *testing.T) { test(t, memfs.New(), "/") })
		t.Run(name+"/reserve", func(t *testing.T) { test(t, vfs.NewReserve(vfs.OS{}, t.TempDir()+"/r", 1).FS(), t.TempDir()) })
	}
}

func testPunch(t *testing.T, disk vfs.FS, dir string) {
	const block = 4096
	path := dir + "/f"
	f := open(t, disk, path, vfs.Create|vfs.Mapped)
	must(f.WriteAt([]byte(strings.Repeat("x", 8*block)), 0))
	is(t, f.Sync(), nil)
	before := must(disk.Stat(path)).Allocated
	is(t, f.Punch(block-1, 4*block+2), nil)
	holds(t, disk, path, strings.Repeat("x", block-1)+strings.Repeat("\x00", 4*block+2)+strings.Repeat("x", 3*block-1))
	if freed := before - must(disk.Stat(path)).Allocated; freed != 4*block {
		t.Errorf("%d bytes have been freed", freed)
	}
}

func testContents(t *testing.T, disk vfs.FS, dir string) {
	path := dir + "/f"
	is(t, errOf(disk.Open(path, vfs.Write)), fs.ErrNotExist)
	f := open(t, disk, path, vfs.Create)
	must(f.WriteAt([]byte("hello"), 2))
	must(open(t, disk, path, vfs.Create).WriteAt([]byte("j"), 2))
	holds(t, disk, path, "\x00\x00jello")
	if n, err := f.ReadAt(make([]byte, 9), 4); n != 3 || err != io.EOF {
		t.Fatalf("a read past the end gives %d, %v", n, err)
	}
	is(t, f.Truncate(4), nil)
	is(t, f.Allocate(0, 6), nil)
	is(t, f.Allocate(0, 1), nil)
	is(t, f.Allocate(9, 0), nil)
	is(t, errors.Join(f.Sync(), disk.SyncDir(dir), disk.SyncAll(dir)), nil)
	holds(t, disk, path, "\x00\x00je\x00\x00")
	is(t, errOf(open(t, disk, path, vfs.Read).WriteAt([]byte("x"), 0)), syscall.EBADF)
	if space := must(disk.Space(dir)); space.Used <= 0 || space.Used+space.Available > space.Total {
		t.Fatalf("%+v", space)
	}
}

func testNames(t *testing.T, disk vfs.FS, dir string) {
	is(t, disk.Mkdir(dir+"/a/b"), fs.ErrNotExist)
	is(t, vfs.MkdirAll(disk, dir+"/a/z/"), nil)
	is(t, disk.Mkdir(dir+"/a"), fs.ErrExist)
	path := dir + "/a/f"
	is(t, vfs.ReplaceFile(disk, path, []byte("first")), nil)
	old, before := open(t, disk, path, vfs.Read), must(disk.Stat(path))
	is(t, vfs.ReplaceFile(disk, path, []byte("2nd")), nil)
	if after := must(disk.Stat(path)); after.Inode == before.Inode || after.Size != 3 || must(old.Size()) != 5 {
		t.Fatalf("%+v became %+v", before, after)
	}
	if got := must(disk.ReadDir(dir + "/a")); !slices.Equal(got, []vfs.DirEntry{{Name: "f"}, {Name: "z", IsDir: true}}) {
		t.Fatal(got)
	}
	is(t, vfs.MkdirAll(disk, path), syscall.ENOTDIR)
	is(t, errOf(disk.Stat(path+"/x")), syscall.ENOTDIR)
	is(t, errOf(disk.Open(dir+"/a", vfs.Write)), syscall.EISDIR)
	is(t, disk.Rename(dir+"/none", dir+"/x"), fs.ErrNotExist)
	is(t, disk.Remove(dir+"/a"), syscall.ENOTEMPTY)
	is(t, errors.Join(vfs.RemoveAll(disk, dir+"/a"), vfs.RemoveAll(disk, dir+"/a")), nil)
	is(t, errOf(disk.ReadDir(dir+"/a")), fs.ErrNotExist)
}

func testHoles(t *testing.T, disk vfs.FS, dir string) {
	const at = 1<<29 + 7
	f := open(t, disk, dir+"/f", vfs.Create)
	is(t, f.Truncate(1<<30), nil)
	must(f.WriteAt([]byte("x"), at))
	start, end, err := f.NextData(0)
	if err != nil || start > at || end <= at {
		t.Fatalf("the data lies in %d..%d, %v", start, end, err)
	}
	if start, _, _ := f.NextData(at); start != at {
		t.Fatalf("from inside, the data starts at %d", start)
	}
	_, _, err = f.NextData(end)
	is(t, err, io.EOF)
}

func testLock(t *testing.T, disk vfs.FS, dir string) {
	path := dir + "/lock"
	for range 2 {
		if must(disk.Locked(path)) {
			t.Fatal("locked, though nobody holds it")
		}
		lock := must(disk.Lock(path))
		is(t, errOf(disk.Lock(path)), vfs.ErrLocked)
		holds(t, disk, path, "") // closing another descriptor must not unlock
		if !must(disk.Locked(path)) {
			t.Fatal("not locked")
		}
		is(t, lock.Close(), nil)
	}
}

func testPieces(t *testing.T, disk vfs.FS, dir string) {
	f := open(t, disk, dir+"/f", vfs.Create|vfs.Mapped)
	got := make([]byte, 4)
	read := func(second int64, want error) {
		t.Helper()
		clear(got)
		is(t, vfs.ReadAtEach(f, got, []vfs.Piece{{Offset: 1, Size: 2}, {Offset: second, Size: 2}}), want)
		if want == nil && string(got) != "bcyz" {
			t.Fatalf("read %q", got)
		}
	}
	read(0, io.ErrUnexpectedEOF)
	must(f.WriteAt([]byte("abc"), 0))
	for _, at := range []int64{1 << 17, 1 << 16, 1 << 18} { // makes the mapping; lies in it; lies beyond it
		must(f.WriteAt([]byte("yz"), at))
		read(at, nil)
	}
	read(1<<18+1, io.ErrUnexpectedEOF)
	is(t, f.Truncate(3), nil)
	read(1<<16, io.ErrUnexpectedEOF)
}

func testClose(t *testing.T, disk vfs.FS, dir string) {
	f := open(t, disk, dir+"/f", vfs.Create|vfs.Mapped)
	is(t, f.Truncate(1<<20), nil)
	var started, readers sync.WaitGroup
	for range 4 {
		started.Add(1)
		readers.Go(func() {
			buf := make([]byte, 1<<20)
			_, err := f.ReadAt(buf, 0)
			for started.Done(); err == nil; {
				_, err = f.ReadAt(buf, 0)
			}
			if !errors.Is(err, fs.ErrClosed) {
				t.Error(err)
			}
		})
	}
	started.Wait()
	is(t, f.Close(), nil)
	readers.Wait()
	for _, err := range []error{f.Sync(), f.Allocate(0, 1), f.Truncate(0), errOf(f.Size()), errOf(f.WriteAt([]byte("x"), 0)), f.Close()} {
		is(t, err, fs.ErrClosed)
	}
}
