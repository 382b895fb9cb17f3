package group

import (
	"slices"

	"mqfs/backend"
)

// skipGaps acknowledges the messages that have been deleted from among others, and ends their claims.
// They do not count as lost: after a restart or a move, nothing tells them from those that were acknowledged first.
func (p *progress) skipGaps(q *queue, info backend.QueueInfo) {
	if info.Missing == 0 || info.Losses() == q.losses {
		return
	}
	q.losses = info.Losses()
	var deleted []span
	for _, gap := range p.source.Capabilities().Policies.Gaps(info.Queue) {
		for open := range q.acked.gaps(span(gap).within(span{q.offset, info.Next})) {
			deleted = slices.AppendSeq(deleted, q.skipped.gaps(open)) // the skipped must not count towards maxAhead
		}
	}
	p.acknowledge(q, deleted...)
	for offset, c := range q.claims {
		if q.isAcked(offset) {
			p.claims.remove(c)
		}
	}
}
