package runs

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func all(Entry) bool { return true }

func sorted(values map[Key]int64) (entries []Entry) {
	for k, v := range values {
		entries = append(entries, Entry{k, v})
	}
	slices.SortFunc(entries, ByKey)
	return entries
}

func TestRunsAgreeWithAMap(t *testing.T) {
	for name, keyOf := range map[string]func(int) Key{
		"hashes": func(n int) Key { return Key{rand.New(rand.NewPCG(uint64(n), 0)).Int64() * int64(1-n%2*2), 1} },
		"times":  func(n int) Key { return Key{int64(n / 50), int64(n)} },
	} {
		t.Run(name, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(1, 1))
			dir, err := OpenDir(memfs.New(), "/runs", nil)
			must(t, err)
			var stack []*Run
			model := map[Key]int64{}
			for round := range 40 {
				recent := map[Key]int64{}
				for len(recent) < []int{1, perBlock, 2 * perBlock, 777, perBlock * blocksPerWrite}[round%5] {
					recent[keyOf(rng.IntN(30_000))] = int64(round)
				}
				maps.Copy(model, recent)
				kept := Kept(stack, len(recent))
				var from Cursors
				for _, r := range stack[kept:] {
					from = append(from, r.From(0))
				}
				written, err := dir.Write(append(from, Over(sorted(recent))), all)
				must(t, err)
				if stack = append(stack[:kept], written...); len(stack) > 6 {
					t.Fatalf("%d runs have piled up", len(stack))
				}
			}
			for n := range 30_000 {
				var got int64
				var found bool
				for i := len(stack) - 1; i >= 0 && !found; i-- {
					got, found, err = stack[i].Find(keyOf(n))
					must(t, err)
				}
				if want, has := model[keyOf(n)]; found != has || found && got != want {
					t.Fatalf("key %d gives %d, %v, not %d, %v", n, got, found, want, has)
				}
			}
		})
	}
}

func TestAChangedByteIsNoticed(t *testing.T) {
	disk := memfs.New()
	dir, err := OpenDir(disk, "/runs", nil)
	must(t, err)
	values := map[Key]int64{}
	for n := range int64(perBlock + 3) {
		values[Key{n, n}] = n
	}
	written, err := dir.Write(Cursors{Over(sorted(values))}, all)
	must(t, err)
	f, err := disk.Open("/runs/1", vfs.Write)
	must(t, err)
	for at := int64(0); at < 2*blockSize; at += 7 {
		b := make([]byte, 1)
		_, err := f.ReadAt(b, at)
		must(t, err)
		for _, value := range []byte{b[0] ^ 1, b[0]} {
			_, err = f.WriteAt([]byte{value}, at)
			must(t, err)
			from := Cursors{written[0].From(0)}
			read := slices.Collect(from.Merged())
			if sound := value == b[0]; errors.Is(from.Err(), ErrDamaged) == sound || sound && !slices.Equal(read, sorted(values)) {
				t.Fatalf("with byte %d at %d: %d entries, %v", at, value, len(read), from.Err())
			}
		}
	}
}
