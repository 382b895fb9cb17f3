package tree

import (
	"context"
	"errors"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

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
	stats   *lru.Cache[statKey, pastStat]
}

// A range such as 15m is a new file whenever a message has aged out. cp would refuse it as replaced, since its open finds
// another st_ino than its stat did. So an open that follows a stat by the same caller starts where that one did.
const (
	statToOpen      = time.Second
	rememberedStats = 256
)

type statKey struct {
	pid  uint32
	path string
}

type pastStat struct {
	selection view.Selection
	ended     time.Time
}

// serveViews completes the rows that select messages.
func (t table) serveViews(b backend.Reader, s Sizing) {
	exact := views{backend: b}
	if s.Exact || b.Capabilities().Extents != nil {
		exact.cache = view.NewCache(s.Handover)
		exact.stats, _ = lru.New[statKey, pastStat](rememberedStats) // which fails only for a size below 1
	}
	t.each(func(r *row) {
		switch {
		case r.selects == nil:
		case r.unsized || exact.cache == nil:
			r.view = views{backend: b}.read
		default:
			r.view, r.measure = exact.read, exact.measure
		}
	})
}

var bookmarks = handover.DefineSlot[view.Bookmark]("streams")

// read goes on with the stream that the last process had for this open, if there was one.
func (v views) read(ctx context.Context, who Caller, n *Node) (Content, error) {
	selection, r, err := n.row.selects(n)
	if err != nil {
		return nil, err
	}
	if saved, ok := bookmarks.Of(ctx).Get(); ok && v.cache != nil {
		return stream{v.cache.Resume(n.contentName(), n.screen(v.backend), r, saved)}, nil
	} else if ok {
		return stream{view.Resume(n.screen(v.backend), r, saved)}, nil
	}
	if v.cache != nil {
		key := statKey{who.PID, n.contentName()}
		if last, ok := v.stats.Peek(key); ok && v.stats.Remove(key) && time.Since(last.ended) < statToOpen {
			view.KeepStart(selection, last.selection)
		}
		s, err := v.cache.Stream(ctx, n.contentName(), selection, r)
		return stream{s}, err
	}
	s := view.NewStream(selection, r)
	if n.row.generation != nil { // it has to start where its st_ino says
		err = s.Start(ctx)
	}
	return stream{s}, err
}

// measure keeps to the last stream while a server is down, or a shipper would take the file for a new one.
func (v views) measure(ctx context.Context, who Caller, n *Node) (Content, error) {
	selection, r, err := n.row.selects(n)
	if err != nil {
		return nil, err
	}
	s, err := v.cache.Stream(ctx, n.contentName(), selection, r)
	if errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrDenied) {
		if last := v.cache.Last(n.contentName()); last != nil {
			return stream{last}, nil
		}
	}
	if err == nil && view.StartMoves(selection) {
		_, err = s.Size(ctx) // which takes the time
		v.stats.Add(statKey{who.PID, n.contentName()}, pastStat{selection, time.Now()})
	}
	return stream{s}, err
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
	if saved, ok := r.kept.Get(); ok {
		s.Learn(saved)
	} else {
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
