package loop

import (
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxKept is how long a request that was expected to be quick can hold up the next.
const maxKept = time.Millisecond

// A turn is the right to read the next request. Only one goroutine has it, so requests are seen in the kernel's order.
// Idle goroutines sleep in epoll, which wakes one of them if a request is waiting and nobody has the turn.
type turn struct {
	// poller watches stop, and the device through relay. The device does not say which event it has,
	// so each request would wake a thread even with its watch turned off. An epoll descriptor does say.
	poller, relay, stop int

	held     sync.Mutex
	watchdog *watchdog // nil once it has gone off
}

// A watchdog passes the turn on for a goroutine that has kept it too long.
type watchdog struct {
	timer  *time.Timer
	passed chan struct{}
}

func newTurn(device int) (t *turn, err error) {
	t = new(turn)
	var errs [3]error
	t.poller, errs[0] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	t.relay, errs[1] = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	t.stop, errs[2] = unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err = errors.Join(errs[:]...); err == nil {
		err = errors.Join(unix.SetNonblock(device, true), watch(t.relay, unix.EPOLL_CTL_ADD, device, unix.EPOLLIN),
			watch(t.poller, unix.EPOLL_CTL_ADD, t.relay, unix.EPOLLIN|unix.EPOLLONESHOT), watch(t.poller, unix.EPOLL_CTL_ADD, t.stop, unix.EPOLLIN))
	}
	if err != nil {
		t.close()
	}
	return t, err
}

func watch(poller, op, fd int, events uint32) error {
	return unix.EpollCtl(poller, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

// await takes the turn once a request is waiting. It returns false after end.
func (t *turn) await() bool {
	for events := [1]unix.EpollEvent{}; ; {
		switch n, err := unix.EpollWait(t.poller, events[:], -1); {
		case err != nil && err != unix.EINTR, n == 1 && int(events[0].Fd) == t.stop:
			return false
		case n == 1 && t.held.TryLock(): // otherwise whoever has it will pass it on
			return true
		}
	}
}

// take takes the turn if it is free.
func (t *turn) take() bool {
	if !t.held.TryLock() {
		return false
	}
	_ = watch(t.poller, unix.EPOLL_CTL_MOD, t.relay, unix.EPOLLONESHOT) // changing a watch needs no memory
	return true
}

func (t *turn) pass() {
	t.held.Unlock()
	_ = watch(t.poller, unix.EPOLL_CTL_MOD, t.relay, unix.EPOLLIN|unix.EPOLLONESHOT) // as above
}

// keepDuring runs work, and reports whether the caller still has the turn. That saves the system calls of pass and take.
func (t *turn) keepDuring(work func()) (kept bool) {
	if t.watchdog == nil {
		passed := make(chan struct{})
		t.watchdog = &watchdog{passed: passed}
		t.watchdog.timer = time.AfterFunc(math.MaxInt64, func() {
			t.watchdog = nil
			t.pass()
			close(passed)
		})
	}
	w := t.watchdog
	w.timer.Reset(maxKept)
	work()
	if kept = w.timer.Stop(); !kept {
		<-w.passed
	}
	return kept
}

func (t *turn) end() {
	_, _ = unix.Write(t.stop, bytesOf(new(uint64(1)))) // an eventfd has room for that
}

func (t *turn) close() { _, _, _ = unix.Close(t.poller), unix.Close(t.relay), unix.Close(t.stop) }
