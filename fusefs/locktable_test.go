package fusefs

import (
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

const someInode = 7

func posixLock(owner uint64, kind uint32, start, end uint64) lock {
	return lock{owner: owner, handle: owner, kind: kind, start: start, end: end}
}

func fileLock(owner uint64, kind uint32) lock {
	l := posixLock(owner, kind, 0, math.MaxInt64)
	l.flock = true
	return l
}

func mustGet(t *testing.T, table *lockTable, l lock, want syscall.Errno) {
	t.Helper()
	if _, got := table.request(nil, someInode, l, lockTry); got != want {
		t.Fatalf("lock %+v: errno %d, want %d", l, got, want)
	}
}

// waitFor asks for a lock in the background, and returns once that request has been answered or is blocked.
func waitFor(table *lockTable, cancel <-chan struct{}, l lock, mode lockMode) <-chan syscall.Errno {
	answer := make(chan syscall.Errno, 1)
	go func() {
		_, errno := table.request(cancel, someInode, l, mode)
		answer <- errno
	}()
	synctest.Wait()
	return answer
}

func TestRangeLocksAgreeWithAByteModel(t *testing.T) {
	const owners, size = 3, 8
	rapid.Check(t, func(t *rapid.T) {
		var table lockTable
		var model [owners][size]uint32 // 0, or 1 + the kind held
		for range 40 {
			owner := rapid.Uint64Range(0, owners-1).Draw(t, "owner")
			kind := rapid.SampledFrom([]uint32{syscall.F_RDLCK, syscall.F_WRLCK, syscall.F_UNLCK}).Draw(t, "kind")
			start := rapid.Uint64Range(0, size-1).Draw(t, "start")
			end := rapid.Uint64Range(start, size-1).Draw(t, "end")

			var want syscall.Errno
			for other := range model {
				for _, held := range model[other][start : end+1] {
					exclusive := held == 1+syscall.F_WRLCK || kind == syscall.F_WRLCK
					if uint64(other) != owner && held != 0 && kind != syscall.F_UNLCK && exclusive {
						want = syscall.EAGAIN
					}
				}
			}
			for _, mode := range []lockMode{lockTest, lockTry} {
				if _, got := table.request(nil, someInode, posixLock(owner, kind, start, end), mode); got != want {
					t.Fatalf("mode %d: errno %d, want %d", mode, got, want)
				}
			}
			for i := start; i <= end && want == 0; i++ {
				if model[owner][i] = 1 + kind; kind == syscall.F_UNLCK {
					model[owner][i] = 0
				}
			}
		}
		for owner := range uint64(owners) {
			table.release(someInode, owner)
		}
		if len(table.files) != 0 || table.count.Load() != 0 {
			t.Fatalf("locks outlived their handles: %v", table.files)
		}
	})
}

func TestCloseEndsPOSIXLocksAndReleaseEndsFlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table lockTable
		mustGet(t, &table, fileLock(1, syscall.F_WRLCK), 0)
		mustGet(t, &table, posixLock(2, syscall.F_WRLCK, 0, 9), 0)
		table.flush(someInode, 1, 2)
		mustGet(t, &table, posixLock(3, syscall.F_WRLCK, 0, 9), 0)
		mustGet(t, &table, fileLock(4, syscall.F_RDLCK), syscall.EAGAIN)
		table.release(someInode, 1)
		mustGet(t, &table, fileLock(4, syscall.F_RDLCK), 0)
	})
}

func TestTryWaitsOnlyForAHolderThatJustClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table lockTable
		start := time.Now()
		mustGet(t, &table, fileLock(1, syscall.F_WRLCK), 0)
		mustGet(t, &table, fileLock(2, syscall.F_WRLCK), syscall.EAGAIN)
		if waited := time.Since(start); waited != 0 {
			t.Fatalf("waited %v for a holder that is still open", waited)
		}
		table.flush(someInode, 1, 99)
		answer := waitFor(&table, nil, fileLock(2, syscall.F_WRLCK), lockTry)
		table.release(someInode, 1)
		if errno := <-answer; errno != 0 {
			t.Fatalf("errno %d after the holder's release", errno)
		}
	})
}

func TestWaitingForALockEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopping, cancel := make(chan struct{}), make(chan struct{})
		table := lockTable{stopping: stopping}
		mustGet(t, &table, fileLock(1, syscall.F_WRLCK), 0)
		interrupted := waitFor(&table, cancel, fileLock(2, syscall.F_WRLCK), lockWait)
		stopped := waitFor(&table, nil, fileLock(3, syscall.F_WRLCK), lockWait)
		close(cancel)
		if errno := <-interrupted; errno != syscall.EINTR {
			t.Errorf("interrupted: errno %d", errno)
		}
		close(stopping)
		if errno := <-stopped; errno != syscall.ENOTCONN {
			t.Errorf("stopped: errno %d", errno)
		}
	})
}

func TestTwoReadersCanBothUpgradeAFlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table lockTable
		mustGet(t, &table, fileLock(1, syscall.F_RDLCK), 0)
		mustGet(t, &table, fileLock(2, syscall.F_RDLCK), 0)
		first := waitFor(&table, nil, fileLock(1, syscall.F_WRLCK), lockWait)
		mustGet(t, &table, fileLock(2, syscall.F_WRLCK), 0)
		mustGet(t, &table, fileLock(2, syscall.F_UNLCK), 0)
		if errno := <-first; errno != 0 {
			t.Fatalf("errno %d", errno)
		}
	})
}
