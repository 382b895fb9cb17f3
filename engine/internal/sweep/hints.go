package sweep

import (
	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// A solid run is worth noting from minSolid bytes on, and ends at maxSolid so that a batch can.
const (
	minSolid = 64 << 10
	maxSolid = 32 << 20
)

// Hints say where the records of some messages lie, by their queues' entries. They are gathered before a
// deletion removes those. Entries have no checksum, so only the records themselves decide what is overwritten.
type Hints struct {
	ranges ranges
	// solid are runs of one queue's records that leave no trace. In these each entry confirms
	// its neighbours, so once the first record is seen to be dead, the rest need not be read.
	solid   ranges
	byQueue map[backend.Queue]int64
	fronts  []front
}

// front is a queue whose entries from an offset on may have to become fillers.
type front struct {
	queue *queuetable.Queue
	from  layout.QueueOffset
}

// AddGap adds messages in the middle of a queue.
func (h *Hints) AddGap(v *queuetable.View, gap backend.Gap) {
	h.add(v, gap.From, gap.To, 0)
}

// AddFront adds the messages before first, and the placeholders of earlier ones. Those before padded are to leave no trace.
func (h *Hints) AddFront(v *queuetable.View, first, padded layout.QueueOffset) {
	from := v.Front.Padded
	h.fronts = append(h.fronts, front{v.Original, from})
	lowest, _ := v.Entries.Lowest() // without it, more entries are found missing
	h.add(v, max(from, lowest-1), first, padded)
}

func (h *Hints) add(v *queuetable.View, from, to, padded layout.QueueOffset) {
	var run catalog.Range
	endRun := func() {
		if run.To-run.From >= minSolid {
			h.solid = append(h.solid, run)
		}
	}
	defer endRun()
	var dead int64
	end, unsure := max(v.LogStart, v.Topic.Since), false
	if from > v.First {
		end = max(end, v.Head)
	}
	for c := (queuetable.Cursor{View: v, At: from}); c.At < to; {
		e, err := c.Next()
		switch {
		case err != nil: // the sweep will have to search
			c.At, unsure = to, true
			continue
		case !e.Valid() || e == layout.Filler() || e.End() > v.LogEnd || e.LogOffset >= v.LogStart && e.LogOffset < end:
			unsure = true // the record lies somewhere before the next
			continue
		case e.LogOffset < v.LogStart:
			unsure = false
			continue
		}
		switch offset := c.At - 1; {
		case offset < v.First || offset >= padded || v.Gaps.Has(offset): // the entry of a deleted message may be about to move
			endRun()
			run = catalog.Range{}
		case e.LogOffset == end && run.To > 0 && end-run.From < maxSolid:
			run.To = e.LogOffset // not its end, which only the next entry confirms
		default:
			endRun()
			run = catalog.Range{From: e.LogOffset, To: e.LogOffset}
		}
		r := catalog.Range{From: e.LogOffset, To: e.End(), Dead: int64(e.Size), Unsure: unsure}
		if unsure {
			r.From = end
		}
		h.addRange(r)
		end, unsure, dead = e.End(), false, dead+r.Dead
	}
	if unsure {
		h.addRange(catalog.Range{From: end, To: v.LogEnd, Unsure: true})
	}
	if h.byQueue == nil {
		h.byQueue = map[backend.Queue]int64{}
	}
	h.byQueue[v.Name()] += dead
}

func (h *Hints) addRange(r catalog.Range) {
	if h.ranges = h.ranges.extended(r, nearby); len(h.ranges) > maxRanges {
		h.ranges = h.ranges.atMost(maxRanges / 2)
	}
}
