package view

import (
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// bookmarkSpacing is how many bytes of a topic may be read, for each of its queues, between two bookmarks.
const bookmarkSpacing = 16 << 10

// A Bookmark is a Stream as plain data. From it another process gives the same bytes at the same positions,
// and need not start from the beginning to reach a reader's place.
type Bookmark struct {
	// Origin is set only by earlier workers, for a queue's lines. Points then has just the furthest boundary.
	Origin *backend.Extent
	// Points are in order: the start, a place shortly before the reader, and the furthest that was read.
	Points []Point
	SawEnd bool
	// These are the stream's.
	Exact    bool
	Identity Identity
	Newest   int64

	// What the points' cursors share. Those of a queue have no Topic and no Key.
	Filter savedFilter
	Gaps   knownGaps
	Topic  *savedTopic
	Key    *backend.KeyQuery
	File   *savedFile
}

// A Point is a seekPoint as plain data. Which fields after Previous it uses depends on the kind of cursor.
type Point struct {
	Position int64
	Previous layout.LogOffset

	Span    backend.Span
	Offsets []layout.QueueOffset
	After   *layout.ID
	From    int64
}

type savedFilter struct {
	FromKind, ToKind boundKind
	From, To         int64
	Tags             []string
}

type savedTopic struct {
	Name  string
	Spans []backend.Span
	Cuts  []cut // those that the second point has not passed
	// Forgot means that there were earlier cuts, so that the order before that point is not known.
	Forgot bool
}

type savedFile struct {
	Kind backend.FileKind
	Name string
}

// A Revision tells a stream's bookmarks apart. The zero Revision is that of a stream of which nothing is fixed yet.
type Revision struct {
	near, furthest int64
	cuts           int
	sawEnd, begun  bool
}

// Bookmark describes the stream for a reader at a position. It returns nil if that would still be of the given revision.
func (s *Stream) Bookmark(position int64, last *Revision) *Bookmark {
	b := s.table.bookmark(max(position-int64(len(s.rendering.header)), 0), last)
	if b != nil {
		b.Exact, b.Identity, b.Newest = s.exact, s.Identity, s.newest.Load()
	}
	return b
}

func (t *seekTable) bookmark(position int64, last *Revision) *Bookmark {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.points) == 0 {
		return nil
	}
	near := t.nearest(max(position, t.points[0].position))
	now := Revision{near: near.position, furthest: t.furthest.position, sawEnd: t.sawEnd, begun: true}
	topic, isTopic := near.cursor.(*topicCursor)
	if isTopic {
		now.cuts = topic.history.revision()
	}
	// A bookmark grows with the queues, so one in the middle of a long read has to last the longer.
	recent := isTopic && last.begun && !t.sawEnd && now.cuts == last.cuts &&
		last.near <= position && position-last.near < int64(len(topic.offsets))*bookmarkSpacing
	if now == *last || recent {
		return nil
	}
	*last = now
	b := &Bookmark{SawEnd: t.sawEnd}
	for _, p := range []seekPoint{t.points[0], near, t.furthest} {
		b.Points = append(b.Points, b.add(p))
	}
	if first, ok := t.points[0].cursor.(spanCursor); ok {
		b.Gaps = first.gapsKnown().save()
	}
	if isTopic {
		b.Topic = topic.history.save(topic.offsets)
		b.Topic.Forgot = b.Topic.Forgot || t.points[0].position > 0
	}
	return b
}

// add notes what a point's cursor shares with the others, and returns the rest.
func (b *Bookmark) add(p seekPoint) Point {
	saved := Point{Position: p.position, Previous: p.previous}
	switch c := p.cursor.(type) {
	case *queueCursor:
		b.Filter, saved.Span = c.filter.save(), c.span
	case *topicCursor:
		b.Filter, saved.Offsets = c.history.filter.save(), c.offsets
	case *keyCursor:
		b.Key, saved.After, saved.Span.Epoch = &c.query, c.after, c.epoch
	case *fileCursor:
		b.File, saved.From = &savedFile{c.rest.kind, c.rest.name}, c.rest.from
	}
	return saved
}

func (f *filter) save() savedFilter {
	return savedFilter{f.within.from.kind, f.within.to.kind, f.within.from.value, f.within.to.value, f.tags}
}

