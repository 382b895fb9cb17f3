package follower

import (
	"errors"

	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/derived"
	"mqfs/engine/internal/dledger"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// tailer reads the records after a table's end into it. Each load makes a new one.
type tailer struct {
	files  *storedir.Files
	table  *queuetable.Table
	state  *queuetable.State // of table; only the tailer changes it, so it reads without the lock
	loaded bool              // the table is whole, and readers use it

	inv         *inventory.Inventory
	stamps      storedir.Stamps // of the catalog and topics.json, from just before inv
	rows        map[string]catalog.Topic
	earlierRows map[string]catalog.Topic // the last tailer's, during a load
	deleted     queuetable.Deleted
	skipped     map[string]bool // deleted topics whose records have been passed over
	brokerRan   bool            // a broker has been seen to hold the lock

	derivation inventory.Derivation
	cache      *derived.Cache // nil if the store's own queue files are read
	commits    *dledger.Commits
	dispatched layout.LogOffset // the queues' files had the records before this at the load
	entries    []layout.Entry   // of the record being applied

	last    layout.Entry     // the newest record
	fault   error            // why the log ends where it does
	stuckAt layout.LogOffset // where the log ended at a bad record at the last check, or -1
	buffer  buffer
}

// advance takes in new topics and messages, or returns errReload.
func (t *tailer) advance(thorough bool) error {
	if thorough {
		if err := t.check(); err != nil {
			return err
		}
	}
	if err := t.learnTopics(false); err != nil {
		return err
	}
	if err := t.readLog(0); err != nil || !thorough && t.buffer.entries < maxBuffered/16 {
		return err
	}
	return t.release()
}

// check looks for the changes that the log's end does not show.
func (t *tailer) check() error {
	for _, pool := range t.files.Pools() {
		pool.EvictStale()
	}
	if err := t.listSegments(); err != nil {
		return err
	}
	if !t.files.Log.Has(t.state.End) && dledger.Upgraded(t.files.Dir) != nil {
		return errReload // which fails, and says why
	}
	if stored, err := t.files.StoredAt(t.last); err != nil {
		return err
	} else if stored == 0 && t.last.Valid() && t.last.LogOffset >= t.state.Start {
		return errReload // the log has been cut
	}
	if _, freed := t.files.Freed.End(t.state.End); freed && t.state.End < t.syncedNow() {
		return errReload // the writer has overwritten what was to be read next
	}
	if t.buffer.byCheckpoint && t.state.NoIndex == nil {
		if names, err := t.files.Index.Names(); err != nil {
			return err
		} else if lacksIndexFile(names, t.files.Index.Files(), t.state.Start) {
			return errReload // the writer is rebuilding the Index
		}
	}
	// A record that is being written looks bad for a moment. If it stays so, the queues may know a way round it.
	if t.fault != nil && !errors.Is(t.fault, commitlog.ErrUnwritten) && !errors.Is(t.fault, commitlog.ErrUncommitted) {
		if running, _ := t.files.InUse(); running && t.stuckAt == t.state.End {
			return errReload
		}
		t.stuckAt = t.state.End
	}
	if t.cache == nil && t.inv.Layout.RocksQueues != "" && t.buffer.entries >= maxBuffered/32 && t.derivation.Why == "" {
		return errReload // the broker writes its plain queues no more
	}
	changed, err := t.inv.QueueDirsChanged()
	if err != nil {
		return err
	}
	return t.learnTopics(changed)
}

// syncedNow returns how far the writer has synced the log, or 0.
func (t *tailer) syncedNow() layout.LogOffset {
	synced, _ := logsync.ReadMark(t.files.Dir) // the next check tries again
	return synced
}

func (t *tailer) listSegments() error {
	segments, err := commitlog.List(t.files.FS, t.files.LogDirs)
	if err != nil || len(segments) == 0 && t.state.End == t.state.Start {
		return err
	}
	sizeKnown := len(t.inv.Segments) > 0 && t.inv.Segments[0].Size > 0
	if len(segments) == 0 || segments[0].Base > t.state.Start || !sizeKnown {
		return errReload
	}
	t.files.Log.SetFiles(segments)
	return nil
}

// scan returns a scanner that stops at a record which DLedger has not committed.
func (t *tailer) scan(at layout.LogOffset) *commitlog.Scanner {
	scanner := t.files.Log.Scan(at)
	if t.files.Log.Framed {
		scanner.Committed = func(index int64, r layout.Record) bool {
			return r.LogOffset() < t.dispatched || t.commits.Has(index, r)
		}
	}
	return scanner
}

// readLog reads to the log's end. A bad record before synced is damage, and is passed over.
func (t *tailer) readLog(synced layout.LogOffset) error {
	scanner := t.scan(t.state.End)
	for listed := false; ; {
		r, _, err := scanner.Next(storedir.EndOfTime)
		switch fault, isFault := errors.AsType[*commitlog.Fault](err); {
		case err == nil:
			listed, err = false, t.apply(r)
		case !isFault:
		case scanner.At < synced:
			err = scanner.Skip(synced)
		case t.loaded && !listed && !t.files.Log.Has(scanner.At): // the writer may have started a segment
			listed, err = true, t.listSegments()
			scanner = t.scan(scanner.At)
		default:
			if t.fault = fault.Cause; scanner.At != t.state.End {
				t.table.Update(func(s *queuetable.State) { s.End = scanner.At })
			}
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// apply adds a record to the table, with its entry and keys unless its topic has been deleted.
func (t *tailer) apply(r layout.Record) error {
	topic, verdict := t.state.Owner(r, t.deleted)
	if topic == nil && t.loaded && (verdict == queuetable.Missing || !t.skipped[string(r.Topic())]) {
		if err := t.learnTopics(true); err != nil {
			return err
		}
		topic, verdict = t.state.Owner(r, t.deleted)
	}
	if t.buffer.entries >= maxBuffered || len(t.state.Unindexed) >= maxBuffered {
		if err := t.shed(); err != nil {
			return err
		}
	}
	inOrder := true
	t.entries = r.AppendEntries(t.entries[:0])
	t.last = t.entries[0]
	t.table.Update(func(s *queuetable.State) {
		s.End, s.LastStored = t.last.End(), r.Stored()
		if verdict == queuetable.Missing {
			t.addUnlisted(string(r.Topic()))
			topic, verdict = s.Owner(r, t.deleted)
		}
		inOrder = verdict != queuetable.BadNumber
		if verdict == queuetable.Owned {
			if r.SysFlag().Queued() {
				topic.Grow(int(r.QueueID()) + 1)
				q := topic.Queues[r.QueueID()]
				inOrder, q.Batched = t.enqueue(q, r.QueueOffset(), r, t.entries), q.Batched || r.SysFlag().Batch()
			}
			if s.NoIndex == nil {
				s.Unindexed = t.files.AppendInnerKeys(t.files.AppendKeys(s.Unindexed, r), r)
			}
		}
		inOrder = t.enqueueLight(r) && inOrder
	})
	for name := range r.LightQueues() {
		t.table.Wake(name)
	}
	if topic == nil {
		t.skipped[string(r.Topic())] = true
	} else {
		t.table.Wake(topic.Name)
	}
	if t.loaded && !inOrder {
		return errReload
	}
	return nil
}

// enqueue adds a record's entries to a queue, and reports whether it was the next one or could follow a gap.
func (t *tailer) enqueue(q *queuetable.Queue, offset layout.QueueOffset, r layout.Record, entries []layout.Entry) bool {
	if !q.Reach(offset, r.LogOffset(), t.state.Start, q.Topic.Since) {
		return false
	}
	for _, e := range entries {
		t.buffer.add(q, e)
		q.Add(e, r.Stored(), 0)
	}
	return true
}

// enqueueLight is enqueue for each of a record's light queues. A broker makes one for its first message.
func (t *tailer) enqueueLight(r layout.Record) (inOrder bool) {
	if !t.inv.BrokerWroteLast() {
		return true // mqfs makes no light queues, whatever a message's properties say
	}
	inOrder = true
	for name, offset := range r.LightQueues() {
		topic := t.state.Topics[name]
		noFiles := t.cache != nil || len(t.inv.QueueDirs) == 0 // which would tell of earlier messages
		if topic == nil && r.LogOffset() >= t.dispatched && (offset == 0 || noFiles) && !r.WaitingCopy() {
			topic = t.addUnlisted(name)
		}
		if topic != nil && !topic.Queues[0].Repeats(r, offset) {
			inOrder = t.enqueue(topic.Queues[0], offset, r, t.entries[:1]) && inOrder
		}
	}
	return inOrder
}
