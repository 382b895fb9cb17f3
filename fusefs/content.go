package fusefs

import (
	"context"

	"mqfs/internal/view"
)

// content is what a file holds for as long as it is open.
type content interface {
	Size(ctx context.Context) (int64, error)
	open() reader
}

// A reader serves one open. The end is (0, nil).
type reader interface {
	ReadAt(ctx context.Context, dst []byte, off int64) (int, error)
}

// A consumer is a reader whose reads have an effect, and may wait without end.
// Their context is done as soon as the caller gets a signal or the mount stops.
type consumer interface {
	reader
	// Flush is called at each close. It warns of a Close, which comes only after the last one has returned.
	Flush()
	// Close is called once, after the last read.
	Close()
}

// A writer serves one open.
type writer interface {
	Write(ctx context.Context, p []byte) error
	// Flush is called at each close, and Release after the last.
	Flush(ctx context.Context) error
	Release(ctx context.Context) error
	Sync(ctx context.Context) error
	// Unfinished reports whether Release would publish something.
	Unfinished() bool
}

// text is content that never changes.
type text []byte

func (t text) Size(context.Context) (int64, error) { return int64(len(t)), nil }
func (t text) open() reader                        { return t }

func (t text) ReadAt(_ context.Context, dst []byte, off int64) (int, error) {
	return copy(dst, t[min(off, int64(len(t))):]), nil
}

// stream is content made of messages.
type stream struct{ *view.Stream }

func (s stream) open() reader { return s.Open() }
