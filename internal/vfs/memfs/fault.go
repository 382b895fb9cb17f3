package memfs

import (
	"io/fs"
	"path/filepath"

	"mqfs/internal/vfs"
)

// Kind names a method of vfs.FS or vfs.File.
type Kind string

// The kinds of call.
const (
	OpOpen     Kind = "open"
	OpCreate   Kind = "create" // Open with vfs.Create
	OpOpenDir  Kind = "opendir"
	OpStat     Kind = "stat"
	OpReadDir  Kind = "readdir"
	OpMkdir    Kind = "mkdir"
	OpRemove   Kind = "remove"
	OpRename   Kind = "rename" // Path is the new name
	OpSyncDir  Kind = "syncdir"
	OpSyncAll  Kind = "syncall"
	OpSpace    Kind = "space"
	OpLock     Kind = "lock"
	OpLocked   Kind = "locked"
	OpRead     Kind = "read"
	OpWrite    Kind = "write"
	OpClose    Kind = "close" // closes the file even if it fails
	OpSize     Kind = "size"
	OpTruncate Kind = "truncate"
	OpAllocate Kind = "allocate"
	OpPunch    Kind = "punch"
	OpSync     Kind = "sync"
	OpNextData Kind = "nextdata"
)

// Op is a call that is about to run.
type Op struct {
	Kind           Kind
	Path           string // for an open file, the name by which it was opened
	N              int    // counts calls from 1, since SetFault
	Offset, Length int64  // of a read, write, allocation or hole
	Held           bool   // the directory to sync is open already
}

// Mutates reports whether the call can change what a crash leaves. A test that crashes at each call may skip the others.
func (op Op) Mutates() bool {
	switch op.Kind {
	case OpCreate, OpMkdir, OpRemove, OpRename, OpSyncDir, OpSyncAll, OpLock, OpWrite, OpTruncate, OpAllocate, OpPunch, OpSync:
		return true
	}
	return false
}

// Opens reports whether the call takes a descriptor on a real disk.
func (op Op) Opens() bool {
	switch op.Kind {
	case OpOpen, OpCreate, OpOpenDir, OpReadDir, OpSyncDir, OpSyncAll, OpLock, OpLocked:
		return !op.Held
	}
	return false
}

// ShortWrite, returned by a fault hook, lets a write store its first N bytes before it fails with Err.
type ShortWrite struct {
	N   int
	Err error
}

func (s ShortWrite) Error() string { return s.Err.Error() }
func (s ShortWrite) Unwrap() error { return s.Err }

type faultHook struct {
	fn    func(Op) error
	calls int // guarded by FS.mu
}

// SetFault has fn called before every call, which fails with fn's error if there is one; nil removes it.
// fn runs in the caller's goroutine with no lock held, so it may block or call Crash or Kill,
// and it must be safe for concurrent use if the disk's users are concurrent.
func (m *FS) SetFault(fn func(op Op) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = faultHook{fn: fn}
}

// run consults the hook, then does the work under the lock. The work is given the hook's error.
func (m *FS) run(op Op, work func(fault error) error) error {
	m.mu.Lock()
	m.hook.calls++
	op.N, op.Path = m.hook.calls, filepath.Clean(op.Path)
	hook := m.hook.fn
	m.mu.Unlock()
	var fault error
	if hook != nil {
		fault = hook(op)
	}
	if vfs.IsOutOfDescriptors(fault) { // the call never began
		return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: fault}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := work(fault); err != nil {
		return &fs.PathError{Op: string(op.Kind), Path: op.Path, Err: err}
	}
	return nil
}

// do is run for a call on which a fault has no effect but to fail it.
func (m *FS) do(op Op, work func() error) error {
	return m.run(op, func(fault error) error {
		if fault != nil {
			return fault
		}
		return work()
	})
}
