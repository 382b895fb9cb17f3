package engine

import (
	"slices"

	"mqfs/engine/internal/commitlog"
	"mqfs/layout"
)

// damage is a stretch of the log that holds nothing usable.
type damage struct {
	from, to layout.LogOffset
	first    *CorruptionError
}

// passDamage moves past a fault if it is damage. If it is the log's end, torn or not, it stays.
func (r *replay) passDamage(scanner *commitlog.Scanner, cause error, limit layout.LogOffset) (passed bool, err error) {
	from := scanner.At
	if from >= r.synced {
		if synced, err := r.syncedByBroker(from, limit); !synced {
			return false, err
		}
	} else {
		limit = r.synced
	}
	if err := scanner.Skip(limit); err != nil {
		return false, err
	}
	r.addDamage(from, scanner.At, cause)
	return true, nil
}

// syncedByBroker reports whether the log is known to go on after a fault, though
// mqfs did not sync it: a later record is in its queue, and a broker has flushed it.
func (r *replay) syncedByBroker(at, limit layout.LogOffset) (bool, error) {
	if r.census.unclean && !r.census.visited() {
		return false, nil
	}
	next, ok, err := r.log.Scan(at).NextSound(limit)
	if !ok {
		return false, err
	}
	t := r.topics[string(next.Topic())]
	if t == nil || next.QueueID() < 0 || int(next.QueueID()) >= len(t.queues) {
		return false, nil
	}
	times, err := r.savedTimes()
	if err != nil || r.census.unclean && next.Stored() >= times.Log {
		return false, err
	}
	return r.entryConfirms(t.queues[next.QueueID()], next)
}

func (r *replay) entryConfirms(q *queue, record layout.Record) (bool, error) {
	if record.QueueOffset() < 0 || record.QueueOffset() > mostOffsets {
		return false, nil
	}
	e, err := q.entries.Entry(record.QueueOffset())
	return e.LogOffset == record.LogOffset() && e.Size == record.Size(), err
}

// mostOffsets keeps a damaged queue offset from overflowing a file position.
const mostOffsets = 1 << 56

func (r *replay) addDamage(from, to layout.LogOffset, cause error) {
	if n := len(r.damage); n > 0 && r.damage[n-1].to == from {
		r.damage[n-1].to = to
		return
	}
	r.damage = append(r.damage, damage{from, to, r.damagedRecord(from, cause)})
}

// damageAfter returns the damage that starts at or after an offset, or else reaches past it.
func (r *replay) damageAfter(at layout.LogOffset) []damage {
	i, _ := slices.BinarySearchFunc(r.damage, at, func(d damage, at layout.LogOffset) int { return int(d.to - 1 - at) })
	return r.damage[i:]
}

func (r *replay) damaged(e layout.Entry) bool {
	after := r.damageAfter(e.LogOffset)
	return e.Valid() && e != layout.Filler() && len(after) > 0 && after[0].from <= e.LogOffset
}

// couldLose returns how many messages the damage since an offset has room for.
func (r *replay) couldLose(since layout.LogOffset) (n layout.QueueOffset) {
	for _, d := range r.damageAfter(since) {
		n += layout.QueueOffset((d.to - d.from) / layout.RecordOverhead)
	}
	return n
}

// lose keeps the offsets of damaged messages, up to next, so that reading one is an error and none is used again.
func (r *replay) lose(u *run, next layout.QueueOffset) error {
	for u.Next < next {
		e, err := u.q.entries.Entry(u.Next)
		if err != nil {
			return err
		}
		if !r.damaged(e) || e.LogOffset < u.Last.LogOffset {
			e = lostEntry(max(u.Last.LogOffset, r.start))
			if after := r.damageAfter(e.LogOffset); len(after) > 0 {
				e = lostEntry(max(after[0].from, e.LogOffset))
			}
		}
		r.addLost(u, e)
	}
	return nil
}

// lostMessage is a message that lay in the damage, at its entry or no earlier.
type lostMessage struct {
	q      *queue
	offset layout.QueueOffset
	at     layout.LogOffset
}

func (r *replay) addLost(u *run, e layout.Entry) {
	r.lost = append(r.lost, lostMessage{u.q, u.Next, e.LogOffset})
	r.add(u, e, u.Stored, 0)
}

// keepLostEnds does the same for the damaged messages that end a queue, which no later record gives away.
func (r *replay) keepLostEnds() error {
	if len(r.damage) == 0 {
		return nil
	}
	for _, q := range r.orderedQueues() {
		u, p := r.runOf(q), r.known[q]
		if p.Next > u.Next && r.damaged(p.Last) {
			keep := r.lose
			if u.Next == 0 && r.start > q.topic.since {
				keep = r.begin
			}
			if err := keep(u, p.Next); err != nil {
				return err
			}
		}
		for {
			e, err := q.entries.Entry(u.Next)
			if err != nil {
				return err
			}
			if !r.damaged(e) || e.LogOffset < max(u.Last.LogOffset, q.topic.since) {
				break
			}
			r.addLost(u, e)
		}
	}
	return nil
}
