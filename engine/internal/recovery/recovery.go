// Package recovery brings the queues, marks and Index into line with the log, whenever a store is opened to write.
//
// It resumes from the last checkpoint if the files bear that out, and otherwise rebuilds from the log's start.
// Either way it replays the log to its end, cuts a torn tail, and finishes the deletions that the catalog records.
// It can be cut short at any point and run again. Nothing else uses the store meanwhile.
package recovery

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/retention"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// Config is what recovery needs.
type Config struct {
	Files     *storedir.Files
	Table     *queuetable.Table // empty; recovery fills it
	Inventory *inventory.Inventory
	Guard     *storedir.Guard
	Catalog   *catalog.Catalog
	Deleter   *retention.Deleter
	// StartSyncs syncs the recovered log.
	StartSyncs func() error
	NewEpoch   func() backend.Epoch
	Progress   func(done, total int64)
	// Rebuild ignores the checkpoint.
	Rebuild bool
}

// recovery is one run.
type recovery struct {
	Config
	state      *queuetable.State
	tombstones map[string]layout.LogOffset
}

// rebuildNeeded says why recovery cannot resume from the checkpoint.
type rebuildNeeded struct{ error }

func rebuildBecause(format string, args ...any) error {
	return rebuildNeeded{fmt.Errorf(format, args...)}
}

// Run recovers a store, and returns the damage that it found in the log.
func Run(c Config) (*Damage, error) {
	r, inv := &recovery{Config: c, state: c.Table.Unlocked()}, c.Inventory
	if err := r.loadTopics(); err != nil {
		return nil, err
	}
	p, err := r.resume()
	if why, needed := errors.AsType[rebuildNeeded](err); needed {
		if len(inv.Segments) > 0 {
			c.Files.Note("rebuilding the queues and the Index from the log, because %v", why)
		}
		p, err = r.rebuild()
	}
	if err != nil {
		return nil, err
	}
	inv.NoteMissingSegments(r.state.End)
	for _, s := range p.damage.Stretches {
		c.Files.Note("%v; the %s from there cannot be read, and what follows is kept", s.Cause, humanize.IBytes(uint64(s.To-s.From)))
	}
	if inv.Unclean && inv.Checkpoint != nil {
		c.Files.Note("the last stop was not clean; %s of log were checked", humanize.IBytes(uint64(max(r.state.End-p.from, 0))))
	}
	if err := r.finishLog(p.recordsEnd); err != nil {
		return nil, err
	}
	if err := r.finishTopics(); err != nil {
		return nil, err
	}
	return &p.damage, r.finishQueues(p.before)
}

// loadTopics fills the table with empty queues.
func (r *recovery) loadTopics() error {
	r.state.Start = r.Inventory.Start()
	if err := r.Inventory.ReconcileWithBroker(); err != nil {
		return err
	}
	rows := r.Inventory.Topics()
	r.tombstones = inventory.Tombstones(rows)
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		if row := rows[name]; !row.Deleted() {
			if row.Epoch == 0 {
				row.Epoch = r.NewEpoch()
			}
			r.state.Topics[name] = queuetable.NewTopic(r.Files, name, row.Epoch, row.Since, row.Queues)
			r.state.Topics[name].Repairs, r.state.Topics[name].Policy = row.Repairs, row.Policy
		}
	}
	return nil
}

func (r *recovery) newReplay(from layout.LogOffset) *replay {
	return &replay{
		Config: r.Config, state: r.state, from: from, synced: r.Inventory.Synced, deleted: queuetable.Deleted{Tombstones: r.tombstones},
		dispatches: map[*queuetable.Queue]*queuetable.Dispatch{}, recordsEnd: map[layout.LogOffset]layout.LogOffset{},
	}
}

// resume replays the log since the last checkpoint, or fails with a rebuildNeeded.
func (r *recovery) resume() (*replay, error) {
	inv, saved, index := r.Inventory, r.Inventory.Checkpoint, r.Files.Index
	switch {
	case r.Rebuild:
		return nil, rebuildBecause("a repair was asked for")
	case inv.BrokerOnly():
		return nil, rebuildBecause("mqfs has not written this store before")
	case saved == nil:
		return nil, rebuildBecause("%s is missing or damaged", storedir.StateFile)
	case saved.Position < r.state.Start:
		return nil, rebuildBecause("the log now starts after the last checkpoint")
	case index != nil && !saved.IndexOn:
		return nil, rebuildBecause("the Index has been turned on")
	}
	for name := range inv.QueueDirs {
		if _, listed := inv.Catalog.Topics[name]; !listed && !inv.BrokerWroteLast() {
			return nil, rebuildBecause("%s does not list the topic %s", storedir.CatalogFile, name)
		}
	}
	for _, q := range r.state.SortedQueues() {
		q.Position, q.Sizes = saved.PositionOf(q), saved.SizesOf(q)
		inv.Catalog.Restore(q)
		if q.Gaps.Splits(q.Sizes.End.Offset) { // the gap's lengths can only be added whole
			q.Sizes = queuetable.Sizes{}
		}
		if err := r.confirm(q); err != nil {
			return nil, err
		}
	}
	if index != nil {
		if err := index.Restore(saved.Index, r.state.Start, !inv.Unclean); errors.Is(err, keyindex.ErrInconsistent) {
			return nil, rebuildBecause("a file in %s/ is missing or damaged", storedir.IndexDir)
		} else if err != nil {
			return nil, err
		}
	}
	r.state.LastStored = saved.LastStored
	p := r.newReplay(saved.Position)
	return p, p.run()
}

