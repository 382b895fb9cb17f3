package group

import (
	"io/fs"
	"testing"
	"time"

	"mqfs/fusefs/internal/steady"
)

func TestAClaimTimesOutIsDelayedAndRunsOut(t *testing.T) {
	now, wakes, steps := time.Unix(0, 0), 0, 0
	table := claimTable{
		policy: policy, clock: clock{func() time.Time { return now }, steady.Machine},
		wake: func(*queue, span) { wakes++ }, schedule: func() { steps++ }, unsaved: func(*queue) {},
	}
	q := &queue{queueRows: queueRows{table: noTable{}}}
	after := func(d time.Duration) {
		now = now.Add(d)
		table.expire()
	}
	for attempt := 1; attempt <= policy.MaxAttempts; attempt++ {
		if !q.isPending(5) || table.needsStep() || len(table.takeExhausted()) > 0 {
			t.Fatalf("the message is not simply pending before attempt %d", attempt)
		}
		must(t, q.putAttempts(5, row{Attempts: attempt}))
		c := table.add(q, 5)
		table.rename(c, "job")
		table.touch(c)
		after(policy.ClaimTimeout - 1)
		expectError(t, table.checkFree("job"), fs.ErrExist)
		after(policy.RetryDelay) // the delay counts from the deadline, not from when that is noticed
		if must(t, table.checkFree("job")); q.isPending(5) {
			t.Fatal("the message is pending before its delay is over")
		}
		after(1)
	}
	if dead := table.takeExhausted(); len(dead) != 1 || !dead[0].live() || q.isPending(5) || table.needsStep() {
		t.Errorf("%d claims have run out", len(dead))
	}
	if wakes != 2*(policy.MaxAttempts-1) || steps != policy.MaxAttempts {
		t.Errorf("%d wakes and %d requests for a step", wakes, steps)
	}
}

func TestAPausedClaimDoesNotTimeOut(t *testing.T) {
	now := time.Unix(0, 0)
	table := claimTable{policy: policy, clock: clock{now: func() time.Time { return now }}, schedule: func() {}}
	c := table.add(&queue{}, 0)
	table.rename(c, "job")
	table.touch(c)
	c.pause()
	now = now.Add(time.Hour)
	if table.expire(); table.named["job"] != c {
		t.Error("the claim has ended")
	}
}
