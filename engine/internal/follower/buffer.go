package follower

import (
	"cmp"
	"errors"
	"slices"
	"sort"

	"mqfs/backend"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// maxBuffered bounds the queue entries, and the keys, that are held for a writer whose files lag.
const maxBuffered = 2 << 20

// buffer accounts for what is held in memory: the queues' Unwritten entries, and the table's Unindexed keys.
type buffer struct {
	queues  map[*queuetable.Queue]bool // those with Unwritten entries
	entries int

	shapeProved  bool // the Index's shape is known
	byCheckpoint bool // the Index is taken to be as mqfs's checkpoint says, not as its files' headers do
}

// add holds a queue's next entry.
func (b *buffer) add(q *queuetable.Queue, e layout.Entry) {
	if q.Unwritten.To() != q.Next {
		q.Unwritten = queuetable.Overlay{From: q.Next}
	}
	q.Unwritten.Entries = append(q.Unwritten.Entries, e)
	b.queues[q] = true
	b.entries++
}

// release frees the entries and keys that the writer's files have come to hold.
func (t *tailer) release() (err error) {
	var indexed layout.LogOffset
	if t.files.Index != nil {
		indexed, err = t.loadIndex()
	}
	if t.cache != nil && err == nil {
		indexed, err = t.advanceCache(indexed)
	}
	if err != nil {
		return err
	}
	b := &t.buffer
	b.entries = 0
	for q := range b.queues {
		held := q.Unwritten
		written := len(held.Entries)
		for step := 1; written > 0; written, step = max(written-step, 0), step*2 {
			if e, err := q.Entries.Entry(held.From + layout.QueueOffset(written-1)); err != nil {
				return err
			} else if e.Valid() && e.LogOffset == held.Entries[written-1].LogOffset {
				break
			}
		}
		if written > 0 {
			held = queuetable.Overlay{From: held.From + layout.QueueOffset(written), Entries: slices.Clone(held.Entries[written:])}
			t.table.Update(func(*queuetable.State) { q.Unwritten = held })
		}
		if b.entries += len(held.Entries); len(held.Entries) == 0 {
			delete(b.queues, q)
		}
	}
	keys := t.state.Unindexed
	if n := sort.Search(len(keys), func(i int) bool { return keys[i].LogOffset >= indexed }); n > 0 {
		t.table.Update(func(s *queuetable.State) { s.Unindexed = slices.Clone(keys[n:]) })
	}
	return nil
}

// loadIndex reads how far the Index files reach, and returns the offset before which they have every key.
func (t *tailer) loadIndex() (indexed layout.LogOffset, err error) {
	b, index, saved := &t.buffer, t.files.Index, t.inv.Checkpoint
	// Records after the checkpoint of a store that stopped cleanly are a broker's, and so is the Index then.
	if t.inv.CheckpointHolds() && (b.byCheckpoint || t.inv.Unclean || t.last.End() <= saved.Position) {
		if b.byCheckpoint {
			if len(t.state.Unindexed) == 0 {
				return 0, nil
			} else if saved, err = checkpoint.Load(t.files.Dir); saved == nil {
				return 0, err
			}
		}
		t.files.SetIndexShape(storedir.IndexShape(t.inv.Catalog.Store.Settings))
		index.Follow(t.latestIndex)
		index.LoadCheckpoint(saved.Index)
		b.byCheckpoint = true
		return saved.Position, nil
	}
	if !b.shapeProved {
		shape, proved, err := t.inv.DetectIndexShape()
		if _, unknown := errors.AsType[*keyindex.ShapeError](err); unknown {
			return 0, nil // the keys stay in memory, as far as they fit
		} else if err != nil || !proved {
			return 0, err
		}
		t.files.SetIndexShape(shape)
		b.shapeProved = true
	}
	if err := index.Load(); err != nil {
		return 0, err
	}
	for _, file := range index.Files() {
		indexed = max(indexed, file.Header.LastOffset) // the record there may have only some of its keys in the files
	}
	return indexed, nil
}

// latestIndex returns the Index files of the writer's latest checkpoint. Lookups call it, so it touches nothing that a step changes.
func (t *tailer) latestIndex() ([]keyindex.File, error) {
	saved, err := checkpoint.Load(t.files.Dir)
	if saved == nil {
		return nil, cmp.Or(err, backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up while the store's writer rebuilds the Index"))
	}
	return saved.Index, nil
}

// lostIndexFile reports whether names lacks one of a checkpoint's files that a running writer has neither deleted nor replaced since.
func (t *tailer) lostIndexFile(names []string, files []keyindex.File) bool {
	if !lacksIndexFile(names, files, t.state.Start) {
		return false
	}
	latest, err := t.latestIndex()
	kept := slices.DeleteFunc(latest, func(f keyindex.File) bool {
		_, listed := keyindex.FindFile(files, f.Name)
		return !listed
	})
	return err != nil || lacksIndexFile(names, kept, t.inv.StartNow())
}

// shed bounds memory when the writer's files lag far behind. Reads then find entries in the log, more slowly, and key lookups are refused.
func (t *tailer) shed() error {
	if err := t.release(); err != nil {
		return err
	}
	t.table.Update(func(s *queuetable.State) {
		if b := &t.buffer; b.entries >= maxBuffered/2 {
			for q := range b.queues {
				q.Unwritten = queuetable.Overlay{}
			}
			clear(b.queues)
			b.entries = 0
		}
		if len(s.Unindexed) >= maxBuffered*7/8 {
			s.Unindexed = nil
			s.NoIndex = backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up, as the files in %s are missing or far behind the log", t.files.Path(storedir.IndexDir))
		}
	})
	return nil
}
