// Package retention deletes messages, and the files that hold nothing else. Cleaner chooses the segments
// that have expired, Enforcer the messages that a topic's own policy lets go, and Deleter deletes them.
//
// Every deletion takes the same steps, so that a crash can neither undo it nor leave half of it: sync the log,
// record the deletion in the catalog, hide the messages in the table, and only then remove files.
package retention

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/bytemarks"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/sweep"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Deleter deletes messages of a queue, or the oldest segments of the log. It implements backend.Deleter.
type Deleter struct {
	Files        *storedir.Files
	Table        *queuetable.Table
	Guard        *storedir.Guard
	Catalog      *catalog.Catalog
	Reader       *reader.Reader
	Appender     *appender.Appender
	Checkpointer *checkpoint.Checkpointer
	Ledger       *sweep.Ledger
	SyncLog      func() error
	// Measure returns the lengths of messages that are to become a gap.
	Measure func(context.Context, backend.Queue, backend.Epoch, backend.Gap) (queuetable.Lengths, error)
	// PruneTopics drops the tombstones from before the log's start.
	PruneTopics func(start layout.LogOffset) error
	// Settle is the function of Capabilities.BeforeExpiry, if there is one.
	Settle atomic.Pointer[func() error]
}

func (d *Deleter) beforeExpiry() error {
	if settle := d.Settle.Load(); settle != nil {
		return (*settle)()
	}
	return nil
}

// Run runs one deletion at a time, and then frees the segments that it has left without a live message.
func (d *Deleter) Run(deletion func() error) error {
	return d.Checkpointer.Change(func() error {
		if err := deletion(); err != nil {
			return err
		}
		return d.freeDeadSegments()
	})
}

// Purge deletes all of a queue's messages.
func (d *Deleter) Purge(ctx context.Context, name backend.Queue) error {
	return d.Run(func() error { return d.trimQueue(ctx, name, math.MaxInt64) })
}

// DeleteTopic runs the deletion of a topic that has no messages. Its placeholders are swept after that.
func (d *Deleter) DeleteTopic(name string, deletion func() error) error {
	return d.Run(func() error {
		var views []queuetable.View
		d.Table.Read(func(s *queuetable.State) {
			for _, q := range cmp.Or(s.Topics[name], &queuetable.Topic{}).Queues {
				if q.Empty() && q.Next > 0 && q.Last.LogOffset >= s.Start {
					views = append(views, s.ViewOf(q))
				}
			}
		})
		var hints sweep.Hints
		for i, v := range views {
			hints.AddFront(&views[i], v.Next, v.Next)
		}
		if len(views) > 0 { // no count would show that the row was lost, so it is durable first
			d.Ledger.Add(&hints)
			if err := d.Catalog.Commit(d.Ledger.Save(0)); err != nil {
				return err
			}
		}
		if err := deletion(); err != nil {
			return err
		}
		return vfs.IgnoreShortage(d.Ledger.Save(0)) // to show that it knows of the tombstone
	})
}

// RemoveFile deletes the oldest segment or queue file. Any other is ErrNotOldest.
func (d *Deleter) RemoveFile(ctx context.Context, dir backend.Dir, name string) error {
	return d.Run(func() error {
		files, err := d.Reader.Files().List(dir)
		if err != nil {
			return err
		}
		switch i := slices.IndexFunc(files, func(f backend.FileInfo) bool { return f.Name == name }); {
		case i < 0:
			return backend.Errorf(backend.ErrNotFound, "there is no file %q", name)
		case dir.Kind == backend.IndexFile:
			return backend.Errorf(backend.ErrInvalid, "an Index file goes when the segments it points to have gone")
		case i > 0:
			return backend.Errorf(backend.ErrNotOldest, "files are deleted oldest first; remove %s before this one", files[0].Name)
		case dir.Kind == backend.QueueFile:
			return d.trimQueue(ctx, dir.Queue, layout.QueueOffset(files[0].To))
		}
		next := layout.LogOffset(files[0].To)
		if err := d.Appender.RollIf(func(s *queuetable.State) bool { return s.End < next }); err != nil {
			return err
		}
		if err := d.beforeExpiry(); err != nil {
			return err
		}
		return d.trimLog(next)
	})
}

// trimQueue deletes a queue's messages before an offset.
func (d *Deleter) trimQueue(ctx context.Context, name backend.Queue, first layout.QueueOffset) error {
	v, err := d.Table.View(name, 0)
	if err != nil {
		return err
	}
	if err := d.beforeExpiry(); err != nil {
		return err
	}
	return d.drop(ctx, []backend.Span{{Queue: name, To: min(first, v.Next)}})
}

// PlanTrim works out where a queue will stand once its messages before an offset are deleted, and any gap that follows.
func (d *Deleter) PlanTrim(ctx context.Context, v *queuetable.View, first layout.QueueOffset) (queuetable.Trim, error) {
	first = v.Gaps.Skip(first)
	trim := queuetable.Trim{Queue: v.Original, First: first, Head: v.LogEnd, FirstMark: v.Marks.Next}
	if first >= v.Next {
		return trim, nil
	}
	e, err := d.Reader.CheckedEntry(ctx, v, first)
	trim.Head = e.LogOffset
	_, trim.FirstMark = v.MarkFrom(first)
	return trim, err
}

// RemoveQueueFiles removes the files that a trim has left with nothing live. An empty queue
// keeps the file with its last entry, as a broker takes the next offset from that.
func (d *Deleter) RemoveQueueFiles(trim queuetable.Trim) error {
	q, keep := trim.Queue, trim.First
	var sizes queuetable.Sizes
	d.Table.Read(func(*queuetable.State) { sizes = q.Sizes })
	_, _, firstSize := q.SizeFiles.Search(sizes.Marks, sizes.End, sizes.End, func(m bytemarks.SizeMark) bool { return m.Offset >= trim.First })
	return d.Appender.Pause(func() error {
		d.Table.Update(func(*queuetable.State) { keep, q.Sizes.Marks.First = min(keep, q.Next-1), firstSize })
		return errors.Join(q.Entries.RemoveBefore(keep), q.MarkFiles.RemoveBefore(trim.FirstMark), q.SizeFiles.RemoveBefore(firstSize))
	})
}
