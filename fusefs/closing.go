package fusefs

import (
	"sync"
	"sync/atomic"
	"time"
)

// releaseGrace is how long after a close its RELEASE is expected. If none
// comes, another descriptor still has the file open.
const releaseGrace = 100 * time.Millisecond

// closings lets a request wait for writers that may just have closed for the
// last time. What they left unfinished is published at RELEASE, which the kernel
// sends after close has returned, so the next command could otherwise miss it.
type closings struct {
	count atomic.Int32 // len(pending)

	mu      sync.Mutex
	pending map[*handle]*closing
}

type closing struct {
	of   *handle
	done chan struct{}

	// Guarded by mu.
	deadline  time.Time
	releasing bool
}

// flushed notes a close that left something to publish.
func (c *closings) flushed(h *handle) { c.note(h, false) }

// releasing notes that publication has begun. Waiters now stay until it ends.
func (c *closings) releasing(h *handle) { c.note(h, true) }

func (c *closings) note(h *handle, releasing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pending[h]
	if p == nil {
		if c.pending == nil {
			c.pending = map[*handle]*closing{}
		}
		p = &closing{of: h, done: make(chan struct{})}
		c.pending[h] = p
		c.count.Add(1)
	}
	p.deadline, p.releasing = time.Now().Add(releaseGrace), releasing
}

// clear ends the wait for a handle: it has been released, or has written again and so is still open.
func (c *closings) clear(h *handle) {
	if c.count.Load() == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drop(h)
}

func (c *closings) drop(h *handle) {
	if p := c.pending[h]; p != nil {
		close(p.done)
		delete(c.pending, h)
		c.count.Add(-1)
	}
}

// await waits for the closes that came before it, other than those of the node except.
// Whether a file in an inbox has something to publish is asked now, since a rename may have let it go.
func (c *closings) await(except *node) {
	c.awaitThose(func(h *handle) bool { return h.node != except && (h.dropped == nil || h.dropped.Unfinished()) })
}

// awaitLeaving waits for the closes that take a file out of an inbox's listing, be it empty or not.
func (c *closings) awaitLeaving() {
	c.awaitThose(func(h *handle) bool { return h.dropped != nil && h.dropped.Leaving() })
}

func (c *closings) awaitThose(matters func(*handle) bool) {
	if c.count.Load() == 0 {
		return
	}
	for p, deadline := range c.before(matters) {
		timer := time.NewTimer(time.Until(deadline))
		select {
		case <-p.done:
		case <-timer.C:
			if c.overdue(p) {
				<-p.done
			}
		}
		timer.Stop()
	}
}

func (c *closings) before(matters func(*handle) bool) map[*closing]time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	deadlines := make(map[*closing]time.Time, len(c.pending))
	for h, p := range c.pending {
		if matters(h) {
			deadlines[p] = p.deadline
		} else if !p.releasing && time.Now().After(p.deadline) {
			c.drop(h)
		}
	}
	return deadlines
}

// overdue reports whether a close is being released after all, and otherwise spares later requests from looking at it.
func (c *closings) overdue(p *closing) (releasing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !p.releasing && c.pending[p.of] == p && !time.Now().Before(p.deadline) {
		c.drop(p.of)
	}
	return p.releasing
}
