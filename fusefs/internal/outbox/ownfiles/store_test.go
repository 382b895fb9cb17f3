package ownfiles

import (
	"errors"
	"maps"
	"math/rand/v2"
	"path"
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/internal/vfs/memfs"
)

var root = Root{"g", "t", 1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, disk *memfs.FS, inUse ...uint64) *Store {
	s, err := Open(&backend.State{Dir: "/", FS: disk}, false, inUse)
	must(t, err)
	return s
}

func atEnd(size int64) int64 { return size }

// write appends to a file, or makes it.
func write(s *Store, p, text string) (err error) {
	var f File
	if info, found := s.Find(root, p); found {
		f, err = s.Open(info.ID, false)
	} else {
		f, err = s.Create(root, p, Attr{})
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Write([]byte(text), atEnd), f.Flush(), f.Close())
}

func read(t *testing.T, s *Store, id uint64) string {
	buf := make([]byte, MaxSize)
	n, err := File{s, id}.ReadAt(buf, 0)
	must(t, err)
	return string(buf[:n])
}

// contents returns each file's bytes, and a slash for each folder.
func contents(t *testing.T, s *Store, folder string) map[string]string {
	all := map[string]string{}
	for _, info := range s.List(root, folder) {
		p := path.Join(folder, info.Name)
		if all[p] = "/"; info.Folder {
			maps.Copy(all, contents(t, s, p))
		} else {
			all[p] = read(t, s, info.ID)
		}
	}
	return all
}

// The power is cut before each call to the disk. Each path must then be as it was before the step, or as it is after.
func TestEachStepIsDurableAndHarmsNothingElse(t *testing.T) {
	steps := []func(*Store) error{
		func(s *Store) error { return s.Mkdir(root, "d", Attr{}) },
		func(s *Store) error { return write(s, "d/a", "one") },
		func(s *Store) error { return write(s, "lock", "") },
		func(s *Store) error { return write(s, "d/a", "two") },
		func(s *Store) error { return write(s, "b\xff", "other") },
		func(s *Store) error { return s.Rename(root, "b\xff", "d/a") },
		func(s *Store) error { return s.Rename(root, "d", "e") },
		func(s *Store) error { return s.Remove(root, "lock") },
		func(s *Store) error { return s.Forget(func(Root) bool { return true }) },
	}
	disk, random := memfs.New(), rand.New(rand.NewPCG(1, 1))
	s := open(t, disk)
	for i, step := range steps {
		before := contents(t, s, "")
		var cuts []*memfs.FS
		disk.SetFault(func(op memfs.Op) error {
			for range 5 {
				cuts = append(cuts, disk.Crash(random))
			}
			return nil
		})
		must(t, step(s))
		disk.SetFault(nil)
		after := contents(t, s, "")
		if got := contents(t, open(t, disk.Crash(nil)), ""); !maps.Equal(got, after) {
			t.Errorf("after step %d, a power cut leaves %q, not %q", i, got, after)
		}
		for _, cut := range cuts {
			got := contents(t, open(t, cut), "")
			for p, old := range before {
				text, found := got[p]
				if now, stays := after[p]; stays && (!found || text != now && !strings.HasPrefix(text, old)) {
					t.Errorf("a power cut in step %d leaves %s as %q, between %q and %q", i, p, text, old, now)
				}
			}
		}
	}
	if files, _ := disk.ReadDir("/outbox"); len(files) > 0 || len(s.items) > 0 {
		t.Errorf("%v and %d items are left", files, len(s.items))
	}
}

func TestARemovedFileLastsOnlyWhileItIsOpen(t *testing.T) {
	disk := memfs.New()
	s := open(t, disk)
	f, err := s.Create(root, "a", Attr{})
	must(t, errors.Join(err, f.Write([]byte("kept"), atEnd), s.Remove(root, "a")))

	successor := open(t, disk.Kill(), f.ID)
	if text := read(t, successor, f.ID); text != "kept" || len(successor.List(root, "")) > 0 {
		t.Errorf("a successor finds %q, and lists %v", text, successor.List(root, ""))
	}
	restarted := disk.Kill()
	open(t, restarted)
	must(t, f.Close())
	for _, d := range []*memfs.FS{disk, restarted} {
		if files, _ := d.ReadDir("/outbox"); len(files) > 0 {
			t.Errorf("%v is left", files)
		}
	}
}

func TestARefusedChangeLeavesAllAsItWas(t *testing.T) {
	disk := memfs.New()
	s := open(t, disk)
	must(t, errors.Join(s.Mkdir(root, "d", Attr{}), s.Mkdir(root, "e", Attr{}), write(s, "d/a", "one")))
	before := contents(t, s, "")
	for want, err := range map[error]error{
		errTooLarge: write(s, "d/a", strings.Repeat("x", MaxSize)),
		errIntoSelf: s.Rename(root, "d", "d/d"),
		ErrNotEmpty: s.Rename(root, "e", "d"),
		errLongName: s.Rename(root, "d", strings.Repeat("x", 256)),
		errNoItem:   s.Mkdir(root, "d/a/b", Attr{}),
		ErrTaken:    s.Rename(root, "d/a", "e"),
	} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	disk.SetFault(func(op memfs.Op) error {
		if op.Mutates() {
			return syscall.ENOSPC
		}
		return nil
	})
	for _, err := range []error{write(s, "new", ""), s.Rename(root, "d/a", "a"), s.Remove(root, "e")} {
		if err == nil {
			t.Error("a change succeeded on a full disk")
		}
	}
	if got := contents(t, s, ""); !maps.Equal(got, before) {
		t.Errorf("got %q, want %q", got, before)
	}
}
