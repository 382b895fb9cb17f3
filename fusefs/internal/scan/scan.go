// Package scan reads the keys and properties of many messages, for the parts that derive something from the log.
package scan

import (
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/layout"
)

// maxCounted is how many messages Count may read.
const maxCounted = 100_000

// Count returns how many messages a queue has from an offset on, leaving its gaps in. A compacted queue
// has to be read for that, and gives backend.ErrLimit if it has too many.
func Count(ctx context.Context, b backend.Reader, info backend.QueueInfo, from layout.QueueOffset) (n int64, err error) {
	span := backend.Span{Queue: info.Queue, Epoch: info.Epoch, From: max(from, info.First), To: info.Next}
	if !info.Compacted {
		return int64(max(span.To-span.From, 0)), nil
	}
	count := func(backend.Item) bool {
		n++
		return n <= maxCounted
	}
	if err = Span(ctx, b, &span, count, func(*backend.CorruptionError) { n++ }); err == nil && n > maxCounted {
		err = backend.Errorf(backend.ErrLimit, "%s/%s is compacted, so only reading counts its messages, and it has over %d; use wc -l under json/",
			info.Topic, info.Name(), maxCounted)
	}
	return n, err
}

// Span visits the messages of a span until visit returns false, and moves From past those that it has visited.
// It leaves out long bodies, and passes over what is deleted meanwhile. damaged, if set, is told of each message that it cannot read.
func Span(ctx context.Context, b backend.Reader, span *backend.Span, visit func(backend.Item) bool, damaged func(*backend.CorruptionError)) error {
	batch := backend.Batch{SkipBodies: true}
	for span.From < span.To {
		next, err := b.Read(ctx, *span, &batch)
		if damage, ok := errors.AsType[*backend.CorruptionError](err); ok {
			if damage.Message = max(span.From, damage.Message); damaged != nil {
				damaged(damage)
			}
			span.From = damage.Message + 1
			continue
		}
		if errors.Is(err, backend.ErrGone) {
			if info, err := b.Queue(ctx, span.Queue); err == nil && info.Epoch == span.Epoch && info.First > span.From {
				span.From = min(info.First, span.To)
				continue
			}
		}
		if err != nil || next == span.From {
			return err
		}
		for _, item := range batch.Items {
			if !visit(item) {
				span.From = item.QueueOffset() + 1
				return nil
			}
		}
		span.From = next
	}
	return nil
}
