package engine

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/indextrim"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/offsets"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/retention"
	"mqfs/engine/internal/sizes"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storelock"
	"mqfs/engine/internal/topics"
	"mqfs/internal/periodic"
	"mqfs/internal/vfs"
)

const (
	syncEvery       = 250 * time.Millisecond
	checkpointEvery = 5 * time.Second
	cleanEvery      = 10 * time.Second
	enforceEvery    = time.Second
	exportEvery     = time.Second
	measureAfter    = time.Second // so that it takes nothing from the start
)

// writer is the role of a store that this process writes. It holds the parts, and the few steps that span them.
type writer struct {
	files        *storedir.Files
	table        *queuetable.Table
	guard        *storedir.Guard
	lock         *storelock.Lock
	syncer       *logsync.Syncer
	appender     *appender.Appender
	reader       *reader.Reader
	sizes        *sizes.Keeper
	checkpointer *checkpoint.Checkpointer
	topics       *topics.Registry
	offsets      *offsets.Journal
	deleter      *retention.Deleter
	cleaner      *retention.Cleaner
	enforcer     *retention.Enforcer
	freer        *freer
	relief       *relief // nil with Options.Manual
	trimmer      *indextrim.Trimmer

	opened               []io.Closer // in the order of opening
	syncSoon, exportSoon signal
	awaitsMount          bool
	startExpiry          func() // nil if nothing runs in the background
}

func (w *writer) writer() (*writer, error) { return w, nil }

func (w *writer) refresh() error { return nil }

func (w *writer) describe(status *Status) {
	status.Synced, status.Syncs = w.syncer.Progress()
	status.Failure, status.Cleanup = w.guard.Failure(), w.cleaner.Outlook()
	status.Space, status.Due = w.deleter.Ledger.Space(), w.enforcer.Outlook()
}

func (w *writer) beforeExpiry(settle func() error) {
	if w.deleter.Settle.Store(&settle); w.startExpiry != nil {
		w.startExpiry()
	}
}

// enforceNow applies the topics' policies out of turn, unless the mount has yet to look for its drafts.
func (w *writer) enforceNow() error {
	if settle := w.deleter.Settle.Load(); settle != nil {
		_ = (*settle)() // that frees the mount's copies of published drafts; the mount reports its own failures
	} else if w.awaitsMount {
		return nil
	}
	return w.enforcer.Enforce(context.Background(), true)
}

func (w *writer) start(b *background) {
	dozing := func(every time.Duration, soon signal) periodic.Loop {
		return periodic.Loop{Every: every, Soon: soon, Activity: &w.table.Activity}
	}
	checkpointSoon := newSignal()
	_, checkpointed := w.table.Bounds()
	b.loop("sync", dozing(syncEvery, w.syncSoon), func() error {
		if _, end := w.table.Bounds(); end-checkpointed >= w.checkpointer.Spacing() {
			checkpointed = end
			checkpointSoon.raise()
		}
		return w.syncer.Sync()
	})
	b.loop("checkpoint", dozing(checkpointEvery, checkpointSoon), w.checkpoint)
	w.startExpiry = sync.OnceFunc(func() {
		b.loop("clean", periodic.Loop{Every: cleanEvery}, w.cleaner.Clean)
		policies := dozing(enforceEvery, nil)
		policies.Busy = w.enforcer.HasAgeingMessages
		b.loop("apply the topics' policies", policies, func() error { return w.enforcer.Enforce(b.ctx, false) })
	})
	if !w.awaitsMount {
		w.startExpiry()
	}
	b.loop("free the space of deleted messages", dozing(sweepEvery, nil), func() error { return w.freer.pass(b.ctx, b.sleep) })
	b.loop("trim the Index", dozing(sweepEvery, nil), func() error { return w.trimmer.Step(b.ctx) })
	b.repeat("measure the queues", measureAfter, func() (bool, error) { return w.sizes.CatchUp(b.ctx, b.sleep) })
	b.loop("save RocketMQ's config files", dozing(exportEvery, w.exportSoon), func() error {
		// A save costs as much as all the topics. Resting in proportion keeps that cost off a run of changes.
		defer func(began time.Time) { b.sleep(20 * time.Since(began)) }(time.Now())
		return w.export()
	})
}

func (w *writer) checkpoint() error {
	if err := w.guard.Writable(); err != nil {
		return err
	}
	return w.files.ExplainFull(w.checkpointer.Take())
}

// export brings RocketMQ's files in config/ up to date.
func (w *writer) export() error { return errors.Join(w.topics.Export(), w.offsets.Export()) }

func (w *writer) close() error {
	w.guard.Close()
	return errors.Join(w.finish(), w.release())
}

// finish leaves the store so that neither mqfs nor a broker has anything to recover.
func (w *writer) finish() error {
	// This waits for a deletion in progress, and the guard refuses the next. A shortage may put off the rest, but not the sync.
	if err := w.checkpointer.Exclusive(w.syncer.Sync); err != nil {
		return err
	}
	if err := w.checkpointer.Exclusive(w.freer.last); err != nil { // if writes have stopped, the checkpoint says so
		w.files.Note("cannot overwrite all deleted messages (%v); the next start will go on", err)
	}
	err := w.checkpointer.Take()
	if err == nil {
		err = w.export()
	}
	if vfs.IsShortage(err) {
		w.files.Note("cannot take a last checkpoint (%v); nothing is lost, and the next start will recover", err)
		return nil
	} else if err != nil {
		return err
	}
	if index := w.files.Index; index != nil {
		if err := errors.Join(index.RemoveSpares(), w.files.IndexPool.Sync()); err != nil {
			return err
		}
	}
	return w.lock.MarkStopped(w.guard.Spare)
}

// release closes whatever has been opened, the lock last.
func (w *writer) release() (err error) {
	w.files.Close()
	for _, opened := range slices.Backward(w.opened) {
		err = errors.Join(err, opened.Close())
	}
	return err
}
