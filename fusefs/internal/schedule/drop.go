package schedule

import (
	"context"
	"fmt"
	"iter"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	// maxGaps bounds the gaps that short stretches of delivered records may make in a queue, as each costs memory and a row.
	// Past that, such a stretch stays until it has grown to worthAGap bytes, or a neighbour has gone.
	maxGaps   = 1024
	worthAGap = 64 << 10
)

// DropDelivered deletes the waiting records of delivered messages.
func (s *Schedule) DropDelivered(ctx context.Context) error {
	var spans []backend.Span
	var plans []*plan
	s.mu.Lock()
	for _, p := range s.ordered {
		if p.spent && p.indexes[0].waiting != nil && p.indexes[1].waiting != nil {
			p.spent, plans, spans = false, append(plans, p), append(spans, s.spentSpans(ctx, p)...)
		}
	}
	s.mu.Unlock()
	err := s.drop(ctx, spans)
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range plans {
		p.spent = true
	}
	return fmt.Errorf("the waiting copies of delivered messages cannot be deleted: %w", err)
}

func (s *Schedule) drop(ctx context.Context, spans []backend.Span) error {
	if len(spans) == 0 {
		return nil
	}
	if err := s.config.BeforeDrop(); err != nil {
		return err
	}
	return s.can.Deleter.Drop(ctx, spans)
}

// spentSpans needs mu.
func (s *Schedule) spentSpans(ctx context.Context, p *plan) (spans []backend.Span) {
	meanSize := p.delivered.bytes / max(p.delivered.messages, 1)
	for i := range p.indexes {
		x := &p.indexes[i]
		info, err := s.config.Backend.Queue(ctx, x.queue)
		if err != nil {
			continue // its topic is being deleted
		}
		gaps := s.can.Policies.Gaps(x.queue)
		stored, room := x.stored(info, gaps), maxGaps-len(gaps)
		for span := range stretches(roaring64.AndNot(stored, x.waiting)) {
			joins := span.From == info.First || !stored.Contains(uint64(span.From-1)) || span.To < x.end && !stored.Contains(uint64(span.To))
			if !joins && room <= 0 && int64(span.To-span.From)*meanSize < worthAGap {
				continue
			}
			if spans = append(spans, backend.Span{Queue: x.queue, Epoch: p.epoch, From: span.From, To: span.To}); !joins {
				room--
			}
		}
	}
	return spans
}

// stretches yields the ranges of consecutive offsets.
func stretches(offsets *roaring64.Bitmap) iter.Seq[backend.Gap] {
	return func(yield func(backend.Gap) bool) {
		for all := offsets.Iterator(); all.HasNext(); {
			from := all.Next()
			to := from + 1
			for ; all.HasNext() && all.PeekNext() == to; to++ {
				all.Next()
			}
			if !yield(backend.Gap{From: layout.QueueOffset(from), To: layout.QueueOffset(to)}) {
				return
			}
		}
	}
}
