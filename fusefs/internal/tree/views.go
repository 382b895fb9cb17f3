package tree

import (
	"context"
	"errors"
	"sync"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/view"
)

// Sizing says how the files of messages get their sizes.
type Sizing struct {
	// Exact has them measured even if the back end keeps no sizes.
	Exact    bool
	Handover *handover.Log
}

// views opens and sizes the files that are made of messages.
type views struct {
	backend backend.Reader
	cache   *view.Cache // nil if a file has no size until it has been read
}

// serveViews completes the rows that select messages.
func (t table) serveViews(b backend.Reader, s Sizing) {
	exact := views{backend: b}
	if s.Exact || b.Capabilities().Extents != nil {
		exact.cache = view.NewCache(s.Handover)
	}
	for _, plain := range t {
		for _, r := range []*row{plain, plain.inJSON} {
			if r == nil || r.selects == nil {
				continue
			}
			if r.unsized || exact.cache == nil {
				r.read = views{backend: b}.read
			} else {
				r.read, r.measure = exact.read, exact.measure
			}
		}
	}
}

var bookmarks = handover.DefineSlot[view.Bookmark]("streams")

// read goes on with the stream that the last process had for this open, if there was one.
func (v views) read(ctx context.Context, n *Node) (Content, error) {
	selection, r, err := n.row.selects(n)
	if err != nil {
		return nil, err
	}
	if saved, ok := bookmarks.Of(ctx).Get(); ok {
		return stream{view.Resume(v.backend, r, saved)}, nil
	}
	if v.cache != nil {
		s, err := v.cache.Stream(ctx, n.Path, selection, r)
		return stream{s}, err
	}
	s := view.NewStream(selection, r)
	if n.row.generation != nil { // it has to start where its st_ino says
		err = s.Start(ctx)
	}
	return stream{s}, err
}

// measure keeps to what was last known while a server is down, or a shipper would take the file for a new one.
func (v views) measure(ctx context.Context, n *Node) (Content, error) {
	c, err := v.read(ctx, n)
	if errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrDenied) {
		if last := v.cache.Last(n.Path); last != nil {
			return stream{last}, nil
		}
	}
	return c, err
}

// stream is content made of messages.
type stream struct{ *view.Stream }

func (stream) Close() {}

func (s stream) describe(n *Node, a Attr) Attr {
	if s.Exact() {
		a.Ino = n.inodeOf(s.Epoch, s.Generation)
	}
	if s.Sized() {
		a = a.modifiedAt(s.ModTime())
	}
	return a
}

func (s stream) NewReader(ctx context.Context) Reader {
	r := &streamReader{Reader: s.Open(), stream: s.Stream, kept: bookmarks.Of(ctx)}
	if _, ok := r.kept.Get(); !ok {
		r.keep(0)
	}
	return r
}

type streamReader struct {
	*view.Reader
	stream *view.Stream
	kept   handover.Slot[view.Bookmark]

	mu       sync.Mutex
	revision view.Revision
}

// ReadAt marks the place at which it starts, since a successor may have to repeat it.
func (r *streamReader) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	defer r.keep(off)
	return r.Reader.ReadAt(ctx, dst, off)
}

func (r *streamReader) keep(position int64) {
	if !r.kept.InUse() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if b := r.stream.Bookmark(position, &r.revision); b != nil {
		r.kept.Put(*b)
	}
}
