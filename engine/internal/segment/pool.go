package segment

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"mqfs/internal/vfs"
)

// Pool reads, writes and syncs files by path, and keeps a bounded number of them open. It is safe for concurrent use.
type Pool struct {
	fileCache
	nameFS vfs.FS // creates and removes files, which must work even on a full disk
	root   string

	syncMu                sync.Mutex // held for a whole Sync, so that none returns while another has its files
	dirtyFiles, dirtyDirs pathSet
}

// NewPool returns a pool that keeps up to limit files below root open. It creates and removes
// files through nameFS, a view of the same disk. A read-only pool has none, and may only be read.
func NewPool(disk, nameFS vfs.FS, root string, mode vfs.Mode, limit int) *Pool {
	if nameFS != nil {
		mode |= vfs.Write
	}
	return &Pool{fileCache: newFileCache(disk, mode, limit), nameFS: nameFS, root: root}
}

// FS returns the file system that holds the files.
func (p *Pool) FS() vfs.FS { return p.disk }

// ReadAt fills dst. What lies beyond the file's end, or in a missing file, reads as zeros.
func (p *Pool) ReadAt(path string, dst []byte, at int64) error { return p.read(path, dst, at, false) }

// ReadUnmapped is ReadAt through vfs.Unmapped.
func (p *Pool) ReadUnmapped(path string, dst []byte, at int64) error {
	return p.read(path, dst, at, true)
}

func (p *Pool) read(path string, dst []byte, at int64, unmapped bool) error {
	n := 0
	err := p.With(path, func(f vfs.File) (err error) {
		if unmapped {
			f = vfs.Unmapped(f)
		}
		n, err = f.ReadAt(dst, at)
		return err
	})
	if isAbsent(err) {
		clear(dst[n:])
		return nil
	}
	return err
}

// isAbsent reports whether a read failed only because the file is short or missing.
func isAbsent(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) }

// WriteAt writes to a file that exists.
func (p *Pool) WriteAt(path string, b []byte, at int64) error {
	_, err := p.WritePart(path, b, at)
	return err
}

// WritePart is WriteAt that also returns how much was written before an error.
func (p *Pool) WritePart(path string, b []byte, at int64) (n int, err error) {
	defer p.MarkDirty(path) // after the write, or a concurrent Sync could mark the file clean before it
	err = p.With(path, func(f vfs.File) (err error) {
		n, err = f.WriteAt(b, at)
		return err
	})
	return n, err
}

// Punch is vfs.File.Punch.
func (p *Pool) Punch(path string, at, length int64) error {
	defer p.MarkDirty(path)
	return p.With(path, func(f vfs.File) error { return f.Punch(at, length) })
}

// Create makes sure that a file and its directories exist, and that it has at least this size. It is sparse at first.
// The next Sync covers it even if it was there, as a killed writer may have left it unsynced.
func (p *Pool) Create(path string, size int64) error {
	f, err := p.nameFS.Open(path, vfs.Create)
	if p.freeDescriptors(err) {
		f, err = p.nameFS.Open(path, vfs.Create)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if err = p.mkdirAll(filepath.Dir(path)); err == nil {
			f, err = p.nameFS.Open(path, vfs.Create)
		}
	}
	if err != nil {
		return err
	}
	have, err := f.Size()
	if err == nil && have < size {
		err = f.Truncate(size)
	}
	p.MarkDirty(path)
	p.MarkDirsDirty(path)
	return errors.Join(err, f.Close())
}

// mkdirAll differs from vfs.MkdirAll in that it leaves the syncs to Sync.
func (p *Pool) mkdirAll(dir string) error {
	err := p.nameFS.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		if err = p.mkdirAll(filepath.Dir(dir)); err == nil {
			err = p.nameFS.Mkdir(dir)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Allocate gives a file disk space from position from up to need and, if the disk has room, up to want.
// It returns where the space ends.
func (p *Pool) Allocate(path string, from, need, want int64) (end int64, err error) {
	err = p.With(path, func(f vfs.File) error {
		end = max(need, want)
		err := f.Allocate(from, end-from)
		if vfs.IsFull(err) && end > need {
			end = need
			err = f.Allocate(from, end-from)
		}
		return err
	})
	return end, err
}

// Remove removes a file or an empty directory, if it is there.
func (p *Pool) Remove(path string) error {
	err := p.nameFS.Remove(path)
	p.Evict(path) // afterwards, so that no reader opens it again
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	p.MarkDirsDirty(path)
	return err
}

// RemoveTree removes a directory and all that is in it.
func (p *Pool) RemoveTree(dir string) error {
	entries, err := ReadDir(p.disk, dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		remove := p.Remove
		if e.IsDir {
			remove = p.RemoveTree
		}
		if err := remove(filepath.Join(dir, e.Name)); err != nil {
			return err
		}
	}
	return p.Remove(dir)
}

// ReadDir lists a directory. A missing one counts as empty.
func ReadDir(disk vfs.FS, dir string) ([]vfs.DirEntry, error) {
	entries, err := disk.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}