func (h *cutHistory) revision() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.cuts) + len(h.spans)
}

func (h *cutHistory) save(offsets []layout.QueueOffset) *savedTopic {
	h.mu.Lock()
	defer h.mu.Unlock()
	passed := h.passed(offsets)
	return &savedTopic{Name: h.topic, Spans: slices.Clip(h.spans), Cuts: slices.Clone(h.cuts[passed:]), Forgot: passed > 0 && len(h.spans) > 1}
}

// Resume is the inverse of Bookmark.
func Resume(from backend.Reader, r Rendering, b Bookmark) *Stream {
	b.upgrade()
	selection, cursorAt := b.cursors(newSource(from))
	s := NewStream(selection, r)
	s.exact, s.Identity = b.Exact, b.Identity
	s.newest.Store(b.Newest)
	t := s.table
	t.sawEnd, t.sawMore, t.deletions = b.SawEnd, !b.SawEnd, from.Deletions()
	points := b.Points
	if b.Topic != nil && b.Topic.Forgot {
		points = points[1:]
	}
	for _, p := range points {
		t.points = append(t.points, seekPoint{boundary{p.Position, p.Previous}, cursorAt(p)})
	}
	t.points = slices.CompactFunc(t.points, func(a, b seekPoint) bool { return a.position == b.position })
	t.furthest = t.points[len(t.points)-1]
	t.seen = t.furthest.boundary
	t.intactFrom = t.furthest.boundary // there may have been deletions
	if b.Exact && keepsSizes(selection, r) {
		s.locator = newKeptLocator(t)
	}
	return s
}

// Learn takes the points of another bookmark of a queue's stream. Opens that share
// one each have their own, and the idlest may know only of messages that have been deleted since.
func (s *Stream) Learn(b Bookmark) {
	if _, isQueue := s.table.selection.(queueSelection); isQueue {
		b.upgrade()
		_, cursorAt := b.cursors(s.source)
		for _, p := range b.Points {
			s.table.reached(boundary{p.Position, p.Previous}, cursorAt(p), false)
		}
		s.noteStored(b.Newest)
	}
}

// upgrade puts an Origin into today's fields.
func (b *Bookmark) upgrade() {
	if o := b.Origin; o != nil {
		point := func(position int64, offset layout.QueueOffset) Point {
			return Point{Position: position, Span: backend.Span{Queue: o.Queue, Epoch: o.Epoch, From: offset, To: maxOffset}}
		}
		b.Points = []Point{point(0, o.First), point(b.Points[0].Position, b.Points[0].Span.From)}
		b.Exact, b.Identity = true, Identity{o.Epoch, int64(o.First)}
	}
}

// cursors returns the bookmark's selection, and a function that makes the cursor of a point.
func (b *Bookmark) cursors(s source) (Selection, func(Point) cursor) {
	f := &filter{within: Range{from: bound{b.Filter.FromKind, b.Filter.From}, to: bound{b.Filter.ToKind, b.Filter.To}}, tags: b.Filter.Tags}
	known := b.Gaps.restore(s)
	switch {
	case b.Topic != nil:
		h := &cutHistory{
			topicSelection: topicSelection{s, b.Topic.Name, f},
			spans:          slices.Clone(b.Topic.Spans), cuts: slices.Clone(b.Topic.Cuts), slots: map[backend.Queue]int{},
		}
		for slot, span := range h.spans {
			h.slots[span.Queue] = slot
		}
		return h.topicSelection, func(p Point) cursor { return &topicCursor{history: h, known: known, offsets: p.Offsets} }
	case b.Key != nil:
		keys := keySelection{s, *b.Key}
		return keys, func(p Point) cursor { return &keyCursor{keySelection: keys, epoch: p.Span.Epoch, after: p.After} }
	case b.File != nil:
		file := func(from int64) fileSelection { return fileSelection{s, b.File.Kind, b.File.Name, from} }
		return file(b.Points[0].From), func(p Point) cursor { return &fileCursor{rest: file(p.From)} }
	}
	return queueSelection{s, b.Points[0].Span.Queue, f}, func(p Point) cursor {
		return &queueCursor{source: s, span: p.Span, filter: f, known: known, maxLimit: maxBatch}
	}
}
