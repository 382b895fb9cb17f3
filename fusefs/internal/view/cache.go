package view

import (
	"context"
	"errors"
	"math"
	"sync"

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
)

// A Cache gives out streams that have exact sizes and a Generation. It keeps those that have to be read to be sized,
// so that the next stat or open of the same name reads only what has been added. It is safe for concurrent use.
type Cache struct {
	saved *handover.Table[string, savedGeneration]

	mu       sync.Mutex // only a seekTable's and the handover's locks are taken under it
	entries  *simplelru.LRU[string, *cacheEntry]
	detailed *simplelru.LRU[string, struct{}]
	memory   int
}

type cacheEntry struct {
	savedGeneration
	stream    *Stream // nil if the entry is the last process's
	deletions uint64  // the back end's count before the stream began
	memory    int
}

// savedGeneration is a stream's Generation. It is handed over only where it is not simply the version's Front.
type savedGeneration struct {
	Version    version
	Generation int64
}

var savedGenerations = handover.Define[string, savedGeneration]("view generations")

// NewCache returns a cache that goes on from the last process, if log has one.
func NewCache(log *handover.Log) *Cache {
	c := &Cache{saved: savedGenerations.In(log)}
	// NewLRU fails only for a size below 1.
	c.entries, _ = simplelru.NewLRU(math.MaxInt, func(name string, e *cacheEntry) {
		c.memory -= e.memory
		c.saved.Delete(name)
	})
	c.detailed, _ = simplelru.NewLRU(detailedStreams, func(name string, _ struct{}) {
		if e, ok := c.entries.Peek(name); ok {
			c.weigh(e, entrySize+len(name)+e.stream.table.shrink())
		}
	})
	for name, saved := range c.saved.All() {
		e := &cacheEntry{savedGeneration: saved}
		c.entries.Add(name, e)
		c.weigh(e, entrySize+len(name))
	}
	return c
}

func (c *Cache) weigh(e *cacheEntry, memory int) {
	c.memory, e.memory = c.memory+memory-e.memory, memory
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

func (c *Cache) put(name string, e *cacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(name)
	c.entries.Add(name, e)
	c.weigh(e, entrySize+len(name))
	c.detailed.Add(name, struct{}{})
	if e.Generation != e.Version.Front {
		c.saved.Put(name, e.savedGeneration)
	}
	for c.memory > cacheBudget {
		c.entries.RemoveOldest()
	}
}

// Stream returns a selection as it is now. A name must always stand for the same selection and rendering.
// After a deletion it may read the selection, to find out whether that has moved its bytes.
func (c *Cache) Stream(ctx context.Context, name string, selection Selection, r Rendering) (*Stream, error) {
	if keepsSizes(selection, r) {
		return newKeptStream(ctx, selection, r)
	}
	old := c.get(name)
	e := &cacheEntry{deletions: selection.readsFrom().backend.Deletions()}
	var err error
	if e.Version, err = versionOf(ctx, selection); err != nil {
		return nil, err
	}
	anyTopic := isKeyInAnyTopic(selection)
	unchanged := e.Version == old.Version
	if anyTopic {
		unchanged = e.deletions == old.deletions
	}
	if unchanged && old.stream != nil && outlastsVersion(selection) {
		return old.stream, nil
	}
	e.stream = NewStream(selection, r)
	if err = e.stream.Start(ctx); err == nil && anyTopic {
		e.Version.Front, err = frontOfKey(ctx, selection)
	}
	if err == nil {
		e.Generation, err = e.follow(ctx, old, selection)
	}
	if err != nil {
		return nil, err
	}
	e.stream.Identity, e.stream.exact = Identity{e.Version.Epoch, e.Generation}, true
	c.put(name, e)
	return e.stream, nil
}

// follow returns the Generation of an entry that replaces another: the old one, if all the bytes that were seen are in their places.
func (e *cacheEntry) follow(ctx context.Context, old cacheEntry, selection Selection) (int64, error) {
	now, isKey := e.Version, filterOf(selection) == nil
	switch {
	case now.Epoch != old.Version.Epoch || frontIsCertain(selection):
		return now.Front, nil
	case now.Front == old.Version.Front && (old.stream == nil || !isKey):
		return old.Generation, nil
	case old.stream == nil:
		return now.Front, nil
	}
	seen := old.stream.table.furthestSeen()
	at, err := e.stream.readTo(ctx, seen.position)
	switch {
	case err != nil && !unreadable(err) && !errors.Is(err, backend.ErrPartial):
		return 0, err
	case at == seen:
		return old.Generation, nil
	}
	return max(now.Front, old.Generation+1), nil
}
