package view

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"sort"

	"mqfs/backend"
	"mqfs/layout"
)

// errNewGap is what a cursor meets at a gap that is newer than its stream. To pass over it would move the bytes that follow.
var errNewGap = goneError("the next message was")

// maxSavedGaps is how many gaps of a queue a Bookmark lists.
const maxSavedGaps = 256

// gaps are those of one queue, in order.
type gaps []backend.Gap

// gapsOf returns a queue's gaps, which may be newer than info.
func (s source) gapsOf(info backend.QueueInfo) gaps {
	if info.Missing == 0 {
		return nil
	}
	return s.can.Policies.Gaps(info.Queue)
}

// within yields the parts of the gaps between two offsets.
func (all gaps) within(from, to layout.QueueOffset) iter.Seq[backend.Gap] {
	return func(yield func(backend.Gap) bool) {
		for _, g := range all[sort.Search(len(all), func(i int) bool { return all[i].To > from }):] {
			if from >= to || g.From >= to || !yield(backend.Gap{From: max(g.From, from), To: min(g.To, to)}) {
				return
			}
		}
	}
}

// count returns how many offsets the gaps have between two.
func (all gaps) count(from, to layout.QueueOffset) (n int64) {
	for g := range all.within(from, to) {
		n += int64(g.To - g.From)
	}
	return n
}

// skip returns the first offset from this one on that lies in no gap.
func (all gaps) skip(offset layout.QueueOffset) layout.QueueOffset {
	for g := range all.within(offset, maxOffset) {
		if g.From > offset {
			break
		}
		offset = g.To
	}
	return offset
}

// newerThan yields the parts of the gaps between two offsets that some older ones lack.
func (all gaps) newerThan(older gaps, from, to layout.QueueOffset) iter.Seq[backend.Gap] {
	return func(yield func(backend.Gap) bool) {
		for g := range all.within(from, to) {
			for old := range older.within(g.From, g.To) {
				if g.From < old.From && !yield(backend.Gap{From: g.From, To: old.From}) {
					return
				}
				g.From = old.To
			}
			if g.From < g.To && !yield(g) {
				return
			}
		}
	}
}

// Missing returns how many of a queue's offsets between two lie in gaps.
func Missing(b backend.Reader, info backend.QueueInfo, from, to layout.QueueOffset) int64 {
	return newSource(b).gapsOf(info).count(from, to)
}

// knownGaps are the gaps that a cursor may pass over, since its stream has no bytes for them. They never change.
type knownGaps map[backend.Queue]savedGaps

// savedGaps has a queue's gaps, and what tells whether they are still the same.
type savedGaps struct {
	Gaps  gaps // left out of a Bookmark if there are many
	From  layout.QueueOffset
	Count int64
}

func describeGaps(all gaps) savedGaps {
	if len(all) == 0 {
		return savedGaps{}
	}
	return savedGaps{all, all[0].From, all.count(0, math.MaxInt64)}
}

// knownGaps returns the present gaps of some queues.
func (s source) knownGaps(infos ...backend.QueueInfo) (known knownGaps) {
	for _, info := range infos {
		if all := s.gapsOf(info); len(all) > 0 {
			if known == nil {
				known = knownGaps{}
			}
			known[info.Queue] = describeGaps(all)
		}
	}
	return known
}

func (known knownGaps) of(q backend.Queue) gaps { return known[q].Gaps }

// save returns what a Bookmark keeps.
func (known knownGaps) save() knownGaps {
	if len(known) == 0 {
		return nil
	}
	saved := knownGaps{}
	for q, g := range known {
		if len(g.Gaps) > maxSavedGaps {
			g.Gaps = nil
		}
		saved[q] = g
	}
	return saved
}

// restore is the inverse of save. Gaps that were left out, and have changed since, all count as new.
func (known knownGaps) restore(s source) knownGaps {
	restored := knownGaps{}
	for q, g := range known {
		if g.Gaps == nil {
			if now := describeGaps(s.can.Policies.Gaps(q)); now.From == g.From && now.Count == g.Count {
				g = now
			}
		}
		restored[q] = g
	}
	return restored
}

// stopAtNewGap cuts the result of a read short at the first gap that the cursor does not know.
func (c *queueCursor) stopAtNewGap(ctx context.Context, items []backend.Item, next layout.QueueOffset) ([]backend.Item, layout.QueueOffset, error) {
	if c.can.Policies == nil || len(items) >= int(next-c.span.From) {
		return items, next, nil
	}
	info, err := c.backend.Queue(ctx, c.span.Queue)
	var now gaps
	if known := c.known[c.span.Queue]; err == nil && info.Missing > 0 && (info.Missing != known.Count || info.First >= known.From || known.Gaps == nil) {
		now = c.gapsOf(info)
		info, err = c.backend.Queue(ctx, c.span.Queue)
	}
	if err != nil || info.First > c.span.From { // the queue's front may have passed a gap since the read
		return nil, 0, cmp.Or(err, goneError("the next message was"))
	}
	for g := range now.newerThan(c.known.of(c.span.Queue), c.span.From, next) {
		if g.From == c.span.From {
			return nil, 0, errNewGap
		}
		return slices.DeleteFunc(items, func(item backend.Item) bool { return item.QueueOffset() >= g.From }), g.From, nil
	}
	return items, next, nil
}

// pastNewGaps returns a cursor that goes on where another has met errNewGap, if that moves nothing which has been shown.
// A gap in a tag's or a time's queue may have had none of its messages.
func (s *Stream) pastNewGaps(ctx context.Context, at boundary, stopped spanCursor) (cursor, error) {
	if frontIsCertain(s.table.selection) || s.table.sawMore {
		return nil, errNewGap
	}
	now, offsets, err := stopped.clone().(spanCursor).survey(ctx)
	if err != nil {
		return nil, err
	}
	c := stopped.movedTo(offsets, s.knownGaps(now.infos...))
	if seen := s.table.furthestSeen(); at.position < seen.position {
		if arrived, err := scanTo(ctx, s.rendering, at, c.clone(), seen.position); err != nil {
			return nil, err
		} else if arrived != seen {
			return nil, errNewGap
		}
	}
	return c, nil
}
