package view

import (
	"context"
	"errors"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/layout"
)

// Stream is one view as a seekable file, shared by all who have it open. It is safe for concurrent use.
//
// A byte keeps its position for the life of the Stream, so the bytes of deleted
// messages give backend.ErrGone. Seeing only what is left takes a new Stream.
type Stream struct {
	source
	rendering Rendering
	locator   locator
	table     *seekTable // which is the locator, or a part of it

	// Identity is set if the stream is exact: it has a size before it has been read.
	Identity
	exact   bool
	witness witness
	newest  atomic.Int64 // see ModTime
}

// Identity tells the streams of one selection apart. Two that have the same one have the same bytes at the same positions.
type Identity struct {
	Epoch      backend.Epoch // 0 for a selection that spans topics
	Generation int64
}

// boundary is a point between two of a stream's messages.
type boundary struct {
	position int64            // not counting the rendering's header
	previous layout.LogOffset // of the message before it
}

// compacted reports whether that message is of a compacted queue, where messages go without a sign.
func (b boundary) compacted() bool { return b.previous < 0 }

// locator knows where in a stream its messages lie. It is a keptLocator
// where the back end keeps those positions, and otherwise a seekTable.
type locator interface {
	// locate returns a new cursor, which stands at or shortly before a position.
	locate(ctx context.Context, position int64) (boundary, cursor, error)
	// reached is told where a reader's cursor stands, and whether that is the end.
	reached(at boundary, c cursor, end bool)
}

// NewStream returns a selection as a file. Where it starts is fixed by the first read, or by Start.
func NewStream(s Selection, r Rendering) *Stream {
	t := newSeekTable(s, r)
	return &Stream{source: s.readsFrom(), rendering: r, locator: t, table: t}
}

// Start fixes where the stream starts.
func (s *Stream) Start(ctx context.Context) error {
	_, _, err := s.locator.locate(ctx, 0)
	return err
}

// newKeptStream returns an exact stream that has started, in which any seek costs about the same.
func newKeptStream(ctx context.Context, selection Selection, r Rendering) (*Stream, error) {
	s := NewStream(selection, r)
	kept := newKeptLocator(s.table)
	kept.intactAt, kept.hasIntact = s.backend.Deletions(), true
	_, c, err := s.table.locate(ctx, 0)
	if err != nil {
		return nil, err
	}
	s.locator, s.exact = kept, true
	start, _, err := c.(spanCursor).survey(ctx)
	for slot, span := range start.spans {
		s.Epoch = span.Epoch
		s.Generation += filterOf(selection).front(span, backend.QueueInfo{First: span.From}) + start.infos[slot].Repairs
		s.Generation += c.(spanCursor).gapsKnown().of(span.Queue).count(span.From, span.To)
	}
	if err == nil && r.form == render.Lines { // which costs little, and lets a reader seek past whatever is deleted next
		_, err = s.Size(ctx)
	}
	return s, err
}

// withPointsOf returns a copy of a stream that has just started, which knows what an earlier one has measured.
// It is right only if none of the messages that were measured has been deleted.
func (s *Stream) withPointsOf(earlier *Stream) *Stream {
	copied := NewStream(s.table.selection, s.rendering)
	copied.table.inherit(earlier.table, s.table.furthest.cursor, s.table.deletions)
	copied.newest.Store(earlier.newest.Load())
	return copied
}

// Exact reports whether the stream has its size and Identity from the start.
func (s *Stream) Exact() bool { return s.exact }

// nextBatch is the next of a cursor at a boundary, which fails rather than let a deletion move the messages.
// It returns the cursor to go on with.
func (s *Stream) nextBatch(ctx context.Context, at boundary, c cursor) ([]backend.Item, cursor, error) {
	if mayMove := c.skipsDeleted() || s.can.Networked && s.table.furthestSeen().compacted(); !mayMove {
		items, err := c.next(ctx)
		for errors.Is(err, errNewGap) {
			var past cursor
			if past, err = s.pastNewGaps(ctx, at, c.(spanCursor)); err != nil {
				break
			}
			c = past
			items, err = c.next(ctx)
		}
		s.witness.saw(ctx, s, items)
		return items, c, err
	}
	before := c.clone()
	items, err := c.next(ctx)
	if err == nil {
		err = s.table.checkUnmoved(ctx, at, items, before.clone())
	}
	if err != nil {
		return nil, before, err
	}
	s.witness.saw(ctx, s, items)
	return items, c, nil
}

// passed is told of each boundary up to which the stream is about to be shown.
func (s *Stream) passed(at boundary) {
	s.table.see(at)
	s.witness.passed(s, at)
}

// Open returns a reader with its own buffers. The caller must Close it.
func (s *Stream) Open() *Reader { return &Reader{stream: s} }
