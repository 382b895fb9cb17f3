package group

import (
	"math"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// A queue is a subscription's progress through one queue. Moving the group replaces it. progress.mu guards it.
type queue struct {
	queueRows
	name    backend.Queue
	dropped bool // it has been replaced, or its subscription has ended

	offset     layout.QueueOffset // the first message not yet acknowledged
	acked      spanSet            // beyond offset
	notPending spanSet            // acked, skipped, and what claims and feeds hold
	claims     map[layout.QueueOffset]*claim
	sifting

	losses int64 // the back end's count when its gaps were last looked at

	end     layout.QueueOffset // the next offset, as it was when loaded, or at endSeen; a retry queue has its own
	endSeen time.Time          // only a networked back end's answers are kept
}

func (q *queue) isAcked(offset layout.QueueOffset) bool {
	return offset < q.offset || q.acked.has(offset)
}

// isPending does not check that the message exists.
func (q *queue) isPending(offset layout.QueueOffset) bool {
	return offset >= q.offset && !q.notPending.has(offset)
}

// pendingBefore counts the pending messages, given the queue's next offset.
func (q *queue) pendingBefore(next layout.QueueOffset) int64 {
	return span{q.offset, next}.len() - q.notPending.count + q.notPending.countInside(span{next, math.MaxInt64})
}

// firstPending returns the first run of pending messages, given the queue's next offset.
func (q *queue) firstPending(next layout.QueueOffset) (s span) {
	for s = range q.notPending.gaps(span{q.offset, next}) {
		break
	}
	return s
}

// ahead returns what the queue adds to its group's acknowledgements beyond the offsets.
func (q *queue) ahead() int64 {
	if q.letters != nil {
		return 0
	}
	return q.acked.count
}

// release makes messages that a claim or a feed held pending, unless the tags have changed and leave them out.
func (q *queue) release(s span) {
	for _, other := range q.exempt.inside(s) {
		q.exempt.remove(other)
		q.skipped.add(other)
	}
	for rest := range q.skipped.gaps(s) {
		q.notPending.remove(rest)
	}
}

// markAcked counts a span as acknowledged, moves the offset as far as it can, and returns by how much that has changed ahead.
func (q *queue) markAcked(s span) int64 {
	s.From = max(s.From, q.offset)
	before := q.ahead()
	q.acked.add(s)
	q.notPending.add(s)
	q.skipped.remove(s)
	q.exempt.remove(s)
	for q.pass(&q.acked) || q.pass(&q.skipped) {
	}
	return q.ahead() - before
}

// pass moves the offset past a set's first span, if it stands there.
func (q *queue) pass(set *spanSet) bool {
	if !set.has(q.offset) {
		return false
	}
	done := set.spans[0]
	set.remove(done)
	q.notPending.remove(done)
	q.offset = done.To
	return true
}

// queueRows is what has been saved of one queue: its offset in the back end, and its rows in the journal.
// A row is changed in a whole copy of itself, so that it keeps the fields that the change does not know.
type queueRows struct {
	table     rowTable
	owner     rowOwner
	committed layout.QueueOffset // the back end's offset
	ackedAt   time.Time          // for row.At

	attempts   map[layout.QueueOffset]row
	pages      map[int64]row
	dirtyPages map[int64]bool // those that the next save has to write
	letters    *letterRows    // a retry queue has these in place of pages

	kept    *handover.Table[rowOwner, ackState]
	unsaved spanSet // acknowledged since the last save, if there is a table to keep that in
}

// stamp readies a new or changed row for the journal.
func (q *queueRows) stamp(r *row, offset layout.QueueOffset) {
	r.rowOwner, r.Base, r.At, r.Offset = q.owner, q.committed, q.ackedAt, offset
}

// putAttempts writes a message's row.
func (q *queueRows) putAttempts(offset layout.QueueOffset, r row) error {
	if q.stamp(&r, offset); r.Attempts == 0 {
		r.Attempts, r.Untried = 1, true
	}
	err := q.table.Put(r.key(), r)
	if err == nil {
		put(&q.attempts, offset, r)
	}
	return err
}

// hasDeadLetter reports whether a message's dead letter may have been written.
func (q *queueRows) hasDeadLetter(offset layout.QueueOffset) bool {
	return q.attempts[offset].DeadLetter != deadletter.Mark{}
}

func (q *queueRows) deleteAttempts(offset layout.QueueOffset) error {
	if r, ok := q.attempts[offset]; ok {
		if err := deleteRows(q.table, r); err != nil {
			return err
		}
		delete(q.attempts, offset)
	}
	return nil
}

// putPage writes the acknowledged ranges of a page, or deletes its row if there are none.
func (q *queueRows) putPage(page int64, acked []span) error {
	r := q.pages[page]
	q.stamp(&r, pageSpan(page).From)
	if len(acked) > 0 {
		r.Acked = bitsOf(acked)
		put(&q.pages, page, r)
		return q.table.Put(r.key(), r)
	}
	err := deleteRows(q.table, r)
	if err == nil {
		delete(q.pages, page)
	}
	return err
}

// deleteAll deletes the queue's rows. Its pages become dirty, so that a later save would write them again.
func (q *queueRows) deleteAll() error {
	q.unsaved = spanSet{}
	q.keepAcks()
	for page := range q.pages {
		put(&q.dirtyPages, page, true)
		if err := q.putPage(page, nil); err != nil {
			return err
		}
	}
	for offset := range q.attempts {
		if err := q.deleteAttempts(offset); err != nil {
			return err
		}
	}
	if q.letters != nil {
		return q.deleteLetters(func(int64) bool { return true })
	}
	return nil
}
