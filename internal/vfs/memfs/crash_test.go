package memfs

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"

	"mqfs/internal/vfs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fill sets a page of f to one letter.
func fill(f vfs.File, index int64, letter byte) {
	must(f.WriteAt(bytes.Repeat([]byte{letter}, pageSize), index*pageSize))
}

// withFile returns a disk whose file /f is durably one page of 'a'.
func withFile() (*FS, vfs.File) {
	disk := New()
	f := must(disk.Open("/f", vfs.Create))
	fill(f, 0, 'a')
	return must(disk, disk.SyncAll("/")), f
}

// picture gives each file's name and a letter for each page: '-' for zeros and '?' for a torn one.
func picture(disk *FS) (text string) {
	for _, e := range must(disk.ReadDir("/")) {
		text += e.Name + "="
		for p := range slices.Chunk(must(vfs.ReadFile(disk, e.Name)), pageSize) {
			switch {
			case bytes.Count(p, p[:1]) != len(p):
				text += "?"
			case p[0] == 0:
				text += "-"
			default:
				text += string(p[:1])
			}
		}
		text += ";"
	}
	return text
}

func wantOutcomes(t *testing.T, disk *FS, want ...string) {
	t.Helper()
	seen, rng := map[string]bool{}, rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		seen[picture(disk.Crash(rng))] = true
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("crashes leave %q, want %q", got, want)
	}
}

func TestCrashLosesPagesInAnyOrder(t *testing.T) {
	disk, f := withFile()
	fill(f, 0, 'b')
	fill(f, 0, 'c')
	fill(f, 1, 'd')
	var want []string
	for _, first := range "abc?" {
		for _, second := range []string{"", "-", "d", "?"} {
			want = append(want, fmt.Sprintf("f=%c%s;", first, second))
		}
	}
	wantOutcomes(t, disk, want...)
	if lost, killed := picture(disk.Crash(nil)), picture(disk.Kill()); lost != "f=a;" || killed != "f=cd;" {
		t.Fatalf("the worst crash leaves %s and a kill %s", lost, killed)
	}
	killed := disk.Kill()
	must(0, f.Sync())
	wantOutcomes(t, disk, "f=cd;")
	wantOutcomes(t, killed, want...)
}

func TestCrashLosesNamesInAnyOrder(t *testing.T) {
	disk, _ := withFile()
	g := must(disk.Open("/g", vfs.Create))
	fill(g, 0, 'b')
	must(disk.Open("/h", vfs.Create))
	must(0, errors.Join(g.Sync(), disk.Rename("/g", "/f")))
	disk = disk.Kill()
	wantOutcomes(t, disk, "f=a;", "f=a;g=b;", "f=b;", "f=a;h=;", "f=a;g=b;h=;", "f=b;h=;")
	must(0, errors.Join(disk.SyncDir("/"), disk.Remove("/f")))
	wantOutcomes(t, disk, "f=b;h=;", "h=;")
}

func TestFailedSyncLeavesPagesCleanButNotDurable(t *testing.T) {
	disk, f := withFile()
	fill(f, 0, 'b')
	disk.SetFault(func(op Op) error { return map[int]error{1: syscall.EIO}[op.N] })
	if first, second := f.Sync(), f.Sync(); !errors.Is(first, syscall.EIO) || second != nil || picture(disk) != "f=b;" {
		t.Fatal(first, second, picture(disk))
	}
	wantOutcomes(t, disk, "f=a;")
	fill(f, 0, 'b')
	must(0, f.Sync())
	wantOutcomes(t, disk, "f=b;")
}

func TestKillDropsLocks(t *testing.T) {
	disk := New()
	must(disk.Lock("/lock"))
	if must(disk.Kill().Locked("/lock")) || !must(disk.Locked("/lock")) {
		t.Fatal("the lock is not with the first disk alone")
	}
}

func TestShortWrite(t *testing.T) {
	disk, f := withFile()
	disk.SetFault(func(Op) error { return ShortWrite{N: 2, Err: syscall.ENOSPC} })
	n, err := f.WriteAt([]byte("xyz"), 0)
	if got := must(vfs.ReadFile(disk.Kill(), "/f")); n != 2 || !errors.Is(err, syscall.ENOSPC) || string(got[:3]) != "xya" {
		t.Fatalf("%d, %v, %q", n, err, got[:3])
	}
}

func TestCapacity(t *testing.T) {
	disk, f := withFile()
	disk.SetCapacity(4 * pageSize)
	must(0, errors.Join(f.Truncate(1<<30), f.Allocate(9*pageSize, 2*pageSize)))
	fill(f, 10, 'b')
	if _, err := f.WriteAt([]byte("x"), pageSize); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("a write into a hole gives %v", err)
	}
	must(0, disk.Remove("/f"))
	whileOpen := must(disk.Space("/")).Available
	must(0, f.Close())
	if closed := must(disk.Space("/")).Available; whileOpen != 0 || closed != 3*pageSize {
		t.Fatalf("removal frees %d bytes, and closing %d", whileOpen, closed)
	}
}
