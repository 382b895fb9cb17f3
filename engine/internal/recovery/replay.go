package recovery

import (
	"errors"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// errRecreated means that a broker deleted a topic and created it again, so that a rebuild has to start over.
var errRecreated = errors.New("a topic was deleted and made anew")

// replay reads the log from an offset to its end, which it finds, and writes each record's entries and keys.
type replay struct {
	Config
	state   *queuetable.State
	from    layout.LogOffset
	synced  layout.LogOffset // a bad record before it is damage, and one after it a torn tail
	deleted queuetable.Deleted

	// These are set only in a rebuild.
	rebuilding bool
	before     positions
	dispatched layout.LogOffset // the end of the newest record in before

	// These gather entries and keys until the next flush.
	dispatches map[*queuetable.Queue]*queuetable.Dispatch
	pending    []*queuetable.Dispatch // those that have entries
	entries    int
	keys       storedir.Keys

	damage     Damage
	recordsEnd map[layout.LogOffset]layout.LogOffset // where the last record of each segment ends
}

// rebuildFrom makes the replay a rebuild, of queues that stood at these positions.
func (p *replay) rebuildFrom(before positions) {
	p.rebuilding, p.before = true, before
	for _, position := range before {
		if position.Last.End() <= p.limit() {
			p.dispatched = max(p.dispatched, position.Last.End())
		}
	}
	p.deleted.ListedUpTo = p.Inventory.ListedUpTo(p.Inventory.Unclean, p.dispatched)
	if p.Inventory.BrokerWroteLast() && !p.Inventory.Unclean { // a broker syncs everything before it removes abort
		p.synced = max(p.synced, p.dispatched)
	}
}

// limit returns the end of the last segment.
func (p *replay) limit() layout.LogOffset {
	if n := len(p.Inventory.Segments); n > 0 {
		return p.Files.Log.SegmentEnd(p.Inventory.Segments[n-1].Base)
	}
	return p.from
}

func (p *replay) run() error {
	const flushAt = 64 << 10
	log := p.Files.Log
	limit := max(p.limit(), p.synced)
	total := int64(max(p.synced, p.dispatched, log.Base(max(limit-1, 0))) - p.from)
	scanner := log.Scan(p.from)
	scanner.CheckPadding = true
	var last layout.LogOffset // the end of the last record
	for {
		record, ok, err := scanner.Next(limit)
		if !ok || last > 0 && record.LogOffset() != last {
			p.recordsEnd[log.Base(max(last-1, 0))] = last
		}
		if commitlog.IsFault(err) {
			if ok, err = p.skipDamage(scanner, err, limit); ok {
				continue
			}
		}
		if err != nil {
			return err
		} else if !ok {
			break
		}
		last = scanner.At
		if err := p.apply(record); errors.Is(err, queuetable.ErrOutOfOrder) || errors.Is(err, layout.ErrName) {
			p.damage.add(p.Files, record.LogOffset(), record.Entry().End(), err)
		} else if err != nil {
			return err
		}
		if p.entries >= flushAt || len(p.keys) >= flushAt {
			if err := p.flush(); err != nil {
				return err
			}
			p.Progress(min(int64(scanner.At-p.from), total), total)
		}
	}
	p.state.End = scanner.At
	if err := p.keepLostEnds(); err != nil {
		return err
	}
	p.Progress(total, total)
	return p.flush()
}

// apply gathers a record's entry and keys, unless its topic has been deleted.
func (p *replay) apply(record layout.Record) error {
	p.state.LastStored = max(p.state.LastStored, record.Stored())
	t, verdict := p.state.Owner(record, p.deleted)
	switch {
	case verdict == queuetable.Obsolete:
		return nil
	case t == nil && !p.rebuilding:
		return rebuildBecause("the log has messages of %q, which is not among the topics", record.Topic())
	case verdict == queuetable.BadName:
		return layout.ErrName
	case verdict == queuetable.BadNumber:
		return queuetable.ErrOutOfOrder
	case verdict == queuetable.Missing:
		name := string(record.Topic())
		p.state.Topics[name] = queuetable.NewTopic(p.Files, name, p.NewEpoch(), p.deleted.Tombstones[name], 1)
		delete(p.deleted.Tombstones, name)
		return p.apply(record)
	}
	if record.SysFlag().Queued() {
		// Some of the messages around it may have been swept already, which would look like damage.
		if t.Grow(int(record.QueueID()) + 1); p.rebuilding && record.QueueOffset() < t.Queues[record.QueueID()].Front.Padded &&
			record.LogOffset() < t.Queues[record.QueueID()].Front.End {
			return nil
		}
		if err := p.enqueue(t, record); err != nil {
			return err
		}
	}
	p.keys = p.Files.AppendKeys(p.keys, record)
	return nil
}

func (p *replay) enqueue(t *queuetable.Topic, record layout.Record) error {
	d, e := p.dispatchFor(t.Queues[record.QueueID()]), record.Entry()
	if record.QueueOffset() != d.Next {
		if err := p.realign(d, record); err != nil {
			return err
		}
	}
	if t.Name == layout.ScheduleTopic { // its tag code is a due time, by delay levels that only the broker knows
		if old, err := d.Queue.Entries.Entry(record.QueueOffset()); err == nil && old.LogOffset == e.LogOffset && old.Size == e.Size {
			e = old
		}
	}
	p.add(d, e, record.Stored(), queuetable.RecordTextSize(record))
	return nil
}

func (p *replay) dispatchFor(q *queuetable.Queue) *queuetable.Dispatch {
	d := p.dispatches[q]
	if d == nil {
		d = &queuetable.Dispatch{}
		d.Begin(q)
		p.dispatches[q] = d
	}
	return d
}

func (p *replay) add(d *queuetable.Dispatch, e layout.Entry, stored, text int64) {
	if d.Count() == 0 {
		p.pending = append(p.pending, d)
	}
	if gap := d.Queue.Gaps.Next(d.Next); gap.To-1 == d.Next { // the text counts a gap whole, at its end
		text = gap.Lines
	} else if gap.From <= d.Next {
		text = 0
	}
	d.Add(e, stored, text)
	p.entries++
}

// realign readies a queue for a record that is not its next one. The messages in between have expired or are damaged.
func (p *replay) realign(d *queuetable.Dispatch, record layout.Record) error {
	q, offset := d.Queue, record.QueueOffset()
	explained := p.damage.roomSince(d.Last.End()) >= offset-d.Next
	switch {
	case !p.rebuilding && (offset < d.Next || !explained):
		return rebuildBecause("%s/%d does not go on from the last checkpoint", q.Topic.Name, q.ID)
	case offset < d.Next:
		return p.restartTopic(q, record)
	case d.Next == 0 && (!explained || p.lacksFront(q)):
		return p.startQueue(d, offset)
	}
	if listed, err := filesList(q, record); err != nil {
		return err
	} else if !explained && !listed {
		return queuetable.ErrOutOfOrder
	}
	return p.markLost(d, offset)
}

// restartTopic deals with a queue whose offsets go back to 0. If its files start at this record, a broker created its topic again.
func (p *replay) restartTopic(q *queuetable.Queue, record layout.Record) error {
	position, known := p.before[q]
	if record.QueueOffset() != 0 || known && position.Head != record.LogOffset() {
		return queuetable.ErrOutOfOrder
	}
	t, since := q.Topic, record.LogOffset()
	for _, other := range t.Queues {
		if position := p.before[other]; known && !position.Empty() && position.Head > t.Since {
			since = min(since, position.Head)
		}
	}
	t.Epoch, t.Since, t.Policy = p.NewEpoch(), since, backend.Policy{}
	return errRecreated
}

// lacksFront reports whether the log may have lost a queue's first messages to a deletion.
func (p *replay) lacksFront(q *queuetable.Queue) bool {
	return p.state.Start > q.Topic.Since || q.Front.Padded > 0
}

// startQueue starts a queue whose earlier messages have expired: at an offset, or at the damaged messages just before it.
func (p *replay) startQueue(d *queuetable.Dispatch, offset layout.QueueOffset) error {
	q, first := d.Queue, offset
	for ; first > 0; first-- {
		if e, err := q.Entries.Entry(first - 1); err != nil {
			return err
		} else if !p.damage.covers(e) {
			break
		}
	}
	if f := q.Front; f.End > p.state.Start && f.Offset < first && p.damage.roomSince(f.End) >= first-f.Offset {
		first = f.Offset // those in between cannot have expired
	}
	if err := q.Entries.StartAt(first); err != nil {
		return err
	}
	q.First, q.Next = first, first
	d.Begin(q)
	return p.markLost(d, offset)
}

func (p *replay) flush() error {
	for _, d := range p.pending {
		if err := d.Write(); err != nil {
			return err
		}
		d.Publish()
	}
	clear(p.dispatches)
	if err := p.Files.ReserveKeys(p.keys); err != nil {
		return err
	}
	_, err := p.Files.AddKeys(p.keys)
	p.pending, p.entries, p.keys = p.pending[:0], 0, p.keys[:0]
	return err
}
