package derived

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"time"

	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
)

const (
	// ownerFile has the path of the store, for people.
	ownerFile = "store"
	// keptFor is how long a cache outlasts its last use.
	keptFor = 30 * 24 * time.Hour
)

var cacheName = regexp.MustCompile(`^queues-[0-9a-f]{16}-[0-9]+$`)

// claim locks a directory for a store's cache. Mounts that run side by side each get their own.
func claim(disk vfs.FS, root, store string) (dir string, lock io.Closer, err error) {
	sum := sha256.Sum256([]byte(store))
	for n := 0; ; n++ {
		dir = filepath.Join(root, fmt.Sprintf("queues-%x-%d", sum[:8], n))
		if err := vfs.MkdirAll(disk, dir); err != nil {
			return "", nil, err
		}
		if lock, err = disk.Lock(filepath.Join(dir, storedir.LockFile)); err == nil {
			break
		} else if !errors.Is(err, vfs.ErrLocked) {
			return "", nil, err
		}
	}
	if err := vfs.ReplaceFile(disk, filepath.Join(dir, ownerFile), []byte(store+"\n")); err != nil {
		return "", nil, errors.Join(err, lock.Close())
	}
	removeUnused(disk, root)
	return dir, lock, nil
}

// removeUnused removes the caches that nobody has used for long. What it cannot remove is only wasted space.
func removeUnused(disk vfs.FS, root string) {
	entries, _ := disk.ReadDir(root)
	for _, e := range entries {
		dir := filepath.Join(root, e.Name)
		// Each mount and each save replaces a file there, which sets the directory's time.
		if info, err := disk.Stat(dir); err != nil || !cacheName.MatchString(e.Name) || time.Since(info.ModTime) < keptFor {
			continue
		}
		if lock, err := disk.Lock(filepath.Join(dir, storedir.LockFile)); err == nil {
			_ = vfs.RemoveAll(disk, dir)
			_ = lock.Close()
		}
	}
}
