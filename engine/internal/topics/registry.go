// Package topics creates, grows and deletes the topics of a store that is being written.
//
// Each change goes to the catalog first and to the table second. RocketMQ's topics.json is a copy a moment behind.
package topics

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Config is what a Registry needs.
type Config struct {
	Files    *storedir.Files
	Table    *queuetable.Table
	Guard    *storedir.Guard
	Catalog  *catalog.Catalog
	Appender *appender.Appender
	Syncer   *logsync.Syncer
	// Changed is called when there is something for Export to do. It must not block.
	Changed func()
}

// Registry changes the set of topics, one change at a time.
type Registry struct {
	Config
	exported *brokerjson.Topics // only Export uses it
	stale    atomic.Bool        // exported is out of date

	mu        sync.Mutex
	queues    int // over all topics
	lastEpoch backend.Epoch
	unremoved []string // deleted topics whose files are still there
}

// New returns a registry whose new epochs follow all those in the catalog's rows.
func New(c Config, rows catalog.Rows) *Registry {
	r := &Registry{Config: c}
	for _, row := range rows.Topics {
		r.lastEpoch = max(r.lastEpoch, row.Epoch)
	}
	return r
}

// Start takes over the topics that recovery has put in the table. listed is topics.json, or nil.
func (r *Registry) Start(listed *brokerjson.Topics) {
	counts := r.queueCounts()
	for _, n := range counts {
		r.queues += n
	}
	r.exported = cmp.Or(listed, &brokerjson.Topics{})
	r.stale.Store(!r.exported.Ours || !maps.Equal(r.exported.Queues, counts))
}

// NewEpoch returns an epoch for a new topic. It goes by the clock, so that it differs even from
// epochs that the catalog has dropped. Outside this package it is for recovery, when nothing else runs.
func (r *Registry) NewEpoch() backend.Epoch {
	r.lastEpoch = max(r.lastEpoch+1, backend.Epoch(r.Files.Now().UnixMicro()))
	return r.lastEpoch
}

// Ensure durably creates a topic, or grows it, to at least that many queues.
func (r *Registry) Ensure(name string, queues int) error {
	if err := r.Guard.Writable(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var t *queuetable.Topic
	if r.Table.Read(func(s *queuetable.State) { t = s.Topics[name] }); t == nil {
		if err := layout.CheckTopic(name); err != nil {
			return backend.Errorf(backend.ErrInvalid, "%q cannot name a topic: %w", name, err)
		}
		if queues < 1 {
			return backend.Errorf(backend.ErrInvalid, "a topic needs at least one queue")
		}
		if err := r.removeDeleted(); err != nil { // the new topic must not find the files of an old one
			return err
		}
		synced, _ := r.Syncer.Progress() // past every record of a deleted topic
		t = queuetable.NewTopic(r.Files, name, r.NewEpoch(), synced, 0)
		if backend.IsWaitingTopic(name) { // in the same row, so that no crash leaves its messages to expire
			t.Policy.Retention = backend.Forever
			if err := r.Catalog.Upgrade(); err != nil {
				return r.Files.ExplainFull(err)
			}
		}
	}
	more := queues - len(t.Queues)
	if more <= 0 {
		return nil
	}
	if more > backend.MaxQueues-r.queues {
		return backend.Errorf(backend.ErrLimit, "a store may have %d queues, and this one has %d; delete a topic first", backend.MaxQueues, r.queues)
	}
	// The reserve is for deleting and acknowledging, so nothing new is made while it is spent.
	if err := r.Guard.Reserve.Fill(); err != nil {
		return r.Files.ExplainFull(err)
	}
	update := func(row *catalog.Topic) {
		if row.Epoch, row.Since, row.Queues = t.Epoch, t.Since, queues; len(t.Queues) == 0 {
			row.Policy = t.Policy
		}
	}
	if err := r.Catalog.Commit(r.Catalog.UpdateTopic(name, update)); err != nil {
		return err
	}
	r.Table.Update(func(s *queuetable.State) {
		t.Grow(queues)
		s.Topics[name] = t
	})
	r.Table.Wake(name)
	r.changed(more)
	return nil
}

func (r *Registry) changed(queues int) {
	r.queues += queues
	r.stale.Store(true)
	r.Changed()
}

// Delete durably deletes a topic that has no messages, and otherwise returns ErrNotEmpty.
func (r *Registry) Delete(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.tombstone(name); err != nil {
		return err
	}
	r.unremoved = append(r.unremoved, name)
	return vfs.IgnoreShortage(r.removeDeleted())
}

// tombstone records a topic's deletion with its place in the log, so that no rebuild revives it.
// That takes two syncs, for which only the topic's own producers wait.
func (r *Registry) tombstone(name string) error {
	defer r.Appender.Hold(name)()
	queues, err := r.Table.Queues(name)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return q.Next > q.First }) {
		return backend.Errorf(backend.ErrNotEmpty, "the topic %q still has messages; rm -r deletes them with it", name)
	}
	_, end := r.Table.Bounds()
	if err := r.Syncer.Sync(); err != nil {
		return err
	}
	var losses int64
	r.Table.Read(func(s *queuetable.State) { losses = s.PastLosses })
	for _, q := range queues {
		losses += q.Losses()
	}
	if err := r.Catalog.UpdateStore(func(row *catalog.Store) { row.Losses = losses }); err != nil {
		return r.Catalog.Commit(err)
	}
	if err := r.Catalog.Commit(r.Catalog.UpdateTopic(name, func(row *catalog.Topic) { *row = row.Tombstone(end) })); err != nil {
		return err
	}
	defer r.changed(-len(queues))
	return r.Appender.Pause(func() error { // or it could be writing old entries to the files that are about to go
		r.Table.Delete(func(s *queuetable.State) {
			delete(s.Topics, name)
			s.PastLosses = losses
		})
		return nil
	})
}

