package inventory

import (
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// ReconcileWithBroker corrects the inventory's copy of the catalog. A broker may have deleted topics, and
// created them again, since mqfs last ran. It does not update the catalog, so that is compared with the queue files.
func (inv *Inventory) ReconcileWithBroker() error {
	if !inv.BrokerWroteLast() || !inv.listsAllTopics() || inv.Layout.RocksQueues != "" {
		return nil
	}
	for name, row := range inv.Catalog.Topics {
		t := queuetable.NewTopic(inv.files, name, row.Epoch, row.Since, max(row.Queues, inv.QueueDirs[name]))
		since, err := firstQueued(t, inv.Start())
		if err != nil {
			return err
		}
		if _, listed := inv.Listed.Queues[name]; row.Deleted() && !listed && since == storedir.EndOfTime {
			delete(inv.QueueDirs, name) // a broker's recovery makes queues for the records of a deleted topic
		}
		if deleted, err := inv.deletedByBroker(t); err != nil {
			return err
		} else if deleted && !row.Deleted() {
			// With no epoch it counts as a new topic, which the old floors and subscriptions do not apply to.
			inv.Catalog.Topics[name] = catalog.Topic{Queues: 1, Since: since}
		}
	}
	return nil
}

// firstQueued returns the log offset of the oldest record that a topic's queue files list, or else EndOfTime.
func firstQueued(t *queuetable.Topic, start layout.LogOffset) (layout.LogOffset, error) {
	first := storedir.EndOfTime
	for _, q := range t.Queues {
		switch p, err := q.Measure(start); {
		case err != nil:
			return 0, err
		case !p.Empty():
			first = min(first, p.Head)
		case p.Next > 0 && p.Last.LogOffset >= t.Since: // all expired
			first = min(first, p.Last.LogOffset)
		}
	}
	return first, nil
}

// deletedByBroker reports whether each queue that had messages has lost its files, or has given their offsets to later records.
func (inv *Inventory) deletedByBroker(t *queuetable.Topic) (bool, error) {
	hadMessages := false
	for _, q := range t.Queues {
		old := inv.Checkpoint.PositionOf(q)
		if floor := inv.Catalog.Floor(q); floor.Offset > old.Next {
			old.Next, old.Last = floor.Offset, floor.Last()
		}
		if old.Next == 0 {
			continue
		}
		hadMessages = true
		_, next, err := q.Entries.Bounds()
		if err != nil {
			return false, err
		} else if next == 0 {
			continue
		}
		if e, err := q.Entries.Entry(min(next, old.Next) - 1); err != nil || e.LogOffset < max(inv.Synced, old.Last.End()) {
			return false, err
		}
	}
	return hadMessages, nil
}

// RefuseShortLog keeps a writer from a broker's store that stopped cleanly, yet whose queues point past
// the last byte of the log. Recovery would drop those entries, and give their offsets out again.
func (inv *Inventory) RefuseShortLog() error {
	if !inv.files.Foreign || !inv.BrokerWroteLast() || inv.Unclean || len(inv.Segments) == 0 {
		return nil
	}
	last := inv.Segments[len(inv.Segments)-1]
	for name, count := range inv.QueueDirs {
		for _, q := range queuetable.NewTopic(inv.files, name, 0, 0, count).Queues {
			if e, err := q.LastOnDisk(); err != nil {
				return err
			} else if e != layout.Filler() && e.End() > last.Base+layout.LogOffset(last.Size) {
				return backend.Errorf(backend.ErrNotStore, "the log ends with %s (%d bytes), but %s/%s/%d lists later messages; is the copy complete? "+
					"Mount it read-only, or remove %[3]s/ to go on without them", last.Path(), last.Size, storedir.QueueDir, name, q.ID)
			}
		}
	}
	return nil
}

// BrokerIndexesTags reports whether the store's broker expects to find tags in the Index.
// Recovery writes the broker's entries again, so it has to know before it starts.
func (inv *Inventory) BrokerIndexesTags() (bool, error) {
	if !inv.BrokerOnly() && inv.Catalog.Store.IndexTags {
		return true, nil
	}
	if _, err := inv.files.FS.Stat(inv.files.Path(rocksDir)); err == nil { // only such a broker makes it
		return true, nil
	}
	if inv.files.Index == nil || !inv.BrokerWroteLast() {
		return false, nil
	}
	from := inv.Start()
	if inv.Checkpoint != nil {
		from = max(from, inv.Checkpoint.Position)
	}
	return indexHasTags(inv.files, from)
}

// indexHasTags looks at the Index entries of the newest records that have tags, back to a log offset.
func indexHasTags(files *storedir.Files, from layout.LogOffset) (bool, error) {
	const page = 4096
	tries := 64 // more than one record's entries, as a crash may have cut off the last one's
	index := files.NewIndex()
	if err := index.Load(); err != nil {
		return false, err
	}
	for _, f := range slices.Backward(index.Files()) {
		for end := min(f.Header.Next, index.Shape().Entries); end > 1; end -= page {
			first := max(end-page, 1)
			entries, _ := index.Entries(f, first, int(end-first)) // a damaged file is about to be rebuilt
			for _, e := range slices.Backward(entries) {
				if e.LogOffset < from {
					return false, nil
				}
				r, ok, _ := files.RecordAt(e.LogOffset)
				if !ok || r.Properties().Tag() == nil {
					continue
				}
				if tries--; tries == 0 || e.Hash == storedir.TagHash(r.Topic(), r.Properties().Tag()) {
					return tries > 0, nil
				}
			}
		}
	}
	return false, nil
}
