package reader

import (
	"cmp"
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// maxRepaired bounds the entries that one repair holds in memory. A longer hole is repaired piece by piece.
const maxRepaired = 256 << 10

var (
	errBadEntry     = errors.New("the queue's entry is missing or points outside the log")
	errLogEnds      = errors.New("the log ends there, before the message; the file is short or missing, or its record is bad")
	errOtherMessage = errors.New("the record is not the one that the queue's entry describes")
)

// IsDamage reports whether an error is a *backend.CorruptionError.
func IsDamage(err error) bool {
	_, is := errors.AsType[*backend.CorruptionError](err)
	return is
}

func (r *Reader) damagedMessage(v *queuetable.View, offset layout.QueueOffset, at layout.LogOffset, cause error) error {
	err := r.files.Damage(at, cause)
	err.Queue, err.Message = v.Name(), offset
	return err
}

func (r *Reader) damagedEntry(v *queuetable.View, offset layout.QueueOffset, e layout.Entry) error {
	if r.plausible(v, e) {
		return r.damagedMessage(v, offset, e.LogOffset, errOtherMessage)
	}
	if e.Valid() && e.End() > v.LogEnd && v.Last.End() > v.LogEnd { // the queue runs on past the log
		return r.damagedMessage(v, offset, v.LogEnd, errLogEnds)
	}
	path, at := v.Entries.Locate(offset)
	err := &backend.CorruptionError{File: r.files.Relative(path), Offset: at, Cause: errBadEntry, LogOffset: v.Head, Queue: v.Name(), Message: offset}
	if offset > v.First {
		if before, _ := v.Entry(offset - 1); r.plausible(v, before) {
			err.LogOffset = before.End()
		}
	}
	return err
}

// repairEntries scans the log for a message whose entry does not lead to it, and for those that follow, up to an
// entry that is right. A start checks only the ends of a queue, so this is how a fault in the middle is repaired.
func (r *Reader) repairEntries(ctx context.Context, v *queuetable.View, offset layout.QueueOffset) error {
	if offset >= v.Repaired.From && offset < v.Repaired.To() {
		return nil // the log has been searched already, and the record itself is damaged
	}
	found, changed, err := r.findEntries(ctx, v, offset)
	if err == nil && len(found.Entries) == 0 { // keep the bad entry, to show that the search was made
		var e layout.Entry
		e, err = v.Entry(offset)
		found.Entries = append(found.Entries, e)
	}
	if err != nil {
		return err
	}
	r.table.Update(func(*queuetable.State) { v.Original.Repaired = found })
	if !changed {
		return nil
	}
	path, _ := v.Entries.Locate(found.From)
	r.files.Note("%s had bad entries, which were found again in the log", r.files.Relative(path))
	return r.rewriteEntries(v, found)
}

// findEntries also reports whether any of the entries differs from the one in the files.
func (r *Reader) findEntries(ctx context.Context, v *queuetable.View, offset layout.QueueOffset) (found queuetable.Overlay, changed bool, err error) {
	found.From = offset
	from, err := r.logOffsetBefore(v, offset)
	if err != nil {
		return found, false, err
	}
	for scanner := r.files.Log.Scan(from); found.To() < v.Next && len(found.Entries) < maxRepaired; {
		record, ok, err := scanner.NextSound(min(v.LogEnd, v.Last.End()))
		if err = cmp.Or(err, ctx.Err()); err != nil || !ok {
			return found, changed, err
		}
		first, end := v.Offsets(record)
		if end <= found.To() || end > v.Next {
			continue
		}
		right := record.AppendEntries(nil)
		for found.To() < end && len(found.Entries) < maxRepaired {
			e, err := v.Entry(found.To())
			if err != nil {
				return found, changed, err
			}
			if found.To() >= first {
				if e.LogOffset == record.LogOffset() && e.Size == record.Size() {
					return found, changed, nil
				}
				e, changed = right[found.To()-first], true
			}
			found.Entries = append(found.Entries, e)
		}
	}
	return found, changed, nil
}

// logOffsetBefore returns the log offset of a record that precedes a message of the queue.
func (r *Reader) logOffsetBefore(v *queuetable.View, offset layout.QueueOffset) (layout.LogOffset, error) {
	raw := make([]byte, MaxEntries*layout.EntrySize)
	for offset > v.First {
		n := min(offset-v.First, MaxEntries)
		if err := v.ReadEntries(raw[:n*layout.EntrySize], offset-n); err != nil {
			return 0, err
		}
		for ; n > 0; n-- {
			offset--
			if e := layout.ParseEntry(raw[(n-1)*layout.EntrySize:]); r.plausible(v, e) {
				record, ok, err := r.files.RecordAt(e.LogOffset)
				if ok && v.Lists(record, offset) {
					return e.LogOffset, nil
				} else if err != nil && !commitlog.IsFault(err) {
					return 0, err
				}
			}
		}
	}
	if r.following { // a follower's Head comes from the first entry, which may be the bad one
		return max(v.LogStart, v.Topic.Since), nil
	}
	return max(v.LogStart, v.Head), nil
}
