package fusefs

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestReadersWait(t *testing.T) {
	const tick = releaseGrace / 10
	own := &node{}
	for _, test := range []struct {
		name   string
		except *node
		then   func(c *closings, h *handle) // runs a tick after the flush
		want   time.Duration
	}{
		{"until the release", nil, (*closings).clear, tick},
		{"no longer than the grace", nil, func(*closings, *handle) {}, releaseGrace},
		{"not for a later flush", nil, (*closings).flushed, releaseGrace},
		{"not for their own node", own, func(*closings, *handle) {}, 0},
		{"to the end of a slow release", nil, func(c *closings, h *handle) {
			c.releasing(h)
			time.Sleep(time.Minute)
			c.clear(h)
		}, tick + time.Minute},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var c closings
				h := &handle{node: own}
				start := time.Now()
				c.flushed(h)
				time.AfterFunc(tick, func() { test.then(&c, h) })
				c.await(test.except)
				if waited := time.Since(start); waited != test.want {
					t.Errorf("waited %v, want %v", waited, test.want)
				}
				time.Sleep(time.Hour)
				c.await(nil)
				if c.count.Load() != 0 {
					t.Error("an old close still slows requests down")
				}
			})
		})
	}
}
