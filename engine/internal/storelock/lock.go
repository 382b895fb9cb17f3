// Package storelock keeps a second writer away from a store, and from its log.
package storelock

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json"

	"mqfs/backend"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
)

// Lock is the right to write a store.
//
// The store is locked as RocketMQ locks it. A log directory may lie outside the store, so it is guarded too:
// by a lock against a store that runs at the same time, and by a label against one that runs later.
// Neither is a file, as a broker allows none there.
type Lock struct {
	dir   *storedir.Dir
	store io.Closer
	logs  map[string]vfs.Dir
}

// label names the store that a log directory belongs to.
// The inodes tell a copied log, or a new store in the place of the old, from the originals.
type label struct {
	Store      []byte `json:"store"` // a path need not be UTF-8
	StoreInode uint64 `json:"store_inode"`
	LogInode   uint64 `json:"log_inode"`
}

// InUse returns the error for a store that someone else is writing.
func InUse(dir *storedir.Dir) error {
	return backend.Errorf(backend.ErrLocked, "the store %s is in use by another mqfs or a broker; stop that", dir.Root)
}

// Acquire locks a store, and those of its log directories that exist. It changes nothing in them.
func Acquire(dir *storedir.Dir) (*Lock, error) {
	store, err := dir.FS.Lock(dir.Path(storedir.LockFile))
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fmt.Errorf("%w, or mount with --read-only", InUse(dir))
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; mount as the store's owner, or with --read-only", err)
	case err != nil:
		return nil, err
	}
	l := &Lock{dir: dir, store: store, logs: map[string]vfs.Dir{}}
	if err := l.lockLogs(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lock) lockLogs() error {
	for _, path := range l.dir.LogDirs {
		if l.logs[path] != nil {
			continue
		}
		log, err := l.dir.FS.OpenDir(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		l.logs[path] = log
		if err := log.Lock(); errors.Is(err, vfs.ErrLocked) {
			return backend.Errorf(backend.ErrLocked, "the log %s is being written by the mqfs of another store; give each store a storePathCommitLog of its own", path)
		} else if err != nil {
			return err
		}
		if other, err := l.otherOwner(path); err != nil {
			return err
		} else if other != "" {
			return backend.Errorf(backend.ErrInvalid, "the log %s belongs to the store %s; give each store a storePathCommitLog of its own, "+
				"or rename that store if this one is to take its place", path, other)
		}
	}
	return nil
}

// otherOwner returns the store that a log directory belongs to, if that still exists and is not this one.
func (l *Lock) otherOwner(path string) (string, error) {
	ours, err := l.labelFor(path)
	if err != nil {
		return "", err
	}
	text, err := l.logs[path].Label()
	if err != nil {
		return "", err
	}
	var found label
	if json.Unmarshal(text, &found) == nil && found.LogInode == ours.LogInode {
		if info, other := l.isOther(string(found.Store)); other && info.Inode == found.StoreInode {
			return string(found.Store), nil
		}
	}
	// A broker, or an earlier mqfs, leaves no label on the log in its own store.
	parent := filepath.Dir(path)
	if _, other := l.isOther(parent); other && filepath.Base(path) == storedir.LogDir {
		_, err := l.dir.FS.Stat(filepath.Join(parent, storedir.CatalogFile))
		if running, _ := l.dir.FS.Locked(filepath.Join(parent, storedir.LockFile)); running || err == nil {
			return parent, nil
		}
	}
	return "", nil
}

// isOther reports whether a directory exists, and is not this store's under another name.
func (l *Lock) isOther(path string) (vfs.Info, bool) {
	self, _ := l.dir.FS.Stat(l.dir.Root)
	info, err := l.dir.FS.Stat(path)
	return info, err == nil && (info.Device != self.Device || info.Inode != self.Inode)
}

func (l *Lock) labelFor(logDir string) (label, error) {
	store, err := l.dir.FS.Stat(l.dir.Root)
	if err != nil {
		return label{}, err
	}
	log, err := l.dir.FS.Stat(logDir)
	return label{[]byte(l.dir.Root), store.Inode, log.Inode}, err
}

// MarkInUse records on disk that the store is being written: it makes the abort file, and the
// directory for new segments, and labels the log directories.
func (l *Lock) MarkInUse(spare vfs.FS) error {
	// Without abort, a broker would trust queues that lag behind the log.
	if err := ensureFile(spare, l.dir.Path(storedir.AbortFile), ""); err != nil {
		return err
	}
	if err := ensureFile(spare, l.dir.Path(storedir.LockFile), "lock"); vfs.IgnoreShortage(err) != nil {
		return err
	}
	if err := errors.Join(l.dir.FS.SyncDir(l.dir.Path(storedir.OwnDir)), l.dir.FS.SyncDir(l.dir.Root)); err != nil {
		return err
	}
	if first := l.dir.LogDirs[0]; l.logs[first] == nil {
		if err := vfs.MkdirAll(spare, first); err != nil {
			return err
		}
	}
	if err := l.lockLogs(); err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(l.logs)) {
		ours, err := l.labelFor(path)
		if err != nil {
			return err
		}
		text, _ := json.Marshal(ours) // its fields always encode
		if old, _ := l.logs[path].Label(); bytes.Equal(old, text) {
			continue // writing it again would make the next sync slower
		}
		if err := l.logs[path].SetLabel(text); vfs.IgnoreShortage(err) != nil {
			return err
		}
	}
	return nil
}

// MarkStopped removes the abort file, which tells the next start that there is nothing to recover.
func (l *Lock) MarkStopped(spare vfs.FS) error {
	if err := spare.Remove(l.dir.Path(storedir.AbortFile)); storedir.IgnoreMissing(err) != nil {
		return err
	}
	return l.dir.FS.SyncDir(l.dir.Root)
}

// ensureFile makes sure that a file exists, and gives it a text if it has none.
func ensureFile(disk vfs.FS, path, text string) error {
	f, err := disk.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	size, err := f.Size()
	if err == nil && size == 0 && text != "" {
		_, err = f.WriteAt([]byte(text), 0)
	}
	return errors.Join(err, f.Close())
}

// Close releases the locks.
func (l *Lock) Close() error {
	for _, log := range l.logs {
		_ = log.Close() // nothing was written through it
	}
	return l.store.Close()
}
