package recovery

import (
	"context"
	"errors"
	"maps"
	"slices"

	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/topics"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// finishLog cuts what follows the last sound record, and makes the rest durable.
// recordsEnd says where the last record of each segment ends.
func (r *recovery) finishLog(recordsEnd map[layout.LogOffset]layout.LogOffset) error {
	log, end := r.Files.Log, r.state.End
	copied, err := CopyOut(r.Files, r.Guard.Spare, storedir.CutDir, end, storedir.EndOfTime)
	if err != nil {
		return err
	} else if copied != "" {
		r.Files.Note("cut a torn tail at log offset %d, which had not been synced; a copy is in %s", end, copied)
	}
	if err := log.Truncate(end, copied == ""); err != nil {
		return err
	}
	// The kernel may hold pages that it failed to write and now takes for clean, so the unsynced part is written again.
	for at := max(r.Inventory.Synced, r.state.Start); r.Inventory.Unclean && at < end; at = log.SegmentEnd(at) {
		if err := log.Rewrite(at, min(max(at, recordsEnd[log.Base(at)])+layout.PrefixSize, log.SegmentEnd(at), end)); err != nil {
			return err
		}
	}
	return r.StartSyncs()
}

// finishTopics records in the catalog what recovery has learnt of topics, and removes the files of deleted ones.
func (r *recovery) finishTopics() error {
	end := r.state.End
	if row := r.Inventory.Catalog.Store; row != nil {
		r.state.PastLosses = row.Losses
	}
	for _, name := range slices.Sorted(maps.Keys(r.state.Topics)) {
		t := r.state.Topics[name]
		t.Since = min(t.Since, end)
		if err := r.Catalog.UpdateTopic(name, func(row *catalog.Topic) {
			row.Epoch, row.Since, row.Queues, row.Policy = t.Epoch, t.Since, len(t.Queues), t.Policy
		}); err != nil {
			return err
		}
	}
	deleted := slices.Sorted(maps.Keys(r.tombstones))
	for _, name := range deleted {
		if err := r.Catalog.UpdateTopic(name, func(row *catalog.Topic) { *row = row.Tombstone(min(r.tombstones[name], end)) }); err != nil {
			return err
		}
	}
	if err := r.Catalog.Commit(nil); err != nil {
		return err
	}
	for _, name := range deleted {
		if err := topics.RemoveFiles(r.Files, name); err != nil {
			return err
		}
	}
	return nil
}

// finishQueues ends each queue's files where the queue ends, and finishes the deletions of its messages.
func (r *recovery) finishQueues(before positions) error {
	for _, q := range r.state.SortedQueues() {
		floor, p := r.Inventory.Catalog.Floor(q), before[q]
		allExpired := p.Last.LogOffset < r.state.Start && p.Last.LogOffset >= q.Topic.Since
		if q.Empty() && p.Next > max(q.Next, floor.Offset) && allExpired { // only its files knew its next offset
			q.First, q.Next, q.Last, q.TextStart = p.Next, p.Next, p.Last, q.TextEnd
		}
		if err := r.applyFloor(q, floor); err != nil {
			return err
		}
		if err := r.keepLastEntry(q); err != nil {
			return err
		}
		if q.Empty() && q.Next > floor.Offset {
			if err := r.Catalog.PutFloor(q, q.Next, q.Last); vfs.IgnoreShortage(err) != nil {
				return err
			}
		}
	}
	return errors.Join(r.Deleter.FinishTrim(r.state.Start), vfs.IgnoreShortage(r.Files.Freed.Prune(r.state.Start, r.state.End)))
}

// applyFloor cuts a queue's files at its end, and hides the messages before its floor.
func (r *recovery) applyFloor(q *queuetable.Queue, floor catalog.Floor) (err error) {
	if floor.Offset > q.Next {
		q.Next, q.Last = floor.Offset, floor.Last()
	}
	all := q.Gaps.List()
	q.Gaps = q.Gaps.UpTo(q.Next) // or they would hide the messages that get those offsets
	if err := r.Catalog.ForgetGaps(q, all[len(q.Gaps.List()):]); err != nil {
		return err
	}
	first := q.Gaps.Skip(max(floor.Offset, q.First))
	if err := q.Entries.Truncate(q.Next); err != nil || first == q.First {
		q.Gaps = q.Gaps.From(first)
		return err
	}
	trim := queuetable.Trim{Queue: q, First: first, Head: q.Head, FirstMark: q.Marks.First}
	if q.Head >= r.state.Start { // otherwise FinishTrim finds the head
		v := r.state.ViewOf(q)
		v.First = first // the files before it may be gone
		if trim, err = r.Deleter.PlanTrim(context.Background(), &v, first); err != nil {
			return err
		}
	}
	trim.Apply()
	return r.Deleter.RemoveQueueFiles(trim)
}

// keepLastEntry makes sure that a queue with no live message still has its last entry, from which a broker takes the next offset.
func (r *recovery) keepLastEntry(q *queuetable.Queue) error {
	if q.Next == 0 || !q.Empty() && q.Last.LogOffset >= r.state.Start {
		return nil
	}
	if same, err := r.hasLastEntry(q); err != nil || same {
		return err
	}
	if err := q.Entries.StartAt(q.Next - 1); err != nil {
		return err
	}
	return q.Entries.Write(q.Last.Append(nil), q.Next-1)
}
