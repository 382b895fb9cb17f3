// Package verify looks for damage, and changes nothing. Check reads a whole store and compares the queues and
// the Index with the log. NoteIncomplete is the quick look that each read-only start takes at a broker's store.
package verify

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/journal"
	"mqfs/layout"
)

var (
	errWrongEntry = errors.New("the entry does not describe its record")
	errUnreadable = errors.New("the file is missing, or does not match its checksum")
)

// Store is a store that has been loaded read-only, and whose table nothing is changing.
type Store struct {
	Files     *storedir.Files
	State     *queuetable.State
	Inventory *inventory.Inventory
	// Derived means that the table's queues come from the log. Misplaced are then the sound records that fit none, in order.
	Derived   bool
	Misplaced []layout.LogOffset
}

// Findings is told what Check finds.
type Findings struct {
	Damage func(*backend.CorruptionError)
	// Lost messages have damaged records, and Skipped ones have the placeholders of an earlier repair.
	Lost, Skipped func(q backend.Queue, from, to layout.QueueOffset)
	Progress      func(done, total int64)
}

// checker is one run of Check.
type checker struct {
	Store
	found    Findings
	messages int64
	sweeping bool             // deleted messages may be half overwritten
	durable  layout.LogOffset // queues and Index need not hold the records from here on
	cursors  map[*queuetable.Queue]*cursor
	light    map[string]*queuetable.Queue // the light queues, by name
	keys     *keyindex.Auditor            // nil if there is no Index to check
	hashes   []int32
}

// cursor follows a queue's files through the log.
type cursor struct {
	next     layout.QueueOffset
	entries  []byte // read ahead, from next on
	unlisted bool   // the store has no files to compare with
	reported bool   // the entry before next was bad; a run of bad ones counts once
}

// Check returns how many messages are sound and not deleted. What an unclean stop has left to be redone is no damage.
func Check(ctx context.Context, s Store, found Findings) (messages int64, err error) {
	c := &checker{Store: s, found: found, cursors: map[*queuetable.Queue]*cursor{}, light: map[string]*queuetable.Queue{}}
	err = c.run(ctx)
	return c.messages, err
}

func (c *checker) run(ctx context.Context) error {
	inv := c.Inventory
	running, err := c.Files.InUse()
	if err != nil {
		return err
	}
	c.sweeping = running || !c.Files.Lacks(c.Files.PlanPath())
	if c.durable = c.State.End; inv.Unclean && inv.CheckpointHolds() {
		c.durable = inv.Checkpoint.Position
	} else if inv.Unclean {
		if c.durable, err = inv.FlushedSegment(); err != nil {
			return err
		}
	}
	if running {
		c.Files.Note("the store is being written, so what is deleted during the check may be taken for damage")
	} else if inv.Unclean {
		c.Files.Note("the last stop was not clean; the next writable mount will finish what it left")
	}
	if err := c.checkOwnFiles(); err != nil {
		return err
	}
	switch problem := c.State.NoIndex; {
	case c.Files.Index == nil:
	case problem != nil && inv.Checkpoint != nil && inv.Checkpoint.IndexOn:
		c.damagedFile(c.Files.Path(storedir.IndexDir), 0, problem)
	case problem != nil:
		c.Files.Note("the Index was not checked: %v", problem)
	default:
		if inv.Unclean && inv.CheckpointHolds() { // since then, files may have gone with their segments
			expired := func(f keyindex.File) bool { return f.Header.LastOffset < c.State.Start }
			c.Files.Index.LoadCheckpoint(slices.DeleteFunc(c.Files.Index.Files(), expired))
		}
		c.keys = c.Files.Index.Audit(!running && !inv.Unclean, c.damagedFile)
	}
	for name, t := range c.State.Topics {
		if light, err := inv.IsLightQueue(name); err != nil {
			return err
		} else if light {
			c.light[name] = t.Queues[0]
		}
	}
	if err := c.checkLog(ctx); err != nil {
		return err
	}
	for _, q := range c.State.SortedQueues() {
		c.skipTo(q, q.Next)
	}
	if c.keys == nil {
		return nil
	}
	return c.keys.Finish()
}

func (c *checker) damagedFile(path string, at int64, cause error) {
	c.found.Damage(&backend.CorruptionError{File: c.Files.Relative(path), Offset: at, Cause: cause})
}

// checkOwnFiles checks what mqfs keeps beside RocketMQ's files. That includes the journals of drafts and acknowledgements.
func (c *checker) checkOwnFiles() error {
	if c.Inventory.BrokerOnly() {
		return nil
	}
	if c.Inventory.Checkpoint == nil && !c.Inventory.Unclean {
		c.damagedFile(c.Files.Path(storedir.StateFile), 0, errUnreadable)
	}
	if c.Inventory.CheckpointHolds() {
		for _, q := range c.State.SortedQueues() {
			c.checkMarks(q)
		}
	}
	entries, err := c.Files.FS.ReadDir(c.Files.Path(storedir.OwnDir))
	for _, e := range entries {
		name := storedir.OwnDir + "/" + e.Name
		if name != storedir.CatalogFile && name != storedir.OffsetsFile && !strings.HasSuffix(name, ".journal") {
			continue
		}
		_, damaged, loadErr := journal.Load[jsontext.Value](c.Files.FS, c.Files.Path(name))
		if err = errors.Join(err, storedir.IgnoreMissing(loadErr)); damaged > 0 {
			c.damagedFile(c.Files.Path(name), 0, fmt.Errorf("%d of its changes cannot be read in either copy", damaged))
		}
	}
	return err
}

