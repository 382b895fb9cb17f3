package retention

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// Cleaner deletes the oldest segments while they are expired or the disk is too full, as far as the settings ask.
// Topics with a retention of their own are spared: where one has messages, it deletes those of the others around them.
type Cleaner struct {
	deleter *Deleter
	files   *storedir.Files
	table   *queuetable.Table
	sweep   func() error
	outlook atomic.Pointer[string]

	// Only Clean uses these, within Deleter.Run.
	clock        ageClock
	scanned      layout.LogOffset // the last segment that was read to its end, or -1
	newestStored int64            // the store time of its newest record
	// forced is what forced cleaning has deleted around spared topics, and freed by that, since it last paid.
	forced struct{ deleted, freed int64 }
	// futileAt is the disk use at which it was found not to pay, or 0. It tries again once the disk is fuller.
	futileAt int
}

// NewCleaner returns a cleaner that goes by the time of day, and by a clock that never steps.
// sweep frees the space of all that is deleted, within Deleter.Run.
func NewCleaner(d *Deleter, uptime func() time.Duration, sweep func() error) *Cleaner {
	c := &Cleaner{deleter: d, sweep: sweep, files: d.Files, table: d.Table, clock: ageClock{uptime: uptime}, scanned: -1}
	c.outlook.Store(new(""))
	c.clock.cutoff(d.Files.Now(), 0) // takes the first reading
	return c
}

// Outlook says in words what will be removed next, or why expired data is still there.
func (c *Cleaner) Outlook() string { return *c.outlook.Load() }

// Clean makes one pass.
func (c *Cleaner) Clean() error {
	return c.deleter.Run(func() error {
		for {
			start, _ := c.oldest()
			due, why, err := c.judge(start)
			if err != nil {
				why = "the cleaner cannot go on: " + err.Error()
			}
			if !due {
				c.outlook.Store(&why)
				return err
			}
			if err := c.deleter.beforeExpiry(); err != nil {
				return err
			}
			c.files.Logger.Info(why)
			if err := c.deleteBefore(c.files.Log.SegmentEnd(start)); err != nil {
				return err
			}
		}
	})
}

func spared(q *queuetable.Queue) bool { return q.Topic.Policy.Retention != 0 }

// oldest returns the first segment that has something to delete, or the log's end, and where the first spared message lies.
func (c *Cleaner) oldest() (base, firstSpared layout.LogOffset) {
	c.table.Read(func(s *queuetable.State) {
		first := s.End
		base, firstSpared = s.Start, storedir.EndOfTime
		for q := range s.Queues() {
			if !q.Empty() && spared(q) {
				firstSpared = min(firstSpared, q.Head)
			} else if !q.Empty() {
				first = min(first, q.Head)
			}
		}
		if firstSpared < c.files.Log.SegmentEnd(base) {
			if base = first; first < s.End {
				base = c.files.Log.Base(first)
			}
		}
	})
	return base, firstSpared
}

// deleteBefore deletes the messages before a segment, but for those that are spared.
func (c *Cleaner) deleteBefore(next layout.LogOffset) error {
	if _, firstSpared := c.oldest(); firstSpared >= next {
		return c.deleter.trimLog(next)
	}
	var spans []backend.Span
	for _, v := range c.deleter.queuesBefore(next, func(q *queuetable.Queue) bool { return !spared(q) }) {
		first, err := v.FirstFrom(next)
		if err != nil {
			return err
		}
		if spans = append(spans, frontOf(&v, first)); first == v.First { // its head was only a guess
			c.table.Update(func(*queuetable.State) { v.Original.Head = next })
		}
	}
	if err := c.deleter.drop(context.Background(), spans); err != nil || c.files.Settings().ForceCleanRatio == 0 {
		return err
	}
	return c.sweepAndWeigh(c.files.Log.Base(next - 1))
}

// sweepAndWeigh sweeps at once, or the disk would look as full as before and the next segment be forced out too.
// Messages that alternate with a spared topic's free nothing, and forced cleaning must not go on to delete them all.
func (c *Cleaner) sweepAndWeigh(segment layout.LogOffset) error {
	const enoughToTell = 16 << 10
	path := c.files.Log.Path(segment)
	deleted, _ := c.deleter.Ledger.Waiting()
	before, statErr := c.files.FS.Stat(path)
	if err := cmp.Or(statErr, c.sweep()); err != nil {
		return err
	}
	after, statErr := c.files.FS.Stat(path)
	disk, err := c.files.Usage()
	f := &c.forced
	f.deleted, f.freed = f.deleted+min(deleted, before.Allocated), f.freed+before.Allocated-after.Allocated
	if c.futileAt = 0; f.deleted >= enoughToTell {
		if f.freed < f.deleted/8 {
			c.futileAt = disk.Percent
		}
		f.deleted, f.freed = 0, 0
	}
	return cmp.Or(statErr, err)
}

