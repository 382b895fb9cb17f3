package sweep

import (
	"cmp"
	"slices"

	"mqfs/engine/internal/catalog"
	"mqfs/layout"
)

const (
	// nearby is how far apart dead records may lie for a scan of what is between to cost no more pages.
	nearby = 4 << 10
	// maxRanges bounds memory. Past it, ranges that lie further apart are joined too.
	maxRanges = 256 << 10
)

// ranges are parts of the log.
type ranges []catalog.Range

func byStart(a, b catalog.Range) int { return cmp.Compare(a.From, b.From) }

// joined sorts the ranges in place, and joins those that are at most slack apart.
func (rs ranges) joined(slack layout.LogOffset) ranges {
	slices.SortFunc(rs, byStart)
	joined := rs[:0]
	for _, r := range rs {
		joined = joined.extended(r, slack)
	}
	return joined
}

// extended adds a range to the end. It becomes part of the last if it starts in that, or at most slack after.
func (rs ranges) extended(r catalog.Range, slack layout.LogOffset) ranges {
	n := len(rs) - 1
	if n < 0 || r.From < rs[n].From || r.From > rs[n].To+slack {
		return append(rs, r)
	}
	last := &rs[n]
	last.To, last.Unsure = max(last.To, r.To), last.Unsure || r.Unsure
	last.Dead = min(last.Dead+r.Dead, int64(last.To-last.From))
	return rs
}

// atMost joins ranges, the nearest first, until there are no more than n.
func (rs ranges) atMost(n int) ranges {
	rs = rs.joined(nearby)
	for slack := layout.LogOffset(4 * nearby); len(rs) > n; slack *= 4 {
		rs = rs.joined(slack)
	}
	return rs
}

// from cuts off what lies before an offset, in place. The ranges must be in order.
func (rs ranges) from(at layout.LogOffset) ranges {
	for len(rs) > 0 && rs[0].To <= at {
		rs = rs[1:]
	}
	if len(rs) == 0 {
		return nil
	}
	if first := &rs[0]; first.From < at {
		first.Dead, first.From = int64(float64(first.Dead)*float64(first.To-at)/float64(first.To-first.From)), at
	}
	return rs
}
