package view

import (
	"cmp"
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
	// shifted has, by slot, the end of the last gap that is newer than the stream. base is wrong for what comes before one.
	shifted cut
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
	// movedTo returns a cursor at other offsets, which knows those gaps.
	movedTo(offsets cut, known knownGaps) cursor
	gapsKnown() knownGaps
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

func (c *queueCursor) movedTo(offsets cut, known knownGaps) cursor {
	moved := c.clone().(*queueCursor)
	moved.span.From, moved.known = offsets[0], known
	return moved
}

func (c *queueCursor) gapsKnown() knownGaps { return c.known }
func (c *topicCursor) gapsKnown() knownGaps { return c.known }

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

func (c *topicCursor) movedTo(offsets cut, known knownGaps) cursor {
	return &topicCursor{history: c.history, known: known, offsets: slices.Clone(offsets)}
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
	furthest  spanCursor
	anchorAt  int64  // the position of furthest
	deletions uint64 // the back end's count before the survey
}

// errDisturbed means that a gap was made while the back end's positions were being asked for.
var errDisturbed = errors.New("the positions have moved")

// measure finds the stream's end and then calls more, all between two changes of the queues' gaps.
func (k *keptLocator) measure(ctx context.Context, more func(*measured) error) (m measured, err error) {
	for err = errDisturbed; errors.Is(err, errDisturbed); err = cmp.Or(ctx.Err(), err) {
		if m, err = k.findEnd(ctx); err == nil {
			err = more(&m)
		}
		if m.disturbed(ctx) {
			err = errDisturbed
		}
	}
	if err == nil && m.anchored {
		k.save(m.keptState)
	}
	return m, err
}

func (m *measured) disturbed(ctx context.Context) bool {
	if m.infos == nil || m.backend.Deletions() == m.deletions {
		return false
	}
	now, _, _ := m.furthest.survey(ctx) // without the topic, there is nothing to try again
	return len(now.infos) >= len(m.infos) && !slices.EqualFunc(m.infos, now.infos[:len(m.infos)], func(a, b backend.QueueInfo) bool {
		return a.Missing+b.Missing == 0 || a.Losses() == b.Losses()
	})
}

func (k *keptLocator) findEnd(ctx context.Context) (m measured, err error) {
	at, c, err := k.seekTable.locate(ctx, maxPosition)
	if err != nil {
		return m, err
	}
	m = measured{seeker: seeker{source: k.source, form: k.form}, keptState: k.load(), furthest: c.(spanCursor), anchorAt: at.position}
	m.deletions = k.backend.Deletions()
	now, offsets, err := m.furthest.survey(ctx)
	if err != nil {
		return m, err
	}
	m.survey, m.gaps = now, make([]gaps, len(now.infos))
	for slot, info := range now.infos {
		m.gaps[slot] = k.gapsOf(info)
	}
	ends := m.ends()
	if len(ends) == 1 && ends[0] < offsets[0] { // the queue has not reached the range, or all of that had gone
		m.end = place{offsets: offsets, sum: m.base + at.position}
		return m, nil
	}
	if !m.anchored || m.deletions != m.anchoredAt {
		if err := m.anchor(ctx, offsets); err != nil {
			return m, err
		}
	}
	m.end, err = m.placeAt(ctx, ends, m.end)
	return m, err
}

// anchor ties the back end's positions, which a deletion may move, to the stream's. It does so at the furthest point,
// whose offsets these are, since that is the last to be deleted.
func (m *measured) anchor(ctx context.Context, offsets cut) error {
	known, shifted, offsets := m.furthest.gapsKnown(), make(cut, len(offsets)), slices.Clone(offsets)
	for slot, span := range m.spans {
		for g := range m.gaps[slot].newerThan(known.of(span.Queue), 0, span.To) {
			shifted[slot] = g.To
		}
		if shifted[slot] > offsets[slot] { // nobody knows how long those messages were
			return errNewGap
		}
		offsets[slot] = min(known.of(span.Queue).skip(offsets[slot]), span.To)
	}
	anchor, err := m.placeAt(ctx, offsets)
	if err == nil {
		m.keptState = keptState{base: anchor.sum - m.anchorAt, anchored: true, anchoredAt: m.deletions, end: anchor, shifted: shifted}
	}
	if !m.anchored || !errors.Is(err, backend.ErrGone) {
		return err
	}
	// That point has gone too. The old tie will do, unless it would put what is left where other bytes have been.
	end, err := m.placeAt(ctx, m.ends())
	if err != nil {
		return err
	}
	if first, err := m.earliest(ctx, end); err != nil || first.sum-m.base < m.anchorAt {
		return cmp.Or(err, errNewGap)
	}
	m.keptState = keptState{base: m.base, anchored: true, anchoredAt: m.deletions, end: end, shifted: shifted}
	return nil
}

func (m *measured) cursorAt(p place) cursor {
	return m.furthest.movedTo(p.offsets, m.furthest.gapsKnown())
}

func (k *keptLocator) size(ctx context.Context) (size, newest int64, err error) {
	m, err := k.measure(ctx, func(*measured) error { return nil })
	if err != nil {
		return k.furthestSeen().position, 0, err
	}
	size = m.end.sum - m.base
	k.reached(boundary{position: size}, m.cursorAt(m.end), false)
	return size, m.newest(ctx), nil
}

func (k *keptLocator) locate(ctx context.Context, position int64) (boundary, cursor, error) {
	at, c, err := k.seekTable.locate(ctx, position)
	intact := k.hasIntact && k.backend.Deletions() == k.intactAt
	if err != nil || at.position == position || intact && position-at.position < minSpacing {
		return at, c, err
	}
	m, err := k.measure(ctx, func(m *measured) error { return m.seek(ctx, m.base+position) })
	switch {
	case errors.Is(err, backend.ErrGone): // the table's cursor will tell its reader, once it gets there
		return at, c, nil
	case err != nil:
		return boundary{}, nil, err
	case m.last.sum < m.base: // the mark lies before the range, where there may be damage
		return at, c, nil
	}
	at, c = boundary{position: m.last.sum - m.base}, m.cursorAt(m.last)
	k.reached(at, c, false)
	return at, c, nil
}

// seek sets last to a place at or shortly before a sum of positions. It fails if a new gap may lie after that.
func (m *measured) seek(ctx context.Context, sum int64) (err error) {
	if m.last, err = m.find(ctx, sum, m.end, m.last); err != nil || m.last.sum-m.base > m.anchorAt {
		return err
	}
	for slot, end := range m.shifted {
		switch {
		case end == 0 || m.last.offsets[slot] > end:
		case len(m.spans) > 1: // where among the other queues' messages the gap was is not known
			return errNewGap
		default:
			if m.last, err = m.placeAt(ctx, cut{end}); err != nil || m.last.sum > sum {
				return cmp.Or(err, errNewGap)
			}
		}
	}
	return nil
}
