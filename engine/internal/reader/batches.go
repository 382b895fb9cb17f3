package reader

import (
	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// readBatched is readOnce for a queue in which consecutive entries may lead to one record, a batch of their messages.
func (r *Reader) readBatched(v *queuetable.View, span backend.Span, entries []byte, b *backend.Batch) (layout.QueueOffset, error) {
	codes, end := tagCodes(span.Tags), span.From+layout.QueueOffset(len(entries)/layout.EntrySize)
	for offset := span.From; offset < end; {
		e := layout.ParseEntry(entries[(offset-span.From)*layout.EntrySize:])
		if passesOver(e, codes) {
			offset++
			continue
		} else if b.Full(int(e.Size)) {
			return offset, nil
		}
		next, err := r.readHolder(v, offset, min(span.To, v.Next), e, b)
		if err != nil && offset > span.From {
			return offset, nil
		} else if err != nil || next >= end {
			return next, err
		}
		offset = next
	}
	return end, nil
}

// readHolder adds the messages from an offset on that one record has, up to limit. It returns the offset that follows them.
func (r *Reader) readHolder(v *queuetable.View, offset, limit layout.QueueOffset, e layout.Entry, b *backend.Batch) (layout.QueueOffset, error) {
	if ok, err := r.worthReading(v, e, b.Capacity()); err != nil {
		return offset, err
	} else if !ok {
		return offset, r.damagedEntry(v, offset, e)
	}
	if err := b.Reserve(int(e.Size)); err != nil {
		return offset, err
	}
	raw := b.Extend(int(e.Size))
	if err := r.files.Log.ReadAt(raw, e.LogOffset); err != nil {
		return offset, err
	}
	record, err := commitlog.Check(raw, e.LogOffset)
	if err == nil && (record.Size() != e.Size || !v.Lists(record, offset)) {
		err = errOtherMessage
	}
	if err == nil {
		err = addMessages(b, record, offset, limit)
	}
	if err != nil {
		return offset, r.damagedMessage(v, offset, e.LogOffset, err)
	}
	_, to := v.Offsets(record)
	return min(to, limit), nil
}

// addMessages adds a record that lies in the batch's memory or, if it holds several messages, those with offsets in [from, to).
func addMessages(b *backend.Batch, record layout.Record, from, to layout.QueueOffset) error {
	if record.SysFlag().Batch() {
		return b.AddUnpacked(record, from, to)
	} else if !record.Placeholder() {
		b.Items = append(b.Items, backend.Item{Record: record, Code: record.Entry().TagCode})
	}
	return nil
}

// unpackLast replaces the last item with its messages, if it is a batch.
func (r *Reader) unpackLast(b *backend.Batch) error {
	last := len(b.Items) - 1
	holder := b.Items[last].Record
	if !holder.SysFlag().Batch() {
		return nil
	}
	b.Items = b.Items[:last]
	if err := b.AddUnpacked(holder, 0, queuetable.MaxOffset); err != nil {
		return r.files.Damage(holder.LogOffset(), err)
	}
	return nil
}
