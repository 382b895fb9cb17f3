// Package inventory reads what a store's small files and directory listings say, before its log is read.
// Recovery, followers and checks all start from one. Nothing here changes the disk.
package inventory

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/layout"
)

// Inventory is a store as it was found on disk.
type Inventory struct {
	Catalog    catalog.Rows
	Checkpoint *checkpoint.Saved  // nil if there is none that is sound
	Synced     layout.LogOffset   // the log was on disk at least this far
	Listed     *brokerjson.Topics // nil if there is no topics.json
	QueueDirs  map[string]int     // the topics with queue files, and how many queues each shows
	Segments   []commitlog.File
	Layout     Layout
	Unclean    bool // the abort file is there: the writer has crashed, or still runs

	files *storedir.Files
}

// Take makes an inventory.
func Take(files *storedir.Files) (*Inventory, error) {
	inv := &Inventory{files: files, Layout: FindLayout(files.Dir), QueueDirs: map[string]int{}}
	var err error
	// The checkpoint is read first, so that a running writer's catalog knows every topic in it.
	if inv.Checkpoint, err = checkpoint.Load(files.Dir); err != nil {
		return nil, err
	}
	if inv.Synced, err = logsync.ReadMark(files.Dir); err != nil {
		return nil, err
	}
	if inv.Catalog, err = catalog.Load(files.Dir); err != nil {
		return nil, err
	}
	if inv.BrokerOnly() {
		inv.Checkpoint = nil // its epochs mean nothing without the catalog
	} else if inv.Checkpoint != nil {
		inv.Synced = max(inv.Synced, inv.Checkpoint.Position)
	}
	if inv.Listed, err = brokerjson.LoadTopics(files.FS, files.Path(storedir.ConfigDir)); storedir.IgnoreMissing(err) != nil {
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
			return nil, err
		}
		files.Note("%v; going by the queues instead", err)
	}
	for _, parent := range queueParents {
		if err := inv.listQueueDirs(files.Path(parent)); err != nil {
			return nil, err
		}
	}
	if inv.Segments, err = commitlog.List(files.FS, files.LogDirs); err != nil {
		return nil, err
	}
	_, err = files.FS.Stat(files.Path(storedir.AbortFile))
	inv.Unclean = err == nil
	return inv, storedir.IgnoreMissing(err)
}

// queueParents have a directory for each topic that has had a message, unless the queues are in RocksDB.
var queueParents = []string{storedir.QueueDir, storedir.BatchDir}

func (inv *Inventory) listQueueDirs(parent string) error {
	topics, err := segment.ReadDir(inv.files.FS, parent)
	if err != nil {
		return err
	}
	for _, t := range topics {
		if !t.IsDir {
			continue
		}
		queues, err := segment.ReadDir(inv.files.FS, parent+"/"+t.Name)
		if err != nil {
			return err
		}
		for _, q := range queues {
			if id, err := strconv.Atoi(q.Name); err == nil && q.IsDir && id >= 0 && id < backend.MaxQueues {
				inv.QueueDirs[t.Name] = max(inv.QueueDirs[t.Name], id+1)
			}
		}
	}
	return nil
}

// BrokerOnly reports whether mqfs has never written the store.
func (inv *Inventory) BrokerOnly() bool { return inv.Catalog.Store == nil }

// BrokerWroteLast reports whether a broker has run since mqfs did, so that its files, not the catalog, say which topics there are.
func (inv *Inventory) BrokerWroteLast() bool {
	return inv.BrokerOnly() || inv.Listed != nil && !inv.Listed.Ours || inv.Layout != Layout{}
}

// CheckpointHolds reports whether there is a checkpoint, and no broker has run since.
func (inv *Inventory) CheckpointHolds() bool { return inv.Checkpoint != nil && !inv.BrokerWroteLast() }

// listsAllTopics reports whether a topic that is not listed anywhere must have been deleted.
// With no topics.json, or no queue files at all, the store may just be an incomplete copy.
func (inv *Inventory) listsAllTopics() bool {
	return inv.HasTopicList() && (len(inv.QueueDirs) > 0 || inv.Layout.RocksQueues != "")
}

// HasTopicList reports whether there is a topics.json which, with the queue files, names the broker's topics.
func (inv *Inventory) HasTopicList() bool {
	return inv.Listed != nil && (inv.Layout.RocksQueues == "" || !inv.RocksMetadata())
}

// Start returns where the log starts.
func (inv *Inventory) Start() (start layout.LogOffset) {
	if !inv.BrokerOnly() {
		start = inv.Catalog.Store.Start
	}
	if len(inv.Segments) > 0 {
		start = max(start, inv.Segments[0].Base)
	}
	return start
}

