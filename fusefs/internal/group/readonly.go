package group

import (
	"context"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/internal/journal"
	"mqfs/internal/vfs"
)

// readOnly is the committer of a store that another process writes. Its subscriptions are snapshots of that
// writer's offsets and journal. They never become due, so the steps of local find nothing to save.
type readOnly struct {
	local

	mu      sync.Mutex
	cleared time.Time // when the registry was last emptied
	checked time.Time // when the journal's file was last looked at
	file    vfs.Info
	stable  bool // the file was read so long after its last change that the next will give it another time
	rows    map[subID][]row
}

func (c *readOnly) load(ctx context.Context, id subID) (*Subscription, error) {
	rows := slices.Clone(c.writersRows(id))
	read := func() (stored, error) { return c.subs.read(ctx, id) }
	return c.subs.load(id, read, func(sub *Subscription, _ func() error) error {
		p := sub.progress
		sub.permit = snapshot{localPermit{c.backend, p, &c.saveMu}, p.now()}
		for i := range rows {
			rows[i].Epoch = p.epoch // only the writer knows the epochs that it wrote
			if rows[i].Letters.Epoch != 0 {
				rows[i].Letters.Epoch = anyEpoch
			}
		}
		p.clampOffsets()
		return p.applyRows(rows)
	})
}

func (c *readOnly) hasGroup(ctx context.Context, group string) error {
	_, err := c.backend.GroupTopics(ctx, group)
	return err
}

// writersRows returns what the writer's journal has of a subscription.
// If that cannot be read it returns none: the offsets alone only show some acknowledged messages as pending.
func (c *readOnly) writersRows(id subID) []row {
	c.mu.Lock()
	defer c.mu.Unlock()
	o, now := &c.subs.options, c.subs.options.Now()
	// Nobody announces deletions, so old snapshots are freed now and then. Their next use would replace them anyway.
	if now.Sub(c.cleared).Abs() > time.Minute {
		c.cleared = now
		c.subs.clear()
	}
	if o.Dir != "" && !fresh(c.checked, now) {
		c.checked = now
		file, err := o.FS.Stat(o.journalPath())
		if err != nil {
			c.rows, c.stable = nil, false
		} else if file != c.file || !c.stable {
			rows, _, err := journal.Load[row](o.FS, o.journalPath())
			c.file, c.rows = file, bySubscription(rows)
			c.stable = err == nil && now.Sub(file.ModTime) > time.Second
		}
	}
	return c.rows[id]
}

// A snapshot is the permit of a read-only subscription, which is replaced once it is no longer fresh.
type snapshot struct {
	localPermit
	taken time.Time
}

func (s snapshot) refresh(ctx context.Context) error {
	if !fresh(s.taken, s.progress.now()) {
		return backend.ErrNotFound
	}
	return s.localPermit.refresh(ctx)
}

// end leaves the snapshot usable, as a call may still be working on it.
func (snapshot) end(context.Context) error { return nil }
