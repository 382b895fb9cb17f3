package view

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync"

	"mqfs/backend"
)

const (
	minSpacing = 64 << 10
	// seekTableBudget is for a stream that has no other way to seek.
	seekTableBudget = 1 << 20
	// cloneSpacing is how many bytes of text, for each byte of a cursor, may lie past the furthest point.
	cloneSpacing  = 1 << 10
	minSeekPoints = 16
	// seekPointSize is about how many bytes a point takes, besides its cursor's memory.
	seekPointSize = 256
)

// seekPoint is a boundary to resume reading from. Its cursor is never advanced, only cloned.
type seekPoint struct {
	boundary
	cursor cursor
}

// seekTable is a locator that saves seek points as the stream's readers go by.
// When it is full it thins them evenly, so that every position keeps one nearby.
type seekTable struct {
	selection Selection
	rendering Rendering
	budget    int // about how many bytes the points may take, though there may always be minSeekPoints

	mu       sync.Mutex
	points   []seekPoint // at least spacing apart; empty until the first read
	spacing  int64
	furthest seekPoint
	seen     boundary // the furthest that has been reached, which may lie a little past that point
	sawEnd   bool     // a reader has reached the end
	sawMore  bool     // the last process may have shown more than seen; it does not change
	// No message between intactFrom and furthest had been deleted when the back end's count was deletions.
	intactFrom boundary
	deletions  uint64
	checked    struct{ from, to int64 } // nor one between these positions
}

func newSeekTable(s Selection, r Rendering) *seekTable {
	return &seekTable{selection: s, rendering: r, budget: seekTableBudget, spacing: minSpacing}
}

func (t *seekTable) locate(ctx context.Context, position int64) (boundary, cursor, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.points) == 0 {
		t.deletions = t.selection.readsFrom().backend.Deletions()
		c, err := t.selection.start(ctx)
		if err != nil {
			return boundary{}, nil, err
		}
		t.furthest = seekPoint{cursor: c.clone()}
		t.points = append(t.points, t.furthest)
		return boundary{}, c, nil
	}
	if position < t.points[0].position {
		return boundary{}, nil, backend.Errorf(backend.ErrGone, "the order of the earlier messages went with the mount's last worker; open the file again")
	}
	nearest := t.nearest(position)
	return nearest.boundary, nearest.cursor.clone(), nil
}

// nearest returns the last point at or before a position. It needs mu.
func (t *seekTable) nearest(position int64) seekPoint {
	if position >= t.furthest.position {
		return t.furthest
	}
	return t.points[t.after(position)-1]
}

// after returns the index of the first point past a position. It needs mu.
func (t *seekTable) after(position int64) int {
	return sort.Search(len(t.points), func(i int) bool { return t.points[i].position > position })
}

func (t *seekTable) reached(at boundary, c cursor, end bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at.position < t.furthest.position {
		t.fillGap(at, c)
		return
	}
	if t.sawEnd = t.sawEnd || end; at.position >= t.seen.position {
		t.seen = at
	}
	due := at.position-t.points[len(t.points)-1].position >= t.spacing
	// A clone costs as much as the topic has queues. That of a key costs nothing, and checkUnmoved needs it every time.
	if worthAClone := at.position-t.furthest.position >= cloneSpacing*int64(t.furthest.cursor.memory()); due || end || worthAClone {
		t.furthest = seekPoint{at, c.clone()}
	}
	if due {
		t.insert(len(t.points), t.furthest)
	}
}

// see is reached for a boundary at which no cursor stands.
func (t *seekTable) see(at boundary) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if at.position > t.seen.position {
		t.seen = at
	}
}

// fillGap adds a point behind the furthest, where a resumed table has hardly any. It needs mu.
func (t *seekTable) fillGap(at boundary, c cursor) {
	i := t.after(at.position)
	if i > 0 && i < len(t.points) && min(at.position-t.points[i-1].position, t.points[i].position-at.position) >= t.spacing {
		t.insert(i, seekPoint{at, c.clone()})
	}
}

func (t *seekTable) insert(i int, p seekPoint) {
	t.points = slices.Insert(t.points, i, p)
	if len(t.points) > max(minSeekPoints, t.budget/(seekPointSize+p.cursor.memory())) {
		t.thin()
	}
}

