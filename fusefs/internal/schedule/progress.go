package schedule

import (
	"slices"

	"mqfs/fusefs/internal/runs"
	"mqfs/layout"
)

// keyOf orders waiting messages: by when they are due, and then by when they were written.
func keyOf(due int64, offset layout.QueueOffset) runs.Key {
	return runs.Key{High: due, Low: int64(offset)}
}

func dueOf(k runs.Key) int64                 { return k.High }
func offsetOf(k runs.Key) layout.QueueOffset { return layout.QueueOffset(k.Low) }

// A reach says that the messages before End have been delivered, up to and including Last.
type reach struct {
	End  layout.QueueOffset `json:"end"`
	Last runs.Key           `json:"last"`
}

func (r reach) covers(other reach) bool { return r.End >= other.End && r.Last.Compare(other.Last) >= 0 }

// progress says which messages of a queue have been delivered. One reach is enough, until a
// message is written for a time before the last delivery. A slice never changes, so it can be shared.
type progress []reach

func (p progress) has(k runs.Key) bool { return p.covers(reach{offsetOf(k) + 1, k}) }

func (p progress) covers(r reach) bool {
	return slices.ContainsFunc(p, func(own reach) bool { return own.covers(r) })
}

func (p progress) with(r reach) progress {
	if p.covers(r) {
		return p
	}
	return append(slices.DeleteFunc(slices.Clone(p), r.covers), r)
}

// simplified uses the knowledge that next is the soonest message before end that still waits.
func (p progress) simplified(end layout.QueueOffset, next runs.Key) progress {
	simple := p
	for _, r := range p {
		if r.Last.Compare(next) < 0 {
			simple = simple.with(reach{end, r.Last})
		}
	}
	return simple
}

// upTo keeps the offsets from next on, which the log has lost, from counting as delivered once they are given out again.
func (p progress) upTo(next layout.QueueOffset) (cut progress) {
	for _, r := range p {
		cut = cut.with(reach{min(r.End, next), r.Last})
	}
	return cut
}
