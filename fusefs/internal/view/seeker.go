package view

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/layout"
)

const (
	// firstStepBack is about how many messages the first step back from a known place passes, in all queues together.
	firstStepBack = 256
	// maxStepBack is how many it may pass in one queue, before bisecting is the quicker.
	maxStepBack = 4096
	// slackPerQueue is how far short of a position a search may stop. To read that much costs less than another step.
	slackPerQueue = 4 << 10
)

// A place is a boundary of a kept stream: a cut across the log, and the back end's positions there.
type place struct {
	offsets   cut
	positions []int64
	sum       int64
}

// A seeker finds places among a survey's queues. The back end places each queue's messages, but a topic
// has them in the log's order. So it searches for the log offset before which they add up to a position.
type seeker struct {
	source
	survey
	gaps []gaps // by slot
	form render.Form
}

func (s *seeker) text(slot int) backend.Text {
	return backend.Text{Queue: s.spans[slot].Queue, Epoch: s.spans[slot].Epoch, Form: s.form}
}

// placeAt asks for the positions at a cut, but for those that a known place has.
func (s *seeker) placeAt(ctx context.Context, offsets cut, known ...place) (p place, err error) {
	p = place{offsets: offsets, positions: make([]int64, len(offsets))}
	for slot, offset := range offsets {
		if i := slices.IndexFunc(known, func(k place) bool { return slot < len(k.positions) && k.offsets[slot] == offset }); i >= 0 {
			p.positions[slot] = known[i].positions[slot]
		} else if p.positions[slot], err = s.can.Extents.Position(ctx, s.text(slot), s.gaps[slot].skip(offset)); err != nil {
			return place{}, err
		}
		p.sum += p.positions[slot]
	}
	return p, nil
}

// find returns a place at or shortly before a sum of positions. last is the result of an earlier call, or zero.
func (s *seeker) find(ctx context.Context, sum int64, end, last place) (place, error) {
	if sum >= end.sum {
		return end, nil
	}
	if len(s.spans) == 1 {
		offset, start, err := s.can.Extents.Locate(ctx, s.text(0), sum)
		return place{cut{offset}, []int64{start}, start}, err
	}
	low, err := s.earliest(ctx, end)
	if err != nil {
		return low, err
	} else if sum < low.sum {
		return low, backend.ErrGone
	}
	high := end
	if len(last.offsets) == len(end.offsets) && last.sum > low.sum {
		if last.sum > sum {
			high = last
		} else {
			low = last
		}
	}
	return s.narrow(ctx, sum, low, high)
}

// earliest returns the first place that comes after every message that the stream has lost.
func (s *seeker) earliest(ctx context.Context, end place) (place, error) {
	offsets := make(cut, len(s.spans))
	var floor layout.LogOffset
	for slot, span := range s.spans {
		if offsets[slot] = max(span.From, s.infos[slot].First); offsets[slot] > span.From {
			f, err := s.can.Extents.Floor(ctx, span.Queue, span.Epoch)
			if floor = max(floor, f); err != nil {
				return place{}, err
			}
		}
	}
	if floor > 0 {
		var err error
		if offsets, err = s.cutAt(ctx, floor, offsets, end.offsets); err != nil {
			return place{}, err
		}
	}
	return s.placeAt(ctx, offsets, end)
}

// narrow brings low close to a sum that lies before high. Most seeks are those of tail and tac,
// so it first steps back from high, at a cost that does not depend on the length of the queues.
func (s *seeker) narrow(ctx context.Context, sum int64, low, high place) (place, error) {
	queues := int64(len(s.spans))
	back := layout.QueueOffset(max(firstStepBack/queues, 1))
	for ; sum-low.sum > max(minSpacing, queues*slackPerQueue); back = min(4*back, maxStepBack+1) {
		var offsets cut
		var err error
		if back <= maxStepBack && high.sum-sum < min(sum-low.sum, queues*maxBatch) {
			offsets, err = s.stepBack(ctx, low.offsets, high.offsets, back)
		}
		if offsets == nil && err == nil {
			offsets, err = s.bisect(ctx, low.offsets, high.offsets)
		}
		if err != nil || slices.Equal(offsets, low.offsets) || slices.Equal(offsets, high.offsets) {
			return low, err
		}
		middle, err := s.placeAt(ctx, offsets, low, high)
		if err != nil {
			return low, err
		}
		if middle.sum <= sum {
			low = middle
		} else {
			high = middle
		}
	}
	return low, nil
}

