package fusefs

import "time"

// A loop of echo opens append for every line, and an exclusive file costs each open a
// lookup or two. Writers lose nothing by sharing an inode unless they sync in write or fsync.
// So while a name is closed over and over by writers that do neither, the kernel may keep it for a moment.
const (
	turnoverCache  = 10 * time.Millisecond
	turnoverStreak = 16
)

// turnover follows the closes of a directory's append.
type turnover struct {
	streak int // of closes that each came within turnoverCache of the last
	last   time.Time
}

func (t *turnover) closed(now time.Time, synced bool) {
	if synced || now.Sub(t.last) > turnoverCache {
		t.streak = 0
	} else {
		t.streak++
	}
	t.last = now
}

// cache returns how long the kernel may keep the name.
func (t *turnover) cache(now time.Time) time.Duration {
	if t.streak < turnoverStreak || now.Sub(t.last) > turnoverCache {
		return 0
	}
	return turnoverCache
}

// isSink reports whether a row only takes writes, so that its opens have no content to keep apart.
func (r *row) isSink() bool { return r.exclusive && r.write != nil && r.read == nil && !r.inbox }

// sinkClosed notes the release of a sink.
func (t *nodeTable) sinkClosed(n *node, synced bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if dir := t.byID[n.parent]; dir != nil {
		dir.turnover.closed(time.Now(), synced)
	}
}

// entryCache returns how long the kernel may keep a name of that row in a directory.
func (t *nodeTable) entryCache(dir *node, r *row) time.Duration {
	if !r.isSink() {
		return r.cache
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return dir.turnover.cache(time.Now())
}
