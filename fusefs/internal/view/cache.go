package view

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
)

const (
	// cacheBudget is about how many bytes a Cache holds, besides the seek points of its detailed streams.
	cacheBudget = 16 << 20
	// detailedStreams is how many of the latest streams keep all their seek points.
	detailedStreams = 8
	// entrySize is about what an entry takes without those.
	entrySize = 512
	// firstSize is about what a generation takes for each queue, here and in the handover.
	firstSize = 256
)

// A Cache gives out streams that have exact sizes and a Generation. It keeps those that have to be read to be sized,
// so that the next stat or open of the same name reads only what has been added. It is safe for concurrent use.
type Cache struct {
	saved       *handover.Table[string, savedGeneration]
	savedFirsts *handover.Table[firstKey, first]
	began       int64 // Unix nanoseconds

	mu       sync.Mutex // only a seekTable's, the handover's and a store's locks are taken under it
	entries  *simplelru.LRU[string, *cacheEntry]
	detailed *simplelru.LRU[string, struct{}]
	memory   int
}

type cacheEntry struct {
	generation
	stream    *Stream // nil if the entry is the last process's
	deletions uint64  // the back end's count before the stream began
	points    int     // about how many bytes the stream's seek points took when they were last shrunk
	memory    int
}

// NewCache returns a cache that goes on from the last process, if log has one.
func NewCache(log *handover.Log) *Cache {
	c := &Cache{saved: savedGenerations.In(log), savedFirsts: savedFirsts.In(log), began: time.Now().UnixNano()}
	// NewLRU fails only for a size below 1.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(name string, e *cacheEntry) {
		c.memory -= e.memory
		c.saved.Delete(name)
		for q := range e.firsts {
			c.savedFirsts.Delete(firstKey{name, q})
		}
	})
	c.detailed, _ = simplelru.NewLRU(detailedStreams, func(name string, _ struct{}) {
		if e, ok := c.entries.Peek(name); ok {
			e.points = e.stream.table.shrink()
			c.weigh(name, e)
		}
	})
	for name, saved := range c.saved.All() {
		e := &cacheEntry{generation: generation{savedGeneration: saved, firsts: firsts{}}}
		c.entries.Add(name, e)
		c.weigh(name, e)
	}
	for key, f := range c.savedFirsts.All() {
		if e, ok := c.entries.Peek(key.Name); ok {
			e.firsts[key.Queue] = f
			c.weigh(key.Name, e)
		} else {
			c.savedFirsts.Delete(key)
		}
	}
	return c
}

func (c *Cache) weigh(name string, e *cacheEntry) {
	memory := entrySize + len(name) + e.points + len(e.firsts)*firstSize
	c.memory, e.memory = c.memory+memory-e.memory, memory
}

// trim keeps to the budget, but for the latest entry. It needs mu.
func (c *Cache) trim() {
	for c.memory > cacheBudget && c.entries.Len() > 1 {
		c.entries.RemoveOldest()
	}
}

// Last returns the stream that Stream last gave for a name, or nil. It is for when the back end cannot be asked.
func (c *Cache) Last(name string) *Stream { return c.get(name).stream }

func (c *Cache) get(name string) cacheEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries.Get(name)
	if !ok {
		return cacheEntry{}
	}
	if e.stream != nil {
		c.detailed.Add(name, struct{}{})
	}
	return *e
}

// put stores an entry. What the present one knows of the same generation stays, as its readers may have added to that.
func (c *Cache) put(name string, e *cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if present, ok := c.entries.Get(name); ok && present.identity() == e.identity() {
		e.firsts, e.lost, e.memory = present.firsts, present.lost, present.memory
		e.Shown, e.LastShown = present.Shown, present.LastShown
	} else {
		c.entries.Remove(name)
		if e.firsts == nil {
			e.firsts = firsts{}
		}
		for q, f := range e.firsts { // inherited from an entry that has gone meanwhile
			c.savedFirsts.Put(firstKey{name, q}, f)
		}
	}
	c.entries.Add(name, e)
	c.weigh(name, e)
	c.detailed.Add(name, struct{}{})
	c.saved.Put(name, e.savedGeneration)
	c.trim()
}

// Stream returns a selection as it is now. A name must always stand for the same selection and rendering.
// On a cluster it may read the selection, to find out whether its bytes have moved.
func (c *Cache) Stream(ctx context.Context, name string, selection Selection, r Rendering) (*Stream, error) {
	if keepsSizes(selection, r) {
		return newKeptStream(ctx, selection, r)
	}
	from, old := selection.readsFrom(), c.get(name)
	e := &cacheEntry{deletions: from.backend.Deletions()}
	var err error
	if e.Version, err = c.versionOf(ctx, selection); err != nil {
		return nil, err
	}
	reusable := old.stream != nil && !old.lost && outlastsVersion(selection) && !e.Version.Compacted
	if reusable && e.Version == old.Version && (from.can.Networked || e.deletions == old.deletions) {
		return old.stream, nil
	}
	e.stream = NewStream(selection, r)
	if err := e.stream.Start(ctx); err != nil {
		return nil, err
	}
	var measured *Stream // taken before the check, which then covers all that is in it
	if reusable && !from.can.Networked {
		measured = e.stream.withPointsOf(old.stream)
	}
	if err := c.follow(ctx, name, e, old); err != nil {
		return nil, err
	}
	if measured != nil && e.identity() == old.identity() && (!frontIsCertain(selection) || from.backend.Deletions() == e.deletions) {
		e.stream = measured
	}
	e.stream.Identity, e.stream.exact = e.identity(), true
	if !frontIsCertain(selection) {
		e.stream.witness = witness{c, name}
	}
	c.put(name, e)
	return e.stream, nil
}

// Resume is the function of that name, for a stream that Stream gave to the last process.
func (c *Cache) Resume(name string, from backend.Reader, r Rendering, b Bookmark) *Stream {
	s := Resume(from, r, b)
	if s.exact && !frontIsCertain(s.table.selection) {
		s.witness = witness{c, name}
	}
	return s
}
