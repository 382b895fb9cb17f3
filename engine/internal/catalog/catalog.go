package catalog

import (
	"cmp"
	"maps"
	"reflect"
	"strings"
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/journal"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Catalog is the catalog of a store that is being written. Changes are durable after Commit.
// Rows are changed in place, so that a caller cannot drop a field that it does not know of.
type Catalog struct {
	dir     *storedir.Dir
	guard   *storedir.Guard
	journal *journal.Table[row]
	storeMu sync.Mutex // for changes of the store's row
}

// Open opens or creates a catalog.
func Open(dir *storedir.Dir, guard *storedir.Guard) (*Catalog, error) {
	if err := vfs.MkdirAll(guard.Spare, dir.Path(storedir.OwnDir)); err != nil {
		return nil, err
	}
	j, err := journal.Open[row](guard.Spare, dir.Path(storedir.CatalogFile))
	if err != nil {
		return nil, err
	}
	return &Catalog{dir: dir, guard: guard, journal: j}, nil
}

// UpdateStore changes the store's row.
func (c *Catalog) UpdateStore(change func(*Store)) error {
	c.storeMu.Lock()
	defer c.storeMu.Unlock()
	old, _ := c.journal.Get(storeKey)
	changed := *cmp.Or(old.Store, &Store{})
	if change(&changed); reflect.DeepEqual(old.Store, &changed) {
		return nil
	}
	return c.journal.Put(storeKey, row{Store: &changed})
}

// Upgraded reports whether the store has the newest version.
func (c *Catalog) Upgraded() bool {
	r, _ := c.journal.Get(storeKey)
	return r.Store.Version == FormatVersion
}

// Upgrade durably gives the store the newest version. It comes before any change that an older mqfs would misread.
func (c *Catalog) Upgrade() error {
	return c.Commit(c.UpdateStore(func(row *Store) { row.Version = FormatVersion }))
}

// UpdateTopic changes a topic's row, which is zero if it has none.
func (c *Catalog) UpdateTopic(name string, change func(*Topic)) error {
	old, _ := c.journal.Get(topicPrefix + name)
	changed := *cmp.Or(old.Topic, &Topic{})
	if change(&changed); reflect.DeepEqual(old.Topic, &changed) {
		return nil
	}
	return c.journal.Put(topicPrefix+name, row{Topic: &changed})
}

// CountRepair notes that a queue is about to lose damaged messages.
func (c *Catalog) CountRepair(q backend.Queue) error {
	return c.UpdateTopic(q.Topic, func(row *Topic) {
		repairs := map[int32]int64{}
		maps.Copy(repairs, row.Repairs)
		repairs[q.ID]++
		row.Repairs = repairs
	})
}

// PutFloor records that a queue's messages before an offset are deleted. last is the entry before that offset.
// It also saves the queue's Front.Padded.
func (c *Catalog) PutFloor(q *queuetable.Queue, offset layout.QueueOffset, last layout.Entry) error {
	return c.journal.Put(floorKey(q), row{Floor: &Floor{
		Epoch: q.Topic.Epoch, Offset: offset, LogOffset: last.LogOffset, Size: last.Size, TagCode: last.TagCode, Padded: new(q.Front.Padded),
	}})
}

// Commit makes all changes durable. It takes the error of the change just made, and returns that if there is one.
func (c *Catalog) Commit(changeErr error) error {
	if changeErr != nil {
		return c.dir.ExplainFull(changeErr)
	}
	if err := c.journal.Sync(); err != nil {
		return c.guard.Fail(err)
	}
	return nil
}

// Prune drops the tombstones and gaps from before the log's start, and the floors of deleted topics.
// No topic may be created meanwhile.
func (c *Catalog) Prune(start layout.LogOffset) error {
	for key, r := range c.journal.All() {
		obsolete := r.Topic != nil && r.Topic.Deleted() && r.Topic.Since < start || r.Gap != nil && r.Gap.LogOffset < start
		if r.Floor != nil {
			name, _, _ := strings.Cut(strings.TrimPrefix(key, floorPrefix), "/")
			owner, _ := c.journal.Get(topicPrefix + name)
			obsolete = owner.Topic == nil || owner.Topic.Deleted() || owner.Topic.Epoch != r.Floor.Epoch
		}
		if obsolete {
			if err := c.journal.Delete(key); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close syncs and closes the file.
func (c *Catalog) Close() error { return c.journal.Close() }
