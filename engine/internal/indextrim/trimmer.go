// Package indextrim makes the Index's disk space follow its live keys.
//
// An entry is dead if it points before the log's start, or into a stretch that has been freed. A file that is mostly dead
// is replaced by a sparse copy of its live entries, or by nothing if it has none. The newest file is ended early for that.
//
// A copy is synced before it gets its name, a checkpoint then lists it, and only after that are the old files removed.
// A start removes every file that the last checkpoint does not list, so a crash leaves either the old ones or the copy.
package indextrim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Config is what a Trimmer needs.
type Config struct {
	Files        *storedir.Files
	Table        *queuetable.Table
	Guard        *storedir.Guard
	Catalog      *catalog.Catalog
	Appender     *appender.Appender
	Checkpointer *checkpoint.Checkpointer
}

// Trimmer trims one store's Index.
type Trimmer struct {
	Config

	mu       sync.Mutex // one step at a time; taken before the Checkpointer's
	surveys  map[keyindex.File]*survey
	replaced []keyindex.File // still on disk, as no checkpoint has left them out yet
	rolled   bool            // the newest file waits for a checkpoint to give it its header
}

// New returns a trimmer.
func New(c Config) *Trimmer { return &Trimmer{Config: c, surveys: map[keyindex.File]*survey{}} }

// Step trims each file that is mostly dead. A shortage only puts that off.
// It leaves a store of the first format version alone, whose followers may not expect files to be replaced.
func (t *Trimmer) Step(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.Guard.Writable(); err != nil || t.Files.Index == nil || !t.Catalog.Upgraded() {
		return err
	}
	t.updateSurveys(t.Files.Index.Files())
	errs := []error{vfs.IgnoreShortage(t.rollIfDead())}
	files := t.Files.Index.Files()
	for i := 0; i < len(files)-1 && ctx.Err() == nil; i++ {
		if err := t.trim(ctx, files[i], files[i+1]); !vfs.IsShortage(err) && !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(append(errs, vfs.IgnoreShortage(t.discard()))...)
}

// rollIfDead ends the newest file if it is mostly dead, and its entries take more room than the slots of the next will.
func (t *Trimmer) rollIfDead() error {
	index := t.Files.Index
	files, shape := index.Files(), index.Shape()
	if len(files) == 0 {
		return nil
	}
	newest := files[len(files)-1]
	if worthwhile := max(shape.Slots/(layout.IndexEntrySize/layout.IndexSlotSize), shape.Entries/20); newest.Header.Next <= max(worthwhile, 1) {
		return nil
	}
	if s, err := t.survey(newest); err != nil || !s.mostlyDead() {
		return err
	}
	return t.Checkpointer.Change(func() error {
		return t.Appender.Pause(func() error {
			if now := index.Files(); now[len(now)-1].Name != newest.Name {
				return nil
			}
			err := index.Roll(t.Files.Now())
			t.rolled = t.rolled || err == nil
			return err
		})
	})
}

// trim replaces a file if it is mostly dead.
func (t *Trimmer) trim(ctx context.Context, f, next keyindex.File) error {
	s, err := t.survey(f)
	if err != nil || s.damaged || !s.mostlyDead() {
		return err
	}
	space, err := t.Files.FS.Space(t.Files.Path(storedir.IndexDir))
	if err != nil {
		return err
	}
	// A copy never takes more than half of what is free, so that it is not what makes a producer find the disk full.
	fits := func(entries int64) bool {
		return keyindex.CopySpace(t.Files.Index.Shape(), entries) <= space.Available/2
	}
	possible := func() bool { return s.live == 0 || fits(s.live) && keyindex.CanReplace(f, next) }
	if !possible() { // as at the last count
		return nil
	}
	if err := t.count(ctx, f, s); err != nil || !possible() {
		return err
	}
	run := []keyindex.File{f}
	var header layout.IndexHeader
	if s.live > 0 {
		run = t.withEarlier(f, s.live, fits)
		header, err = t.Files.Index.Copy(ctx, run, t.deadTest())
		if errors.Is(err, keyindex.ErrInconsistent) { // an earlier file is damaged
			run = run[len(run)-1:]
			header, err = t.Files.Index.Copy(ctx, run, t.deadTest())
		}
		if err != nil {
			return err
		}
	}
	return t.Checkpointer.Change(func() error {
		err := t.Files.Index.Replace(run, header)
		if err == nil {
			t.replaced = append(t.replaced, run...)
		}
		return err
	})
}

// withEarlier returns a file after those before it that are to be copied along, so that small files do not pile up, each with
// slots of its own. They have no more entries than it has dead ones. That bounds the work, and they fit in one file.
func (t *Trimmer) withEarlier(f keyindex.File, live int64, fits func(entries int64) bool) []keyindex.File {
	files := t.Files.Index.Files()
	last := slices.Index(files, f)
	if last < 0 {
		return []keyindex.File{f}
	}
	first := last
	for ; first > 0; first-- {
		if live += entriesOf(files[first-1]); live > entriesOf(f) || !fits(live) {
			break
		}
	}
	return files[first : last+1]
}

func entriesOf(f keyindex.File) int64 { return int64(f.Header.Next) - 1 }

// discard takes a checkpoint, and removes the files that it no longer lists.
func (t *Trimmer) discard() error {
	if len(t.replaced) == 0 && !t.rolled {
		return nil
	}
	if err := t.Checkpointer.Change(t.Checkpointer.Renew); err != nil {
		return err
	}
	t.rolled = false
	// Newest first, so that what a crash leaves of them still comes in the log's order for a broker.
	for _, f := range slices.Backward(t.replaced) {
		if err := t.Files.Index.Discard(f); err != nil {
			return fmt.Errorf("remove a replaced Index file: %w", err)
		}
		t.replaced = t.replaced[:len(t.replaced)-1]
	}
	return nil
}
