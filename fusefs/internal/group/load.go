package group

import (
	"slices"

	"mqfs/backend"
)

// This file brings a new progress to where the journal has it.

// clampOffsets brings the offsets of a new progress within their queues.
func (p *progress) clampOffsets() {
	for _, q := range p.queues {
		if q.offset > q.end { // it would hide the messages to come
			p.markUnsaved(q)
		}
		q.offset = min(max(q.offset, 0), q.end)
		q.committed = q.offset
	}
}

// applyRows takes the journal's rows into a new progress, and deletes those that are void.
func (p *progress) applyRows(rows []row) error {
	ours := func(r row) bool { return p.queues[r.queue()] != nil && r.Epoch == p.epoch }
	rows = slices.DeleteFunc(rows, func(r row) bool { // these make the retry queues, which other rows need
		switch {
		case r.Epoch != p.epoch:
			return false
		case r.Letters.Epoch != 0 && isRetryQueue(r.queue()) && r.Offset >= 0:
			retries{p}.applyRow(r)
			return true
		case r.Queue == noQueue:
			p.history = r.Tags
			return true
		}
		return false
	})
	movedBack := map[backend.Queue]bool{}
	for _, r := range rows {
		if ours(r) && r.Base > p.queues[r.queue()].committed {
			movedBack[r.queue()] = true
		}
	}
	for _, r := range rows {
		q := p.queues[r.queue()]
		switch {
		case !ours(r) || movedBack[q.name] || r.Offset >= q.end || q.letters != nil && q.isAcked(r.Offset):
			if err := deleteRows(p.table, r); err != nil {
				return err
			}
			continue
		case r.Attempts > 0:
			put(&q.attempts, r.Offset, r)
		default:
			put(&q.pages, pageOf(r.Offset), r)
			if r.At.After(q.ackedAt) {
				q.ackedAt = r.At
			}
			for acked := range r.Acked.within(pageSpan(pageOf(r.Offset))) {
				p.ahead.Add(q.markAcked(acked.within(span{0, q.end})))
				if acked.To > q.end {
					put(&q.dirtyPages, pageOf(r.Offset), true)
				}
			}
		}
		p.markUnsaved(q)
	}
	return nil
}

// claimExhausted claims the pending messages that have had all their attempts, which are to become dead letters.
func (p *progress) claimExhausted() {
	var found []Ref
	for _, q := range p.queues {
		for offset := range q.attempts {
			if p.claims.isExhausted(q, offset) && q.isPending(offset) {
				found = append(found, Ref{q.name, offset})
			}
		}
	}
	slices.SortFunc(found, Ref.compare)
	for _, m := range found {
		p.claims.fail(p.claims.add(p.queues[m.Queue], m.Offset), p.now())
	}
}