// judge says whether the oldest segment should go now, and why or why not.
func (c *Cleaner) judge(base layout.LogOffset) (due bool, why string, err error) {
	set, now, name := c.files.Settings(), c.files.Now(), layout.FileName(int64(base))
	cutoff := c.clock.cutoff(now, set.Retention).UnixMilli()
	_, end := c.table.Bounds()
	if base == end || set.Retention == 0 && set.ForceCleanRatio == 0 {
		return false, "nothing is due", nil
	}
	disk, err := c.files.Usage()
	if err != nil {
		return false, "", err
	}
	// The segment being written is never forced out: on a disk that others fill, that would delete each message as it came.
	tooFull := set.ForceCleanRatio > 0 && disk.Percent > set.ForceCleanRatio
	_, firstSpared := c.oldest()
	futile := tooFull && firstSpared < c.files.Log.SegmentEnd(base) && (disk.Percent <= c.futileAt || c.deleter.Ledger.Space().NoHoles)
	if tooFull && !futile && end >= c.files.Log.SegmentEnd(base) {
		return true, fmt.Sprintf("the disk is %d%% full, so the segment %s goes whatever its age", disk.Percent, name), nil
	}
	if set.Retention == 0 {
		why = fmt.Sprintf("the segment %s goes once it is finished and the disk is over %d%% full", name, set.ForceCleanRatio)
	} else {
		due, why, err = c.judgeAge(base, now, cutoff, disk.Percent)
	}
	if futile && !due {
		why = fmt.Sprintf("the disk is %d%% full, but forced cleaning would free nothing, as the messages share their space "+
			"with topics that have a retention of their own; %s", disk.Percent, why)
	} else if tooFull && !due {
		why = fmt.Sprintf("the disk is %d%% full, but forced cleaning can free nothing, as the only segment is still being written; "+
			"free other space, or rm commitlog/%s to delete every message; %s", disk.Percent, name, why)
	}
	return due, why, err
}

// judgeAge is judge by retention alone. If the segment being written has expired, it starts the next.
func (c *Cleaner) judgeAge(base layout.LogOffset, now time.Time, cutoff int64, diskPercent int) (due bool, why string, err error) {
	set, name, limit := c.files.Settings(), layout.FileName(int64(base)), c.files.Log.SegmentEnd(base)
	stored, exact, err := c.newestIn(base, cutoff)
	switch expires := time.UnixMilli(stored).Add(set.Retention).In(now.Location()).Format(time.DateTime); {
	case err != nil:
		return false, "", err
	case stored > cutoff && exact:
		return false, fmt.Sprintf("the segment %s expires at %s", name, expires), nil
	case stored > cutoff:
		return false, fmt.Sprintf("the segment %s expires no sooner than %s", name, expires), nil
	case len(set.DeleteWhen) > 0 && !slices.Contains(set.DeleteWhen, now.Hour()) && diskPercent <= set.UrgentRatio:
		return false, fmt.Sprintf("the segment %s has expired, and waits to be deleted %s, if mqfs is running then, or when the disk is over %d%% full",
			name, set.DeleteHours(), set.UrgentRatio), nil
	}
	if err := c.deleter.Appender.RollIf(func(s *queuetable.State) bool { return s.End < limit && s.LastStored <= cutoff }); err != nil {
		return false, "", err
	}
	if _, end := c.table.Bounds(); end < limit {
		return false, "nothing is due", nil // a message has just come
	}
	return true, fmt.Sprintf("the segment %s has expired", name), nil
}

// newestIn returns the store time of a segment's newest record, or else a time on the same side of cutoff.
// It reads the whole segment only if cutoff falls within it, and then only once.
func (c *Cleaner) newestIn(base layout.LogOffset, cutoff int64) (stored int64, exact bool, err error) {
	if base == c.scanned {
		return c.newestStored, true, nil
	}
	var end layout.LogOffset
	var last int64
	c.table.Read(func(s *queuetable.State) { end, last = s.End, s.LastStored })
	limit := c.files.Log.SegmentEnd(base)
	if end < limit || last <= cutoff {
		return last, false, nil
	}
	if r, ok, err := c.files.Log.Scan(limit).NextSound(end); err != nil {
		return 0, false, err
	} else if ok && r.Stored() <= cutoff {
		return r.Stored(), false, nil
	}
	for scanner := c.files.Log.Scan(base); ; {
		switch r, ok, err := scanner.NextSound(limit); {
		case err != nil:
			return 0, false, err
		case !ok:
			c.scanned, c.newestStored = base, stored
			return stored, true, nil
		case stored == 0 && r.Stored() > cutoff:
			return r.Stored(), false, nil
		default:
			stored = max(stored, r.Stored())
		}
	}
}
