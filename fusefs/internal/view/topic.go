package view

import (
	"cmp"
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// Topic selects a range of times from all of a topic's queues, those added later
// included. A store's messages come in log order, and a cluster's by store time.
func Topic(b backend.Reader, topic string, r Range) Selection {
	return topicSelection{newSource(b), topic, &filter{within: r}}
}

// Tag selects the messages of a topic that have a tag, named as in a path.
func Tag(b backend.Reader, topic, name string) Selection {
	return topicSelection{newSource(b), topic, &filter{tags: tagSpellings(name)}}
}

// HasTag looks for a tag among a topic's newest queue entries: at most limit of them, or all if that is 0.
// The answer is sure if it found one, or could look at them all.
func HasTag(ctx context.Context, b backend.Reader, topic, name string, limit int) (found, sure bool, err error) {
	queues, err := b.Queues(ctx, topic)
	if err != nil {
		return false, false, err
	}
	// Short queues go first, and leave the rest of their share to long ones.
	queues = slices.Clone(queues)
	slices.SortFunc(queues, func(a, b backend.QueueInfo) int { return cmp.Compare(a.Next-a.First, b.Next-b.First) })
	c := queueCursor{source: newSource(b), filter: &filter{tags: tagSpellings(name)}, maxLimit: maxBatch}
	left := layout.QueueOffset(limit)
	sure = true
	for i, info := range queues {
		count := info.Next - info.First
		if share := left / layout.QueueOffset(len(queues)-i); limit > 0 && count > share {
			count, sure = share, false
		}
		left -= count
		c.span = backend.Span{Queue: info.Queue, Epoch: info.Epoch, From: info.Next - count, To: info.Next, Tags: c.filter.tags}
		c.known = c.knownGaps(info)
		items, err := c.next(ctx)
		switch {
		case len(items) > 0:
			return true, true, nil
		case unreadable(err):
			sure = false
		case err != nil:
			return false, false, err
		}
	}
	return false, sure, nil
}

type topicSelection struct {
	source
	topic  string
	filter *filter
}

func (s topicSelection) start(ctx context.Context) (cursor, error) {
	if s.filter.within.HasOffsets() {
		return nil, backend.Errorf(backend.ErrInvalid, "each queue counts its own offsets; give a topic times, or use topics/%s/queues/<n>/at/", s.topic)
	}
	history := &cutHistory{topicSelection: s, slots: map[backend.Queue]int{}}
	start, err := history.survey(ctx) // which fixes where each queue starts
	if err != nil {
		return nil, err
	}
	return &topicCursor{history: history, known: s.knownGaps(start.infos...)}, nil
}

// topicCursor runs one merge after another, each up to a cut. A merge may not read past its cut:
// it could give one queue's new message before an older one from a queue that it has finished with.
type topicCursor struct {
	history   *cutHistory
	known     knownGaps
	offsets   []layout.QueueOffset // by slot; out of date for the inputs of merge
	merge     *merge               // nil between merges
	deletions uint64               // the back end's count when merge began
}

func (c *topicCursor) next(ctx context.Context) (items []backend.Item, err error) {
	if c.merge != nil && c.history.backend.Deletions() != c.deletions {
		c.endMerge() // it may hold deleted messages
	}
	for latest := false; !latest && err == nil; c.endMerge() {
		if c.merge == nil {
			if latest, err = c.beginMerge(ctx); err != nil {
				return nil, notFoundAsGone(err, c.history.topic)
			}
		}
		if items, err = c.merge.next(ctx); len(items) > 0 {
			return items, nil
		}
	}
	return nil, err
}

// beginMerge reports whether the new merge reaches the end of the topic.
func (c *topicCursor) beginMerge(ctx context.Context) (latest bool, err error) {
	h := c.history
	c.deletions = h.backend.Deletions()
	spans, ends, latest, err := h.next(ctx, c.offsets)
	if err != nil {
		return false, err
	}
	for _, span := range spans[len(c.offsets):] {
		c.offsets = append(c.offsets, span.From)
	}
	var inputs []*mergeInput
	for slot, end := range ends {
		span := spans[slot]
		if span.From, span.To = c.offsets[slot], end; span.From < span.To {
			inputs = append(inputs, &mergeInput{slot: slot, queue: queueCursor{source: h.source, span: span, filter: h.filter, known: c.known}})
		}
	}
	c.merge = newMerge(h.can, inputs)
	return latest, nil
}

func (c *topicCursor) endMerge() {
	c.merge.saveOffsets(c.offsets)
	c.merge = nil
}

func (c *topicCursor) clone() cursor {
	offsets := slices.Clone(c.offsets)
	if c.merge != nil {
		c.merge.saveOffsets(offsets)
	}
	return &topicCursor{history: c.history, known: c.known, offsets: offsets}
}

func (c *topicCursor) memory() int {
	if c.merge == nil {
		return 8 * len(c.offsets)
	}
	return 8*len(c.offsets) + c.merge.memory
}

func (*topicCursor) skipsDeleted() bool { return false }
