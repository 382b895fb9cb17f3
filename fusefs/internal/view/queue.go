package view

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// maxOffset ends a span that has no end.
const maxOffset = layout.QueueOffset(math.MaxInt64)

// Queue selects a range of one queue. A range that starts before the queue's first offset starts there.
func Queue(b backend.Reader, q backend.Queue, r Range) Selection {
	return queueSelection{newSource(b), q, &filter{within: r}}
}

type queueSelection struct {
	source
	queue  backend.Queue
	filter *filter
}

func (s queueSelection) start(ctx context.Context) (cursor, error) {
	info, err := s.backend.Queue(ctx, s.queue)
	if err != nil {
		return nil, err
	}
	span, err := s.filter.span(ctx, s.backend, info)
	if err != nil {
		return nil, err
	}
	return &queueCursor{source: s.source, span: span, filter: s.filter, known: s.knownGaps(info), maxLimit: maxBatch}, nil
}

// filter says which of a queue's messages are wanted.
type filter struct {
	within Range
	tags   []string // nil for any
}

// span narrows a queue to the offsets at which wanted messages can lie.
func (f *filter) span(ctx context.Context, b backend.Reader, info backend.QueueInfo) (backend.Span, error) {
	span := backend.Span{Queue: info.Queue, Epoch: info.Epoch, From: info.First, To: maxOffset, Tags: f.tags}
	switch start := f.within.from; start.kind {
	case byOffset:
		span.From = max(span.From, layout.QueueOffset(start.value))
	case byTime:
		offset, err := b.OffsetAt(ctx, info.Queue, time.UnixMilli(start.value))
		if err != nil {
			return span, err
		}
		span.From = max(span.From, offset)
	}
	switch end := f.within.to; end.kind {
	case byOffset:
		span.To = min(layout.QueueOffset(end.value), maxOffset-1) + 1
	case byTime:
		offset, err := b.OffsetAt(ctx, info.Queue, time.UnixMilli(end.value))
		if err != nil {
			return span, err
		}
		if offset < info.Next { // otherwise more messages may yet be stored before that time
			span.To = offset
		}
	}
	return span, nil
}

// passesAll reports whether every message of a span is wanted.
func (f *filter) passesAll() bool { return f.tags == nil && !f.within.hasTimes() }

// apply drops the unwanted items that a span lets through: it knows only a tag's hash, and its end may be open.
func (f *filter) apply(items []backend.Item) []backend.Item {
	if f.passesAll() {
		return items
	}
	return slices.DeleteFunc(items, func(item backend.Item) bool {
		return !f.within.holdsTime(item.Stored()) || f.tags != nil && !f.hasTag(item.Properties().Tag())
	})
}

func (f *filter) hasTag(tag []byte) bool {
	return len(tag) > 0 && slices.ContainsFunc(f.tags, func(want string) bool { return string(tag) == want })
}

type queueCursor struct {
	source
	span      backend.Span // what has not been read
	filter    *filter
	known     knownGaps
	maxLimit  int // how far the batch may grow
	batch     backend.Batch
	reads     int        // in a row, since the end or the last read-ahead
	readAhead *readAhead // nil unless one is running
}

func (c *queueCursor) next(ctx context.Context) ([]backend.Item, error) {
	for c.span.From < c.span.To {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		// The queue's front may pass a gap before the cursor does.
		if c.span.From = min(c.known.of(c.span.Queue).skip(c.span.From), c.span.To); c.span.From == c.span.To {
			break
		}
		items, next, err := c.read(ctx)
		if err == nil {
			items, next, err = c.stopAtNewGap(ctx, items, next)
		}
		if damage, ok := errors.AsType[*backend.CorruptionError](err); ok {
			return nil, withResumeHint(err, c.span.Queue, max(damage.Message, c.span.From))
		}
		if err != nil {
			return nil, notFoundAsGone(err, c.span.Queue.Topic)
		}
		if next <= c.span.From {
			break
		}
		c.span.From = next
		if items = c.filter.apply(items); len(items) > 0 {
			return items, nil
		}
	}
	c.batch, c.reads, c.readAhead = backend.Batch{}, 0, nil // a reader may idle at the end for long
	return nil, nil
}

// read returns the span's first messages, and the offset to go on from.
func (c *queueCursor) read(ctx context.Context) ([]backend.Item, layout.QueueOffset, error) {
	if to, ok := c.readAhead.passesOver(c.span.From); ok {
		part := c.span
		part.To = to
		growBatch(ctx, &c.batch, c.maxLimit)
		next, err := c.backend.Read(ctx, part, &c.batch)
		return c.batch.Items, next, err
	}
	if c.readAhead != nil {
		if batch := c.readAhead.take(ctx, c.span.From); batch != nil {
			return batch.Items, batch.next, nil
		}
		c.reads, c.readAhead = 0, nil
	}
	growBatch(ctx, &c.batch, c.maxLimit)
	next, err := c.backend.Read(ctx, c.span, &c.batch)
	if c.reads++; err == nil && next > c.span.From && c.worthReadingAhead() {
		rest := c.span
		rest.From = next
		c.readAhead = startReadAhead(c.source, rest)
	}
	return c.batch.Items, next, err
}

// worthReadingAhead reports whether the cursor is being read in bulk. It says no for small batches and for
// large messages, because a read-ahead of either would take more memory than a merge allows its inputs.
func (c *queueCursor) worthReadingAhead() bool {
	inBulk := c.reads >= readAheadAfter || c.reads >= networkReadAheadAfter && c.can.Networked
	return inBulk && c.maxLimit == maxBatch && len(c.batch.Items) > 1
}

// withResumeHint adds to an error the path that reads on after the unreadable message.
func withResumeHint(err error, q backend.Queue, unreadable layout.QueueOffset) error {
	return fmt.Errorf("%w; go on with at/%d.. in topics/%s/queues/%s", err, unreadable+1, q.Topic, q.Name())
}

func (c *queueCursor) clone() cursor {
	return &queueCursor{source: c.source, span: c.span, filter: c.filter, known: c.known, maxLimit: c.maxLimit}
}

func (c *queueCursor) memory() int {
	if c.readAhead != nil {
		return c.batch.Memory() + c.readAhead.memory
	}
	return c.batch.Memory()
}

func (*queueCursor) skipsDeleted() bool { return false }
