package reader

import (
	"context"
	"errors"
	"sort"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// spanOf asks for one message.
func spanOf(v *queuetable.View, offset layout.QueueOffset) backend.Span {
	return backend.Span{Queue: v.Name(), Epoch: v.Topic.Epoch, From: offset, To: offset + 1}
}

// OffsetAt implements backend.Reader.
func (r *Reader) OffsetAt(ctx context.Context, name backend.Queue, t time.Time) (layout.QueueOffset, error) {
	v, err := r.table.View(name, 0)
	if err != nil {
		return 0, err
	}
	b := backend.Batch{Limit: 1}
	n := sort.Search(int(v.Next-v.First), func(i int) bool {
		// A damaged message counts as the one after it, so that it stays in any range that it may belong to.
		for offset := v.First + layout.QueueOffset(i); err == nil; offset++ {
			if offset = v.Gaps.Skip(offset); offset >= v.Next {
				break
			}
			_, readErr := r.Read(ctx, spanOf(&v, offset), &b)
			switch {
			case readErr == nil && len(b.Items) > 0:
				return !time.UnixMilli(b.Items[0].Stored()).Before(t)
			case errors.Is(readErr, backend.ErrGone):
				return false
			case !IsDamage(readErr):
				err = readErr
			}
		}
		return true
	})
	return v.First + layout.QueueOffset(n), err
}

// CheckedEntry returns a message's entry as its record confirms it. If the record is damaged, it returns one that lies no later.
func (r *Reader) CheckedEntry(ctx context.Context, v *queuetable.View, offset layout.QueueOffset) (layout.Entry, error) {
	b := backend.Batch{Limit: 1}
	switch _, err := r.Read(ctx, spanOf(v, offset), &b); {
	case len(b.Items) > 0:
		return layout.Entry{LogOffset: b.Items[0].LogOffset(), Size: b.Items[0].Size(), TagCode: b.Items[0].Code}, nil
	case err == nil: // a placeholder, whose entry the read may have repaired
		now, err := r.table.View(v.Name(), v.Topic.Epoch)
		if err != nil {
			return layout.Entry{}, err
		}
		return now.Entry(offset)
	case !IsDamage(err):
		return layout.Entry{}, err
	}
	at, err := r.logOffsetBefore(v, offset)
	return queuetable.LostEntry(at), err
}
