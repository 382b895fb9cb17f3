package simulation

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"mqfs/internal/vfs/memfs"
)

var (
	crashes  = flag.Int("crashes", 1000, "how many crashes to simulate")
	onlySeed = flag.Uint64("seed", 0, "simulate only the run with this seed")
	history  = flag.Int("history", 40, "how many of the last steps a failure shows")
)

const crashesPerRun = 10

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // runs keep little and throw much away
	m.Run()
}

// crashWithin sets a crash for one of the next calls that change the disk, and now and then an error before it.
func (w *world) crashWithin(calls int, crashNow func()) {
	left, failing := 1+w.rng.IntN(calls), w.rng.IntN(5*calls)
	w.fault = func(op memfs.Op) error {
		if !op.Mutates() {
			return nil
		}
		if left--; left == 0 {
			w.note("before %v %s:", op.Kind, op.Path)
			crashNow()
			return syscall.EIO
		}
		if left != failing || w.onlyCrashes {
			return nil
		}
		f := failures[w.rng.IntN(len(failures))]
		if !f.appliesTo(op) {
			return nil
		}
		w.note("  %s at %s %s", f.name, op.Kind, op.Path)
		return f.err(op)
	}
}

// playSeeds plays so many seeds, or the one of -seed, and returns how many passed. play returns the run's objection.
func playSeeds(t *testing.T, runs int, play func(t *testing.T, w *world) error) int64 {
	first, name := uint64(1), t.Name()
	if *onlySeed != 0 {
		first, runs = *onlySeed, 1
	}
	var passed atomic.Int64
	onEachCore(t, runs, func(t *testing.T, i int) {
		seed := first + uint64(i)
		w := newWorld(seed)
		if err := play(t, w); err != nil {
			t.Errorf("seed %d, after crash %d: %v\nto repeat it: go test ./fusefs/internal/simulation -run %s -seed %[1]d", seed, w.crashes, err, name)
		} else if n := passed.Add(1); n%1000 == 0 {
			t.Logf("%d seeds so far", n)
		}
	})
	return passed.Load()
}

// simulate works and crashes by turns. Kills leave what was unsynced for a later power cut to take.
func (w *world) simulate() {
	for w.crashes < crashesPerRun {
		crashed := false
		crashNow := func() {
			b := crashKind(min(w.rng.IntN(3), 1))
			w.note("%v", b)
			w.crash(b)
			crashed = true
		}
		if w.fault = nil; w.rng.IntN(4) == 0 {
			w.crashWithin(60, crashNow)
		}
		if w.start() {
			if w.rng.IntN(4) == 0 { // it costs as much as a start
				w.check()
			}
			w.crashWithin(200, crashNow)
			for steps := w.rng.IntN(60); steps > 0 && w.afterCrash == nil; steps-- {
				w.act(w.pickAction(), w.rng.IntN(2), w.rng.IntN(2))
			}
		}
		if w.afterCrash == nil && w.rng.IntN(3) == 0 {
			w.stop()
		} else if w.afterCrash == nil {
			crashNow()
		}
		if crashed {
			w.crashes++
		} else if w.rng.IntN(3) == 0 {
			w.loseState()
		}
	}
	w.fault = nil
	w.start()
	w.check()
}

// onEachCore calls do with 0 to n-1, until the test has failed.
func onEachCore(t *testing.T, n int, do func(t *testing.T, i int)) {
	var next atomic.Int64
	t.Run("cores", func(all *testing.T) {
		for core := range runtime.GOMAXPROCS(0) {
			all.Run(fmt.Sprint(core), func(t *testing.T) {
				t.Parallel()
				for i := int(next.Add(1)); i <= n && !all.Failed(); i = int(next.Add(1)) {
					do(t, i-1)
				}
			})
		}
	})
}

func TestCrashes(t *testing.T) {
	passed := playSeeds(t, (*crashes+crashesPerRun-1)/crashesPerRun, func(t *testing.T, w *world) error { return w.run(t, w.simulate) })
	t.Logf("%d crashes in %d runs lost nothing", passed*crashesPerRun, passed)
}

func TestSeedRepeats(t *testing.T) {
	for seed := range uint64(16) {
		first, second := newWorld(seed), newWorld(seed)
		_, _ = first.run(t, first.simulate), second.run(t, second.simulate) // a failure has to repeat too
		if !slices.Equal(first.history, second.history) {
			t.Errorf("seed %d gives two different runs", seed)
		}
	}
}
