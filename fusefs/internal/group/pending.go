package group

import (
	"cmp"
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// maxPending is how many messages a listing shows.
const maxPending = 10_000

// A queueSpan is some messages of one queue.
type queueSpan struct {
	queue *queue
	span
}

// A lister shares a listing out among the queues.
type lister struct {
	rotations int // how many listings could not show every queue
}

// shares says how many messages of each queue to list.
func (l *lister) shares(queues map[backend.Queue]*queue, infos []backend.QueueInfo) []int64 {
	shares := make([]int64, len(infos))
	var waiting []int
	for i, info := range infos {
		if n := queues[info.Queue].pendingBefore(info.Next); n > 0 {
			shares[i], waiting = n, append(waiting, i)
		}
	}
	if len(waiting) > maxPending { // they take turns
		turn := l.rotations * maxPending % len(waiting)
		waiting = slices.Concat(waiting[turn:], waiting[:turn])
		l.rotations++
	} else { // what the short ones leave goes to the others
		slices.SortStableFunc(waiting, func(a, b int) int { return cmp.Compare(shares[a], shares[b]) })
	}
	left := int64(maxPending)
	for n, i := range waiting {
		shares[i] = min(shares[i], left/int64(len(waiting)-n))
		left -= shares[i]
	}
	return shares
}

// choose returns the messages to list.
func (l *lister) choose(queues map[backend.Queue]*queue, infos []backend.QueueInfo) (chosen []queueSpan) {
	for i, share := range l.shares(queues, infos) {
		q := queues[infos[i].Queue]
		for gap := range q.notPending.gaps(span{q.offset, infos[i].Next}) {
			if share == 0 {
				break
			}
			gap.To = min(gap.To, gap.From+layout.QueueOffset(share))
			chosen, share = append(chosen, queueSpan{q, gap}), share-gap.len()
		}
	}
	return chosen
}

// Pending names the oldest messages that are neither acknowledged nor claimed. If there
// are more than maxPending, the queues have equal shares, so that none starves.
func (sub *Subscription) Pending(ctx context.Context) (names []string, err error) {
	var chosen []queueSpan
	if err := sub.progress.withListed(ctx, func(infos []backend.QueueInfo) error {
		chosen = sub.lister.choose(sub.progress.queues, infos)
		return nil
	}); err != nil {
		return nil, err
	}
	var batch backend.Batch
	for _, s := range chosen {
		if err := sub.label(ctx, s, &batch, func(l Label) { names = append(names, l.Name) }); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// Find returns the label of a pending message, whether or not a listing would reach it.
func (sub *Subscription) Find(ctx context.Context, m Ref) (Label, error) {
	var s queueSpan
	err := sub.onPending(ctx, m, func(q *queue) error {
		s = queueSpan{q, one(m.Offset)}
		return nil
	})
	if err != nil {
		return Label{}, err
	}
	var found Label
	if err = sub.label(ctx, s, new(backend.Batch), func(l Label) { found = l }); err == nil && found.Name == "" {
		err = backend.ErrNotFound
	}
	return found, err
}

// label yields the labels of some messages, and acknowledges the offsets among them that have no message.
func (sub *Subscription) label(ctx context.Context, s queueSpan, batch *backend.Batch, yield func(Label)) error {
	return sub.eachLabel(ctx, s.queue.name, s.span, batch, yield, func(read span, found []backend.Item) {
		_ = sub.progress.locked(func() error { // one that has ended has nothing to skip
			sub.progress.skipMissing(s.queue, read, found)
			return nil
		})
	})
}
