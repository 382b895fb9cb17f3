package retention

import (
	"context"
	"errors"
	"slices"

	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// oldestLive returns an offset before which no message is live. It stops looking once it has one below enough.
func oldestLive(s *queuetable.State, enough layout.LogOffset) layout.LogOffset {
	oldest := s.End
	for q := range s.Queues() {
		if !q.Empty() {
			if oldest = min(oldest, q.Head); oldest < enough {
				break
			}
		}
	}
	return oldest
}

// freeDeadSegments removes the oldest segments while they hold no live message, even the one being written.
func (d *Deleter) freeDeadSegments() error {
	log := d.Files.Log
	allDead := func(s *queuetable.State) bool { return s.End > log.Base(s.End) && oldestLive(s, s.End) == s.End }
	if err := d.Appender.RollIf(allDead); err != nil {
		return vfs.IgnoreShortage(err)
	}
	var start layout.LogOffset
	d.Table.Read(func(s *queuetable.State) { start = log.Base(oldestLive(s, log.SegmentEnd(s.Start))) })
	return d.trimLog(start)
}

// trimLog deletes the log before a segment.
func (d *Deleter) trimLog(start layout.LogOffset) error {
	if was, _ := d.Table.Bounds(); start <= was {
		return nil
	}
	if err := d.SyncLog(); err != nil {
		return err
	}
	// A checkpoint before the log's start would be of no use after a crash.
	if err := d.Checkpointer.Cover(start); vfs.IgnoreShortage(err) != nil {
		return err
	}
	trims, err := d.planTrims(start)
	if err != nil {
		return err
	}
	var messages int64
	d.Table.Read(func(s *queuetable.State) {
		for _, trim := range trims {
			messages += lostBefore(new(s.ViewOf(trim.Queue)), trim.First)
		}
	})
	if messages > 0 {
		if err := d.Ledger.Save(messages); vfs.IgnoreShortage(err) != nil {
			return err
		}
	}
	if err := d.Catalog.Commit(d.Catalog.UpdateStore(func(row *catalog.Store) { row.Start = start })); err != nil {
		return err
	}
	return d.removeBefore(start, trims)
}

// FinishTrim completes a deletion of segments that is in the catalog, but that a crash may have cut short.
func (d *Deleter) FinishTrim(start layout.LogOffset) error {
	trims, err := d.planTrims(start)
	if err != nil {
		return err
	}
	return d.removeBefore(start, trims)
}

// queuesBefore returns those of the wanted queues that have messages before a log offset.
func (d *Deleter) queuesBefore(start layout.LogOffset, wanted func(*queuetable.Queue) bool) (views []queuetable.View) {
	d.Table.Read(func(s *queuetable.State) {
		for _, q := range s.SortedQueues() {
			if !q.Empty() && q.Head < start && wanted(q) {
				views = append(views, s.ViewOf(q))
			}
		}
	})
	return views
}

// planTrims plans a trim for each queue that has messages before a log offset.
func (d *Deleter) planTrims(start layout.LogOffset) ([]queuetable.Trim, error) {
	views := d.queuesBefore(start, func(*queuetable.Queue) bool { return true })
	trims := make([]queuetable.Trim, len(views))
	for i := range views {
		first, err := views[i].FirstFrom(start)
		if err == nil {
			trims[i], err = d.PlanTrim(context.Background(), &views[i], first)
		}
		if err != nil {
			return nil, err
		}
		trims[i].Head = max(trims[i].Head, start)
	}
	return trims, nil
}

// removeBefore hides the messages before a log offset. It then removes the segments,
// and after them the queue and Index files that point only into those.
func (d *Deleter) removeBefore(start layout.LogOffset, trims []queuetable.Trim) error {
	var emptied []queuetable.Queue
	d.Table.Delete(func(s *queuetable.State) {
		s.Start = start
		for _, trim := range trims {
			if trim.Apply(); trim.Queue.Empty() {
				emptied = append(emptied, *trim.Queue)
			}
		}
	})
	// Once the records are gone, only the catalog can tell a rebuild where these queues' offsets carry on.
	for _, q := range emptied {
		if err := d.Catalog.PutFloor(&q, q.Next, q.Last); vfs.IgnoreShortage(err) != nil {
			return err
		}
	}
	if err := d.Catalog.Commit(nil); err != nil {
		return err
	}
	segments := slices.DeleteFunc(d.Files.Log.Segments(), func(base layout.LogOffset) bool { return base >= start })
	for _, base := range segments {
		release := d.holdOpen(d.Files.Log.Path(base))
		err := d.Files.Log.Remove(base)
		if release(); err != nil {
			return err
		}
		d.Files.Logger.Info("removed the segment " + layout.FileName(int64(base)))
	}
	for _, trim := range trims {
		if err := d.RemoveQueueFiles(trim); err != nil {
			return err
		}
	}
	if len(segments) == 0 {
		return nil
	}
	d.Ledger.Swept(start)
	return errors.Join(d.removeIndexFiles(start), vfs.IgnoreShortage(d.Files.Freed.Prune(start, storedir.EndOfTime)), vfs.IgnoreShortage(d.PruneTopics(start)))
}

func (d *Deleter) removeIndexFiles(start layout.LogOffset) error {
	index := d.Files.Index
	if index == nil {
		return nil
	}
	for _, f := range index.Files() {
		if f.Header.LastOffset < start {
			defer d.holdOpen(index.Path(f.Name))()
		}
	}
	return d.Appender.Pause(func() error { return index.RemoveBefore(start) })
}

// holdOpen keeps open a large file that is about to be removed. The kernel can take a second to free it,
// which falls on whoever closes it last, and that must not happen under a lock that appends need.
func (d *Deleter) holdOpen(path string) (release func()) {
	f, err := d.Files.FS.Open(path, vfs.Read)
	if err != nil {
		return func() {} // the removal works without
	}
	return func() { _ = f.Close() }
}
