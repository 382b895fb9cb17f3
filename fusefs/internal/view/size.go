package view

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/fusefs/internal/budget"
	"mqfs/layout"
)

// maxPosition lies past the end of any stream.
const maxPosition = math.MaxInt64

// Size returns the stream's size. That of a stream which is not from a Cache is 0 until a reader has reached the end.
// Unless the back end keeps the size, each call reads what has been added. It fails only when ctx ends.
//
// A file that cannot be read to its end is given one byte more than can be read,
// so that a program which trusts the size meets the error, and does not take a part for the whole.
func (s *Stream) Size(ctx context.Context) (int64, error) {
	if !s.Sized() {
		return 0, nil
	}
	var size int64
	var err error
	if kept, ok := s.locator.(*keptLocator); ok {
		var newest int64
		size, newest, err = kept.size(ctx)
		s.noteStored(newest)
	}
	if s.locator == locator(s.table) || errors.Is(err, errNewGap) {
		var end boundary
		if end, err = s.readTo(ctx, maxPosition); err == nil {
			s.witness.sawAll(ctx, s)
		}
		size = max(end.position, s.table.furthestSeen().position)
	}
	if err != nil && ctx.Err() != nil {
		return 0, ctx.Err()
	} else if err != nil && s.hasMore(ctx, err) {
		size += render.Unreadable
	}
	return int64(len(s.rendering.header)) + size, nil
}

// hasMore reports whether a failure to find the end should show in the size.
func (s *Stream) hasMore(ctx context.Context, err error) bool {
	switch {
	case errors.Is(err, backend.ErrGone): // if that is the whole topic, tail -F must not be led to read, as the error would end it
		now, err := versionOf(ctx, s.table.selection)
		return s.exact && err == nil && now.Epoch == s.Epoch
	case unreadable(err) || errors.Is(err, backend.ErrPartial):
		return true
	}
	// It may pass. If the size went up and down again, tail -f would take the file for truncated and print all of it again.
	return !s.table.hasSeenEnd()
}

// Sized reports whether Size gives the size.
func (s *Stream) Sized() bool { return s.exact || s.table.hasSeenEnd() }

// ModTime returns the store time of the newest message that Size or a reader has met, or zero.
func (s *Stream) ModTime() time.Time {
	if millis := s.newest.Load(); millis != 0 {
		return time.UnixMilli(millis)
	}
	return time.Time{}
}

func (s *Stream) noteStored(millis int64) {
	for old := s.newest.Load(); millis > old && !s.newest.CompareAndSwap(old, millis); {
		old = s.newest.Load()
	}
}

// readTo returns the first boundary at or past a position, or else how far it got. It measures the messages, and does not render them.
func (s *Stream) readTo(ctx context.Context, position int64) (boundary, error) {
	turn := budget.NewTurn(ctx)
	defer turn.End()
	at, c, err := s.locator.locate(turn, position)
	var m measurer
	key, _ := c.(*keyCursor)
	if key != nil { // keys/ is listed, and ls -l should not read every file that was ever dropped
		key.skims = s.can.Records != nil
	}
	for err == nil && at.position < position {
		var items []backend.Item
		if items, c, err = s.nextBatch(turn, at, c); err != nil {
			break
		}
		for i := range items {
			var size int64
			if key != nil && key.batch.Skipped > 0 {
				size, err = s.sizeWithoutBody(turn, &m, items[i], key.batch.Skipped)
			} else {
				size, err = m.size(s.rendering, &items[i])
			}
			if err != nil || at.position >= position {
				s.passed(at)
				return at, err
			}
			at = boundary{at.position + size, items[i].LogOffset()}
			s.noteStored(items[i].Stored())
		}
		s.passed(at)
		if s.locator.reached(at, c, len(items) == 0); len(items) == 0 {
			break
		}
	}
	return at, err
}

// sizeWithoutBody reads as little of a skimmed message as its size needs.
func (s *Stream) sizeWithoutBody(ctx context.Context, m *measurer, item backend.Item, bodySize int) (int64, error) {
	if s.rendering.form == render.Lines && !compressed(&item) {
		last := make([]byte, 1)
		at, _ := layout.BodyBounds(item.Bytes())
		err := s.can.Records.ReadPart(ctx, item.LogOffset(), at+bodySize-1, last)
		return int64(bodySize-1) + render.LineSize(last), err
	}
	if size, known := s.rendering.QuickSize(ctx, s.backend, item, bodySize); known {
		return size, nil
	}
	whole, err := getByID(ctx, s.backend, item.ID())
	if len(whole) == 0 {
		return 0, cmp.Or(err, goneError("a message was"))
	}
	return m.size(s.rendering, &whole[0])
}

// A measurer gives the lengths of messages' texts.
type measurer struct {
	sizer render.Sizer
	text  []byte
}

func (m *measurer) size(r Rendering, item *backend.Item) (size int64, err error) {
	switch {
	case r.form == 0 || compressed(item) || item.Holder != nil || item.Shift != 0:
		m.text, err = r.render(m.text[:0], item)
		return int64(len(m.text)), err
	case r.form == render.Lines:
		return render.LineSize(item.StoredBody()), nil
	}
	return m.sizer.Record(item.Record, item.Code).Of(r.form), nil
}
