package engine

import (
	"testing"

	"mqfs/layout"
)

func TestCheckpointsSpreadOutWithTheirCost(t *testing.T) {
	f := newFixture(t, func(s *Settings) { s.SegmentSize, s.IndexSlots, s.IndexEntries = 1<<20, 2<<20, 10_000 })
	spacingAfter := func(messages int) layout.LogOffset {
		f.put(Queue{Topic: "t"}, messages)
		must(t, f.Checkpoint())
		return f.w.checkpoint.spacing()
	}
	few, many, fewAgain := spacingAfter(1), spacingAfter(3000), spacingAfter(1)
	if many <= few || many > checkpointAhead || fewAgain != few {
		t.Errorf("the spacing is %d after one key, %d after many, and %d after one more", few, many, fewAgain)
	}
}
