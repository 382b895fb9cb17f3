package view

import (
	"context"
	"slices"
	"sync"

	"mqfs/engine"
	"mqfs/internal/backend"
	"mqfs/layout"
)

// Topic selects a range of times from all of a topic's queues, those added later
// included. A store's messages come in log order, and a cluster's by store time.
func Topic(b backend.Reader, topic string, r Range) Selection {
	return topicSelection{from{b}, topic, &filter{within: r}}
}

type topicSelection struct {
	from
	topic  string
	filter *filter
}

func (s topicSelection) start(ctx context.Context) (cursor, error) {
	if s.filter.within.HasOffsets() {
		return nil, invalid("each queue counts its own offsets; give a topic times, or use topics/%s/queues/<n>/at/", s.topic)
	}
	cut, err := s.b.Queues(ctx, s.topic)
	if err != nil {
		return nil, err
	}
	p := &plan{topicSelection: s, slots: make(map[engine.Queue]int, len(cut))}
	if _, _, err := p.place(ctx, cut); err != nil {
		return nil, err
	}
	return &topicCursor{plan: p}, nil
}

// plan remembers where each queue began when it was first seen, so that all forks of a cursor agree.
type plan struct {
	topicSelection

	mu    sync.Mutex
	spans []engine.Span // only ever appended to
	slots map[engine.Queue]int
}

// place returns the span of every queue seen so far, and which of them each queue of the cut has.
func (p *plan) place(ctx context.Context, cut []engine.QueueInfo) (spans []engine.Span, slots []int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	slots = make([]int, len(cut))
	for i, info := range cut {
		if len(p.spans) > 0 && info.Epoch != p.spans[0].Epoch {
			return nil, nil, topicGone(p.topic)
		}
		slot, seen := p.slots[info.Queue]
		if !seen {
			span, err := p.filter.span(ctx, p.b, info)
			if err != nil {
				return nil, nil, err
			}
			slot = len(p.spans)
			p.slots[info.Queue], p.spans = slot, append(p.spans, span)
		}
		slots[i] = slot
	}
	return p.spans, slots, nil
}

// topicCursor merges in rounds. A round goes no further than one cut across the
// queues, since a message written after the cut may precede one written later still.
type topicCursor struct {
	plan      *plan
	offsets   []layout.QueueOffset // by slot; stale for the queues in round
	round     *merge               // nil between rounds
	deletions uint64               // when the round began
}

func (c *topicCursor) next(ctx context.Context) ([]engine.Item, error) {
	if c.round != nil && c.plan.b.Deletions() == c.deletions {
		if items, err := c.step(ctx); len(items) > 0 || err != nil {
			return items, err
		}
	}
	c.endRound()
	if err := c.beginRound(ctx); err != nil {
		return nil, vanished(err, c.plan.topic)
	}
	return c.step(ctx)
}

func (c *topicCursor) step(ctx context.Context) ([]engine.Item, error) {
	items, err := c.round.next(ctx)
	if len(items) == 0 {
		c.endRound()
	}
	return items, err
}

func (c *topicCursor) beginRound(ctx context.Context) error {
	p := c.plan
	c.deletions = p.b.Deletions()
	cut, err := p.b.Queues(ctx, p.topic)
	if err != nil {
		return err
	}
	spans, slots, err := p.place(ctx, cut)
	if err != nil {
		return err
	}
	for _, span := range spans[len(c.offsets):] {
		c.offsets = append(c.offsets, span.From)
	}
	var lanes []*lane
	for i, slot := range slots {
		span := spans[slot]
		span.From, span.To = c.offsets[slot], min(span.To, cut[i].Next)
		if span.From < span.To {
			lanes = append(lanes, &lane{slot: slot, queue: queueCursor{b: p.b, span: span, filter: p.filter}})
		}
	}
	c.round = newMerge(lanes)
	return nil
}

func (c *topicCursor) endRound() {
	c.record(c.offsets)
	c.round = nil
}

// record brings offsets up to date with the round.
func (c *topicCursor) record(offsets []layout.QueueOffset) {
	if c.round == nil {
		return
	}
	for _, l := range c.round.lanes {
		offsets[l.slot] = l.offset()
	}
}

func (c *topicCursor) fork() cursor {
	offsets := slices.Clone(c.offsets)
	c.record(offsets)
	return &topicCursor{plan: c.plan, offsets: offsets}
}

func (c *topicCursor) forkSize() int    { return smallFork + 8*len(c.offsets) }
func (*topicCursor) skipsDeleted() bool { return false }
