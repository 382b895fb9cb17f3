package sweep

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// savedRanges is how many ranges the catalog has. After a restart a sweep reads a little more for that.
const savedRanges = 32

// Ledger knows what is still to be swept. Only Space and Waiting may be called outside Checkpointer.Exclusive.
type Ledger struct {
	Table   *queuetable.Table
	Catalog *catalog.Catalog

	solid  ranges
	fronts map[*queuetable.Queue]layout.QueueOffset

	mu      sync.Mutex // for changes, and for the calls from outside
	pending ranges
	erased  []layout.Entry // these do not wait for their turn
	byQueue map[backend.Queue]int64
	unfreed map[layout.LogOffset]int64
	noHoles bool
}

// Start finds what the last writer has left. If that was not an mqfs that sweeps, it may lie anywhere before the last deletion.
func (l *Ledger) Start(rows catalog.Rows, brokerWroteLast bool) error {
	saved, s := cmp.Or(rows.Unswept, &catalog.Unswept{}), l.Table.Unlocked()
	l.pending, l.unfreed, l.noHoles = slices.Clone(saved.Ranges), maps.Clone(saved.Unfreed), len(saved.Unfreed) > 0
	unknown := rows.Unswept == nil || saved.Losses != l.Table.Losses() || brokerWroteLast
	for _, row := range rows.Topics {
		unknown = unknown || row.Deleted() && row.Since > saved.End
	}
	if unknown {
		l.pending = append(l.pending, catalog.Range{From: s.Start, To: lastDeletion(s, rows), Unsure: true})
	}
	l.pending = slices.DeleteFunc(l.pending.joined(0).from(s.Start), func(r catalog.Range) bool { return r.From >= s.End })
	l.fronts = map[*queuetable.Queue]layout.QueueOffset{}
	if n := len(l.pending); n > 0 {
		l.pending[n-1].To = min(l.pending[n-1].To, s.End)
		for q := range s.Queues() {
			if q.Front.End > l.pending[0].From {
				l.fronts[q] = 0
			}
		}
	}
	if unknown {
		return l.Save(0)
	}
	return nil
}

// lastDeletion returns an offset past every deleted message. Any topic may have had a forerunner of its name.
func lastDeletion(s *queuetable.State, rows catalog.Rows) layout.LogOffset {
	end := s.Start
	for _, row := range rows.Topics {
		end = max(end, row.Since)
	}
	for q := range s.Queues() {
		if end = max(end, q.Front.End); q.Gaps.Missing() > 0 {
			return s.End
		}
	}
	return min(end, s.End)
}

// Add takes the hints of a deletion that is about to be recorded. Hints of one that then fails do no harm.
func (l *Ledger) Add(h *Hints) {
	if l.fronts == nil {
		l.fronts = map[*queuetable.Queue]layout.QueueOffset{}
	}
	for _, f := range h.fronts {
		if _, has := l.fronts[f.queue]; !has {
			l.fronts[f.queue] = f.from
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending = append(l.pending, h.ranges...).atMost(maxRanges); l.byQueue == nil {
		l.byQueue = map[backend.Queue]int64{}
	}
	for q, dead := range h.byQueue {
		l.byQueue[q] += dead
	}
}

// Confirm says that all of those messages are deleted, so that a sweep need not read each.
func (l *Ledger) Confirm(h *Hints) {
	l.solid = append(l.solid, h.solid...)
	slices.SortFunc(l.solid, byStart)
}

// Hurry has the record of an erased message overwritten before its turn.
func (l *Ledger) Hurry(e layout.Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.erased = append(l.erased, e)
}

// Save puts the ledger in the catalog, for a deletion of that many messages to commit with its own rows.
func (l *Ledger) Save(deleting int64) error {
	_, end := l.Table.Bounds()
	return l.Catalog.PutUnswept(catalog.Unswept{
		Losses: l.Table.Losses() + deleting, End: end, Ranges: slices.Clone(l.pending).atMost(savedRanges), Unfreed: maps.Clone(l.unfreed),
	})
}

// Swept forgets what lies before an offset.
func (l *Ledger) Swept(to layout.LogOffset) {
	for len(l.solid) > 0 && l.solid[0].To <= to {
		l.solid = l.solid[1:]
	}
	start, _ := l.Table.Bounds()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending = l.pending.from(to); l.pending == nil {
		l.byQueue, l.solid = nil, nil
	}
	maps.DeleteFunc(l.unfreed, func(base layout.LogOffset, _ int64) bool { return base < start })
}

// revisit has the stretches of a plan swept later, or again.
func (l *Ledger) revisit(p plan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range p {
		l.pending = append(l.pending, catalog.Range{From: s.From, To: s.To, Dead: s.dead})
	}
	l.pending = l.pending.atMost(maxRanges)
}

// noteHoles records whether the file system could make holes. If not, unfreed has what the segments swept last now keep.
func (l *Ledger) noteHoles(made bool, unfreed map[layout.LogOffset]int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.noHoles = !made; made {
		l.unfreed = nil
		return
	}
	if l.unfreed == nil {
		l.unfreed = map[layout.LogOffset]int64{}
	}
	maps.Copy(l.unfreed, unfreed)
}

// Waiting returns about how many dead bytes are still to be swept, at most, and whether an erased message is among them.
func (l *Ledger) Waiting() (bytes int64, erased bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.pending {
		if r.Unsure {
			bytes += int64(r.To - r.From)
		} else {
			bytes += max(r.Dead, 1)
		}
	}
	return bytes, len(l.erased) > 0
}

// Space describes the dead bytes, for a store's status.
func (l *Ledger) Space() (space backend.Space) {
	l.Table.Read(func(s *queuetable.State) {
		oldest := s.End
		for q := range s.Queues() {
			if !q.Empty() && q.Head < oldest {
				oldest, space.Oldest = q.Head, q.Name()
			}
		}
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.pending {
		space.Dead += r.Dead
	}
	for _, size := range l.unfreed {
		space.Dead += size
	}
	var most int64
	for q, dead := range l.byQueue {
		if cmp.Or(cmp.Compare(dead, most), cmp.Compare(space.Most.Topic, q.Topic), cmp.Compare(space.Most.ID, q.ID)) > 0 {
			most, space.Most = dead, q
		}
	}
	space.NoHoles = l.noHoles
	return space
}
