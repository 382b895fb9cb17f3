package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/retain"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

const (
	storeDir  = "/store"
	groupName = "g"
	retention = time.Hour
)

var (
	ctx = context.Background()
	// keys has none, two whose hashes collide, and one more.
	keys = []string{"", "Aa", "BB", "茶"}
)

// world is one run: a disk, the process that uses it, and the model.
type world struct {
	rng          *rand.Rand
	ids          *rand.ChaCha8
	async, large bool // large has drafts that are too long to stay in memory
	clock        time.Time
	uptime       time.Duration
	history      []string
	crashes      int

	disk        *memfs.FS
	fault       func(memfs.Op) error          // decides the fate of each call, if set
	skips       func(memfs.Kind, string) bool // picks the syncs that the disk only pretends to do, if set
	faultsOff   bool                          // the model is looking, so no call fails
	onlyCrashes bool                          // crashWithin makes no call fail
	faults      int                           // calls that failed since the process started
	errors      int                           // that the process has told of
	afterCrash  *memfs.FS                     // what a crash has left, once the process is dead
	worst       crashKind                     // since the model last judged

	process
	topics [2]*topic
	count  int // of messages
	batch  backend.Batch
}

// process is what a crash takes.
type process struct {
	store   *engine.Store
	ingest  *ingest.Service
	groups  *group.Service
	retain  *retain.Service
	writers []*writer
	held    []*message
	closed  []*message // without waiting for the disk
	judged  bool       // the model has caught up with its recovery
}

func newWorld(seed uint64) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), disk: memfs.New(), clock: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)}
	w.ids = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)})
	w.async, w.large = seed%2 == 1, seed%16 >= 14
	w.disk.SetCapacity(2 << 20) // the store's reserve goes by it
	if w.large {
		w.disk.SetCapacity(16 << 20)
	}
	w.disk.SetClock(w.now)
	return w
}

// run returns the model's objection, or a panic, with what led to it.
// The time of day stands still meanwhile, or it would get into the drafts' journal and no seed would repeat.
func (w *world) run(t *testing.T, script func()) (err error) {
	synctest.Test(t, func(*testing.T) { err = w.catch(script) })
	return err
}

func (w *world) catch(script func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("%w\nafter:\n  %s", cause, strings.Join(w.history[max(len(w.history)-*history, 0):], "\n  "))
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	script()
	return nil
}

func (w *world) now() time.Time { return w.clock }

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

func (w *world) options(disk *memfs.FS) engine.Options {
	var files vfs.FS = disk
	if w.skips != nil {
		files = lyingDisk{disk, w.skips}
	}
	return engine.Options{
		FS: files, Manual: true, Now: w.now, Uptime: func() time.Duration { return w.uptime },
		Configure: func(s *backend.Settings) {
			s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 8<<10, 10*layout.EntrySize, 7, 25
			if s.Retention, s.DeleteWhen = retention, nil; w.large {
				s.SegmentSize = 64 << 10
			}
		},
	}
}

func (w *world) intercept(op memfs.Op) error {
	if w.afterCrash == nil && (w.faultsOff || w.fault == nil) {
		return nil
	}
	if w.afterCrash != nil {
		return syscall.EIO // a dead process runs on only to the end of its call, and nothing that it does counts
	}
	err := w.fault(op)
	if err != nil && w.afterCrash == nil {
		w.faults++
	}
	return err
}

// suspendFaults keeps faults off the disk until its result is called.
func (w *world) suspendFaults() (resume func()) {
	was := w.faultsOff
	w.faultsOff = true
	return func() { w.faultsOff = was }
}

// ok reports whether a call has been acknowledged. It may fail only if the disk has.
func (w *world) ok(err error) bool {
	if w.afterCrash != nil {
		return false
	}
	if err != nil {
		w.errors++
		w.note("  error: %v", err)
		require(w.faults > 0, "on a sound disk: %v", err)
	}
	return err == nil
}

// refused reports whether a failing disk has turned a call down, or may have been doing so at the crash.
func (w *world) refused(err error) bool { return !w.ok(err) && w.faults > 0 }

// crash ends the process at this instant.
func (w *world) crash(b crashKind) {
	w.worst = max(w.worst, b)
	switch {
	case b == kill:
		w.afterCrash = w.disk.Kill()
	case w.rng.IntN(5) == 0:
		w.afterCrash = w.disk.Crash(nil)
	default:
		w.afterCrash = w.disk.Crash(rand.New(rand.NewPCG(w.rng.Uint64(), 0)))
	}
}

// start runs a new process, and reports whether it got through recovery and was judged.
func (w *world) start() bool {
	if w.afterCrash != nil {
		w.disk, w.afterCrash = w.afterCrash, nil
	}
	w.process, w.faults = process{}, 0
	w.disk.SetFault(w.intercept)
	w.note("start")
	if !w.ok(w.open()) {
		return false
	}
	// A start that the disk has hindered may leave drafts for later, so the model waits for the next.
	if w.faults > 0 {
		return false
	}
	w.judge(w.worst)
	w.worst, w.judged = kill, true
	return true
}

func (w *world) open() (err error) {
	if w.store, err = engine.Open(storeDir, w.options(w.disk)); err != nil {
		return err
	}
	state := w.store.Capabilities().State
	report := func(path string, err error) {
		if w.afterCrash == nil {
			w.errors++
			w.note("  report: %s: %v", path, err)
		}
	}
	w.ingest, err = ingest.Open(ctx, w.store, ingest.Options{
		Dir: state.Dir, FS: state.FS, Spare: state.Spare, Async: w.async, Manual: true, Report: report, Random: w.ids,
		Now: func() time.Time { return time.Unix(0, 0).Add(time.Hour + w.uptime) },
	})
	if err != nil {
		return err
	}
	w.groups, err = group.Open(ctx, w.store, group.Options{
		Policy: group.Policy{RetryDelay: group.NoDelay, MaxAttempts: 1000},
		Dir:    state.Dir, FS: state.Spare, Name: refName, Now: w.now, Manual: true, Report: report,
	})
	if err != nil {
		return err
	}
	w.retain, err = retain.Open(ctx, w.store, w.groups, retain.Options{BeforeDrop: w.ingest.Settle, Report: report, Now: w.now, Manual: true})
	return err
}

// stop closes what the process has opened, and ends it.
func (w *world) stop() {
	w.note("stop")
	var err error
	if w.retain != nil {
		w.retain.Close()
	}
	if w.groups != nil {
		err = w.groups.Close()
	}
	if w.ingest != nil {
		err = errors.Join(err, w.ingest.Close())
	}
	if w.store != nil {
		err = errors.Join(err, w.store.Close())
	}
	if w.ok(err) && w.judged {
		w.markSynced()
		w.markAcknowledged()
	}
	if w.afterCrash == nil {
		w.crash(kill)
	}
}

func refName(m group.Ref, _ string) string { return fmt.Sprint(m.Queue.ID, "-", m.Offset) }

func (w *world) inbox(t *topic, q *queue) *inbox.Node {
	return w.ingest.Inboxes.Root(inbox.ID{Queue: q.name, Pinned: true, Epoch: t.epoch})
}

func (w *world) queues() (all []*queue) {
	for _, t := range w.topics {
		if t != nil {
			all = append(all, t.queues...)
		}
	}
	return all
}

func (w *world) markSynced() {
	for _, q := range w.queues() {
		q.markSynced()
	}
}
