package group

import (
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
	notPending spanSet            // acked, and what claims and feeds hold
	claims     map[layout.QueueOffset]*claim

	losses int64 // the back end's count when its gaps were last looked at

	end     layout.QueueOffset // the next offset, as it was when loaded, or at endSeen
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
	return int64(next-q.offset) - q.notPending.count
}

// markAcked counts a span as acknowledged, and returns by how much that has changed the count of acked.
func (q *queue) markAcked(s span) int64 {
	s.From = max(s.From, q.offset)
	before := q.acked.count
	q.acked.add(s)
	q.notPending.add(s)
	if q.acked.has(q.offset) {
		done := q.acked.spans[0]
		q.acked.remove(done)
		q.notPending.remove(done)
		q.offset = done.To
	}
	return q.acked.count - before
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

	kept    *handover.Table[rowOwner, ackState]
	unsaved spanSet // acknowledged since the last save, if there is a table to keep that in
}

// stamp readies a new or changed row for the journal.
func (q *queueRows) stamp(r *row, offset layout.QueueOffset) {
	r.rowOwner, r.Base, r.At, r.Offset = q.owner, q.committed, q.ackedAt, offset
}

// putAttempts writes a message's row, which must count at least one attempt.
func (q *queueRows) putAttempts(offset layout.QueueOffset, r row) error {
	q.stamp(&r, offset)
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
		r.Acked = bitsOf(acked, r.Offset)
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
	return nil
}

// pageSize is how many offsets share a row, so that a save writes only what has changed.
const pageSize = 1024

func pageOf(offset layout.QueueOffset) int64 { return int64(offset / pageSize) }

func pageSpan(page int64) span {
	return span{layout.QueueOffset(page * pageSize), layout.QueueOffset((page + 1) * pageSize)}
}

// pageBits has a bit for each offset of a page, so that scattered acknowledgements
// cost the journal no more than a single range does.
type pageBits [pageSize / 8]byte

// bitsOf takes spans that lie within the page that starts at base.
func bitsOf(spans []span, base layout.QueueOffset) (bits pageBits) {
	for _, s := range spans {
		for i := s.From - base; i < s.To-base; i++ {
			bits[i/8] |= 1 << (i % 8)
		}
	}
	return bits
}

func (bits pageBits) spans(base layout.QueueOffset) []span {
	var set spanSet
	for i := range layout.QueueOffset(pageSize) {
		if bits[i/8]&(1<<(i%8)) != 0 {
			set.add(one(base + i))
		}
	}
	return set.spans
}
