package loop

import (
	"runtime"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func TestSpinningStopsWhileOthersWantTheProcessor(t *testing.T) {
	const slice, gap, span = 3 * time.Millisecond, 50 * time.Microsecond, 20 * time.Second
	var s spinner
	var lost time.Duration
	now := time.Unix(1, 0)
	for end := now.Add(span); now.Before(end); now = now.Add(gap) {
		if s.budget(now) > 0 { // each yield hands a whole time slice to another program
			s.yielded(now, now.Add(slice))
			s.spun(true)
			now, lost = now.Add(slice), lost+slice
		}
	}
	if lost > span/200 {
		t.Errorf("requests waited %v of %v for the spinner to get its processor back", lost, span)
	}

	// Long after that, one slow yield costs only a short pause.
	now = now.Add(time.Minute)
	s.yielded(now, now.Add(slice))
	if spins := s.budget(now.Add(slice+minPause)) > 0; spins != (runtime.NumCPU() > 1) {
		t.Errorf("spins is %v on %d processors", spins, runtime.NumCPU())
	}
}

func TestCallersWhoPauseAreSeldomWaitedFor(t *testing.T) {
	var s spinner
	const requests = 10_000
	spins := 0
	for range requests {
		if s.budget(time.Unix(1, 0)) > 0 {
			s.spun(false)
			spins++
		}
	}
	if spins > requests/50 {
		t.Errorf("it spun in vain after %d of %d requests", spins, requests)
	}
}

func TestOnlyALoneCallersQuickRequestsKeepTheTurn(t *testing.T) {
	var h habit
	serve := func(opcode, pid uint32, took time.Duration, times int) (expected bool) {
		request := &fuse.InHeader{Opcode: opcode, Caller: fuse.Caller{Pid: pid}}
		for range times {
			expected = h.expectsQuick(request)
			h.served(request, took)
		}
		return expected
	}
	for i, step := range []struct {
		opcode, pid uint32
		took        time.Duration
		times       int
		want        bool
	}{
		{OpRead, 7, 0, habitLength, false},
		{OpRead, 7, 0, 1, true},
		{OpRelease, 0, time.Second, 1, false},
		{OpRead, 7, time.Second, 1, true},
		{OpRead, 7, 0, habitLength, false},
		{OpRead, 8, 0, 1, false},
		{OpRead, 7, 0, 1, false},
		{4096, 7, 0, 2 * habitLength, false},
	} {
		if got := serve(step.opcode, step.pid, step.took, step.times); got != step.want {
			t.Errorf("step %d: expected to be quick: %v", i, got)
		}
	}
}
