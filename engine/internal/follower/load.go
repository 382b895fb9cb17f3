package follower

import (
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/dledger"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// load reads a store into a new table. It starts from the writer's checkpoint or from the ends
// of the queues, so it costs as much as the queues, however long the log is.
func load(files *storedir.Files, previous *tailer, d *deriver) (*tailer, error) {
	t := &tailer{
		files: files, table: queuetable.New(), inv: previous.inv, earlierRows: previous.rows, skipped: map[string]bool{}, stuckAt: -1,
		commits: dledger.NewCommits(files), buffer: buffer{queues: map[*queuetable.Queue]bool{}},
	}
	t.state = t.table.Unlocked()
	if err := t.survey(); err != nil {
		return nil, err
	}
	running, err := files.InUse()
	if err != nil {
		return nil, err
	}
	t.brokerRan = previous.brokerRan || running && t.inv.BrokerWroteLast()
	if err := t.derive(d, t.brokerRan); err != nil {
		return nil, err
	}
	t.state.Start = t.inv.Start()
	t.adopt(t.inv, t.inv.Topics())
	return t, t.fill(t.inv.Unclean && !running, running)
}

// survey takes the inventory that a load starts from.
func (t *tailer) survey() error {
	if err := dledger.Upgraded(t.files.Dir); err != nil {
		return err
	}
	t.stamps = stampTopics(t.files.Dir)
	inv, err := takeInventory(t.files, t.inv)
	if err != nil {
		return err
	}
	if err := inv.AdoptSizes(); err != nil {
		return err
	}
	if err := inv.ReconcileWithBroker(); err != nil {
		return err
	}
	for name, row := range inv.Catalog.Topics {
		if row.Since == storedir.EndOfTime { // a broker may yet write to it
			row.Since = inv.Synced
			inv.Catalog.Topics[name] = row
		}
	}
	t.inv = inv
	return nil
}

// fill gives the table's empty queues their positions.
func (t *tailer) fill(crashed, running bool) error {
	dispatched, err := t.startingPoint(crashed, running)
	if t.dispatched = dispatched; err != nil {
		return err
	}
	if t.state.NoIndex, err = t.indexProblem(); err != nil {
		return err
	}
	listedUpTo := t.deleted.ListedUpTo
	if crashed && !t.brokerRan { // so that the same topics show as recovery would find
		t.deleted.ListedUpTo = t.inv.ListedUpTo(true, dispatched)
	}
	if err := t.readLog(max(dispatched, t.inv.Synced)); err != nil {
		return err
	}
	t.deleted.ListedUpTo = listedUpTo
	if !running {
		t.noteLogEnd()
	}

	queues := t.state.SortedQueues()
	for _, q := range queues {
		if err := t.trimQueue(q, crashed); err != nil {
			return err
		}
	}
	// One queue stands for all, or their notes would crowd out the one that names the segment.
	if i := slices.IndexFunc(queues, func(q *queuetable.Queue) bool { return !q.Empty() && q.Last.End() > t.state.End }); i >= 0 {
		t.files.Note("%s/%s/%d lists messages past the end of the log, at offset %d; is the copy complete?",
			storedir.QueueDir, queues[i].Topic.Name, queues[i].ID, t.state.End)
	}
	if err := t.release(); err != nil {
		return err
	}
	t.inv.NoteMissingSegments(t.state.End)
	return nil
}

// noteLogEnd says why a stopped store's log has more bytes than show, where no queue file would tell of that.
func (t *tailer) noteLogEnd() {
	log, end := t.files.Log, t.state.End
	switch name, at := t.files.Relative(log.Path(end)), end-log.Base(end); {
	case errors.Is(t.fault, commitlog.ErrUncommitted):
		t.files.Note("the records from byte %d of %s on are not known to be committed, so they do not show", at, name)
	case t.cache != nil && !errors.Is(t.fault, commitlog.ErrUnwritten):
		t.files.Note("the log ends at byte %d of %s, where %v; a crash can leave that, and so can damage", at, name, t.fault)
	}
}

// startingPoint sets the queues, and the table's end, to a point from which the log can be read on.
// It returns the end of the newest record that the queues' files are known to have.
func (t *tailer) startingPoint(crashed, running bool) (dispatched layout.LogOffset, err error) {
	if t.cache != nil {
		return t.cache.Position, t.adoptDerived(crashed)
	}
	if saved := t.inv.Checkpoint; t.inv.CheckpointHolds() && saved.Position >= t.state.Start {
		for q := range t.state.Queues() {
			q.Position = saved.PositionOf(q)
		}
		t.state.End, t.state.LastStored = saved.Position, saved.LastStored
		return saved.Position, nil
	}
	newest, err := t.measureQueues()
	if err == nil && running { // a broker dispatches in log order, so a second pass has all up to the newest of the first
		_, err = t.measureQueues()
	}
	t.state.End = max(newest.LogOffset, t.state.Start)
	if err == nil && crashed {
		var flushed layout.LogOffset
		flushed, err = t.inv.FlushedSegment()
		t.state.End = min(t.state.End, flushed)
	}
	return newest.End(), err
}

// measureQueues sets each queue's position by its files, and returns the newest entry that has its record.
func (t *tailer) measureQueues() (newest layout.Entry, err error) {
	for _, q := range t.state.SortedQueues() {
		if q.Position, err = q.Measure(t.state.Start); err != nil {
			return newest, err
		}
		if q.Next > 0 && q.Last.LogOffset < q.Topic.Since {
			q.Position = queuetable.Position{} // the files of a deleted topic
		}
		if q.Stored, err = t.files.StoredAt(q.Last); err != nil {
			return newest, err
		}
		if q.Stored != 0 && q.Last.End() > newest.End() {
			newest = q.Last
		}
	}
	return newest, nil
}

// indexProblem returns why keys cannot be looked up, given that those from the table's end on will be read from the log.
func (t *tailer) indexProblem() (problem, err error) {
	if t.files.Index == nil || t.state.DerivedKeys != nil {
		return nil, nil
	}
	names, err := t.files.Index.Names()
	if err != nil || t.state.End == t.state.Start {
		return nil, err // every key will be held in memory
	}
	missing := len(names) == 0
	if saved := t.inv.Checkpoint; t.inv.CheckpointHolds() {
		missing = !saved.IndexOn || t.lostIndexFile(names, saved.Index)
	}
	if missing {
		return backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up, as the Index is off or files in %s are missing; a writable mount rebuilds them, or for an Index in RocksDB, mount the cluster",
			t.files.Path(storedir.IndexDir)), nil
	}
	_, _, err = t.inv.DetectIndexShape()
	if _, unknown := errors.AsType[*keyindex.ShapeError](err); unknown {
		t.files.Note("keys cannot be looked up: %v", err)
		return backend.Because(backend.ErrNoIndex, err), nil
	}
	return nil, err
}

