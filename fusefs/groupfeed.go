package fusefs

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/internal/group"
)

// feedRow is consume or follow.
func (t *tree) feedRow(follow bool) *row {
	return permanent(&row{mode: modeFile, exclusive: true, hint: hintWrite, read: func(ctx context.Context, n *node) (content, error) {
		if err := t.backend.ReadOnly(); err != nil {
			return nil, err
		}
		sub, err := t.subscription(ctx, n)
		return feedContent{sub, group.Format{Append: n.lines().Append}, follow}, err
	}})
}

// feedContent has no size. Measuring it opens a feed of its own, which refuses to skip, and so takes nothing.
type feedContent struct {
	sub    *group.Subscription
	format group.Format
	follow bool
}

func (feedContent) Size(context.Context) (int64, error) { return 0, nil }
func (c feedContent) open() reader                      { return feed{c.sub.Feed(c.format, c.follow)} }

type feed struct{ *group.Feed }

var _ consumer = feed{}

func (f feed) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	n, err := f.Feed.ReadAt(ctx, dst, off)
	if bad, ok := errors.AsType[*group.UnreadableError](err); ok {
		return n, refuse(syscall.EIO, err.Error(), fmt.Sprintf("to go on without it, rm the group's pending/%s*", pendingName(bad.Ref, "")))
	}
	return n, err
}

// feedGuard sees the two requests that mean something else to a feed than to other files.
type feedGuard struct{ *fileSystem }

func (g feedGuard) feedOf(fh uint64) (f feed, ok bool) {
	if h := g.handles.get(fh); h != nil {
		f, ok = h.reader.(feed)
	}
	return f, ok
}

// Read refuses to fill the page cache, whose read-ahead would acknowledge what nobody has seen.
// Only a direct read names its caller. Programs that try sendfile or splice go on with read.
func (g feedGuard) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		if _, ok := g.feedOf(in.Fh); ok {
			return nil, fuse.EINVAL
		}
	}
	return g.fileSystem.Read(cancel, in, buf)
}

// Flush warns the group of a RELEASE, which the kernel sends only after close has returned.
func (g feedGuard) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if f, ok := g.feedOf(in.Fh); ok {
		f.Flush()
	}
	return g.fileSystem.Flush(cancel, in)
}