// thin drops every other point.
func (t *seekTable) thin() {
	kept := (len(t.points) + 1) / 2
	for i := range kept {
		t.points[i] = t.points[2*i]
	}
	clear(t.points[kept:])
	t.points = t.points[:kept]
	// Large messages can leave the points further apart than the spacing asked for.
	t.spacing = max(2*t.spacing, t.points[kept-1].position/int64(kept))
}

// shrink leaves only a few points, until readers go by again. It returns about how many bytes they take.
func (t *seekTable) shrink() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	spacing := t.spacing
	for len(t.points) > minSeekPoints/2 {
		t.thin()
	}
	t.points, t.spacing = slices.Clone(t.points), spacing
	const cursorsPerSpan = 16 // a topic's history takes that much more for each queue than a cursor does
	perCursor := t.furthest.cursor.memory()
	return len(t.points)*(seekPointSize+perCursor) + cursorsPerSpan*perCursor
}

// inherit fills an unused table with the points of another, whose messages are all still there at this count of deletions.
// start is a new cursor of the selection. The others that have gone, which a cursor would stop at, lie before it.
func (t *seekTable) inherit(earlier *seekTable, start cursor, deletions uint64) {
	carry := func(p seekPoint) seekPoint {
		switch c := p.cursor.(type) {
		case *queueCursor:
			first := start.(*queueCursor)
			p.cursor = first.movedTo(cut{max(first.span.From, c.span.From)}, first.known)
		case *topicCursor:
			first := start.(*topicCursor)
			offsets := slices.Clone(c.offsets[:min(len(c.offsets), len(first.history.spans))])
			for slot := range offsets {
				offsets[slot] = max(offsets[slot], first.history.spans[slot].From)
			}
			p.cursor = first.movedTo(offsets, first.known)
		}
		return p
	}
	earlier.mu.Lock()
	defer earlier.mu.Unlock()
	for _, p := range earlier.points {
		t.points = append(t.points, carry(p))
	}
	t.furthest, t.spacing, t.seen, t.sawEnd, t.deletions = carry(earlier.furthest), earlier.spacing, earlier.seen, earlier.sawEnd, deletions
}

// checkUnmoved fails if a deletion has moved some items, which follow a boundary at which c stands. It guards against a cursor
// that skips deleted messages, which would move later ones to positions at which other bytes have been returned.
// After a deletion it reads on to the next boundary that is known to be right, and must arrive there with the same message.
func (t *seekTable) checkUnmoved(ctx context.Context, at boundary, items []backend.Item, c cursor) error {
	deletions := t.selection.readsFrom().backend.Deletions()
	t.mu.Lock()
	if deletions != t.deletions {
		t.intactFrom, t.deletions, t.checked.to = t.furthest.boundary, deletions, 0
	}
	if t.seen.compacted() { // nothing counts its deletions, so no earlier check holds
		t.intactFrom, t.checked.to = t.seen, 0
	}
	goal, checked := t.intactFrom, t.checked
	t.mu.Unlock()
	if at.position >= goal.position {
		return nil
	}
	var m measurer
	end := at.position
	for i := range items {
		size, _ := m.size(t.rendering, &items[i]) // the reader will meet the error
		end += size
	}
	if checked.from <= at.position && end < checked.to && len(items) > 0 {
		return nil
	}
	t.mu.Lock()
	if i := t.after(end); i < len(t.points) && t.points[i].position < goal.position {
		goal = t.points[i].boundary
	}
	t.mu.Unlock()
	if arrived, err := scanTo(ctx, t.rendering, at, c, goal.position); err != nil || arrived != goal {
		return cmp.Or(err, goneError("messages were"))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if deletions == t.deletions {
		if t.checked.from, t.checked.to = at.position, goal.position; goal == t.intactFrom {
			t.intactFrom = at
		}
	}
	return nil
}

// scanTo measures messages from a boundary on, and returns the first boundary at or past a position, or else the end.
func scanTo(ctx context.Context, r Rendering, at boundary, c cursor, position int64) (boundary, error) {
	var m measurer
	for {
		items, err := c.next(ctx)
		if len(items) == 0 {
			return at, err
		}
		for i := range items {
			size, err := m.size(r, &items[i])
			if err != nil {
				return at, err
			}
			if at = (boundary{at.position + size, items[i].LogOffset()}); at.position >= position {
				return at, nil
			}
		}
	}
}

func (t *seekTable) furthestSeen() boundary {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.seen
}

func (t *seekTable) hasSeenEnd() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sawEnd
}
