package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"mqfs/backend"
	"mqfs/engine/internal/dledger"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/offsets"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Open opens the store in dir, and recovers it if it is to be written.
// Unless it is only to be read, a store that is not there is created.
func Open(dir string, o Options) (*Store, error) {
	for retried := false; ; retried = true {
		p, err := planOpen(dir, o)
		if err != nil {
			return nil, explainUnreadable(err)
		}
		// A recovery that found the disk full has given up the reserve, and so has room for a second try.
		if s, err := p.open(); retried || !vfs.IsFull(err) {
			return s, err
		}
	}
}

func explainUnreadable(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; mount as a user who may read every file and directory of the store", err)
	}
	return err
}

// openPlan is how a store is to be opened.
type openPlan struct {
	Options
	dir         *storedir.Dir
	settings    Settings
	foreign     bool  // mqfs did not create it
	otherLayout bool  // mqfs cannot write it
	refusal     error // why it may not be written, or nil
}

// planOpen looks at a directory, and changes nothing.
func planOpen(path string, o Options) (p openPlan, err error) {
	p.Options = o.withDefaults()
	if p.dir, err = storedir.New(p.FS, path, p.LogDirs, p.Log); err != nil {
		return p, err
	}
	p.dir.Now, p.dir.Memo = p.Now, p.Memo
	if err := dledger.Find(p.dir); err != nil {
		return p, err
	}
	row, fresh, err := inventory.Identify(p.dir)
	if err != nil {
		return p, err
	}
	if p.settings, p.foreign = row.Settings, row.Foreign; o.Configure != nil {
		o.Configure(&p.settings)
	}
	if err := p.settings.Validate(); err != nil {
		return p, err
	}
	p.settings.QueueFileSize += (layout.EntrySize - p.settings.QueueFileSize%layout.EntrySize) % layout.EntrySize
	switch other := inventory.RefuseLayout(p.dir); {
	case o.Access == ReadOnly && fresh:
		return p, backend.Errorf(ErrNotStore, "there is no store in %s to read", p.dir.Root)
	case o.Access != Writable && other != nil:
		p.refusal, p.otherLayout = backend.Errorf(ErrReadOnly, "%v", other), true
	case o.Access == ReadOnly:
		p.refusal = backend.Errorf(ErrReadOnly, "the store is mounted with --read-only")
	case o.Access == WriteOwn && p.foreign:
		p.refusal = backend.Errorf(ErrReadOnly, "mqfs did not create this store, so it is read-only; to write it, stop its broker and give --writable")
	default:
		return p, other
	}
	return p, nil
}

func (p openPlan) openFiles(spare vfs.FS) *storedir.Files {
	files := storedir.Open(p.dir, p.settings, spare)
	files.Foreign = p.foreign
	return files
}

// progressUntil returns a listener that passes progress on, and ends the pass once ctx is done.
func (p openPlan) progressUntil(ctx context.Context) func(done, total int64) error {
	return func(done, total int64) error {
		p.Progress(done, total)
		return ctx.Err()
	}
}

func (p openPlan) open() (*Store, error) {
	s := &Store{table: queuetable.New(), background: background{log: p.Log}}
	state := &backend.State{Dir: p.dir.Path(storedir.OwnDir), FS: p.FS, Spare: p.FS}
	s.capabilities = backend.Capabilities{Files: s, Records: s, RecentKeys: s.RecentKeys, Purge: s.Purge, Status: s.Status, State: state, OnChange: s.table.OnChange}
	s.capabilities.Disk = s.disk
	s.capabilities.Policies = queuetable.Policies{Table: s.table}
	if p.refusal != nil {
		r, err := openReadOnly(p, s.table, &s.traffic, follower.Options{CacheDir: p.CacheDir, Progress: p.progressUntil(context.Background())})
		if err != nil {
			return nil, err
		}
		s.role, s.files, s.reader, s.groups = r, r.files, r.reader, offsets.Follow(p.dir, s.table)
	} else {
		w, _, err := openWriter(p, s.table, &s.traffic, false)
		if err != nil {
			return nil, err
		}
		s.role, s.files, s.reader, s.groups = w, w.files, w.reader, w.offsets.Groups
		s.capabilities.Extents, s.capabilities.SoleWriter, state.Spare = w.sizes, true, w.guard.Spare
		if w.relief != nil {
			s.capabilities.MakeRoom = w.relief.makeRoom
		}
		s.capabilities.Losses, s.capabilities.Upgrade = s.table.Losses, w.deleter.Catalog.Upgrade
		s.capabilities.Deleter, s.capabilities.BeforeExpiry, w.awaitsMount = w.deleter, w.beforeExpiry, p.AwaitMount
	}
	s.background.ctx, s.background.cancel = context.WithCancel(context.Background())
	if !p.Manual {
		s.role.start(&s.background)
	}
	return s, nil
}
