package tree

import (
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
)

// A File is the result of one open. It has Content or a Reader of its own if there is anything to read.
type File struct {
	Content Content
	Reader  Reader
	Writer  Writer
}

// Content is what a node holds for as long as it is open. Its opens share it, so that they agree on its size.
type Content interface {
	Size(ctx context.Context) (int64, error)
	NewReader(ctx context.Context) Reader
	Close()
}

// A describer is Content that has more to say for a stat than its size.
type describer interface {
	describe(n *Node, a Attr) Attr
}

// A Reader serves one open.
type Reader interface {
	// ReadAt returns (0, nil) at the end.
	ReadAt(ctx context.Context, dst []byte, off int64) (int, error)
	Close()
}

// Append is the offset of a write at the end of a file.
const Append = -1

// A Writer serves one open.
type Writer interface {
	// WriteAt ignores the offset if the file can only be appended to.
	WriteAt(ctx context.Context, p []byte, off int64) error
	// Flush is called at each close, and Release after the last.
	Flush(ctx context.Context) error
	Release(ctx context.Context) error
	Sync(ctx context.Context) error
	// Abandon comes before Release if the mount stops first. It says what it has set aside, if anything.
	Abandon() (note string)
	// Unfinished reports whether Release could make a message, or change a listing. It does not block.
	Unfinished() bool
}

// A Follower is a Reader that can wait for bytes to come.
type Follower interface {
	// TryReadAt is ReadAt that fails with syscall.EAGAIN in place of waiting.
	TryReadAt(ctx context.Context, dst []byte, off int64) (int, error)
	// Ready reports whether the next read would return at once, and AwaitReady returns once it would.
	Ready(ctx context.Context) bool
	AwaitReady(ctx context.Context)
}

// unclosed is for a Content or Reader that has nothing to do at a close.
type unclosed struct{}

func (unclosed) Close() {}

// text is content that never changes.
type text struct {
	unclosed
	bytes []byte
}

func (t text) Size(context.Context) (int64, error) { return int64(len(t.bytes)), nil }
func (t text) NewReader(context.Context) Reader    { return t }

func (t text) ReadAt(_ context.Context, dst []byte, off int64) (int, error) {
	return copy(dst, t.bytes[min(off, int64(len(t.bytes))):]), nil
}

// message is content that is one message. It outlives the message, unless memory has run short.
type message struct{ budget.Text }

func (m message) Size(context.Context) (int64, error) { return m.Len(), nil }
func (m message) NewReader(context.Context) Reader    { return messageReader{text: m.Text} }

type messageReader struct {
	unclosed
	text budget.Text
}

func (m messageReader) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	n, err := m.text.ReadAt(ctx, dst, off)
	if errors.Is(err, budget.ErrChanged) || errors.Is(err, backend.ErrNotFound) {
		err = backend.Errorf(backend.ErrGone, "the message was deleted while the file was open")
	}
	return n, err
}
