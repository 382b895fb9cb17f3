package sweep

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"syscall"

	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// A plan has this many stretches and placeholders, which keeps its file within the reserve. On a full disk it has fewer.
	maxItems = 16 << 10
	minItems = 16
	// worthUpgrade is how much must be dead before a sweep makes the store one that an older mqfs refuses.
	worthUpgrade = 64 << 10
	// After this many failures to read one place, a sweep passes over as much as a scanner reads ahead, twice.
	maxReadFailures = 3
	unreadable      = 512 << 10
)

// Sweeper works through a ledger. Its methods may be called only within Checkpointer.Exclusive, or during recovery.
type Sweeper struct {
	Files        *storedir.Files
	Table        *queuetable.Table
	Guard        *storedir.Guard
	Ledger       *Ledger
	Checkpointer *checkpoint.Checkpointer
	// SyncLog syncs what has been overwritten.
	SyncLog func() error

	unfinished bool // a plan may be on disk
	shrunk     int  // how often maxItems has been halved
	// The place that the last batches could not read, and how many did not.
	failedAt layout.LogOffset
	failures int
	surveyed layout.LogOffset // how far the last batch that was not worth an upgrade got
}

// Redo finishes the batch that a crash has cut short. It comes before recovery reads the log.
func (s *Sweeper) Redo() error { return s.redo(s.Files.Log.Sync) }

func (s *Sweeper) redo(syncLog func() error) error {
	p, saved, err := loadPlan(s.Files.Dir)
	switch {
	case err != nil:
		return err
	case saved:
		// A killed writer may have left the name unsynced, and a power cut must not take it from half a batch.
		if err := s.Files.FS.SyncDir(s.Files.LogDirs[0]); err != nil {
			return err
		}
		if s.unfinished { // deletions since then have gone by entries that it is about to move
			s.Ledger.revisit(p)
		}
		return s.carryOut(p, syncLog)
	}
	if err := removePlan(s.Guard.Spare, s.Files.PlanPath()); err != nil {
		return err
	}
	s.unfinished = false
	return nil
}

// finish completes a batch that a shortage has cut short.
func (s *Sweeper) finish() error {
	if !s.unfinished {
		return nil
	}
	return s.Guard.FailUnlessShortage(s.redo(s.SyncLog))
}

// Step sweeps one batch, and reports whether another could follow at once.
// Unless it is thorough, what lies past the last checkpoint waits for the next.
func (s *Sweeper) Step(thorough bool) (more bool, err error) {
	if err := s.Guard.Failure(); err != nil {
		return false, err
	}
	if err := s.finish(); err != nil {
		return false, err
	}
	l := s.Ledger
	start, _ := s.Table.Bounds()
	l.Swept(start)
	waiting, erased := l.Waiting()
	if !erased && (waiting == 0 || waiting < worthUpgrade && !l.Catalog.Upgraded()) {
		return false, nil
	}
	if n := len(l.pending); n > 0 && (thorough || erased) {
		if err := s.Checkpointer.Cover(l.pending[n-1].To); vfs.IgnoreShortage(err) != nil {
			return false, err
		}
	}
	more, err = s.sweepInOrder()
	if !s.unfinished {
		err = cmp.Or(err, s.sweepErased())
	}
	if s.failures >= maxReadFailures {
		s.Files.Note("deleted messages near log offset %d cannot be read, and so are not overwritten: %v", s.failedAt, err)
		l.Swept(s.failedAt + unreadable)
		s.failures = 0
	}
	if vfs.IsFull(err) && !s.unfinished && maxItems>>s.shrunk > minItems {
		s.shrunk += 2
		return true, nil
	} else if err != nil {
		return false, err
	}
	s.shrunk = max(s.shrunk-1, 0)
	return more, nil
}

// All sweeps all that is dead.
func (s *Sweeper) All() error {
	for {
		if more, err := s.Step(true); !more {
			return err
		}
	}
}

func (s *Sweeper) newPlanner() *planner {
	return newPlanner(s.Files, s.Table, s.Checkpointer.Position(), maxItems>>s.shrunk)
}

// sweepInOrder reports whether the batch was full.
func (s *Sweeper) sweepInOrder() (more bool, err error) {
	l, p := s.Ledger, s.newPlanner()
	if len(l.pending) == 0 || l.pending[0].From >= p.limit {
		return false, nil
	}
	p.solid = l.solid
	done, readErr := p.addRanges(l.pending)
	if readErr == nil || done != s.failedAt {
		s.failedAt, s.failures = done, 0
	}
	if errors.Is(readErr, syscall.EIO) {
		s.failures++
	}
	// The ledger could only guess at how much is dead. What has been found is put back, unless it alone fills a batch.
	if p.freed < worthUpgrade && !l.Catalog.Upgraded() && (done > s.surveyed || !p.full()) {
		s.surveyed = done
		l.Swept(done)
		l.revisit(p.plan)
	} else if err := s.apply(p.plan); err != nil {
		return false, err
	} else {
		l.Swept(done)
	}
	return p.full(), cmp.Or(readErr, vfs.IgnoreShortage(l.Save(0))) // an older row only repeats some work
}

