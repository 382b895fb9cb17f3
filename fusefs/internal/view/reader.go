package view

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/layout"
)

// maxIdleCursor is more memory than a cursor holds for anything but large messages.
const maxIdleCursor = 4 * mergeBudget

// Reader reads one Stream. It is safe for concurrent use.
type Reader struct {
	stream *Stream

	mu sync.Mutex
	// These four follow one another in the stream.
	window  window
	large   budget.Text    // a message that is too large for the window, or nil
	pending []backend.Item // read but not rendered; borrowed from cursor
	cursor  cursor         // nil when the locator has to be asked for one

	previous layout.LogOffset // of the message before pending

	// Text before staleBefore was read before the back end's count of deletions last changed, so it needs checking.
	staleBefore int64
	deletions   uint64
	// This part of that text has been checked. Checking a large message again at each read would be slow.
	liveFrom, liveTo int64

	account      budget.Account
	lastReadEnd  int64
	cursorMemory int // as of its last batch
}

// ReadAt fills dst from a position, unless it meets the end or an error. The end
// is (0, nil), and a later call sees new messages. Text that precedes an error
// is returned without it, and the read that starts at the error returns it.
func (r *Reader) ReadAt(ctx context.Context, dst []byte, off int64) (n int, err error) {
	if off < 0 {
		return 0, backend.Errorf(backend.ErrInvalid, "cannot read at position %d; a file starts at 0", off)
	}
	header := r.stream.rendering.header
	if n = copy(dst, header[min(off, int64(len(header))):]); n == len(dst) {
		return n, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	turn := budget.NewTurn(ctx)
	defer turn.End()
	r.noticeDeletions()
	position := max(off-int64(len(header)), 0)
	for more := true; more; {
		var got int
		got, err = r.readSome(turn, dst[n:], position)
		n, position = n+got, position+int64(got)
		more = got > 0 && n < len(dst) && r.large != nil // only a large message makes readSome stop early
	}
	r.lastReadEnd = position
	if r.cursorMemory > maxIdleCursor && len(r.pending) == 0 {
		r.freeCursorBuffers() // the window has the same bytes
	}
	r.account.Update(r, r.window.memory()+r.cursorMemory)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

// end returns the position after the window and the large message.
func (r *Reader) end() int64 {
	if r.large != nil {
		return r.window.end() + r.large.Len()
	}
	return r.window.end()
}

// readSome reads from the window, or else from the large message.
func (r *Reader) readSome(ctx context.Context, dst []byte, position int64) (int, error) {
	// With one byte more than was asked for, the next read can tell whether its first byte has been deleted.
	want := int64(len(dst)) + 1
	resumed := r.cursor != nil
	err := r.fill(ctx, position, want)
	if resumed && errors.Is(err, backend.ErrGone) && position >= r.end() {
		r.cursor = nil // the deleted messages may all lie before the position, so seek past them
		err = r.fill(ctx, position, want)
	}
	w := &r.window
	if position >= w.end() && position < r.end() {
		return r.large.ReadAt(ctx, dst, position-w.end())
	}
	if position < w.start || position >= w.end() {
		return 0, err
	}
	end := min(w.end(), position+int64(len(dst)))
	if position < r.staleBefore && (position < r.liveFrom || end > r.liveTo) {
		if err := r.checkLive(ctx, position, end); err != nil {
			return 0, err
		}
		end = min(end, r.liveTo)
	}
	return copy(dst, w.text[position-w.start:end-w.start]), nil
}

// noticeDeletions marks the buffers as stale after any deletion, or drops them if the back end cannot check them.
func (r *Reader) noticeDeletions() {
	deletions := r.stream.backend.Deletions()
	if deletions == r.deletions {
		return
	}
	r.deletions, r.staleBefore, r.liveTo = deletions, r.window.end(), r.liveFrom
	if len(r.pending) > 0 {
		r.staleBefore = math.MaxInt64 // until they are rendered, their end is not known
	}
	if r.stream.can.Records == nil {
		if len(r.pending) > 0 {
			r.cursor = nil
		}
		r.freeCursorBuffers() // A reader at the end goes on from there. To seek, it would have to read what may have gone.
		r.window.reset(r.window.end())
	}
}

// checkLive sets liveFrom and liveTo to the part of a range of the window that comes before its first deleted message.
// It fails if there is none.
func (r *Reader) checkLive(ctx context.Context, position, end int64) error {
	w := &r.window
	first := w.messageAt(position)
	n, err := r.stream.can.Records.Live(ctx, w.records[first:w.messageAt(end-1)+1])
	if err != nil || n == 0 {
		return cmp.Or(err, goneError("the next message was"))
	}
	r.liveFrom, r.liveTo = position, w.ends[first+n-1]
	return nil
}

// fill brings n bytes from a position into the window, or as many as come before the end or a large message.
func (r *Reader) fill(ctx context.Context, position, n int64) error {
	w := &r.window
	filled := func() bool { return position <= w.end()-n || r.large != nil && position < r.end() }
	if position >= w.start && filled() {
		return nil
	}
	if mustSeek := r.cursor == nil || position < w.start; mustSeek || position > r.end() {
		at, c, err := r.stream.locator.locate(ctx, position)
		if err != nil {
			return err
		}
		if mustSeek || at.position > r.end() {
			w.reset(at.position)
			r.large, r.previous, r.pending, r.cursor, r.staleBefore = nil, at.previous, nil, c, math.MinInt64
		}
	}
	for !filled() {
		if r.large != nil {
			w.reset(r.end())
			r.large = nil
		}
		w.slide(position)
		if more, err := r.advance(ctx); !more {
			return err
		}
	}
	return nil
}

// advance renders some messages into the window, or opens one large one. It reports whether there may be more.
func (r *Reader) advance(ctx context.Context) (more bool, err error) {
	s := r.stream
	if len(r.pending) == 0 {
		r.pending, r.cursor, err = s.nextBatch(ctx, boundary{r.end(), r.previous}, r.cursor)
		if r.cursorMemory = r.cursor.memory(); err != nil {
			return false, err
		}
	}
	end := len(r.pending) == 0
	if !end {
		r.large = s.rendering.LargeText(s.backend, &r.pending[0])
	}
	n := 1
	if r.large == nil {
		n, err = r.window.render(s.rendering, r.pending)
	}
	if n > 0 {
		s.noteStored(r.pending[n-1].Stored())
		r.previous, r.pending = r.pending[n-1].LogOffset(), r.pending[n:]
		s.passed(boundary{r.end(), r.previous})
	}
	if len(r.pending) == 0 {
		r.pending = nil // or it would keep the batch's memory
		r.staleBefore = min(r.staleBefore, r.window.end())
		s.locator.reached(boundary{r.end(), r.previous}, r.cursor, end)
	}
	if err != nil {
		return false, withBrokerName(err, s.backend)
	}
	return !end, nil
}

func (r *Reader) freeCursorBuffers() {
	if r.cursorMemory = 0; r.cursor != nil {
		r.cursor = r.cursor.clone()
	}
}

// Shrink implements budget.Holder. It keeps the text that follows the last read.
func (r *Reader) Shrink(keep int) (held int, ok bool) {
	if !r.mu.TryLock() {
		return 0, false
	}
	defer r.mu.Unlock()
	end := r.window.end()
	if r.window.clip(r.lastReadEnd, keep); r.window.end() < end || len(r.pending) > 0 {
		r.large, r.cursor, r.pending = nil, nil, nil // they no longer follow the window
	}
	r.freeCursorBuffers()
	return r.window.memory(), true
}

// Close gives the reader's memory back.
func (r *Reader) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.window, r.large, r.cursor, r.pending, r.cursorMemory = window{}, nil, nil, nil, 0
	r.account.Close()
}
