package periodic

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestALoopDozesOnlyWhileThereIsNothingToDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const every, span = 250 * time.Millisecond, time.Minute
		var activity Activity
		var steps, reports atomic.Int64
		var busy, failing atomic.Bool
		go Loop{Every: every, Activity: &activity, Busy: busy.Load}.Run(t.Context().Done(), func() error {
			if steps.Add(1); failing.Load() {
				return errors.New("failed")
			}
			return nil
		}, func(error) { reports.Add(1) })
		expect := func(what string, within time.Duration, want time.Duration) {
			t.Helper()
			synctest.Wait()
			steps.Store(0)
			time.Sleep(within)
			if synctest.Wait(); steps.Load() != int64(want) {
				t.Errorf("%s: %d steps in %v, want %d", what, steps.Load(), within, want)
			}
		}
		for range 2 {
			time.Sleep(dozeAfter + time.Second)
			expect("idle", span, span/dozeEvery)
			activity.Note()
			expect("straight after a note", every, 1)
			expect("after a note", dozeAfter-every, dozeAfter/every-1)
		}
		for what, state := range map[string]*atomic.Bool{"busy": &busy, "failing": &failing} {
			state.Store(true)
			time.Sleep(dozeEvery)
			expect(what, span, span/every)
			state.Store(false)
		}
		if reports.Load() != 1 {
			t.Errorf("one run of failures was reported %d times", reports.Load())
		}
	})
}
