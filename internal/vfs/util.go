package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// ReadFile returns a file's contents.
func ReadFile(disk FS, path string) ([]byte, error) {
	f, err := disk.Open(path, Read)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// ReplaceFile durably gives a file new contents. A crash or an error leaves the old ones or the new.
func ReplaceFile(disk FS, path string, data []byte) error {
	f, err := ReplaceAndOpen(disk, path, data)
	if err != nil {
		return err
	}
	return f.Close()
}

// TemporaryName returns the file in which ReplaceFile prepares new contents, and which a crash may leave.
func TemporaryName(path string) string { return path + ".tmp" }

// ReplaceAndOpen is ReplaceFile that returns the new file, open for writing.
// It opens all that it needs first, so a lack of descriptors leaves the old file in place.
func ReplaceAndOpen(disk FS, path string, data []byte) (File, error) {
	dir, err := disk.OpenDir(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	tmp := TemporaryName(path)
	f, err := disk.Open(tmp, Create)
	if err != nil {
		return nil, err
	}
	if err = overwrite(f, data); err == nil {
		err = disk.Rename(tmp, path)
	}
	if err != nil {
		_ = disk.Remove(tmp)
	} else if err = dir.Sync(); err == nil {
		return f, nil
	}
	_ = f.Close()
	return nil, err
}

func overwrite(f File, data []byte) error {
	if err := f.Truncate(0); err != nil {
		return err
	}
	if _, err := f.WriteAt(data, 0); err != nil {
		return err
	}
	return f.Sync()
}

// MkdirAll durably makes a directory and its missing parents.
func MkdirAll(disk FS, path string) error {
	path = filepath.Clean(path)
	parent := filepath.Dir(path)
	info, err := disk.Stat(path)
	if err == nil && !info.IsDir {
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	}
	if err == nil {
		return syncExisting(disk, parent)
	}
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	made := disk.Mkdir(path)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return made
	}
	if err = disk.SyncDir(parent); err != nil && made == nil {
		_ = disk.Remove(path) // or the next call would take it for durable
	}
	return err
}

// syncExisting syncs the parent of a directory that was there already, as the process that made it may have been
// killed before its own sync. A parent that refuses is ignored, since MkdirAll cannot have made anything there.
func syncExisting(disk FS, parent string) error {
	err := disk.SyncDir(parent)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}

// RemoveAll removes a file or a tree, if it exists, and syncs nothing. It does not follow symbolic links.
func RemoveAll(disk FS, path string) error {
	err := disk.Remove(path)
	if errors.Is(err, syscall.ENOTEMPTY) {
		if err = removeChildren(disk, path); err == nil {
			err = disk.Remove(path)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func removeChildren(disk FS, dir string) error {
	entries, err := disk.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := RemoveAll(disk, filepath.Join(dir, e.Name)); err != nil {
			return err
		}
	}
	return nil
}
