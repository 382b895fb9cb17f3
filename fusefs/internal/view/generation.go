package view

import (
	"context"
	"errors"
	"maps"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// A generation is what has been shown of a file under one Identity, as far as that tells whether its bytes have moved.
type generation struct {
	savedGeneration
	firsts firsts   // on a store; guarded by the Cache's mu
	lost   bool     // one of those had been deleted already when it was noted
	seen   boundary // on a cluster, the furthest that earlier streams have reached
}

type savedGeneration struct {
	Version    version
	Generation int64
	// Complete says that all that has been shown is accounted for.
	// An earlier mount may have used the same number, so at first that takes a reading to the end.
	Complete bool
	// On a store, the file has been shown up to this position, where this record ended.
	Shown     int64
	LastShown layout.LogOffset
}

// firsts has a file's first message in each queue. The file is whole while those are there, unless a queue has gaps.
type firsts map[backend.Queue]first

type first struct {
	Epoch   backend.Epoch
	Repairs int64
	Offset  layout.QueueOffset
}

type firstKey struct {
	Name  string
	Queue backend.Queue
}

var (
	savedGenerations = handover.Define[string, savedGeneration]("view generations")
	savedFirsts      = handover.Define[firstKey, first]("view firsts")
)

func (g *generation) identity() Identity { return Identity{g.Version.Epoch, g.Generation} }

func (f first) isIn(info backend.QueueInfo) bool {
	return f.Epoch == info.Epoch && f.Repairs == info.Repairs && f.Offset >= info.First
}

// follow gives an entry its generation: that of the one which it replaces, if all that was shown is known to be in its place.
func (c *Cache) follow(ctx context.Context, name string, e *cacheEntry, old cacheEntry) (err error) {
	selection, now := e.stream.table.selection, e.Version
	if old.firsts == nil || now.Epoch != old.Version.Epoch || frontIsCertain(selection) && !now.Compacted {
		e.Generation = now.Front
		return nil
	}
	if e.stream.can.Networked {
		if old.stream == nil {
			old.Complete = false
		} else if seen := old.stream.table.furthestSeen(); seen.position > old.seen.position {
			old.seen = seen
		}
	}
	var whole bool
	switch sameFront := now.Front == old.Version.Front; {
	case !sameFront && !old.Complete:
	case !e.stream.can.Networked:
		var gaps bool
		if whole, gaps, err = c.hasFirsts(ctx, e.stream.backend, old.firsts); whole && gaps && now != old.Version {
			whole, err = e.stream.reaches(ctx, boundary{old.Shown, old.LastShown})
			whole = whole && old.Shown > 0 // an earlier release did not note it
		}
	case sameFront && filterOf(selection) != nil && !now.Compacted:
		whole = true
	default: // a record does not name its broker, and a broker may add an old message to its Index late
		whole, err = e.stream.reaches(ctx, old.seen)
	}
	if whole {
		e.generation, e.Version = old.generation, now
	} else {
		e.Generation, e.Complete = max(now.Front, old.Generation+1), true
	}
	return err
}

// hasFirsts also reports whether any of their queues has a gap.
func (c *Cache) hasFirsts(ctx context.Context, b backend.Reader, all firsts) (has, gaps bool, _ error) {
	c.mu.Lock()
	all = maps.Clone(all)
	c.mu.Unlock()
	for q, f := range all {
		switch info, err := b.Queue(ctx, q); {
		case err != nil && !errors.Is(err, backend.ErrNotFound):
			return false, false, err
		case err != nil || !f.isIn(info):
			return false, false, nil
		case info.Missing > 0:
			gaps = true
		}
	}
	return true, gaps, nil
}

// reaches reads a new stream up to a boundary of an earlier one, and reports whether it has that too.
func (s *Stream) reaches(ctx context.Context, seen boundary) (bool, error) {
	at, err := s.readTo(ctx, seen.position)
	if unreadable(err) || errors.Is(err, backend.ErrPartial) {
		err = nil
	}
	return at == seen, err
}

// A witness tells a Cache what a stream shows. The zero witness tells nobody.
type witness struct {
	cache *Cache
	name  string
}

// update calls change, under the cache's lock, with the entry of the stream's generation if there is one.
func (w witness) update(s *Stream, change func(*cacheEntry)) {
	if w.cache == nil {
		return
	}
	w.cache.mu.Lock()
	defer w.cache.mu.Unlock()
	if e, ok := w.cache.entries.Peek(w.name); ok && e.identity() == s.Identity {
		change(e)
	}
}

// saw is told of messages before they are shown.
func (w witness) saw(ctx context.Context, s *Stream, items []backend.Item) {
	if s.can.Networked {
		return
	}
	w.update(s, func(e *cacheEntry) {
		var q backend.Queue
		for i := range items {
			item := items[i].Record // whose offset is that in its own queue, even if a light queue led to it
			if topic := item.Topic(); q.Topic != string(topic) {
				q.Topic = string(topic)
			} else if q.ID == item.QueueID() {
				continue
			}
			q.ID = item.QueueID()
			if f, ok := e.firsts[q]; ok && f.Offset <= item.QueueOffset() {
				continue
			}
			info, err := s.backend.Queue(ctx, q)
			f := first{info.Epoch, info.Repairs, item.QueueOffset()}
			e.firsts[q], e.lost = f, e.lost || err != nil || !f.isIn(info)
			w.cache.savedFirsts.Put(firstKey{w.name, q}, f)
		}
		w.cache.weigh(w.name, e)
		w.cache.trim()
	})
}

// passed is told how far a stream has been shown.
func (w witness) passed(s *Stream, at boundary) {
	w.update(s, func(e *cacheEntry) {
		if at.position > e.Shown && !s.can.Networked {
			e.Shown, e.LastShown = at.position, at.previous
			w.cache.saved.Put(w.name, e.savedGeneration)
		}
	})
}

// sawAll is told that a stream has been measured to its end. Only the entry's own is known to have shown it every message.
func (w witness) sawAll(ctx context.Context, s *Stream) {
	var wanted bool
	if w.update(s, func(e *cacheEntry) { wanted = !e.Complete && e.stream == s }); !wanted {
		return
	}
	now, err := w.cache.versionOf(ctx, s.table.selection)
	w.update(s, func(e *cacheEntry) {
		if err == nil && e.stream == s && now.Front == e.Version.Front {
			e.Complete = true
			w.cache.saved.Put(w.name, e.savedGeneration)
		}
	})
}
