// Package checkpoint makes the queues and the Index durable now and then, and saves their positions,
// so that a start after a crash replays only the log since. Appends go on meanwhile.
package checkpoint

import (
	"errors"
	"sync"
	"sync/atomic"

	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// A start replays the log since the last checkpoint, so a bulk write gets one every minSpacing bytes.
// The gap grows, up to maxSpacing, if checkpoints would take a large share of the disk's time.
const (
	minSpacing = 32 << 20
	maxSpacing = 256 << 20
	logPerCost = 6
)

// Checkpointer takes checkpoints. A shortage only puts one off.
type Checkpointer struct {
	Files *storedir.Files
	Table *queuetable.Table
	Guard *storedir.Guard
	// Flushed calls look at a moment when the files hold all that the table shows.
	Flushed func(look func(*queuetable.State)) error
	SyncLog func() error

	cost atomic.Int64 // about how many bytes the last checkpoint wrote that the next may write again

	mu        sync.Mutex
	taken     bool
	position  layout.LogOffset
	deletions uint64
	resized   uint64
	times     layout.Checkpoint
	index     layout.IndexHeader // of the newest file
}

// Spacing returns how much new log calls for the next checkpoint.
func (c *Checkpointer) Spacing() layout.LogOffset {
	return layout.LogOffset(min(max(logPerCost*c.cost.Load(), minSpacing), maxSpacing))
}

// Take takes a checkpoint, unless nothing has changed since the last.
func (c *Checkpointer) Take() error { return c.Exclusive(c.take) }

// Exclusive runs do while no checkpoint is being taken, and no other call of Exclusive runs.
// Deletions need that, as they remove files that a checkpoint would write.
func (c *Checkpointer) Exclusive(do func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return do()
}

// Change is Exclusive for work that changes the store. It refuses if the store has failed, or has been closed by then.
func (c *Checkpointer) Change(do func() error) error {
	return c.Exclusive(func() error {
		if err := c.Guard.Writable(); err != nil {
			return err
		}
		return do()
	})
}

// Position returns where the last checkpoint stands in the log. It may be called only within Exclusive.
func (c *Checkpointer) Position() layout.LogOffset { return c.position }

// Cover takes a checkpoint if the last one lies before an offset. It may be called only within Exclusive.
func (c *Checkpointer) Cover(at layout.LogOffset) error {
	if c.position >= at {
		return nil
	}
	return c.take()
}

// Renew takes a checkpoint after a change that the table does not show. It may be called only within Exclusive.
func (c *Checkpointer) Renew() error {
	c.taken = false
	return c.take()
}

func (c *Checkpointer) take() error {
	if err := c.Guard.Failure(); err != nil {
		return err
	}
	// On an overcommitted disk, writing out new entries would use up the space that deleting needs.
	if _, end := c.Table.Bounds(); end != c.position && c.Guard.Overcommitted() {
		if err := c.Guard.Reserve.Fill(); err != nil {
			return err
		}
	}
	deletions := c.Table.Deletions()
	var saved *Saved
	var resized uint64
	err := c.Flushed(func(s *queuetable.State) {
		if resized = s.Resized; !c.taken || c.position != s.End || c.deletions != deletions || c.resized != resized {
			saved = c.snapshot(s)
		}
	})
	if saved == nil {
		return err
	}
	if err := c.persist(saved); err != nil {
		return err
	}
	c.estimateCost(saved)
	c.taken, c.position, c.deletions, c.resized = true, saved.Position, deletions, resized
	return nil
}

func (c *Checkpointer) snapshot(s *queuetable.State) *Saved {
	saved := &Saved{header: header{Position: s.End, LastStored: s.LastStored, IndexOn: c.Files.Index != nil}}
	if saved.IndexOn {
		saved.Index = c.Files.Index.Files()
	}
	for q := range s.Queues() {
		if q.Next > 0 {
			saved.queues = append(saved.queues, savedQueue{q.Topic.Epoch, q.ID, q.Position})
		}
		if q.Sizes.End.Offset > 0 {
			saved.sizes = append(saved.sizes, savedSizes{q.Topic.Epoch, q.ID, q.Sizes})
		}
	}
	return saved
}

// persist makes each kind of file durable after those that it points into.
func (c *Checkpointer) persist(saved *Saved) error {
	if err := c.SyncLog(); err != nil {
		return err
	}
	if err := c.Files.QueuePool.Sync(); err != nil {
		return c.Guard.FailUnlessShortage(err)
	}
	// A broker deletes an Index file that is newer than its checkpoint file says, so that time goes first.
	c.times.Index = saved.LastStored
	if err := c.saveTimes(false); err != nil {
		return err
	}
	if n := len(saved.Index); n > 0 {
		if err := c.Files.Index.Persist(saved.Index[n-1]); err != nil {
			return c.Guard.FailUnlessShortage(err)
		}
	}
	c.times.Log, c.times.Queues = saved.LastStored, saved.LastStored
	if err := c.saveTimes(true); err != nil {
		return err
	}
	return vfs.ReplaceFile(c.Guard.Spare, c.Files.Path(storedir.StateFile), saved.encode())
}

// saveTimes writes RocketMQ's checkpoint file, for a broker. mqfs does not recover by it, as clocks can step.
func (c *Checkpointer) saveTimes(sync bool) error {
	f, err := c.Guard.Spare.Open(c.Files.Path(storedir.CheckpointFile), vfs.Create)
	if err != nil {
		return err
	}
	whole := c.times.Append(nil)
	size, err := f.Size()
	if err == nil && size < int64(len(whole)) {
		err = f.Truncate(int64(len(whole)))
	}
	if err == nil { // a 5.x broker keeps more after the times
		_, err = f.WriteAt(whole[:layout.CheckpointTimesSize], 0)
	}
	if err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// estimateCost counts a page for each queue that has grown, and a page of slots for each new key.
func (c *Checkpointer) estimateCost(saved *Saved) {
	const page = 4 << 10
	cost := int64((len(saved.queues) + len(saved.sizes)) * queueRowSize)
	for _, q := range saved.queues {
		if q.Position.Last.LogOffset >= c.position {
			cost += page
		}
	}
	if n := len(saved.Index); n > 0 {
		newest := saved.Index[n-1].Header
		keys := newest.Next
		if newest.FirstOffset == c.index.FirstOffset {
			keys -= c.index.Next
		}
		cost += min(int64(keys)*page, int64(c.Files.Index.Shape().Slots)*layout.IndexSlotSize)
		c.index = newest
	}
	c.cost.Store(cost)
}