func (c *checker) checkMarks(q *queuetable.Queue) {
	live := false // the marks of deleted messages may have been removed
	for n := q.Marks.First; n < q.Marks.Next; n++ {
		mark, sound := q.MarkFiles.At(n)
		if path, at := q.MarkFiles.Locate(n); !sound && (live || !c.Inventory.Unclean) {
			c.damagedFile(path, at, errUnreadable)
			return
		}
		live = live || sound && mark.Offset >= q.First
	}
}

func (c *checker) checkLog(ctx context.Context) error {
	start, end := c.State.Start, c.State.End
	scanner := c.Files.Log.Scan(start)
	scanner.CheckPadding = true
	for n := 0; ; n++ {
		if n%4096 == 0 {
			if c.found.Progress(int64(scanner.At-start), int64(end-start)); ctx.Err() != nil {
				return ctx.Err()
			}
		}
		r, ok, err := scanner.Next(end)
		switch {
		case commitlog.IsFault(err):
			if end, freed := c.Files.Freed.End(scanner.At); freed && c.sweeping {
				scanner.At = end
				continue
			}
			c.found.Damage(c.Files.Damage(scanner.At, err))
			err = scanner.Skip(end)
		case err == nil && !ok:
			c.found.Progress(int64(end-start), int64(end-start))
			return nil
		case err == nil:
			err = errors.Join(c.checkRecord(r), c.checkLightEntries(r))
		}
		if err != nil {
			return err
		}
	}
}

func (c *checker) checkRecord(r layout.Record) error {
	if _, misplaced := slices.BinarySearch(c.Misplaced, r.LogOffset()); misplaced {
		c.found.Damage(c.Files.Damage(r.LogOffset(), queuetable.ErrOutOfOrder))
		return nil
	} else if !c.State.Holds(r) {
		return nil
	}
	if r.SysFlag().Queued() {
		if err := c.checkMessages(c.State.Topics[string(r.Topic())].Queues[r.QueueID()], r); err != nil {
			return err
		}
	}
	if c.keys == nil || !r.SysFlag().Indexed() || r.LogOffset() >= c.durable {
		return nil
	}
	c.hashes = c.Files.AppendHashes(c.hashes[:0], r.Topic(), r.Properties())
	return c.keys.Expect(r.LogOffset(), c.hashes)
}

// checkMessages checks and counts the messages that a record puts in its queue.
func (c *checker) checkMessages(q *queuetable.Queue, r layout.Record) error {
	if r.SysFlag().Batch() {
		if _, err := r.Inner(); err != nil {
			c.found.Damage(c.Files.Damage(r.LogOffset(), err))
			return nil
		}
	}
	for offset, end := q.Offsets(r); offset < end; offset++ {
		if inOrder, err := c.checkEntry(q, offset, r); !inOrder {
			return err
		} else if r.Placeholder() {
			c.found.Skipped(q.Name(), offset, offset+1)
		} else {
			c.messages++
		}
	}
	return nil
}

// checkLightEntries checks a record's entries in light queues, which may outlive the record's own topic.
func (c *checker) checkLightEntries(r layout.Record) error {
	if len(c.light) == 0 {
		return nil
	}
	for name, offset := range r.LightQueues() {
		// A copy of a message, such as a retry, repeats the offsets of the original.
		if q := c.light[name]; q != nil && r.LogOffset() >= q.Head && offset >= c.skipTo(q, 0).next && offset < q.Next {
			if _, err := c.checkEntry(q, offset, r); err != nil {
				return err
			}
		}
	}
	return nil
}

// skipTo returns a queue's cursor, moved on to an offset if it is behind that. The log lacked the messages in between.
func (c *checker) skipTo(q *queuetable.Queue, offset layout.QueueOffset) *cursor {
	at := c.cursors[q]
	if at == nil {
		at = &cursor{next: q.First, unlisted: c.Derived && !c.Inventory.HasPlainQueues(q.Topic.Name)}
		c.cursors[q] = at
	}
	if offset > at.next {
		for _, lost := range q.Gaps.Outside(at.next, offset) {
			c.found.Lost(q.Name(), lost.From, lost.To)
		}
		at.next, at.entries = offset, at.entries[:0]
	}
	return at
}

func (c *checker) checkEntry(q *queuetable.Queue, offset layout.QueueOffset, r layout.Record) (inOrder bool, err error) {
	at := c.skipTo(q, offset)
	if offset < at.next {
		c.found.Damage(c.Files.Damage(r.LogOffset(), queuetable.ErrOutOfOrder))
		return false, nil
	}
	if at.unlisted {
		at.next++
		return true, nil
	}
	if len(at.entries) == 0 {
		const readAhead = 256 << 10 // entries, over all the queues
		n := min(max(readAhead/len(c.cursors), 1), reader.MaxEntries, int(q.Next-offset))
		at.entries = slices.Grow(at.entries, n*layout.EntrySize)[:n*layout.EntrySize]
		if err := q.Entries.Read(at.entries, offset); err != nil {
			return false, err
		}
	}
	got, want := layout.ParseEntry(at.entries), r.Entry()
	at.next, at.entries = offset+1, at.entries[layout.EntrySize:]
	// A broker may keep a due time or an address in place of the tag's hash.
	if c.Inventory.BrokerWroteLast() && got.TagCode < math.MinInt32 || q.Topic.Name == layout.ScheduleTopic {
		got.TagCode = want.TagCode
	}
	bad := got != want && r.LogOffset() < c.durable
	if bad && !at.reported {
		path, place := q.Entries.Locate(offset)
		c.damagedFile(path, place, errWrongEntry)
	}
	at.reported = bad
	return true, nil
}
