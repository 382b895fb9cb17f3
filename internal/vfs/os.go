package vfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"mqfs/internal/kernel"
)

// Messages are private to the store's owner.
const (
	filePerm = 0o600
	dirPerm  = 0o700
)

// OS is the real file system.
type OS struct{}

var _ FS = OS{}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	flags := os.O_RDONLY
	switch {
	case mode&Create != 0:
		flags = os.O_RDWR | os.O_CREATE
	case mode&Write != 0:
		flags = os.O_RDWR
	}
	f, err := os.OpenFile(path, flags, filePerm)
	if err != nil {
		return nil, err
	}
	if mode&MappedOnly != 0 {
		return mapAndClose(f)
	}
	if mode&Mapped != 0 {
		return &mappedFile{osFile: osFile{f}}, nil
	}
	return osFile{f}, nil
}

// Stat implements FS.
func (OS) Stat(path string) (Info, error) {
	fi, err := os.Stat(path)
	if err != nil {
		return Info{}, err
	}
	st := fi.Sys().(*syscall.Stat_t)
	return Info{Size: fi.Size(), ModTime: fi.ModTime(), IsDir: fi.IsDir(), Inode: st.Ino, Device: st.Dev, Allocated: st.Blocks * 512}, nil
}

// ReadDir implements FS.
func (o OS) ReadDir(path string) ([]DirEntry, error) {
	found, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	entries := make([]DirEntry, len(found))
	for i, e := range found {
		entries[i] = DirEntry{Name: e.Name(), IsDir: e.IsDir()}
		if e.Type()&fs.ModeSymlink != 0 {
			// A dangling link is listed as a file, and opening it gives the error.
			target, _ := o.Stat(filepath.Join(path, e.Name()))
			entries[i].IsDir = target.IsDir
		}
	}
	return entries, nil
}

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, dirPerm) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// SyncDir implements FS.
func (OS) SyncDir(path string) error { return callOnPath(path, "fsync", unix.Fsync) }

// SyncAll implements FS.
func (OS) SyncAll(path string) error {
	if !kernel.AtLeast(5, 8) { // before that, syncfs succeeds even if writes have failed
		return errors.ErrUnsupported
	}
	return callOnPath(path, "syncfs", unix.Syncfs)
}

// Space implements FS.
func (OS) Space(path string) (Space, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(st.Frsize)) }
	return Space{Total: bytes(st.Blocks), Used: bytes(st.Blocks - st.Bfree), Available: bytes(st.Bavail)}, nil
}

// Lock implements FS. The lock belongs to the open file, not the process, so a second Lock in this process fails too.
func (OS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, filePerm)
	if err != nil {
		return nil, err
	}
	err = osFile{f}.call("lock", func(fd int) error {
		err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, firstByteLock())
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return ErrLocked
		}
		return err
	})
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// Locked implements FS.
func (OS) Locked(path string) (bool, error) {
	lock := firstByteLock()
	err := callOnPath(path, "test lock", func(fd int) error { return unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, lock) })
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil && lock.Type != unix.F_UNLCK, err
}

func firstByteLock() *unix.Flock_t {
	return &unix.Flock_t{Type: unix.F_WRLCK, Whence: io.SeekStart, Len: 1}
}

func callOnPath(path, op string, fn func(fd int) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(osFile{f}.call(op, fn), f.Close())
}

type osFile struct{ *os.File }

// call makes a system call on the descriptor, which a concurrent Close cannot free meanwhile.
func (f osFile) call(op string, fn func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := conn.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = fn(int(fd))
		}
	})
	if closed != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}

// WriteAt counts the bytes that got through before an error, which os.File's does not.
func (f osFile) WriteAt(b []byte, offset int64) (n int, err error) {
	err = f.call("write", func(fd int) error {
		for n < len(b) {
			more, err := unix.Pwrite(fd, b[n:], offset+int64(n))
			if more <= 0 {
				return cmp.Or(err, io.ErrShortWrite)
			}
			n += more
		}
		return nil
	})
	return n, err
}

func (f osFile) Size() (int64, error) {
	var st unix.Stat_t
	err := f.call("stat", func(fd int) error { return unix.Fstat(fd, &st) })
	return st.Size, err
}

func (f osFile) Sync() error { return f.call("fdatasync", unix.Fdatasync) }

func (f osFile) Allocate(offset, length int64) error {
	if length == 0 {
		return nil
	}
	err := f.call("fallocate", func(fd int) error { return unix.Fallocate(fd, 0, offset, length) })
	if !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	size, err := f.Size()
	if err != nil || size >= offset+length {
		return err
	}
	return f.Truncate(offset + length)
}

func (f osFile) Punch(offset, length int64) error {
	return f.call("fallocate", func(fd int) error {
		return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	})
}

func (f osFile) NextData(offset int64) (start, end int64, err error) {
	err = f.call("seek", func(fd int) (err error) {
		if start, err = unix.Seek(fd, offset, unix.SEEK_DATA); err == nil {
			end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		return err
	})
	if errors.Is(err, unix.ENXIO) {
		return 0, 0, io.EOF
	}
	return start, end, err
}
