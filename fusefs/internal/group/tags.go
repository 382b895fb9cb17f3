package group

import (
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// A subscription with tags skips the other messages. It sifts each queue only as far as a listing needs, so that memory
// does not follow the backlog. Skipping is not saved, and only consuming moves the offset past what was skipped.
// So a wrong setting that is corrected first has cost nothing.

// sifting is what the tags have made of a queue's messages.
type sifting struct {
	sifted  layout.QueueOffset // the sets are complete before this
	skipped spanSet            // they have other tags, and are not acknowledged
	exempt  spanSet            // likewise, but a claim or a feed had them first
}

// A sifter applies a subscription's tags to its queues. progress.mu guards it.
type sifter struct {
	sieve  *sieve
	epoch  backend.Epoch
	filter filter // it has no tags if the subscription takes every message
}

// applies is false for the dead letters that are being retried, as someone has asked for each.
func (s *sifter) applies(q *queue) bool { return len(s.filter.tags) > 0 && q.letters == nil }

// sift goes on towards a queue's next offset until that many messages are pending. It returns where the known ones end.
func (s *sifter) sift(ctx context.Context, q *queue, next layout.QueueOffset, want int64) (end layout.QueueOffset, _ error) {
	if !s.applies(q) {
		return next, nil
	}
	for q.sifted = max(q.sifted, q.offset); q.sifted < next && q.pendingBefore(q.sifted) < want; {
		part := span{q.sifted, next}.within(pageSpan(pageOf(q.sifted)))
		passed, err := s.sieve.all(ctx, q.name, s.epoch, s.filter, part)
		if err != nil {
			return 0, err
		}
		for others := range passed.gaps(part) {
			q.skip(others)
		}
		q.sifted = part.To
	}
	return min(q.sifted, next), nil
}

// siftListing sifts enough for a listing, and returns the queues with the ends of their known messages as Next.
func (s *sifter) siftListing(ctx context.Context, queues map[backend.Queue]*queue, infos []backend.QueueInfo) (known []backend.QueueInfo, err error) {
	if len(s.filter.tags) == 0 {
		return infos, nil
	}
	known = slices.Clone(infos)
	missing := int64(maxPending)
	for i, info := range infos {
		q := queues[info.Queue]
		if known[i].Next, err = s.sift(ctx, q, info.Next, int64(maxPending/len(infos)+1)); err != nil {
			return nil, err
		}
		missing -= q.pendingBefore(known[i].Next)
	}
	for i, info := range infos { // what the short queues leave goes to the others
		q := queues[info.Queue]
		had := q.pendingBefore(known[i].Next)
		if known[i].Next, err = s.sift(ctx, q, info.Next, had+missing); err != nil {
			return nil, err
		}
		missing -= q.pendingBefore(known[i].Next) - had
	}
	return known, nil
}

// takes reports whether the tags allow a message that seems to be pending.
func (s *sifter) takes(ctx context.Context, q *queue, next, offset layout.QueueOffset) (bool, error) {
	if end, err := s.sift(ctx, q, next, 1); err != nil || offset < end {
		return q.isPending(offset), err
	}
	passed, err := s.sieve.all(ctx, q.name, s.epoch, s.filter, one(offset))
	return passed.count > 0, err
}

// count returns how many messages of some spans have the tags. It needs no lock, given a copy of the sifter.
func (s sifter) count(ctx context.Context, q backend.Queue, spans []span) (n int64, _ error) {
	if len(spans) == 0 {
		return 0, nil
	}
	set := spanSet{spans: spans}
	err := s.sieve.each(ctx, q, s.epoch, s.filter, span{spans[0].From, spans[len(spans)-1].To}, func(passed span) bool {
		n += set.countInside(passed)
		return true
	})
	return n, err
}

// skip takes the messages of a span out of the pending ones.
func (q *queue) skip(others span) {
	for open := range q.acked.gaps(others) {
		for _, held := range q.notPending.inside(open) {
			q.exempt.add(held)
		}
		for free := range q.notPending.gaps(open) {
			q.skipped.add(free)
		}
		q.notPending.add(open)
	}
}

// passSkipped moves a queue's offset past the skipped messages at its front. The caller needs the permit.
func (p *progress) passSkipped(q *queue) {
	if q.skipped.has(q.offset) {
		p.ahead.Add(q.markAcked(span{}))
		p.markUnsaved(q)
	}
}

// setTags judges all messages from the offsets on anew.
func (p *progress) setTags(tags []string) {
	if slices.Equal(tags, p.sifter.filter.tags) {
		return
	}
	p.sifter.filter = tagFilter(tags)
	p.returns++
	for _, q := range p.queues {
		rest := q.notPending.minus(&q.skipped)
		q.notPending, q.sifting = spanSet{}, sifting{}
		q.losses = 0 // so that the gaps are looked at again, as some were only skipped
		for _, s := range rest {
			q.notPending.add(s)
		}
	}
}
