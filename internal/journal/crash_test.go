package journal

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mqfs/internal/vfs/memfs"
)

// model holds the values that each key may have after a crash: its synced one and all later. "" is absent.
type model map[string][]string

func (m model) settle(values map[string]string) {
	for i := range 4 {
		m[fmt.Sprint(i)] = []string{values[fmt.Sprint(i)]}
	}
}

// check opens a crashed disk, and requires that what it finds then outlives further writes and crashes.
func (m model) check(t *testing.T, crashed *memfs.FS) {
	t.Helper()
	table := must(Open[string](crashed, path))
	found := maps.Collect(table.All())
	for key, allowed := range m {
		if !slices.Contains(allowed, found[key]) || table.Damaged() > 0 {
			t.Fatalf("key %s has %.9q, not one of %.9q; %d damaged", key, found[key], allowed, table.Damaged())
		}
	}
	found["0"] = "later"
	is(t, table.Put("0", "later"), nil)
	is(t, table.Sync(), nil)
	holds(t, crashed.Crash(nil), found, 0)
}

// work makes random changes, compacting now and then, and opens the table again if it stops.
func (m model) work(disk *memfs.FS, rng *rand.Rand) {
	var table *Table[string]
	for step := range 30 {
		if table == nil {
			if table, _ = Open[string](disk, path); table == nil {
				continue
			}
			m.settle(maps.Collect(table.All()))
		}
		key, value := fmt.Sprint(rng.IntN(4)), fmt.Sprint(step, strings.Repeat(".", rng.IntN(3000)))
		switch rng.IntN(10) {
		case 0:
			table.compact()
		case 1, 2:
			if table.Sync() == nil {
				m.settle(maps.Collect(table.All()))
			} else {
				_, table = table.Close(), nil
			}
		case 3:
			m[key] = append(m[key], "")
			_ = table.Delete(key)
		default:
			m[key] = append(m[key], value)
			_ = table.Put(key, value)
		}
	}
}

func TestCrashAtEachCall(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			disk, m, rng := memfs.New(), model{}, rand.New(rand.NewPCG(seed, 0))
			m.settle(nil)
			disk.SetFault(func(op memfs.Op) error {
				if op.Mutates() {
					m.check(t, disk.Crash(rng))
					m.check(t, disk.Kill())
				}
				return nil
			})
			m.work(disk, rng)
		})
	}
}

func TestFailEachCall(t *testing.T) {
	for seed := range uint64(3) {
		for failAt, reached := 1, true; reached; failAt++ {
			reached = false
			t.Run(fmt.Sprint("seed ", seed, " call ", failAt), func(t *testing.T) {
				disk, m, rng := memfs.New(), model{}, rand.New(rand.NewPCG(seed, 0))
				m.settle(nil)
				disk.SetFault(func(op memfs.Op) error {
					if op.N != failAt {
						return nil
					}
					reached = true
					return memfs.ShortWrite{N: int(op.Length * 3 / 4), Err: syscall.EIO}
				})
				m.work(disk, rng)
				m.check(t, disk.Crash(nil))
				m.check(t, disk.Crash(rng))
			})
		}
	}
}
