package group

import (
	"iter"

	"mqfs/layout"
)

// pageSize is how many offsets share a row, so that a save writes only what has changed.
const pageSize = 1024

func pageOf(offset layout.QueueOffset) int64 { return int64(offset / pageSize) }

func pageSpan(page int64) span {
	return span{layout.QueueOffset(page * pageSize), layout.QueueOffset((page + 1) * pageSize)}
}

// pageBits has a bit for each offset of a page, so that scattered acknowledgements
// cost the journal no more than a single range does. Its methods take offsets within that page.
type pageBits [pageSize / 8]byte

func bitsOf(spans []span) (bits pageBits) {
	for _, s := range spans {
		bits.add(s)
	}
	return bits
}

func (bits *pageBits) add(s span) {
	for i := s.From; i < s.To; i++ {
		bits[uint64(i)%pageSize/8] |= 1 << (uint64(i) % 8)
	}
}

func (bits *pageBits) has(offset layout.QueueOffset) bool {
	return bits[uint64(offset)%pageSize/8]&(1<<(uint64(offset)%8)) != 0
}

// within yields the runs of bits that are set.
func (bits *pageBits) within(bounds span) iter.Seq[span] { return bits.runs(bounds, true) }

// gaps yields the runs of those that are not.
func (bits *pageBits) gaps(bounds span) iter.Seq[span] { return bits.runs(bounds, false) }

func (bits *pageBits) runs(bounds span, set bool) iter.Seq[span] {
	return func(yield func(span) bool) {
		for i := bounds.From; i < bounds.To; i++ {
			from := i
			for i < bounds.To && bits.has(i) == set {
				i++
			}
			if i > from && !yield(span{from, i}) {
				return
			}
		}
	}
}
