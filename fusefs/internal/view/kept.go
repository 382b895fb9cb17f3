package view

import (
	"context"
	"errors"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/backend/render"
)

// keptLocator is the locator of a stream that has all the messages between some offsets, in a form whose sizes
// the back end keeps. Its table has the places that readers have passed, and any other is worked out from those sizes.
type keptLocator struct {
	*seekTable
	source
	form render.Form
	// intactAt is the back end's count of deletions at which all the table's points could be read from, if hasIntact.
	intactAt  uint64
	hasIntact bool

	stateMu sync.Mutex // never held while the back end is called
	state   keptState
}

// keptState is what a keptLocator has found out so far. Its slices never change.
type keptState struct {
	// base is the sum of the back end's positions in all the queues that stands for position 0, if anchored.
	base       int64
	anchored   bool
	anchoredAt uint64 // the back end's count of deletions
	end, last  place  // the latest end, and the place that was last sought
}

// keepsSizes reports whether a keptLocator can serve a selection.
func keepsSizes(s Selection, r Rendering) bool {
	f := filterOf(s)
	return s.readsFrom().can.Extents != nil && r.form != 0 && f != nil && f.passesAll()
}

// filterOf returns nil unless the selection is made of spans of queues.
func filterOf(s Selection) *filter {
	switch s := s.(type) {
	case queueSelection:
		return s.filter
	case topicSelection:
		return s.filter
	}
	return nil
}

func newKeptLocator(t *seekTable) *keptLocator {
	t.budget = 0
	return &keptLocator{seekTable: t, source: t.selection.readsFrom(), form: t.rendering.form}
}

// spanCursor is the cursor of a selection that is made of spans of queues.
type spanCursor interface {
	cursor
	// survey returns the selection's spans as they are now, and where the cursor stands in them. The cursor must be a clone.
	survey(ctx context.Context) (survey, cut, error)
	// movedTo returns a cursor at other offsets.
	movedTo(offsets cut) cursor
}

// survey is the queues of a selection at one moment, by slot.
type survey struct {
	spans []backend.Span
	infos []backend.QueueInfo
}

// ends returns where the spans' messages end so far.
func (s survey) ends() cut {
	ends := make(cut, len(s.spans))
	for slot, span := range s.spans {
		ends[slot] = min(span.To, s.infos[slot].Next)
	}
	return ends
}

func (c *queueCursor) survey(ctx context.Context) (survey, cut, error) {
	info, err := c.backend.Queue(ctx, c.span.Queue)
	if err == nil && info.Epoch != c.span.Epoch {
		err = topicGoneError(c.span.Queue.Topic)
	}
	return survey{[]backend.Span{c.span}, []backend.QueueInfo{info}}, cut{c.span.From}, notFoundAsGone(err, c.span.Queue.Topic)
}

func (c *queueCursor) movedTo(offsets cut) cursor {
	moved := c.clone().(*queueCursor)
	moved.span.From = offsets[0]
	return moved
}

func (c *topicCursor) survey(ctx context.Context) (survey, cut, error) {
	s, err := c.history.survey(ctx)
	if err != nil {
		return s, nil, notFoundAsGone(err, c.history.topic)
	}
	offsets := slices.Clone(c.offsets)
	for _, span := range s.spans[len(offsets):] {
		offsets = append(offsets, span.From)
	}
	return s, offsets, nil
}

func (c *topicCursor) movedTo(offsets cut) cursor {
	return &topicCursor{history: c.history, offsets: slices.Clone(offsets)}
}

func (k *keptLocator) load() keptState {
	k.stateMu.Lock()
	defer k.stateMu.Unlock()
	return k.state
}

func (k *keptLocator) save(state keptState) {
	k.stateMu.Lock()
	defer k.stateMu.Unlock()
	k.state = state
}

// measured is a kept stream at one moment.
type measured struct {
	seeker
	keptState
	furthest spanCursor
}

// measure finds the stream's end. It ties the back end's positions to the stream's at the furthest point, which is the
// last to be deleted. It does so again after a deletion that may have moved the former, unless that point has gone too.
func (k *keptLocator) measure(ctx context.Context) (m measured, err error) {
	at, c, err := k.seekTable.locate(ctx, maxPosition)
	if err != nil {
		return m, err
	}
	deletions := k.backend.Deletions()
	m = measured{seeker: seeker{source: k.source, form: k.form}, keptState: k.load(), furthest: c.(spanCursor)}
	var offsets cut
	if m.survey, offsets, err = m.furthest.survey(ctx); err != nil {
		return m, err
	}
	ends := m.ends()
	if len(ends) == 1 && ends[0] < offsets[0] { // the queue has not reached the range, or all of that had gone
		m.end = place{offsets: offsets, sum: m.base + at.position}
		return m, nil
	}
	if !m.anchored || deletions != m.anchoredAt && k.form != render.Lines {
		switch anchor, err := m.placeAt(ctx, offsets); {
		case err == nil:
			m.keptState = keptState{base: anchor.sum - at.position, anchored: true, end: anchor}
		case !m.anchored || !errors.Is(err, backend.ErrGone):
			return m, err
		}
		m.anchoredAt = deletions
	}
	if m.end, err = m.placeAt(ctx, ends, m.end); err == nil {
		k.save(m.keptState)
	}
	return m, err
}

func (k *keptLocator) size(ctx context.Context) (size, newest int64, err error) {
	m, err := k.measure(ctx)
	if err != nil {
		return k.furthestSeen().position, 0, err
	}
	size = m.end.sum - m.base
	k.reached(boundary{position: size}, m.furthest.movedTo(m.end.offsets), false)
	return size, m.newest(ctx), nil
}

func (k *keptLocator) locate(ctx context.Context, position int64) (boundary, cursor, error) {
	at, c, err := k.seekTable.locate(ctx, position)
	intact := k.hasIntact && k.backend.Deletions() == k.intactAt
	if err != nil || at.position == position || intact && position-at.position < minSpacing {
		return at, c, err
	}
	m, err := k.measure(ctx)
	if err == nil {
		m.last, err = m.find(ctx, m.base+position, m.end, m.last)
	}
	switch {
	case errors.Is(err, backend.ErrGone): // the table's cursor will tell its reader
		return at, c, nil
	case err != nil:
		return boundary{}, nil, err
	case m.last.sum < m.base: // the mark lies before the range, where there may be damage
		return at, c, nil
	}
	if m.anchored {
		k.save(m.keptState)
	}
	at, c = boundary{position: m.last.sum - m.base}, m.furthest.movedTo(m.last.offsets)
	k.reached(at, c, false)
	return at, c, nil
}
