package derived

import (
	"errors"
	"time"

	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

const (
	// A pass that is interrupted goes on from the last save.
	saveEveryBytes = 1 << 30
	saveEvery      = 30 * time.Second
	// worthSaving is about as much log as can be read again in the time of a sync.
	worthSaving = 4 << 20
)

// Pass is one reading of the log.
type Pass struct {
	// Indexed is the offset before which the broker's Index has the keys of every record.
	Indexed layout.LogOffset
	// Progress hears how far the pass has got, and can end it with an error.
	Progress func(at layout.LogOffset) error
}

// Resume brings the cache up to the end of a log that starts at start. It begins anew if the cache does not fit that log.
func (c *Cache) Resume(start layout.LogOffset, p Pass) error {
	return c.guarded(func() (err error) {
		fits := c.loaded
		if !fits {
			fits, err = c.load()
		}
		if fits {
			fits, err = c.fits(start)
		}
		switch {
		case err != nil:
		case fits && (c.own != nil || start == c.Start):
			err = c.trim(start)
		default:
			err = c.reset(start)
		}
		if err == nil {
			err = c.scanToEnd(p)
		}
		if err == nil && c.Position-c.savedAt >= worthSaving {
			err = c.save()
		}
		return err
	})
}

// ErrStale asks for a call of Resume.
var ErrStale = errors.New("the derived queues have to be loaded again")

// Advance takes in the records up to an offset, which the caller has found to be sound.
func (c *Cache) Advance(to layout.LogOffset, indexed layout.LogOffset) error {
	if !c.loaded || c.Removed() {
		return ErrStale
	}
	return c.guarded(func() error {
		if err := c.scan(c.store.Log.Scan(c.Position), to, Pass{Indexed: indexed}); commitlog.IsFault(err) {
			return ErrStale
		} else if err != nil || time.Since(c.savedOn) < saveEvery {
			return err
		}
		return c.save()
	})
}

// guarded runs a change. One that fails may leave the state ahead of the files, so the next Resume loads it again.
func (c *Cache) guarded(change func() error) error {
	err := change()
	if c.loaded = err == nil; errors.As(err, new(writeError)) {
		return explain(c.own.Root, err)
	}
	return err
}

// scanToEnd reads on past damage and missing segments.
func (c *Cache) scanToEnd(p Pass) error {
	for from := c.Position; ; {
		scanner := c.scanner(c.Position)
		fault := c.scan(scanner, storedir.EndOfTime, p)
		if !commitlog.IsFault(fault) {
			return fault
		} else if errors.Is(fault, commitlog.ErrUncommitted) {
			return nil
		}
		// Searching the zeros that follow the log's end may mean reading them, so an idle store is spared that.
		next, found, err := c.soundAfter(c.Position, c.Position > from || !errors.Is(fault, commitlog.ErrUnwritten))
		if !found {
			return err
		}
		if next > c.Position && len(c.Damage) < maxDamage {
			c.Damage = append(c.Damage, c.Position)
		}
		c.Position = next
	}
}

func (c *Cache) scanner(at layout.LogOffset) *commitlog.Scanner {
	scanner := c.store.Log.Scan(at)
	scanner.Committed, scanner.Sparse = c.commits.Has, true // a mapping would count the whole log as the process's memory
	return scanner
}

// soundAfter returns where the log goes on after a fault, unless it ends there. Without search it tries only later segments.
func (c *Cache) soundAfter(fault layout.LogOffset, search bool) (next layout.LogOffset, found bool, err error) {
	log := c.store.Log
	for _, base := range log.Segments() {
		if base < log.Base(fault) || base == log.Base(fault) && !search {
			continue
		}
		scanner, end := c.scanner(max(base, fault)), log.SegmentEnd(base)
		if search {
			if err := scanner.Skip(end); err != nil {
				return 0, false, err
			}
		}
		next = scanner.At
		r, ok, err := scanner.Next(end)
		if err != nil && !commitlog.IsFault(err) {
			return 0, false, err
		} else if !ok || next < log.SegmentEnd(fault) && next > fault && !c.followsOn(r) {
			continue
		}
		if _, ok, _ := c.scanner(fault).Next(end); ok {
			return fault, true, nil // it was being written
		}
		return next, true, nil
	}
	return 0, false, nil
}

// followsOn reports whether a sound record behind a bad one in the same segment is part of the log.
// A broker that cuts its log after a crash leaves the records behind the cut in place, and later overwrites them.
func (c *Cache) followsOn(r layout.Record) bool {
	if r.Stored() < c.LastStored {
		return false
	}
	flushed, _ := c.store.BrokerCheckpoint() // zeros vouch for nothing
	later, _, _ := c.store.RecordAt(c.store.Log.SegmentEnd(r.LogOffset()))
	return later.Size() > 0 || r.Stored() <= flushed.Log || c.store.Lacks(c.store.Path(storedir.AbortFile))
}

// scan takes in records up to a limit or a fault, and writes their entries.
func (c *Cache) scan(scanner *commitlog.Scanner, limit layout.LogOffset, p Pass) (end error) {
	for chunk := range readAhead(scanner, limit) {
		for i := range chunk.Items {
			c.add(chunk.Items[i].Record, p.Indexed)
		}
		c.Position, end = chunk.next, chunk.err
		due := c.Position-max(c.savedAt, c.Start) >= saveEveryBytes
		err := c.flush(due || chunk.last)
		if err == nil && due {
			err = c.save()
		}
		if err == nil && p.Progress != nil {
			err = p.Progress(c.Position)
		}
		if err != nil {
			return err
		}
	}
	return end
}