// sweepErased overwrites the erased messages that the sweep in order has not reached.
func (s *Sweeper) sweepErased() error {
	l, p := s.Ledger, s.newPlanner()
	start, _ := s.Table.Bounds()
	var left []layout.Entry
	var failure error
	for _, e := range slices.SortedFunc(slices.Values(l.erased), func(a, b layout.Entry) int { return cmp.Compare(a.LogOffset, b.LogOffset) }) {
		switch {
		case e.LogOffset < start || len(l.pending) == 0 || e.LogOffset < l.pending[0].From:
		case e.End() > p.limit || p.full():
			left = append(left, e)
		default:
			if err := p.addAlone(e); err != nil {
				left, failure = append(left, e), err
			}
		}
	}
	if err := s.apply(p.plan); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.erased = left
	return failure
}

// apply takes a plan through the steps that make it safe at a crash.
func (s *Sweeper) apply(p plan) error {
	if len(p) == 0 {
		return nil
	}
	if err := s.Ledger.Catalog.Upgrade(); err != nil {
		return err
	}
	if err := errors.Join(s.fillFronts(), s.Files.Freed.Add(p.stretches())); err != nil {
		return s.Guard.FailUnlessShortage(err)
	}
	if err := p.save(s.Guard.Spare, s.Files.PlanPath()); err != nil {
		s.unfinished = !s.Files.Lacks(s.Files.PlanPath())
		return s.Guard.FailUnlessShortage(err)
	}
	s.unfinished = true
	return s.Guard.FailUnlessShortage(s.carryOut(p, s.SyncLog))
}

// fillFronts durably turns into fillers the entries of the messages that leave no trace. A broker does not check what an entry leads to.
func (s *Sweeper) fillFronts() error {
	fronts := s.Ledger.fronts
	if len(fronts) == 0 {
		return nil
	}
	byName := func(a, b *queuetable.Queue) int {
		return cmp.Or(cmp.Compare(a.Topic.Name, b.Topic.Name), cmp.Compare(a.ID, b.ID))
	}
	for _, q := range slices.SortedFunc(maps.Keys(fronts), byName) {
		var deleted bool
		if s.Table.Read(func(state *queuetable.State) { deleted = state.Topics[q.Topic.Name] != q.Topic }); deleted {
			continue
		}
		lowest, err := q.Entries.Lowest()
		if err != nil {
			return err
		}
		if path, _ := q.Entries.Locate(lowest); fronts[q] == 0 { // a killed writer may have removed older files, and not synced that
			s.Files.QueuePool.MarkDirsDirty(path)
		}
		err = s.Guard.Reserve.Retry(func() error {
			return q.Entries.Change(max(fronts[q], lowest), q.Front.Padded, func(layout.QueueOffset, layout.Entry) layout.Entry { return layout.Filler() })
		})
		if err != nil {
			return err
		}
	}
	if err := s.Files.QueuePool.Sync(); err != nil {
		return err
	}
	clear(fronts)
	return nil
}

// carryOut overwrites what a saved plan names, and then removes the plan.
func (s *Sweeper) carryOut(p plan, syncLog func() error) error {
	o := overwriter{files: s.Files, reserve: s.Guard.Reserve}
	if err := s.Guard.Reserve.Retry(func() error { return o.run(p) }); err != nil {
		return err
	}
	s.Table.Update(func(state *queuetable.State) {
		for name, moves := range o.moved {
			last := moves[len(moves)-1]
			q, _ := state.Queue(name, 0)
			if q == nil {
				continue
			}
			if q.Repaired = (queuetable.Overlay{}); q.Next-1 == last.offset && last.replaces(q.Last) {
				q.Last = last.entry
				state.Resized++
			}
		}
	})
	if err := syncLog(); err != nil {
		return err
	}
	if len(o.moved) > 0 {
		if err := s.Files.QueuePool.Sync(); err != nil {
			return err
		}
	}
	if err := removePlan(s.Guard.Spare, s.Files.PlanPath()); err != nil {
		return err
	}
	if s.unfinished = false; o.punched {
		s.noteHoles(p, !o.noHoles)
	}
	return nil
}

func (s *Sweeper) noteHoles(p plan, made bool) {
	unfreed := map[layout.LogOffset]int64{}
	for _, stretch := range p {
		if base := s.Files.Log.Base(stretch.From); !made && unfreed[base] == 0 {
			info, _ := s.Files.FS.Stat(s.Files.Log.Path(base)) // a blank may claim more than was ever written
			unfreed[base] = min(s.Files.Freed.Size(base), info.Allocated)
		}
	}
	s.Ledger.noteHoles(made, unfreed)
}
