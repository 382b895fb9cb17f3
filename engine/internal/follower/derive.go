package follower

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/engine/internal/derived"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// Options are for a store whose queues have to be derived from its log.
type Options struct {
	// CacheDir is where they are kept.
	CacheDir string
	// CountOnly finds where each queue starts and ends, and keeps no entries. The table then cannot be read from.
	CountOnly bool
	// Progress hears how much of the log the first load has read. Its error ends the load.
	Progress func(done, total int64) error
}

// deriver opens the cache of derived queues once it is needed, and keeps it from one load to the next.
type deriver struct {
	Options
	files *storedir.Files
	cache *derived.Cache
}

// open returns the cache, or nil if there can be none and the store can do without.
func (d *deriver) open(need inventory.Derivation) (_ *derived.Cache, err error) {
	if d.cache != nil && d.cache.Removed() {
		d.cache.Abandon()
		d.cache = nil
	}
	switch {
	case d.cache != nil:
		return d.cache, nil
	case d.CountOnly:
		d.cache = derived.Counting(d.files)
	case d.CacheDir == "":
		err = errors.New("its queues have to be derived from the log; name a directory for them with --cache")
	default:
		d.cache, err = derived.Open(d.files, d.CacheDir)
	}
	if err != nil && need.Optional {
		d.files.Note("%s, and %v. Until then they are held in memory, and read again at each mount", need.Why, err)
		return nil, nil
	} else if err != nil {
		return nil, backend.Errorf(backend.ErrUnsupported, "%s, and %v", need.Why, err)
	}
	if own := d.cache.Files(); own != nil {
		d.files.Note("%s, so the queues are derived from the log, and kept in %s", need.Why, own.Root)
	} else {
		d.files.Note("%s, so the queues are derived from the log", need.Why)
	}
	return d.cache, nil
}

func (d *deriver) close() error {
	if d.cache == nil {
		return nil
	}
	return d.cache.Close()
}

// derive brings the cache up to the log's end, if the store needs one. That can take long, so it leaves a new inventory.
func (t *tailer) derive(d *deriver, running bool) (err error) {
	// Each pass takes in what was written during the last. The follower does the rest, as a busy broker leaves some every time.
	const short, maxPasses = 16 << 20, 3
	if t.derivation, err = t.inv.Derivation(running); t.derivation.Why == "" || err != nil {
		return err
	}
	if t.cache, err = d.open(t.derivation); t.cache == nil {
		return err
	}
	for passes := 1; ; passes++ {
		start, before := t.inv.Start(), t.cache.Position
		total := t.writtenBytes()
		pass := derived.Pass{Progress: func(at layout.LogOffset) error { return d.Progress(min(int64(at-start), total-1), total) }}
		if t.files.Index != nil {
			if pass.Indexed, err = t.loadIndex(); err != nil {
				return err
			}
		}
		if err := cmp.Or(t.cache.Resume(start, pass), d.Progress(total, total)); err != nil {
			return err
		}
		if err := t.survey(); err != nil || (t.cache.Position-before < short || passes >= maxPasses) && t.inv.Start() == start {
			return err
		}
	}
}

// writtenBytes estimates the log's length by the disk space of its newest segments, which are sparse.
func (t *tailer) writtenBytes() (total int64) {
	for _, f := range t.inv.Segments[max(len(t.inv.Segments)-3, 0):] {
		if info, err := t.files.FS.Stat(f.Path()); err == nil && info.Allocated > 0 {
			total = int64(f.Base-t.inv.Start()) + min(info.Allocated, f.Size)
		}
	}
	return total
}

// adoptDerived sets the queues, and the table's end, to where the cache stands.
func (t *tailer) adoptDerived(crashed bool) (err error) {
	listedUpTo := t.deleted.ListedUpTo
	if crashed && !t.brokerRan {
		if listedUpTo, err = t.inv.FlushedSegment(); err != nil {
			return err
		}
		listedUpTo = t.inv.ListedUpTo(true, listedUpTo)
	}
	for name, queues := range t.cache.Topics {
		for id, from := range queues {
			topic := t.state.Topics[name]
			deletedAt := t.deleted.Tombstones[name]
			if topic != nil {
				deletedAt = topic.Since
			} else if !strings.HasPrefix(name, layout.LightQueuePrefix) { // those are never listed
				deletedAt = max(deletedAt, listedUpTo)
			}
			if !t.rows[name].Deleted() || !t.earlierRows[name].Deleted() {
				t.cache.Mark(&from.Listed)
			}
			gone := from.Next > 0 && from.Last.LogOffset < deletedAt
			if gone && (from.Listed || deletedAt != listedUpTo) {
				t.cache.Mark(&from.Deleted)
			} else if gone && !from.Deleted {
				t.skipped[name] = true // a replica's list lags, so it may yet come to have the topic
			}
			if from.Next == 0 || from.Deleted || gone {
				continue
			} else if topic == nil {
				topic = t.addUnlisted(name)
			}
			topic.Grow(id + 1)
			topic.Queues[id].Position, topic.Queues[id].Batched = from.Position, from.Batched
		}
	}
	t.state.End, t.state.LastStored, t.state.DerivedKeys = t.cache.Position, t.cache.LastStored, t.cache.Index()
	t.last, t.earlierRows = t.cache.Last, nil
	t.noteDerived()
	return nil
}

// noteDerived tells of the places where the log does not give whole queues.
func (t *tailer) noteDerived() {
	const few = 3
	place := func(at layout.LogOffset) string {
		return fmt.Sprintf("byte %d of %s", at-t.files.Log.Base(at), t.files.Relative(t.files.Log.Path(at)))
	}
	for _, at := range t.cache.Damage[:min(len(t.cache.Damage), few)] {
		t.files.Note("the log is damaged or missing at %s, so queues may lack the messages that were there", place(at))
	}
	for _, at := range t.cache.Misplaced[:min(len(t.cache.Misplaced), few)] {
		t.files.Note("the record at %s does not follow from its queue's earlier ones, so it does not show", place(at))
	}
	topics := slices.Sorted(maps.Keys(t.cache.Remade))
	for _, name := range topics[:min(len(topics), few)] {
		t.files.Note("the topic %s starts again from offset 0 at %s, so its earlier messages count as deleted", name, place(t.cache.Remade[name]))
	}
}

// advanceCache has the cache take in what the table has, and returns the offset before which it or the Index has every key.
func (t *tailer) advanceCache(indexed layout.LogOffset) (layout.LogOffset, error) {
	err := t.cache.Advance(t.state.End, indexed)
	if errors.Is(err, derived.ErrStale) {
		err = errReload
	}
	return t.cache.Position, err
}
