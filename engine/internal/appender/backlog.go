package appender

import (
	"slices"

	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// backlog is the part of a chunk that a shortage has kept out of the files. Reserving space prevents that on
// most file systems, but not on those that copy on write. Records in the log cannot be taken back,
// so readers get their entries and keys from memory. No append or checkpoint goes ahead until the backlog
// is written, which bounds it to one chunk.
type backlog struct {
	entries []unwritten
	keys    storedir.Keys    // all of the chunk's, as one record's keys must be found in one place
	indexed int              // how many of them the Index has
	tornTo  layout.LogOffset // the end of a partial record after the end of the log
}

// unwritten is the entries that one queue's files lack.
type unwritten struct {
	queue *queuetable.Queue
	queuetable.Overlay
}

func (b *backlog) empty() bool { return len(b.entries) == 0 && len(b.keys) == 0 && b.tornTo == 0 }

// publish shows readers the entries and keys.
func (b *backlog) publish(s *queuetable.State) {
	for _, u := range b.entries {
		u.queue.Unwritten = u.Overlay
	}
	s.Unindexed = b.keys
}

// dispatch writes the entries and keys of a chunk that is in the log. Those that meet a shortage go to the backlog.
func (a *Appender) dispatch(c *chunk) error {
	b := &a.backlog
	for _, d := range c.entries.queues {
		if err := d.Write(); vfs.IsShortage(err) {
			b.entries = append(b.entries, unwritten{d.Queue, d.Overlay()})
		} else if err != nil {
			return err
		}
	}
	n, err := a.Files.AddKeys(c.keys)
	if vfs.IsShortage(err) {
		b.keys, b.indexed = slices.Clone(c.keys), n
		return nil
	}
	return err
}

// flushBacklog writes what an earlier append could not.
func (a *Appender) flushBacklog() error {
	b := &a.backlog
	if b.empty() {
		return nil
	}
	if _, end := a.Table.Bounds(); b.tornTo > end {
		if err := a.Files.Log.Write(make([]byte, b.tornTo-end), end); err != nil {
			return a.Guard.FailUnlessShortage(err)
		}
	}
	for b.tornTo = 0; len(b.entries) > 0; b.entries = b.entries[1:] {
		if err := b.entries[0].write(a.Table); err != nil {
			return a.Guard.FailUnlessShortage(err)
		}
	}
	if err := a.Files.ReserveKeys(b.keys[b.indexed:]); err != nil {
		return a.Files.ExplainFull(err)
	}
	n, err := a.Files.AddKeys(b.keys[b.indexed:])
	if b.indexed += n; err != nil {
		return a.Guard.FailUnlessShortage(err)
	}
	*b = backlog{}
	a.Table.Update(b.publish)
	return nil
}

// write stores the entries, but not in files that a deletion has removed meanwhile.
func (u unwritten) write(table *queuetable.Table) error {
	q := u.queue
	var deleted bool
	var kept layout.QueueOffset
	table.Read(func(s *queuetable.State) {
		deleted = s.Topics[q.Topic.Name] != q.Topic
		kept, _ = q.Entries.FileOf(min(q.First, q.Next-1))
	})
	if !deleted {
		if err := u.Write(q.Entries, max(u.From, kept)); err != nil {
			return err
		}
	}
	table.Update(func(*queuetable.State) { q.Unwritten = queuetable.Overlay{} })
	return nil
}