// confirm checks that a queue's files are as the checkpoint left them, or as a later deletion has.
func (r *recovery) confirm(q *queuetable.Queue) error {
	start := r.state.Start
	if q.Last.LogOffset < start {
		queuetable.Trim{Queue: q, First: q.Next, Head: start, FirstMark: q.Marks.Next}.Apply()
	}
	first := max(q.First, r.Inventory.Catalog.Floor(q).Offset)
	if first >= q.Next {
		return nil
	}
	trimmed := first > q.First || q.Head < start
	if q.Head < start { // its oldest files may have gone with the segments
		lowest, _, err := q.Entries.Bounds()
		if err != nil {
			return err
		}
		if e, err := q.Entries.Entry(lowest); err != nil {
			return err
		} else if lowest > first && e.Valid() && e.LogOffset < start {
			first, q.First = lowest, lowest
		}
	}
	if same, err := r.hasLastEntry(q); err != nil {
		return err
	} else if !same || !q.Entries.Covers(first, q.Next) {
		return rebuildBecause("a file in %s/%s/%d is missing, short or behind", storedir.QueueDir, q.Topic.Name, q.ID)
	}
	if q.Marks.Next > q.Marks.First && !trimmed {
		if _, sound := q.MarkFiles.At(q.Marks.Next - 1); !sound {
			return rebuildBecause("a file in %s/%s/%d is missing or damaged", storedir.MarksDir, q.Topic.Name, q.ID)
		}
	}
	return nil
}

// hasLastEntry reports whether a queue's files have its last entry. If that now leads to a placeholder, the queue takes it over.
func (r *recovery) hasLastEntry(q *queuetable.Queue) (bool, error) {
	e, err := q.Entries.Entry(q.Next - 1)
	if err != nil || e == q.Last || !e.Valid() || e == layout.Filler() {
		return e == q.Last, err
	}
	record, ok, err := r.Files.RecordAt(e.LogOffset)
	if ok && record.Placeholder() && q.Lists(record, q.Next-1) && record.Entry() == e {
		q.Last = e
	}
	if commitlog.IsFault(err) {
		err = nil
	}
	return e == q.Last, err
}

// rebuild replays the whole log. It overwrites queue files in place, since they may be all
// that is left to say where a queue's offsets stand, or which queue a damaged record was in.
func (r *recovery) rebuild() (*replay, error) {
	if err := r.Guard.Spare.Remove(r.Files.Path(storedir.StateFile)); storedir.IgnoreMissing(err) != nil {
		return nil, err
	}
	if err := r.Files.FS.SyncDir(r.Files.Path(storedir.OwnDir)); err != nil {
		return nil, err
	}
	before, err := r.positionsBefore()
	if err != nil {
		return nil, err
	}
	for {
		for q := range r.state.Queues() {
			q.Position, q.Sizes = queuetable.Position{}, queuetable.Sizes{}
			r.Inventory.Catalog.Restore(q)
		}
		if r.Files.Index != nil {
			if err := r.Files.Index.Restore(nil, r.state.Start, false); err != nil {
				return nil, err
			}
		}
		p := r.newReplay(r.state.Start)
		p.rebuildFrom(before)
		if err := p.run(); !errors.Is(err, errRecreated) {
			return p, err
		}
	}
}

// positions gives where queues stood before a rebuild.
type positions map[*queuetable.Queue]queuetable.Position

// positionsBefore goes by each queue's files or, if that is further, by the last checkpoint.
func (r *recovery) positionsBefore() (positions, error) {
	inv, before := r.Inventory, positions{}
	if inv.Checkpoint != nil {
		r.state.LastStored = inv.Checkpoint.LastStored
	}
	for _, q := range r.state.SortedQueues() {
		p, err := q.Measure(r.state.Start)
		if err != nil {
			return nil, err
		}
		if !p.Last.Valid() && !inv.BrokerWroteLast() {
			p = queuetable.Position{} // a power cut can keep an empty file and lose those before it
		}
		if saved := inv.Checkpoint.PositionOf(q); saved.Next > 0 && saved.Next >= p.Next && (!inv.BrokerWroteLast() || p.Next == 0) {
			p = saved
		}
		if p.Next > 0 && p.Last.LogOffset >= q.Topic.Since {
			before[q] = p
		}
	}
	return before, nil
}