// StartNow reads again where the log starts. A file that seems missing may have been deleted since by a running writer.
func (inv *Inventory) StartNow() layout.LogOffset {
	// After an error the start stays as it was, and the caller reports what it saw.
	var now Inventory
	now.Catalog, _ = catalog.Load(inv.files.Dir)
	now.Segments, _ = commitlog.List(inv.files.FS, inv.files.LogDirs)
	return max(inv.Start(), now.Start())
}

// Topics merges the catalog, the queue directories and topics.json into one row for each topic.
// A topic that is new to the catalog has epoch 0.
func (inv *Inventory) Topics() map[string]catalog.Topic {
	rows := maps.Clone(inv.Catalog.Topics)
	add := func(name string, queues int) {
		row := rows[name]
		if row.Deleted() {
			row.Epoch = 0
		}
		row.Queues = min(max(row.Queues, queues, 1), backend.MaxQueues)
		rows[name] = row
	}
	for name, queues := range inv.QueueDirs {
		if _, known := rows[name]; inv.BrokerWroteLast() || !known {
			add(name, queues)
		}
	}
	if !inv.BrokerWroteLast() || inv.Listed == nil {
		return rows
	}
	for name, queues := range inv.Listed.Queues {
		if queuetable.ValidName(name) {
			add(name, queues)
		}
	}
	for name, row := range rows {
		if _, listed := inv.Listed.Queues[name]; !row.Deleted() && !listed && inv.QueueDirs[name] == 0 {
			rows[name] = row.Tombstone(storedir.EndOfTime) // the broker does not say when it deleted the topic
		}
	}
	return rows
}

// Tombstones returns where each deleted topic among the rows of Topics ended.
func Tombstones(rows map[string]catalog.Topic) map[string]layout.LogOffset {
	tombstones := map[string]layout.LogOffset{}
	for name, row := range rows {
		if row.Deleted() {
			tombstones[name] = row.Since
		}
	}
	return tombstones
}

// ListedUpTo is for queuetable.Deleted. A writer that crashed may have created topics that it never listed.
// Their records come after dispatched, the end of the newest record that any queue's files have.
func (inv *Inventory) ListedUpTo(crashed bool, dispatched layout.LogOffset) layout.LogOffset {
	switch {
	case !inv.listsAllTopics():
		return 0
	case crashed:
		return dispatched
	}
	return storedir.EndOfTime
}

// FlushedSegment returns the segment from which a broker would redo its queues after a crash.
func (inv *Inventory) FlushedSegment() (layout.LogOffset, error) {
	const margin = 3000 // milliseconds, as a broker allows
	start := inv.Start()
	times, err := inv.files.BrokerCheckpoint()
	if err != nil {
		return start, err
	}
	for _, base := range slices.Backward(inv.files.Log.Segments()) {
		if r, ok, _ := inv.files.RecordAt(base); ok && base >= start && r.Stored() <= min(times.Log, times.Queues)-margin {
			return base, nil
		}
	}
	return start, nil
}

// NoteMissingSegments notes the holes in a log that ends at end, such as an incomplete copy has.
func (inv *Inventory) NoteMissingSegments(end layout.LogOffset) {
	files, next, startNow := inv.files, inv.Start(), sync.OnceValue(inv.StartNow)
	for _, f := range inv.Segments {
		if f.Base < next || f.Base >= end {
			continue
		}
		if f.Base > next && f.Base > startNow() {
			files.Note("the segment %s is missing, so its messages cannot be read; is the copy complete? "+
				"For a log in several directories, give --config a broker.conf with storePathCommitLog", files.Relative(files.Log.Path(next)))
		}
		if f.Size < files.Settings().SegmentSize {
			inv.NoteIfShort(f.Path()) // it looks again, as a running writer may have been about to size it
		}
		next = files.Log.SegmentEnd(f.Base)
	}
}

// NoteIfShort notes a segment that is shorter than the others, and reports whether it is.
func (inv *Inventory) NoteIfShort(segment string) bool {
	info, err := inv.files.FS.Stat(segment)
	want := inv.files.Settings().SegmentSize
	justSized := len(inv.Segments) == 1 && inv.Segments[0].Size == 0 && info.Size > 0 // so want is still a guess
	if err != nil || info.Size >= want || justSized {
		return false
	}
	inv.files.Note("the segment %s has %d bytes of %d; is the copy complete?", inv.files.Relative(segment), info.Size, want)
	return true
}
