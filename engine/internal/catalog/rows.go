// Package catalog keeps what the log cannot say: the store's settings, which topics exist, and what has been deleted.
//
// Each change is one row, so it is whole or absent. The log is synced up to any position before a row names it.
package catalog

import (
	"maps"
	"path"
	"strconv"
	"strings"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/journal"
	"mqfs/layout"
)

// The versions of all that lies in mqfs/. A store has the first until it uses what only a later one has.
const (
	FirstVersion  = 1
	FormatVersion = 2
)

const (
	storeKey    = "store"
	topicPrefix = "topic/" // + name
	floorPrefix = "floor/" // + topic + "/" + queue
	gapPrefix   = "gap/"   // + topic + "/" + queue + "/" + offset
	unsweptKey  = "unswept"
)

// row has one of its fields set, by its key.
type row struct {
	Store   *Store   `json:"store,omitempty"`
	Topic   *Topic   `json:"topic,omitempty"`
	Floor   *Floor   `json:"floor,omitempty"`
	Gap     *Gap     `json:"gap,omitempty"`
	Unswept *Unswept `json:"unswept,omitempty"`
}

// Store is the row about the store as a whole.
type Store struct {
	Version  int              `json:"version"`
	Foreign  bool             `json:"foreign"` // mqfs did not create it
	Settings backend.Settings `json:"settings"`
	Start    layout.LogOffset `json:"start"` // the segments before it are deleted
	// IndexTags says that the Index has an entry for each tag too, as a 5.5 broker makes.
	IndexTags bool `json:"index_tags,omitzero"`
	// Losses is how many messages and repairs the deleted topics have had.
	Losses int64 `json:"losses,omitzero"`
}

// Topic is the row of a topic. One with no queues is a tombstone: the topic is deleted, but may still have records in the log.
type Topic struct {
	Epoch  backend.Epoch    `json:"epoch"`
	Queues int              `json:"queues"`
	Since  layout.LogOffset `json:"since"` // earlier records of this name are deleted
	// Repairs has backend.QueueInfo.Repairs, by queue.
	Repairs map[int32]int64 `json:"repairs,omitempty"`
	Policy  backend.Policy  `json:"policy,omitzero"`
}

// Deleted reports whether the row is a tombstone.
func (t Topic) Deleted() bool { return t.Queues == 0 }

// Tombstone returns the row that replaces this one when the topic is deleted at a point of the log.
func (t Topic) Tombstone(at layout.LogOffset) Topic { return Topic{Epoch: t.Epoch, Since: at} }

// Floor says that a queue's messages before Offset are deleted. It outlives them, so that offsets carry on.
// It keeps the last one's entry, as a broker takes the next offset from that.
type Floor struct {
	Epoch     backend.Epoch      `json:"epoch"`
	Offset    layout.QueueOffset `json:"offset"`
	LogOffset layout.LogOffset   `json:"log_offset"`
	Size      int32              `json:"size"`
	TagCode   int64              `json:"tag_code"`
	// Padded is queuetable.Front.Padded. An mqfs that does not sweep leaves it out.
	Padded *layout.QueueOffset `json:"padded,omitempty"`
}

// Last returns the entry of the last deleted message.
func (f Floor) Last() layout.Entry {
	return layout.Entry{LogOffset: f.LogOffset, Size: f.Size, TagCode: f.TagCode}
}

func queueKey(q *queuetable.Queue) string { return q.Topic.Name + "/" + strconv.Itoa(int(q.ID)) }

func floorKey(q *queuetable.Queue) string { return floorPrefix + queueKey(q) }

// Rows is a copy of a catalog.
type Rows struct {
	Store   *Store // nil if mqfs has never written the store
	Topics  map[string]Topic
	Unswept *Unswept // nil if it has no such row
	floors  map[string]Floor
	gaps    map[string]map[layout.QueueOffset]Gap // by queueKey, and then by their first offsets
}

// Load reads a store's catalog, changing nothing. A missing one is empty.
func Load(dir *storedir.Dir) (Rows, error) {
	saved, damaged, err := journal.Load[row](dir.FS, dir.Path(storedir.CatalogFile))
	if damaged > 0 {
		dir.Note("%s has %d damaged lines: a topic or a deletion recorded there may be forgotten", storedir.CatalogFile, damaged)
	}
	rows := Rows{Store: saved[storeKey].Store, Topics: map[string]Topic{}, floors: map[string]Floor{}}
	rows.Unswept, rows.gaps = saved[unsweptKey].Unswept, map[string]map[layout.QueueOffset]Gap{}
	if rows.Store != nil && rows.Store.Version > FormatVersion {
		return rows, backend.Errorf(backend.ErrUnsupported, "the store %s has format version %d, and this mqfs reads up to %d: use a newer mqfs",
			dir.Root, rows.Store.Version, FormatVersion)
	}
	for key, r := range saved {
		if name, ok := strings.CutPrefix(key, topicPrefix); ok && r.Topic != nil {
			rows.Topics[name] = *r.Topic
		} else if r.Floor != nil {
			rows.floors[key] = *r.Floor
		} else if r.Gap != nil {
			queue := path.Dir(strings.TrimPrefix(key, gapPrefix))
			if rows.gaps[queue] == nil {
				rows.gaps[queue] = map[layout.QueueOffset]Gap{}
			}
			rows.gaps[queue][r.Gap.From] = *r.Gap
		}
	}
	return rows, storedir.IgnoreMissing(err)
}

// Floor returns a queue's floor, which is zero if it has none.
func (r Rows) Floor(q *queuetable.Queue) Floor {
	if floor := r.floors[floorKey(q)]; floor.Epoch == q.Topic.Epoch {
		return floor
	}
	return Floor{}
}

// HasNewDeletions reports whether messages may have been deleted from a queue since an earlier copy was made.
func (r Rows) HasNewDeletions(earlier Rows) bool {
	for key, floor := range r.floors {
		if was := earlier.floors[key]; floor.Epoch != was.Epoch || floor.Offset != was.Offset {
			return true
		}
	}
	return !maps.EqualFunc(r.gaps, earlier.gaps, maps.Equal)
}
