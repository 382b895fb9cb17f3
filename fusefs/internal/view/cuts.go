package view

import (
	"context"
	"slices"
	"sort"
	"sync"

	"mqfs/backend"
	"mqfs/layout"
)

// A cut is where each of a topic's queues ended at one moment, by slot.
// A queue's slot is its number in the order in which the queues were first seen.
type cut []layout.QueueOffset

// maxCutOffsets is how many offsets a history's cuts may hold together. Past it the older half goes, and
// a reader that seeks back that far may find the messages of different queues in another order.
const maxCutOffsets = 1 << 17

// cutHistory is shared by a topicCursor and its clones, so that all of them give the same messages in the same order.
type cutHistory struct {
	topicSelection

	mu    sync.Mutex
	spans []backend.Span // by slot, as they were when the queue was first seen; only ever appended to
	slots map[backend.Queue]int
	// cuts is kept only for BrokerQueues. Those share no clock or log, so a later cut may bring messages that sort
	// before those of an earlier one. Every cursor therefore goes through the same cuts, or a byte could change its position.
	cuts []cut // each reaches at least as far as the one before
}

// next returns the cut up to which a cursor at these offsets merges, and the span of every slot.
// latest says that no queue had more messages when it was called.
func (h *cutHistory) next(ctx context.Context, offsets []layout.QueueOffset) (spans []backend.Span, ends cut, latest bool, err error) {
	if spans, ends = h.firstUnreached(offsets); ends != nil {
		return spans, ends, false, nil
	}
	if spans, ends, err = h.current(ctx); err != nil || !h.can.BrokerQueues {
		return spans, ends, true, err
	}
	ends = h.remember(ends)
	spans, first := h.firstUnreached(offsets) // another cursor may just have added an earlier one
	if first == nil {
		return spans, ends, true, nil
	}
	return spans, first, slices.Equal(first, ends), nil
}

// current returns the span of every slot, and the cut of this moment.
func (h *cutHistory) current(ctx context.Context) ([]backend.Span, cut, error) {
	s, err := h.survey(ctx)
	return s.spans, s.ends(), err
}

// survey returns the topic's queues by slot. A queue not seen before gets a slot.
func (h *cutHistory) survey(ctx context.Context) (survey, error) {
	infos, err := h.backend.Queues(ctx, h.topic)
	if err != nil {
		return survey{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	begun := len(h.spans) > 0
	bySlot := make([]backend.QueueInfo, len(h.spans), max(len(h.spans), len(infos)))
	for _, info := range infos {
		if begun && info.Epoch != h.spans[0].Epoch {
			return survey{}, topicGoneError(h.topic)
		}
		slot, seen := h.slots[info.Queue]
		if !seen {
			span, err := h.filter.span(ctx, h.backend, info)
			if err != nil {
				return survey{}, err
			}
			if begun && h.can.Extents != nil && h.filter.passesAll() {
				span.From = 0 // the queue is new, and its kept size counts even what has been deleted already
			}
			slot = len(h.spans)
			h.slots[info.Queue], h.spans, bySlot = slot, append(h.spans, span), append(bySlot, info)
		}
		bySlot[slot] = info
	}
	return survey{h.spans, bySlot}, nil
}

// remember extends a cut to reach at least as far as the last one, adds it to the history and returns it.
func (h *cutHistory) remember(ends cut) cut {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.cuts); n > 0 {
		last := h.cuts[n-1]
		ends = append(ends, last[min(len(ends), len(last)):]...)
		for slot, end := range last {
			ends[slot] = max(ends[slot], end)
		}
		if slices.Equal(ends, last) {
			return last
		}
		if n*len(ends) > maxCutOffsets {
			h.cuts = slices.Delete(h.cuts, 0, n/2)
		}
	}
	h.cuts = append(h.cuts, ends)
	return ends
}

// firstUnreached returns the span of every slot, and the first remembered cut that has messages past these offsets, or nil.
func (h *cutHistory) firstUnreached(offsets []layout.QueueOffset) ([]backend.Span, cut) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := h.passed(offsets)
	if i == len(h.cuts) {
		return h.spans, nil
	}
	return h.spans, h.cuts[i]
}

// passed returns how many cuts have no message past these offsets. It needs mu.
func (h *cutHistory) passed(offsets []layout.QueueOffset) int {
	return sort.Search(len(h.cuts), func(i int) bool {
		for slot, end := range h.cuts[i] {
			if end > h.spans[slot].From && (slot >= len(offsets) || end > offsets[slot]) {
				return true
			}
		}
		return false
	})
}