// stepBack returns the cut that is n messages before high in one queue, and no more in the others. It is nil if none has that many.
func (s *seeker) stepBack(ctx context.Context, low, high cut, n layout.QueueOffset) (cut, error) {
	from, pivot := slices.Clone(low), layout.LogOffset(-1)
	for slot := range high {
		if high[slot]-low[slot] > n {
			from[slot] = high[slot] - n
			at, err := s.logOffset(ctx, slot, from[slot], high[slot])
			if pivot = max(pivot, at); err != nil {
				return nil, err
			}
		}
	}
	if pivot < 0 || pivot == math.MaxInt64 {
		return nil, nil
	}
	return s.cutAt(ctx, pivot, from, high)
}

// bisect returns a cut with about a quarter or more of the messages on either side: that at the weighted median of the queues' middles.
func (s *seeker) bisect(ctx context.Context, low, high cut) (cut, error) {
	type middle struct {
		at     layout.LogOffset
		weight layout.QueueOffset
	}
	var middles []middle
	var total, passed layout.QueueOffset
	for slot := range high {
		if n := high[slot] - low[slot]; n > 0 {
			at, err := s.logOffset(ctx, slot, low[slot]+n/2, high[slot])
			if err != nil {
				return nil, err
			}
			middles, total = append(middles, middle{at, n}), total+n
		}
	}
	slices.SortFunc(middles, func(a, b middle) int { return cmp.Compare(a.at, b.at) })
	for _, m := range middles {
		if passed += m.weight; 2*passed > total {
			return s.cutAt(ctx, m.at, low, high)
		}
	}
	return low, nil
}

// cutAt returns each queue's first offset between two cuts whose record lies at or after a log offset.
func (s *seeker) cutAt(ctx context.Context, pivot layout.LogOffset, low, high cut) (cut, error) {
	offsets := slices.Clone(low)
	for slot := range offsets {
		for to := high[slot]; offsets[slot] < to; {
			middle := offsets[slot] + (to-offsets[slot])/2
			if to == high[slot] { // most queues have nothing after the pivot, or have been written in turn
				middle = to - 1
			}
			switch at, err := s.logOffset(ctx, slot, middle, to); {
			case err != nil:
				return nil, err
			case at < pivot:
				offsets[slot] = middle + 1
			default:
				to = middle
			}
		}
	}
	return offsets, nil
}

// logOffset returns where the first message between two offsets lies in the log, or the largest number if there is none.
func (s *seeker) logOffset(ctx context.Context, slot int, from, to layout.QueueOffset) (layout.LogOffset, error) {
	r, found, err := s.peek(ctx, slot, from, to)
	if damage, ok := errors.AsType[*backend.CorruptionError](err); ok {
		return damage.LogOffset + 1, nil // as a merge sorts it
	} else if !found {
		return math.MaxInt64, err
	}
	return r.LogOffset(), nil
}

// peek reads the first message between two offsets, without a long body. It passes over placeholders.
func (s *seeker) peek(ctx context.Context, slot int, from, to layout.QueueOffset) (r layout.Record, found bool, err error) {
	b := backend.Batch{Limit: 1, SkipBodies: true}
	for span := (backend.Span{Queue: s.spans[slot].Queue, Epoch: s.spans[slot].Epoch, From: from, To: to}); span.From < to && ctx.Err() == nil; {
		if span.From, err = s.backend.Read(ctx, span, &b); err != nil {
			return r, false, err
		} else if len(b.Items) > 0 {
			return b.Items[0].Record, true, nil
		}
	}
	return r, false, ctx.Err()
}

// newest returns the store time of the last message of the spans, or 0.
func (s *seeker) newest(ctx context.Context) (millis int64) {
	for slot, end := range s.ends() {
		if info := s.infos[slot]; end == info.Next && !info.LastStored.IsZero() {
			millis = max(millis, info.LastStored.UnixMilli())
		} else if end > info.First {
			if r, found, _ := s.peek(ctx, slot, end-1, end); found { // a file that cannot be read can do without a time
				millis = max(millis, r.Stored())
			}
		}
	}
	return millis
}
