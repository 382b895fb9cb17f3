package fusefs

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A lock is a claim on a range of a file. The kernel gives a process one owner
// for its POSIX locks, and an open file another for its flock and OFD locks.
type lock struct {
	owner, handle uint64
	flock         bool   // flock and fcntl locks do not see each other
	kind          uint32 // F_RDLCK, F_WRLCK or F_UNLCK
	start, end    uint64 // both included
	pid           uint32
	flushed       time.Time // when its handle was last closed
}

func (l lock) overlaps(m lock) bool {
	return l.flock == m.flock && l.start <= m.end && m.start <= l.end
}

func (l lock) blocks(m lock) bool {
	return l.owner != m.owner && l.overlaps(m) && m.kind != syscall.F_UNLCK &&
		(l.kind == syscall.F_WRLCK || m.kind == syscall.F_WRLCK)
}

// lockTable holds the locks of all files, by st_ino.
type lockTable struct {
	stopping <-chan struct{}
	count    atomic.Int32 // len(files)

	mu    sync.Mutex
	files map[uint64]*lockedFile
}

type lockedFile struct {
	locks   []lock
	changed chan struct{} // closed when locks is replaced
}

// lockMode says what to do about a lock.
type lockMode uint8

const (
	lockTest lockMode = iota // only look for a conflict
	lockTry
	lockWait
)

// request returns 0, EINTR, or EAGAIN with the lock that is in the way.
func (t *lockTable) request(cancel <-chan struct{}, ino uint64, want lock, mode lockMode) (lock, syscall.Errno) {
	var giveUp <-chan time.Time
	for {
		holder, changed := t.attempt(ino, want, mode)
		if changed == nil {
			return lock{}, 0
		}
		interrupted := cancel
		if mode != lockWait {
			// The holder may have closed for the last time, with its RELEASE still on the way.
			grace := time.Until(holder.flushed.Add(releaseGrace))
			if grace <= 0 {
				return holder, syscall.EAGAIN
			}
			if giveUp == nil {
				giveUp = time.After(grace)
			}
			interrupted = nil
		}
		select {
		case <-changed:
		case <-giveUp:
			return holder, syscall.EAGAIN
		case <-interrupted:
			return holder, syscall.EINTR
		case <-t.stopping:
			return holder, syscall.ENOTCONN
		}
	}
}

// attempt returns a nil channel on success, and otherwise one that says when to try again.
func (t *lockTable) attempt(ino uint64, want lock, mode lockMode) (holder lock, changed <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	held := t.held(ino)
	i := slices.IndexFunc(held, func(l lock) bool { return l.blocks(want) })
	if i < 0 {
		if mode != lockTest {
			t.replace(ino, withLock(held, want))
		}
		return lock{}, nil
	}
	holder = held[i]
	if want.flock {
		// As in Linux, converting a flock lets go of it first, or two readers could wait for each other.
		t.drop(ino, func(l lock) bool { return l.flock && l.owner == want.owner })
	}
	return holder, t.files[ino].changed
}

// withLock returns the locks with the owner's part of a range set or cleared.
func withLock(held []lock, want lock) []lock {
	var locks []lock
	for _, l := range held {
		if l.owner != want.owner || !l.overlaps(want) {
			locks = append(locks, l)
			continue
		}
		if before := l; l.start < want.start {
			before.end = want.start - 1
			locks = append(locks, before)
		}
		if after := l; l.end > want.end {
			after.start = want.end + 1
			locks = append(locks, after)
		}
	}
	if want.kind != syscall.F_UNLCK {
		locks = append(locks, want)
	}
	return locks
}

// flush is any close of a file by a process, which ends that process's POSIX locks on it.
func (t *lockTable) flush(ino, handle, owner uint64) {
	if t.count.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(ino, func(l lock) bool { return !l.flock && l.owner == owner })
	held := t.held(ino)
	for i := range held {
		if held[i].handle == handle {
			held[i].flushed = time.Now()
		}
	}
}

// release ends the locks that were taken through a handle.
func (t *lockTable) release(ino, handle uint64) {
	if t.count.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(ino, func(l lock) bool { return l.handle == handle })
}

func (t *lockTable) held(ino uint64) []lock {
	if f := t.files[ino]; f != nil {
		return f.locks
	}
	return nil
}

func (t *lockTable) drop(ino uint64, ended func(lock) bool) {
	if held := t.held(ino); slices.ContainsFunc(held, ended) {
		t.replace(ino, slices.DeleteFunc(held, ended))
	}
}

func (t *lockTable) replace(ino uint64, locks []lock) {
	if f := t.files[ino]; f != nil {
		close(f.changed)
		delete(t.files, ino)
	}
	if len(locks) > 0 {
		if t.files == nil {
			t.files = map[uint64]*lockedFile{}
		}
		t.files[ino] = &lockedFile{locks, make(chan struct{})}
	}
	t.count.Store(int32(len(t.files)))
}
