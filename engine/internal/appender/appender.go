// Package appender adds messages to the end of the log, the queues and the Index.
//
// Messages go in chunks, and each chunk passes five stages: plan its place, encode it, reserve disk space for
// all of it, write it, and publish it in the table. Only the encoding runs side by side. Nothing is synced here.
package appender

import (
	"errors"
	"net/netip"
	"sync"

	"github.com/dustin/go-humanize"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// syncAhead is how much of a bulk write starts an early sync, so that the disk works while more is encoded.
const syncAhead = 16 << 20

// Config is what an Appender needs.
type Config struct {
	Files *storedir.Files
	Table *queuetable.Table
	Guard *storedir.Guard
	Host  netip.AddrPort // the store host of new records
	// Appended counts the messages.
	Appended *backend.Flow
	// StartSync is called when enough has been written to be worth a sync. It must not block.
	StartSync func()
}

// Appender is the only writer of the ends of the log, the queues and the Index.
type Appender struct {
	Config

	mu          sync.Mutex
	planner     planner
	chunks      [2]chunk
	backlog     backlog
	syncStarted layout.LogOffset // the log's end at the last StartSync
	held        string           // the topic of Hold, or ""
	released    sync.Cond        // signalled when Hold ends
}

// New returns an appender. The log's first directory must exist.
func New(c Config) (*Appender, error) {
	space, err := c.Files.FS.Space(c.Files.LogDirs[0])
	if err != nil {
		return nil, err
	}
	settings := c.Files.Settings()
	fill := segmentFill(settings, space.Total)
	a := &Appender{Config: c}
	a.planner = planner{files: c.Files, table: c.Table, host: c.Host, segmentFill: fill}
	a.released.L = &a.mu
	if fill < settings.SegmentSize {
		c.Files.Note("segments of %s are too large for a disk of %s, so each ends after %s, or forced cleaning could free nothing",
			humanize.IBytes(uint64(settings.SegmentSize)), humanize.IBytes(uint64(space.Total)), humanize.IBytes(uint64(fill)))
	}
	return a, nil
}

// segmentFill returns how much of a segment to use before starting the next. Forced cleaning
// removes only finished segments, so several have to fit on the disk below its ratio.
func segmentFill(s backend.Settings, diskSize int64) int64 {
	usable := diskSize / 100 * int64(s.ForceCleanRatio)
	if usable == 0 || s.SegmentSize <= usable/2 {
		return s.SegmentSize
	}
	return max(usable/4, 1)
}

// Append stores messages in order, and returns how many. They go to the named queue or, if ids is
// given, msgs[i] goes to the queue ids[i] of its topic, which may not be beyond the named one.
func (a *Appender) Append(name backend.Queue, epoch backend.Epoch, msgs []backend.Message, ids []int) (n int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.held != "" && a.held == name.Topic {
		a.released.Wait()
	}
	if err := a.Guard.Writable(); err != nil {
		return 0, err
	}
	v, err := a.Table.View(name, epoch)
	if err != nil {
		return 0, err
	}
	if len(name.Topic) > layout.MaxTopicName {
		return 0, backend.Errorf(backend.ErrInvalid, "mqfs writes only to topics whose names have at most %d bytes", layout.MaxTopicName)
	}
	if err := a.Guard.Reserve.Fill(); err != nil {
		return 0, a.Files.ExplainFull(err)
	}
	if err := a.flushBacklog(); err != nil {
		return 0, err
	}
	if len(msgs) == 0 {
		return 0, a.Files.ExplainFull(a.Files.Log.Reserve(v.LogEnd, layout.RecordOverhead))
	}
	for n < len(msgs) && err == nil {
		var stored int
		stored, err = a.appendSome(v.Original, msgs[n:], ids[min(n, len(ids)):])
		if n += stored; err == nil && n < len(msgs) {
			err = a.flushBacklog()
		}
	}
	return n, err
}

// store writes an encoded chunk and publishes it. It returns how many of its messages are stored.
func (a *Appender) store(c *chunk) (n int, err error) {
	log := a.Files.Log
	c.entries.gather(a.Table, c)
	// Nothing is written until there is room for all of it, so a full disk leaves no record without its entries.
	if err := log.Reserve(c.at, len(c.records)); err != nil {
		return 0, a.Files.ExplainFull(err)
	}
	if err := errors.Join(c.entries.reserve(), a.Files.ReserveKeys(c.keys)); err != nil {
		return 0, a.Files.ExplainFull(err)
	}

	if written, failure := log.WritePart(c.records, c.at); failure != nil {
		if err = a.Guard.FailUnlessShortage(failure); !vfs.IsShortage(failure) {
			return 0, err
		}
		// Recovery would find the records that got through whole, so they count as stored.
		a.backlog.tornTo = c.at + layout.LogOffset(written)
		if c.cut(written); len(c.places) == 0 {
			return 0, err
		}
		c.entries.gather(a.Table, c)
	}
	if err := a.dispatch(c); err != nil {
		return 0, a.Guard.Fail(err)
	}

	a.Table.Update(func(s *queuetable.State) {
		for _, d := range c.entries.queues {
			d.Publish()
		}
		a.backlog.publish(s)
		s.End, s.LastStored = c.end(), c.header.Stored
	})
	a.Table.Wake(c.topic.Name)
	a.Appended.Add(len(c.places), len(c.records))
	if c.end()-a.syncStarted >= syncAhead {
		a.syncStarted = c.end()
		a.StartSync()
	}
	return len(c.places), err
}

// roll ends the segment and starts the next.
func (a *Appender) roll() error {
	log := a.Files.Log
	_, end := a.Table.Bounds()
	next := log.SegmentEnd(end)
	if err := log.Reserve(end, 0); err != nil {
		return a.Files.ExplainFull(err)
	}
	if err := log.Create(next); err != nil {
		return a.Files.ExplainFull(err)
	}
	if err := log.Seal(end); err != nil {
		a.backlog.tornTo = max(a.backlog.tornTo, end+layout.PrefixSize)
		return a.Guard.FailUnlessShortage(err)
	}
	a.backlog.tornTo = 0 // nothing reads past the blank that seals a segment
	a.Table.Update(func(s *queuetable.State) { s.End = next })
	return nil
}
