// Package derived works out a broker's queues from its log alone, for a store whose own queues mqfs cannot read:
// they are in RocksDB, or are batch queues, or were left out of a copy.
//
// The result is kept in a cache outside the store, as ordinary queue files and an Index. That Index has only
// the keys that the broker's lacks, such as those inside batches. A state file says how far both are durable,
// and the next mount goes on from there. Everything in the cache can be made again, so any doubt empties it.
package derived

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sort"
	"time"

	"mqfs/engine/internal/consumequeue"
	"mqfs/engine/internal/dledger"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// The shape of the cache's Index. Its newest file's slots are in memory, and take 4 MiB.
const (
	indexSlots   = 1 << 20
	indexEntries = 4 << 20
)

// Cache is the queues of one store. The caller serialises all calls, but may read the files at any time.
type Cache struct {
	store     *storedir.Files
	own       *storedir.Files // the cache's; nil if it only counts
	lock      io.Closer
	lockInode uint64
	commits   *dledger.Commits

	state
	loaded  bool // state and the files agree, but for what is pending
	pending pending
	savedAt layout.LogOffset // the Position in the state file
	savedOn time.Time
}

// Queue is one derived queue.
type Queue struct {
	queuetable.Position
	// Batched means that some of its records are batches.
	Batched bool
	// Deleted means that its topic seems to have been deleted since its last message. A message that follows on clears it.
	Deleted bool
	// Listed means that the broker has been seen to list its topic.
	Listed bool

	entries *consumequeue.Queue
	pending []byte // the newest entries, which the files still lack
}

// Open takes a cache for a store from those under root. It reads nothing of the log.
func Open(store *storedir.Files, root string) (*Cache, error) {
	path, lock, err := claim(store.FS, root, store.Root)
	if err != nil {
		return nil, explain(root, err)
	}
	dir, err := storedir.New(store.FS, path, nil, store.Logger)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	locked, _ := store.FS.Stat(dir.Path(storedir.LockFile)) // after an error the cache counts as removed
	settings := storedir.DefaultSettings()
	settings.IndexSlots, settings.IndexEntries = indexSlots, indexEntries
	c := Counting(store)
	c.own, c.lock, c.lockInode = storedir.Open(dir, settings, store.FS), lock, locked.Inode
	return c, nil
}

// Counting returns a cache that keeps no files, and so only learns where each queue starts and ends.
func Counting(store *storedir.Files) *Cache {
	return &Cache{store: store, commits: dledger.NewCommits(store)}
}

func explain(dir string, err error) error {
	return fmt.Errorf("its queues have to be derived from the log, but cannot be kept in %s: %w; name another directory with --cache", dir, err)
}

// Files returns the directory whose queue files hold the entries, and whose Index holds the keys. It is nil if the cache only counts.
func (c *Cache) Files() *storedir.Files { return c.own }

// Mark sets a flag of one of the queues, to be saved with them.
func (c *Cache) Mark(flag *bool) {
	if !*flag {
		*flag, c.savedAt = true, -1
	}
}

// Removed reports whether somebody has removed the cache. Another mount may have made a new one in its place.
func (c *Cache) Removed() bool {
	if c.own == nil {
		return false
	}
	info, err := c.own.FS.Stat(c.own.Path(storedir.LockFile))
	return err != nil || info.Inode != c.lockInode
}

// Abandon lets go of a cache that has been removed. Reads that are under way may go on.
func (c *Cache) Abandon() {
	c.reopen()
	_ = c.lock.Close() // it guards nothing now
}

// Close saves the cache, and lets another mount have it.
func (c *Cache) Close() error {
	if c.own == nil {
		return nil
	}
	var err error
	if c.loaded && !c.Removed() {
		err = c.save()
	}
	c.own.Close()
	return errors.Join(err, c.lock.Close())
}

// queue returns a queue, which it adds if need be.
func (c *Cache) queue(topic string, id int32) *Queue {
	queues := c.Topics[topic]
	if int(id) >= len(queues) {
		for len(queues) <= int(id) {
			queues = append(queues, new(Queue))
		}
		c.Topics[topic] = queues
	}
	q := queues[id]
	if q.entries == nil && c.own != nil {
		q.entries = c.own.Entries(topic, id)
	}
	return q
}

// trim removes what points only before the log's start.
func (c *Cache) trim(start layout.LogOffset) (err error) {
	if start == c.Start {
		return nil
	}
	expired := func(at layout.LogOffset) bool { return at < start }
	c.Damage, c.Misplaced = slices.DeleteFunc(c.Damage, expired), slices.DeleteFunc(c.Misplaced, expired)
	maps.DeleteFunc(c.Remade, func(_ string, at layout.LogOffset) bool { return expired(at) })
	for _, queues := range c.Topics {
		for _, q := range queues {
			if q.Empty() || q.Head >= start {
				continue
			}
			if q.First, err = q.firstFrom(start, len(c.Damage) > 0); err != nil {
				return err
			}
			if q.Head = start; q.First > 0 { // the last entry stays, as the next start checks it
				if err := q.entries.RemoveBefore(q.First - 1); err != nil {
					return err
				}
			}
		}
	}
	c.Start, c.savedAt = start, -1
	return c.own.Index.RemoveBefore(start)
}

// firstFrom returns the first offset whose record lies at or after start. The messages of a damaged
// stretch have no entries. They go with the next that has one, and stay only if the log still has damage.
func (q *Queue) firstFrom(start layout.LogOffset, damaged bool) (first layout.QueueOffset, err error) {
	v := queuetable.View{Queue: queuetable.Queue{Entries: q.entries}}
	nextValid := func(from layout.QueueOffset) (layout.QueueOffset, layout.Entry) {
		for cursor := (queuetable.Cursor{View: &v, At: from}); cursor.At < q.Next && err == nil; {
			var e layout.Entry
			if e, err = cursor.Next(); e.Valid() {
				return cursor.At - 1, e
			}
		}
		return q.Next, q.Last
	}
	first = q.First + layout.QueueOffset(sort.Search(int(q.Next-q.First), func(i int) bool {
		_, e := nextValid(q.First + layout.QueueOffset(i))
		return e.LogOffset >= start
	}))
	if !damaged {
		first, _ = nextValid(first)
	}
	return first, err
}

// Index returns the keys that the broker's Index lacks, or nil.
func (c *Cache) Index() *keyindex.Index {
	if c.own == nil {
		return nil
	}
	return c.own.Index
}
