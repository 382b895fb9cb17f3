package group

import (
	"iter"
	"slices"
	"sort"

	"mqfs/backend"
	"mqfs/layout"
)

// A span is the offsets from From up to, but not including, To.
type span struct{ From, To layout.QueueOffset }

func one(offset layout.QueueOffset) span { return span{offset, offset + 1} }

func (s span) len() int64 { return int64(max(s.To-s.From, 0)) }

func (s span) within(bounds span) span { return span{max(s.From, bounds.From), min(s.To, bounds.To)} }

// spanSet is a set of offsets, as sorted spans that do not touch.
type spanSet struct {
	spans []span
	count int64
}

// after returns the index of the first span that has an offset at or after this one.
func (set *spanSet) after(offset layout.QueueOffset) int {
	return sort.Search(len(set.spans), func(i int) bool { return set.spans[i].To > offset })
}

func (set *spanSet) has(offset layout.QueueOffset) bool {
	i := set.after(offset)
	return i < len(set.spans) && set.spans[i].From <= offset
}

func (set *spanSet) add(s span) {
	if s.len() == 0 {
		return
	}
	i := set.after(s.From - 1)
	j := i
	for ; j < len(set.spans) && set.spans[j].From <= s.To; j++ {
		s = span{min(s.From, set.spans[j].From), max(s.To, set.spans[j].To)}
	}
	set.replace(i, j, s)
}

func (set *spanSet) remove(s span) {
	i := set.after(s.From)
	j := i
	for j < len(set.spans) && set.spans[j].From < s.To {
		j++
	}
	if i < j && s.len() > 0 {
		ends := []span{{set.spans[i].From, s.From}, {s.To, set.spans[j-1].To}}
		set.replace(i, j, slices.DeleteFunc(ends, func(end span) bool { return end.len() == 0 })...)
	}
}

// replace shrinks the set by moving its shorter side, since most changes are near one end.
func (set *spanSet) replace(i, j int, with ...span) {
	for _, s := range set.spans[i:j] {
		set.count -= s.len()
	}
	for _, s := range with {
		set.count += s.len()
	}
	if fewer := j - i - len(with); fewer > 0 && i < len(set.spans)-j {
		copy(set.spans[fewer:], set.spans[:i])
		set.spans, j = set.spans[fewer:], j-fewer
	}
	set.spans = slices.Replace(set.spans, i, j, with...)
}

// inside returns a copy of the part of the set within bounds.
func (set *spanSet) inside(bounds span) []span {
	var parts []span
	for i := set.after(bounds.From); i < len(set.spans) && set.spans[i].From < bounds.To; i++ {
		parts = append(parts, set.spans[i].within(bounds))
	}
	return parts
}

// countInside counts the part of the set within bounds.
func (set *spanSet) countInside(bounds span) (n int64) {
	for i := set.after(bounds.From); i < len(set.spans) && set.spans[i].From < bounds.To; i++ {
		n += set.spans[i].within(bounds).len()
	}
	return n
}

// gaps yields what the set lacks within bounds.
func (set *spanSet) gaps(bounds span) iter.Seq[span] {
	return func(yield func(span) bool) {
		for i := set.after(bounds.From); bounds.len() > 0; i++ {
			if i == len(set.spans) {
				yield(bounds)
				return
			}
			if gap := (span{bounds.From, min(set.spans[i].From, bounds.To)}); gap.len() > 0 && !yield(gap) {
				return
			}
			bounds.From = set.spans[i].To
		}
	}
}

// queueSets is a set of messages.
type queueSets map[backend.Queue]*spanSet

func (sets queueSets) of(q backend.Queue) *spanSet {
	if sets[q] == nil {
		sets[q] = new(spanSet)
	}
	return sets[q]
}

// minus returns the part of the set that another lacks, in one pass over both.
func (set *spanSet) minus(other *spanSet) (rest []span) {
	others := other.spans
	for _, s := range set.spans {
		for ; len(others) > 0 && others[0].From < s.To; others = others[1:] {
			if s.From < others[0].From {
				rest = append(rest, span{s.From, others[0].From})
			}
			if s.From = max(s.From, others[0].To); others[0].To > s.To { // it may reach the next span too
				break
			}
		}
		if s.len() > 0 {
			rest = append(rest, s)
		}
	}
	return rest
}
