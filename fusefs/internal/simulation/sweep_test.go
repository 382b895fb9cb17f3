package simulation

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"

	"mqfs/internal/vfs/memfs"
)

// A failure is a way for a disk call to go wrong.
type failure struct {
	name  string
	kinds []memfs.Kind // of the calls that it applies to; nil is all
	err   func(memfs.Op) error
}

var failures = []failure{
	{"EIO", nil, func(memfs.Op) error { return syscall.EIO }},
	{
		"ENOSPC",
		[]memfs.Kind{memfs.OpCreate, memfs.OpMkdir, memfs.OpRename, memfs.OpWrite, memfs.OpTruncate, memfs.OpAllocate, memfs.OpPunch, memfs.OpSync, memfs.OpSyncDir},
		func(memfs.Op) error { return syscall.ENOSPC },
	},
	{"a short write", []memfs.Kind{memfs.OpWrite}, func(op memfs.Op) error { return memfs.ShortWrite{N: int(op.Length / 2), Err: syscall.ENOSPC} }},
	{"EMFILE", nil, func(memfs.Op) error { return syscall.EMFILE }},
}

func (f failure) appliesTo(op memfs.Op) bool {
	if f.name == "EMFILE" {
		return op.Opens()
	}
	return f.kinds == nil || slices.Contains(f.kinds, op.Kind)
}

// scenario creates a store, loses power, recovers, takes every action and stops. It goes on past errors.
func (w *world) scenario() {
	if w.start() {
		for _, a := range actions[:5] {
			w.act(a, 0, 0)
		}
	}
	if w.faults == 0 {
		w.crash(powerCut)
		if w.start() {
			w.act(actions[0], 1, 0)
			for _, a := range actions {
				w.act(a, 0, 0)
				if a.name == "remove a queue file" || a.name == "remove a segment" {
					w.act(actions[0], 0, 0)
				}
			}
		}
	}
	w.stop()
}

// trial is a scenario in which one call fails.
type trial struct {
	failure
	call       int
	op         memfs.Op
	persistent bool // so do all later ones that can
	ending     crashKind
}

func (tr trial) String() string {
	return fmt.Sprintf("%s at call %d (%s %s), for good: %v, then a %v", tr.name, tr.call, tr.op.Kind, tr.op.Path, tr.persistent, tr.ending)
}

func (tr trial) run(w *world) {
	calls, syncFailed := 0, false
	w.fault = func(op memfs.Op) error {
		if calls++; calls < tr.call || calls > tr.call && !tr.persistent || !tr.appliesTo(op) {
			return nil
		}
		syncFailed = syncFailed || op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir
		return tr.err(op)
	}
	w.scenario()
	require(w.faults > 0, "the call was never made")
	// A full disk may be got round, and a failure to read or to tidy up may not matter.
	if tr.name == "EIO" && slices.Contains([]memfs.Kind{memfs.OpWrite, memfs.OpSync, memfs.OpSyncDir, memfs.OpRename}, tr.op.Kind) {
		require(w.errors > 0, "nobody was told")
	}
	// Only a failed sync may have lost pages. Any other shortage has to leave the store going.
	if tr.name == "EMFILE" || tr.name != "EIO" && !syncFailed {
		require(w.store == nil || w.store.Status().Failure == nil, "a shortage has stopped the store")
	}
	w.fault = nil
	if tr.ending == kill { // and then the power goes, with whatever that start has taken for durable
		w.start()
	}
	w.crash(powerCut)
	w.start()
	w.check()
}

var allTrials = flag.Bool("all-trials", os.Getenv("CI") == "true", "make every trial of TestEachCallFails, and not one in 13")

func TestEachCallFails(t *testing.T) {
	t.Run("sync", func(t *testing.T) { sweep(t, 2) })
	t.Run("async with large drafts", func(t *testing.T) { sweep(t, 15) })
}

func sweep(t *testing.T, seed uint64) {
	var trials []trial
	w, calls := newWorld(seed), 0
	w.fault = func(op memfs.Op) error {
		calls++
		for _, f := range failures {
			for i := 0; i < 4 && f.appliesTo(op); i++ {
				trials = append(trials, trial{f, calls, op, i/2 == 1, crashKind(i % 2)})
			}
		}
		return nil
	}
	if err := w.run(t, w.scenario); err != nil {
		t.Fatal(err)
	}
	stride := 1
	if testing.Short() || !*allTrials {
		stride = 13
	}
	onEachCore(t, len(trials)/stride, func(t *testing.T, i int) {
		w, tr := newWorld(seed), trials[i*stride]
		if err := w.run(t, func() { tr.run(w) }); err != nil {
			t.Errorf("%v: %v", tr, err)
		}
	})
	t.Logf("%d trials over %d calls", len(trials)/stride, calls)
}
