package storedir

import (
	"errors"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/internal/vfs"
)

// Guard decides whether a store may still be written, by sorting the errors of writes into two kinds.
// A shortage (of space or descriptors) passes, so the step can be taken again. After any other
// error the disk's contents are unknown, and all writes stop.
type Guard struct {
	// Reserve holds back disk space, so that deleting and acknowledging work on a full disk.
	Reserve *vfs.Reserve
	// Spare is the disk for small writes that may use up the reserve.
	Spare vfs.FS

	dir           *Dir
	failure       atomic.Pointer[error]
	closed        atomic.Bool
	overcommitted atomic.Bool
}

// NewGuard returns a guard whose reserve is not yet filled.
func NewGuard(dir *Dir) *Guard {
	size := int64(4 << 20)
	if space, err := dir.FS.Space(dir.Root); err == nil {
		size = max(min(size, space.Total/16), 4<<10)
	}
	reserve := vfs.NewReserve(dir.FS, dir.Path(ReserveFile), size)
	return &Guard{Reserve: reserve, Spare: reserve.FS(), dir: dir}
}

// Fail stops all writes, and returns the error that they get from now on.
func (g *Guard) Fail(cause error) error {
	// The cause is quoted, not wrapped: freeing space would not cure a full disk at this point.
	failure := backend.Errorf(backend.ErrFailed, "writes have stopped after a disk error (%v); check the disk, then mount the store again", cause)
	if g.failure.CompareAndSwap(nil, &failure) {
		g.dir.Memo.Put(failureKey, cause.Error())
		g.dir.Logger.Error(failure.Error())
	}
	return g.Failure()
}

const failureKey = "failure"

// Recall stops all writes if an earlier process of the same mount had. Lines that its open files took may be lost,
// so their closes must not succeed.
func (g *Guard) Recall() {
	if cause := g.dir.Memo.Get(failureKey); cause != "" {
		_ = g.Fail(errors.New(cause)) // the writers will get it
	}
}

// FailUnlessShortage is Fail for a step that can be taken again once there is space, or a descriptor.
func (g *Guard) FailUnlessShortage(err error) error {
	if vfs.IsFull(err) {
		g.overcommitted.Store(true)
	}
	if err == nil || vfs.IsShortage(err) {
		return g.dir.ExplainFull(err)
	}
	return g.Fail(err)
}

// Failure returns why writes have stopped, or nil.
func (g *Guard) Failure() error {
	if failure := g.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Overcommitted reports whether the disk has refused a write for which space had been allocated.
func (g *Guard) Overcommitted() bool { return g.overcommitted.Load() }

// Writable returns why no new change may begin, or nil.
func (g *Guard) Writable() error {
	if g.closed.Load() {
		return backend.ErrClosed
	}
	return g.Failure()
}

// Close refuses new changes.
func (g *Guard) Close() { g.closed.Store(true) }
