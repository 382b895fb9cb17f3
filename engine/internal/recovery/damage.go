package recovery

import (
	"sort"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// Damage is what a replay could not read.
type Damage struct {
	Stretches []Stretch // in log order
	Lost      []LostMessage
}

// Stretch is a part of the log that holds nothing usable.
type Stretch struct {
	From, To layout.LogOffset
	Cause    *backend.CorruptionError // of its first bad record
}

// LostMessage is a message whose record lay in a Stretch, at At or later.
type LostMessage struct {
	Queue  backend.Queue
	Offset layout.QueueOffset
	At     layout.LogOffset
}

func (d *Damage) add(files *storedir.Files, from, to layout.LogOffset, cause error) {
	if n := len(d.Stretches); n > 0 && d.Stretches[n-1].To == from {
		d.Stretches[n-1].To = to
		return
	}
	d.Stretches = append(d.Stretches, Stretch{from, to, files.Damage(from, cause)})
}

// after returns the stretches that end after an offset.
func (d *Damage) after(at layout.LogOffset) []Stretch {
	return d.Stretches[sort.Search(len(d.Stretches), func(i int) bool { return d.Stretches[i].To > at }):]
}

// covers reports whether an entry points into the damage.
func (d *Damage) covers(e layout.Entry) bool {
	after := d.after(e.LogOffset)
	return e.Valid() && e != layout.Filler() && len(after) > 0 && after[0].From <= e.LogOffset
}

// roomSince returns the most messages that the damage since an offset could have held.
func (d *Damage) roomSince(at layout.LogOffset) (n layout.QueueOffset) {
	for _, s := range d.after(at) {
		n += layout.QueueOffset((s.To - s.From) / layout.RecordOverhead)
	}
	return n
}

// skipDamage moves past a bad record if it is damage. If it is the log's end, torn or not, the scanner stays.
func (p *replay) skipDamage(scanner *commitlog.Scanner, cause error, limit layout.LogOffset) (skipped bool, err error) {
	from := scanner.At
	if from < p.synced {
		limit = p.synced
	} else if synced, err := p.syncedByBroker(from, limit); !synced {
		return false, err
	}
	if err := scanner.Skip(limit); err != nil {
		return false, err
	}
	p.damage.add(p.Files, from, scanner.At, cause)
	return true, nil
}

// syncedByBroker reports whether the log is known to go on after a bad record, though
// mqfs did not sync it: a later record is in its queue, and a broker has flushed it.
func (p *replay) syncedByBroker(at, limit layout.LogOffset) (bool, error) {
	if p.Inventory.Unclean && !p.Inventory.BrokerWroteLast() {
		return false, nil
	}
	next, ok, err := p.Files.Log.Scan(at).NextSound(limit)
	if !ok {
		return false, err
	}
	q, _ := p.state.Queue(backend.Queue{Topic: string(next.Topic()), ID: next.QueueID()}, 0)
	if q == nil {
		return false, nil
	}
	times, err := p.Files.BrokerCheckpoint()
	if err != nil || p.Inventory.Unclean && next.Stored() >= times.Log {
		return false, err
	}
	return filesList(q, next)
}

// filesList reports whether a queue's files already have a record's entry.
func filesList(q *queuetable.Queue, record layout.Record) (bool, error) {
	if record.QueueOffset() < 0 || record.QueueOffset() > queuetable.MaxOffset {
		return false, nil
	}
	e, err := q.Entries.Entry(record.QueueOffset())
	return e.LogOffset == record.LogOffset() && e.Size == record.Size(), err
}

// markLost gives entries to the damaged messages before next, so that reading one is an error and no offset is used twice.
func (p *replay) markLost(d *queuetable.Dispatch, next layout.QueueOffset) error {
	for d.Next < next {
		e, err := d.Queue.Entries.Entry(d.Next)
		if err != nil {
			return err
		}
		if !p.damage.covers(e) || e.LogOffset < d.Last.LogOffset {
			at := max(d.Last.LogOffset, p.state.Start)
			if after := p.damage.after(at); len(after) > 0 {
				at = max(at, after[0].From)
			}
			e = queuetable.LostEntry(at)
		}
		p.addLost(d, e)
	}
	return nil
}

func (p *replay) addLost(d *queuetable.Dispatch, e layout.Entry) {
	p.damage.Lost = append(p.damage.Lost, LostMessage{d.Queue.Name(), d.Next, e.LogOffset})
	p.add(d, e, d.Stored, render.Unreadable)
}

// keepLostEnds is markLost for the damaged messages at the end of each queue, which no later record reveals.
func (p *replay) keepLostEnds() error {
	if len(p.damage.Stretches) == 0 {
		return nil
	}
	for _, q := range p.state.SortedQueues() {
		d := p.dispatchFor(q)
		if before := p.before[q]; before.Next > d.Next && p.damage.covers(before.Last) {
			keep := p.markLost
			if d.Next == 0 && p.lacksFront(q) {
				keep = p.startQueue
			}
			if err := keep(d, before.Next); err != nil {
				return err
			}
		}
		for {
			e, err := q.Entries.Entry(d.Next)
			if err != nil {
				return err
			} else if !p.damage.covers(e) || e.LogOffset < max(d.Last.LogOffset, q.Topic.Since) {
				break
			}
			p.addLost(d, e)
		}
	}
	return nil
}
