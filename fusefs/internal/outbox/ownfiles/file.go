package ownfiles

import (
	"cmp"
	"errors"
	"io"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/refusal"
	"mqfs/internal/vfs"
)

var (
	errGone     = backend.Errorf(backend.ErrGone, "the file or folder has been removed")
	errTooLarge = refusal.New(syscall.EFBIG, "a consumer's own file in an outbox may have 64 KiB",
		"keep larger files outside the mount; to send one, put it in a topic's inbox/")
)

// on runs work under mu.
func (s *Store) on(id uint64, work func(*item) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if it := s.items[id]; it != nil {
		return work(it)
	}
	return errGone
}

// Stat describes an item, even an open file that has lost its name.
func (s *Store) Stat(id uint64) (info Info, err error) {
	err = s.on(id, func(it *item) error {
		info = it.info()
		return nil
	})
	return info, err
}

// SetAttr changes an item's attributes. They are durable with the next change of a name.
func (s *Store) SetAttr(id uint64, change func(*Attr)) error {
	return s.on(id, func(it *item) error {
		r := it.row
		change(&r.Attr)
		err := s.table.Put(key(id), r)
		if err == nil {
			it.row = r
		}
		return err
	})
}

// withData opens the file of an item's bytes for one call, so that open files cost no descriptors.
func (s *Store) withData(id uint64, mode vfs.Mode, work func(vfs.File) error) error {
	f, err := s.state.FS.Open(s.dataPath(id), mode)
	if err != nil {
		return err
	}
	return cmp.Or(work(f), f.Close())
}

// alter changes an item's bytes. It needs mu.
func (s *Store) alter(it *item, work func(vfs.File) error) error {
	if !s.hasDataDir {
		if err := vfs.MkdirAll(s.state.FS, s.dataDir()); err != nil {
			return err
		}
		s.hasDataDir = true
	}
	return s.withData(it.id, vfs.Create, func(f vfs.File) error {
		it.hasData = true
		it.changes++
		it.touch()
		err := work(f)
		size, sizeErr := f.Size() // a write that fails may have added some
		if sizeErr == nil {
			it.size = size
		}
		return cmp.Or(err, sizeErr)
	})
}

// Truncate sets a file's size.
func (s *Store) Truncate(id uint64, size int64) error {
	return s.on(id, func(it *item) error {
		switch {
		case size > MaxSize:
			return errTooLarge
		case size == 0 && !it.hasData:
			it.touch()
			it.changes++
			return nil
		}
		return s.alter(it, func(f vfs.File) error { return f.Truncate(size) })
	})
}

// A File is one open of a file.
type File struct {
	store *Store
	ID    uint64
}

// Create makes an empty file and opens it. It is durable after Flush.
func (s *Store) Create(r Root, p string, attr Attr) (File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	it, err := s.add(r, p, false, attr)
	if err != nil {
		return File{}, err
	}
	it.opens++
	return File{s, it.id}, nil
}

// Open opens a file. resumed means that the last process had it open, and may have left it unsynced.
func (s *Store) Open(id uint64, resumed bool) (File, error) {
	return File{s, id}, s.on(id, func(it *item) error {
		it.opens++
		if resumed {
			it.changes++
		}
		return nil
	})
}

// ReadAt returns (0, nil) at the end.
func (f File) ReadAt(dst []byte, off int64) (n int, err error) {
	err = f.store.on(f.ID, func(it *item) error {
		if off >= it.size {
			return nil
		}
		return f.store.withData(f.ID, vfs.Read, func(data vfs.File) (err error) {
			if n, err = data.ReadAt(dst, off); errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
	})
	return n, err
}

// Write writes at the position that at chooses, given the file's size. Nothing changes the size in between.
func (f File) Write(p []byte, at func(size int64) int64) error {
	return f.store.on(f.ID, func(it *item) error {
		off := at(it.size)
		if off > MaxSize-int64(len(p)) {
			return errTooLarge
		}
		return f.store.alter(it, func(data vfs.File) error {
			_, err := data.WriteAt(p, off)
			return err
		})
	})
}

// Flush is Sync, unless the store is async.
func (f File) Flush() error {
	if !f.store.async {
		return f.Sync()
	}
	return f.store.on(f.ID, func(it *item) error {
		if !it.unsynced() {
			return nil
		}
		return f.store.table.Put(key(f.ID), it.row) // for its time
	})
}

// Sync makes the file durable.
func (f File) Sync() error {
	s := f.store
	var now item
	err := s.on(f.ID, func(it *item) error {
		if now = *it; !it.unsynced() {
			return nil
		}
		return s.table.Put(key(f.ID), it.row)
	})
	if err != nil || !now.unsynced() {
		return err
	}
	if now.hasData {
		if err := cmp.Or(s.withData(f.ID, vfs.Write, vfs.File.Sync), s.state.FS.SyncDir(s.dataDir())); err != nil {
			return err
		}
	}
	if err := s.table.Sync(); err != nil {
		return err
	}
	return s.on(f.ID, func(it *item) error {
		it.synced = max(it.synced, now.changes)
		return nil
	})
}

// Close ends the open.
func (f File) Close() error {
	var last bool
	_ = f.store.on(f.ID, func(it *item) error { // an open file is always there
		it.opens--
		last = it.opens == 0 && it.Removed
		return nil
	})
	if !last {
		return nil
	}
	return f.store.change(func() ([]*item, error) {
		it := f.store.items[f.ID]
		if it == nil || it.opens > 0 {
			return nil, nil
		}
		return []*item{it}, f.store.discard(it)
	})
}
