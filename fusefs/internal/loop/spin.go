package loop

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxSpin is how long to look for a caller's next request before sleeping. Waking a processor can take longer than serving.
	maxSpin = 100 * time.Microsecond
	// maxRest is the most requests that go without spinning, after it has been in vain.
	maxRest = 64

	// A yield that lasts this long has given the processor to other work. A sleeper would have got it back at once.
	longYield = 500 * time.Microsecond
	// The spinning then pauses, and for longer each time that it meets such work again within soonAgain.
	minPause  = 4 * time.Millisecond
	maxPause  = 2 * time.Second
	soonAgain = 10 * time.Millisecond
)

// A spinner decides whether to look for the next request or to sleep. It
// spins only for callers who come back at once, and only on a spare processor.
type spinner struct {
	rest, nextRest int
	pause          time.Duration
	pausedUntil    time.Time
}

// budget returns how long to look for the next request.
func (s *spinner) budget(now time.Time) time.Duration {
	if s.rest > 0 || runtime.NumCPU() == 1 || now.Before(s.pausedUntil) {
		s.rest--
		return 0
	}
	return maxSpin
}

// spun takes the result of a spin.
func (s *spinner) spun(found bool) {
	if found {
		s.nextRest /= 2
	} else {
		s.rest, s.nextRest = s.nextRest, min(2*s.nextRest+1, maxRest)
	}
}

// yield lets others run, as the caller may be waiting for this processor. It takes the time, and returns the new one.
func (s *spinner) yield(before time.Time) time.Time {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	after := time.Now()
	s.yielded(before, after)
	return after
}

func (s *spinner) yielded(before, after time.Time) {
	if after.Sub(before) < longYield {
		return
	}
	if before.Sub(s.pausedUntil) > soonAgain {
		s.pause = 0
	}
	s.pause = min(max(4*s.pause, minPause), maxPause)
	s.pausedUntil = after.Add(s.pause)
}
