// Package vfs is the interface through which all disk access goes, so that tests can fail any call or simulate a power cut.
// Errors match fs.ErrNotExist, syscall.ENOSPC and the like under errors.Is, and name the path.
package vfs

import (
	"errors"
	"io"
	"time"
)

// ErrLocked means that another process or FS user holds the lock.
var ErrLocked = errors.New("the lock is held")

// Mode says how to open a file. The zero value is for reading.
type Mode uint8

// The parts of a Mode.
const (
	Read       Mode = 0
	Write      Mode = 1 << iota // read and write
	Create                      // Write, making an empty file if there is none; it never truncates
	Mapped                      // serve ReadAt from a mapping, without a system call
	MappedOnly                  // Mapped, only for ReadAt, and with no descriptor kept open
)

// FS is a file system. A name that is made, removed or renamed is durable only after SyncDir of its directory.
type FS interface {
	Open(path string, mode Mode) (File, error)
	Stat(path string) (Info, error)
	// ReadDir lists a directory in name order. A symbolic link counts as what it points to.
	ReadDir(path string) ([]DirEntry, error)
	Mkdir(path string) error
	// Remove removes a file or an empty directory.
	Remove(path string) error
	// Rename replaces a file atomically, within one directory.
	Rename(from, to string) error
	SyncDir(path string) error
	// OpenDir opens a directory, for a caller that must not fail for want of a descriptor later.
	OpenDir(path string) (Dir, error)
	// SyncAll makes durable all of the file system that holds path.
	// It returns errors.ErrUnsupported where a failure would go unreported.
	SyncAll(path string) error
	Space(path string) (Space, error)
	// Lock takes RocketMQ's lock, byte 0 of an existing or new file, or fails at once with ErrLocked.
	Lock(path string) (io.Closer, error)
	// Locked reports whether someone holds that lock. It needs only read permission and takes nothing.
	Locked(path string) (bool, error)
}

// File is an open file. Its methods may run concurrently, Close included:
// a call that loses to Close gets fs.ErrClosed.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	// Allocate gives a range disk space, growing the file if need be. A write there can still find
	// the disk full on a file system that copies on write, or that has no fallocate.
	Allocate(offset, length int64) error
	// Punch zeroes a range, and frees the blocks that lie wholly in it. It may return errors.ErrUnsupported.
	Punch(offset, length int64) error
	// Sync makes the contents and size durable.
	Sync() error
	// NextData returns the first range at or after offset that may hold other bytes than zeros, or io.EOF.
	NextData(offset int64) (start, end int64, err error)
}

// Dir is an open directory.
type Dir interface {
	io.Closer
	// Sync is FS.SyncDir.
	Sync() error
	// Lock takes an exclusive lock until Close, or fails at once with ErrLocked.
	Lock() error
	// Label returns what SetLabel stored, or nil. It is an extended attribute, which no listing shows.
	Label() ([]byte, error)
	// SetLabel does nothing where the directory cannot have one.
	SetLabel(label []byte) error
}

// Info describes a file or directory.
type Info struct {
	Size      int64
	ModTime   time.Time
	IsDir     bool
	Inode     uint64 // differs once the name has been given to another file
	Device    uint64
	Allocated int64 // the bytes of disk space that it holds
}

// DirEntry is one name in a directory.
type DirEntry struct {
	Name  string
	IsDir bool
}

// Space is a file system's capacity in bytes.
type Space struct {
	Total, Used, Available int64
}

// Percent returns the share in use as df and RocketMQ count it: rounded up, without blocks reserved for root.
func (s Space) Percent() int {
	usable := s.Used + s.Available
	if usable <= 0 {
		return 0
	}
	return int((s.Used*100 + usable - 1) / usable)
}