// lacksIndexFile reports whether a listing lacks one of the files that point into a log that starts at start.
func lacksIndexFile(names []string, files []keyindex.File, start layout.LogOffset) bool {
	return slices.ContainsFunc(files, func(f keyindex.File) bool { return f.Header.LastOffset >= start && !keyindex.Listed(names, f.Name) })
}

// trimQueue hides a queue's deleted messages and, after a crash, those past the log's end.
func (t *tailer) trimQueue(q *queuetable.Queue, crashed bool) (err error) {
	start, end, v := t.state.Start, t.state.End, t.state.ViewOf(q)
	if !q.Empty() && q.Head < start {
		if err := skipExpired(&v, start); err != nil {
			return err
		}
		q.First, q.Head = v.First, start
	}
	if floor := t.inv.Catalog.Floor(q); floor.Offset > q.First {
		q.First, q.Next, q.Head = floor.Offset, max(q.Next, floor.Offset), max(floor.LogOffset, start)
	}
	t.inv.Catalog.Restore(q)
	q.Gaps = q.Gaps.UpTo(q.Next)
	q.First = q.Gaps.Skip(q.First)
	if q.Gaps = q.Gaps.From(q.First); !crashed || q.Last.End() <= end {
		return nil
	}
	for err == nil && !q.Empty() && (!q.Last.Valid() || q.Last.End() > end) {
		if q.Next--; q.Next > 0 {
			q.Last, err = v.Entry(q.Next - 1)
		}
	}
	return err
}

// skipExpired moves a view's first offset to the log's start. The writer may be removing
// the queue's oldest files meanwhile, and a search that ends in one of those is made again.
func skipExpired(v *queuetable.View, start layout.LogOffset) error {
	for searched := false; ; searched = true {
		lowest, _, err := v.Entries.Bounds()
		if lowest = min(lowest, v.Next); err != nil || searched && lowest <= v.First {
			return err
		}
		v.First = max(v.First, lowest)
		if v.First, err = v.FirstFrom(start); err != nil {
			return err
		}
	}
}
