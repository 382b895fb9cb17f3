package queuetable

import (
	"cmp"
	"slices"
	"sort"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/layout"
)

// Lengths is how long some messages are in each form.
type Lengths struct {
	Lines int64
	render.Sizes
}

// Of returns the length in one form.
func (l Lengths) Of(f render.Form) int64 {
	if f == render.Lines {
		return l.Lines
	}
	return l.Sizes.Of(f)
}

// Plus returns the sum.
func (l Lengths) Plus(other Lengths) Lengths {
	return Lengths{l.Lines + other.Lines, l.Sizes.Plus(other.Sizes)}
}

// A Gap is messages that were deleted from the middle of a queue.
//
// Marks and the ends of the texts go on counting them, also in a rebuild, so that a deletion rewrites none of those.
// Package sizes subtracts the lengths. A mark in the middle of a gap means nothing.
type Gap struct {
	backend.Gap
	Lengths

	upTo total // of this gap and all before it
}

type total struct {
	messages int64
	Lengths
}

// Gaps is a queue's gaps, in order. It never changes, so a copy can be read without a lock. nil has none.
type Gaps struct {
	list   []Gap
	passed total // of those that the queue's front has overtaken, since positions must not move for that
}

// List returns the gaps, which the caller must not change.
func (g *Gaps) List() []Gap {
	if g == nil {
		return nil
	}
	return g.list
}

// after returns the index of the first gap that ends after an offset.
func (g *Gaps) after(offset layout.QueueOffset) int {
	list := g.List()
	return sort.Search(len(list), func(i int) bool { return list[i].To > offset })
}

// totalOf sums the first n gaps.
func (g *Gaps) totalOf(n int) total {
	switch {
	case g == nil:
		return total{}
	case n == 0:
		return g.passed
	}
	return g.list[n-1].upTo
}

// Next returns the gap that holds an offset or, failing that, the next one. With neither, it starts at MaxOffset.
func (g *Gaps) Next(offset layout.QueueOffset) Gap {
	if g != nil {
		if i := g.after(offset); i < len(g.list) {
			return g.list[i]
		}
	}
	return Gap{Gap: backend.Gap{From: MaxOffset + 1, To: MaxOffset + 1}}
}

// Has reports whether an offset lies in a gap.
func (g *Gaps) Has(offset layout.QueueOffset) bool { return g.Next(offset).From <= offset }

// Splits reports whether an offset lies in the same gap as the one before it.
func (g *Gaps) Splits(offset layout.QueueOffset) bool { return g.Next(offset).From < offset }

// Skip returns the first offset, from this one on, that lies in no gap.
func (g *Gaps) Skip(offset layout.QueueOffset) layout.QueueOffset {
	for _, gap := range g.List()[g.after(offset):] {
		if gap.From > offset {
			break
		}
		offset = gap.To
	}
	return offset
}

// Before sums the gaps that end at or before an offset.
func (g *Gaps) Before(offset layout.QueueOffset) Lengths { return g.totalOf(g.after(offset)).Lengths }

// Missing counts the offsets in gaps.
func (g *Gaps) Missing() int64 { return g.totalOf(len(g.List())).messages - g.totalOf(0).messages }

// From leaves out the gaps that end at or before an offset.
func (g *Gaps) From(first layout.QueueOffset) *Gaps {
	if n := g.after(first); n > 0 {
		return &Gaps{g.list[n:], g.totalOf(n)}
	}
	return g
}

// UpTo leaves out the gaps that reach past an offset.
func (g *Gaps) UpTo(next layout.QueueOffset) *Gaps {
	if n := g.after(next); n < len(g.List()) {
		return &Gaps{g.list[:n:n], g.passed}
	}
	return g
}

// With adds gaps, which must overlap no other. Gaps that all come last share the memory, so only the newest Gaps may be added to.
func (g *Gaps) With(more []Gap) *Gaps {
	if len(more) == 0 {
		return g
	}
	byOffset := func(a, b Gap) int { return cmp.Compare(a.From, b.From) }
	list, same := g.List(), g.after(slices.MinFunc(more, byOffset).From)
	if same < len(list) {
		list = slices.Clip(list)
	}
	with := &Gaps{append(list, more...), g.totalOf(0)}
	if rest := with.list[same:]; len(more) == 1 { // which is most often so, and needs no comparing
		copy(rest[1:], rest)
		rest[0] = more[0]
	} else {
		slices.SortFunc(rest, byOffset)
	}
	for i := same; i < len(with.list); i++ {
		gap, before := &with.list[i], with.totalOf(i)
		gap.upTo = total{before.messages + int64(gap.To-gap.From), before.Plus(gap.Lengths)}
	}
	return with
}

// Touching returns the runs of two or more gaps in which each starts where the last ends, and all are fit.
func (g *Gaps) Touching(fit func(Gap) bool) (runs [][]Gap) {
	for list := g.List(); len(list) > 0; {
		n := 1
		for n < len(list) && list[n].From == list[n-1].To && fit(list[n]) {
			n++
		}
		if n > 1 {
			runs = append(runs, list[:n])
		}
		list = list[n:]
	}
	return runs
}

// Join makes one gap of a run that Touching has returned.
func Join(run []Gap) Gap {
	joined := run[0]
	for _, gap := range run[1:] {
		joined.To, joined.Lengths, joined.upTo = gap.To, joined.Plus(gap.Lengths), gap.upTo
	}
	return joined
}

// Joined has one gap in place of each of those runs.
func (g *Gaps) Joined(runs [][]Gap) *Gaps {
	joined := &Gaps{passed: g.passed}
	for list := g.list; len(list) > 0; {
		run := list[:1]
		if len(runs) > 0 && runs[0][0].From == list[0].From {
			run, runs = runs[0], runs[1:]
		}
		joined.list, list = append(joined.list, Join(run)), list[len(run):]
	}
	return joined
}

// Outside returns the parts of a range that lie in no gap.
func (g *Gaps) Outside(from, to layout.QueueOffset) (parts []backend.Gap) {
	for from = g.Skip(from); from < to; from = g.Skip(parts[len(parts)-1].To) {
		parts = append(parts, backend.Gap{From: from, To: min(to, g.Next(from).From)})
	}
	return parts
}

// Policies implements backend.Policies.
type Policies struct{ Table *Table }

// Policy implements backend.Policies.
func (p Policies) Policy(topic string) (policy backend.Policy) {
	p.Table.Read(func(s *State) {
		if t := s.Topics[topic]; t != nil {
			policy = t.Policy
		}
	})
	return policy
}

// Gaps implements backend.Policies.
func (p Policies) Gaps(q backend.Queue) (gaps []backend.Gap) {
	v, _ := p.Table.View(q, 0) // a queue that is gone has none
	for _, gap := range v.Gaps.List() {
		gaps = append(gaps, gap.Gap)
	}
	return gaps
}