// removeDeleted removes the files of deleted topics, which would revive them once their tombstones are pruned.
// What a shortage leaves waits for the next call, or the next start.
func (r *Registry) removeDeleted() error {
	for ; len(r.unremoved) > 0; r.unremoved = r.unremoved[1:] {
		if err := RemoveFiles(r.Files, r.unremoved[0]); err != nil {
			return r.Guard.FailUnlessShortage(err)
		}
	}
	return nil
}

// RemoveFiles removes the queues and marks of a deleted topic.
func RemoveFiles(files *storedir.Files, topic string) error {
	if err := files.QueuePool.RemoveTree(files.Path(storedir.QueueDir, topic)); err != nil {
		return err
	}
	return files.QueuePool.RemoveTree(files.Path(storedir.MarksDir, topic))
}

// Prune drops the tombstones of the topics that the log, which starts at start, holds nothing of.
func (r *Registry) Prune(start layout.LogOffset) error {
	r.mu.Lock() // or it could drop the row of a topic that has just been created again
	defer r.mu.Unlock()
	// A tombstone may go only once the topic's records and directory are durably gone.
	if err := r.removeDeleted(); err != nil {
		return err
	}
	r.Files.QueuePool.MarkDirsDirty(r.Files.Path(storedir.QueueDir, "*"))
	for _, sync := range []func() error{r.Files.Log.Sync, r.Files.QueuePool.Sync} {
		if err := sync(); err != nil {
			return r.Guard.FailUnlessShortage(err)
		}
	}
	return r.Catalog.Prune(start)
}

// Export rewrites topics.json if it is out of date. Calls must not overlap.
func (r *Registry) Export() error {
	if !r.stale.Swap(false) {
		return nil
	}
	r.exported.Queues = r.queueCounts()
	err := r.exported.Save(r.Files.FS, r.Files.Path(storedir.ConfigDir), r.Files.Now())
	if err != nil {
		r.stale.Store(true)
	}
	return err
}

func (r *Registry) queueCounts() map[string]int {
	counts := map[string]int{}
	r.Table.Read(func(s *queuetable.State) {
		for name, t := range s.Topics {
			counts[name] = len(t.Queues)
		}
	})
	return counts
}
