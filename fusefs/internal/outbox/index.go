package outbox

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/outbox/ownfiles"
)

// maxIndexed is how many messages the indexes of all outboxes may have together. One that is dropped is built again.
const maxIndexed = 100_000

// A message is one that pending/ lists.
type message struct {
	group.Ref
	Name, FileName string
	stored         time.Time
}

func oldestFirst(a, b *message) int {
	return cmp.Or(a.stored.Compare(b.stored), cmp.Compare(a.Queue.Broker, b.Queue.Broker), cmp.Compare(a.Queue.ID, b.Queue.ID), cmp.Compare(a.Offset, b.Offset))
}

// An index finds the listed messages by file name, so that a lookup need not go through them all. Its outbox's lock guards it.
type index struct {
	window group.Window
	all    map[group.Ref]*message
	byName map[string][]*message // oldest first
	shared map[string]bool       // the names that several have
}

func (x *index) add(ref group.Ref, l group.Label) {
	m := &message{ref, l.Name, l.FileName, l.Stored}
	x.all[ref] = m
	others := x.byName[m.FileName]
	i, _ := slices.BinarySearchFunc(others, m, oldestFirst)
	if x.byName[m.FileName] = slices.Insert(others, i, m); len(others) > 0 {
		x.shared[m.FileName] = true
	}
}

func (x *index) remove(ref group.Ref) {
	m := x.all[ref]
	delete(x.all, ref)
	rest := x.byName[m.FileName]
	if i, _ := slices.BinarySearchFunc(rest, m, oldestFirst); i == 0 {
		rest = rest[1:]
	} else {
		rest = slices.Delete(rest, i, i+1)
	}
	if x.byName[m.FileName] = rest; len(rest) < 2 {
		delete(x.shared, m.FileName)
	}
	if len(rest) == 0 {
		delete(x.byName, m.FileName)
	}
}

// A chooser returns the one that shows, of the messages that have a name.
type chooser func(x *index, name string) *message

// shown returns the messages that no other hides, oldest first.
func (x *index) shown(holder chooser) []*message {
	shown := make([]*message, 0, len(x.byName))
	for name := range x.byName {
		shown = append(shown, holder(x, name))
	}
	slices.SortFunc(shown, oldestFirst)
	return shown
}

// hidden returns the others.
func (x *index) hidden(holder chooser) (refs []group.Ref) {
	for name := range x.shared {
		h := holder(x, name)
		for _, m := range x.byName[name] {
			if m != h {
				refs = append(refs, m.Ref)
			}
		}
	}
	return refs
}

// indexes holds those of the outboxes that were used last.
type indexes struct {
	mu     sync.Mutex
	byRoot *simplelru.LRU[ownfiles.Root, countedIndex]
	total  int
}

type countedIndex struct {
	*index
	size int // as it is in the total
}

func newIndexes() *indexes {
	all := new(indexes)
	all.byRoot, _ = simplelru.NewLRU(maxIndexed, func(_ ownfiles.Root, x countedIndex) { all.total -= x.size }) // it fails only for a size below 1
	return all
}

func (all *indexes) get(r ownfiles.Root) *index {
	all.mu.Lock()
	defer all.mu.Unlock()
	if x, ok := all.byRoot.Get(r); ok {
		return x.index
	}
	return &index{all: map[group.Ref]*message{}, byName: map[string][]*message{}, shared: map[string]bool{}}
}

// put does not keep an empty index, whose maps would stay as large as they once were.
func (all *indexes) put(r ownfiles.Root, x *index) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byRoot.Remove(r); len(x.all) == 0 {
		return
	}
	all.byRoot.Add(r, countedIndex{x, len(x.all)})
	for all.total += len(x.all); all.total > maxIndexed; {
		all.byRoot.RemoveOldest()
	}
}

func (all *indexes) forget(matches func(ownfiles.Root) bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, r := range all.byRoot.Keys() {
		if matches(r) {
			all.byRoot.Remove(r)
		}
	}
}

// refresh brings the outbox's index up to date. It reads only the messages that are new to it.
func (b Box) refresh(ctx context.Context) (*index, error) {
	x := b.indexes.get(b.Root)
	defer b.indexes.put(b.Root, x)
	return x, x.window.Update(ctx, b.Sub, x.remove, x.add)
}

// refreshFor is refresh for a caller that asks about one name. It does nothing if the index has
// the expected number of messages with that name, and none can have joined them.
func (b Box) refreshFor(ctx context.Context, name string, expected int) (*index, error) {
	if x := b.indexes.get(b.Root); len(x.byName[name]) == expected && x.window.HasAll(ctx, b.Sub) {
		return x, nil
	}
	return b.refresh(ctx)
}
