package indextrim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"mqfs/engine/internal/freed"
	"mqfs/engine/internal/keyindex"
	"mqfs/layout"
)

// samples is how many entries stand for a file.
const samples = 64

// survey is what is known of one file. Its samples are read once, so a step that finds nothing to do reads nothing.
type survey struct {
	sampled int
	alive   []layout.LogOffset // the samples that are not dead

	live    int64 // the entries at the last count, or 0 if samples have died since
	damaged bool  // it has to stay, as a lookup needs the damaged entry to know that it must search the log
}

func (s *survey) mostlyDead() bool { return len(s.alive) <= s.sampled/2 }

// dropDead forgets the samples that have died.
func (s *survey) dropDead(dead func(layout.LogOffset) bool) {
	before := len(s.alive)
	if s.alive = slices.DeleteFunc(s.alive, dead); len(s.alive) < before {
		s.live = 0
	}
}

// updateSurveys drops those of files that have changed or gone, and tests the others' samples where the log has been freed.
func (t *Trimmer) updateSurveys(files []keyindex.File) {
	maps.DeleteFunc(t.surveys, func(f keyindex.File, _ *survey) bool {
		i, found := keyindex.FindFile(files, f.Name)
		return !found || files[i] != f
	})
	from, to := t.Files.Freed.TakeAdded()
	start, _ := t.Table.Bounds()
	dead := t.deadTest()
	for _, f := range files {
		if s := t.surveys[f]; s != nil {
			s.dropDead(func(at layout.LogOffset) bool { return (at < start || from <= at && at < to) && dead(at) })
		}
	}
}

// survey returns a file's survey, which it makes if need be.
func (t *Trimmer) survey(f keyindex.File) (*survey, error) {
	if s := t.surveys[f]; s != nil {
		return s, nil
	}
	s, entries := &survey{}, entriesOf(f)
	// One from each equal part, but at no fixed place in it, or a producer's rhythm could hide from them.
	random, parts := rand.New(rand.NewPCG(uint64(f.Header.FirstOffset), 0)), min(entries, samples)
	for part := range parts {
		from, to := entries*part/parts, entries*(part+1)/parts
		found, err := t.Files.Index.Entries(f, int32(1+from+random.Int64N(to-from)), 1)
		if err != nil && !errors.Is(err, keyindex.ErrInconsistent) {
			return nil, err
		}
		for _, e := range found {
			s.alive = append(s.alive, e.LogOffset)
		}
	}
	s.sampled, t.surveys[f] = len(s.alive), s
	s.dropDead(t.deadTest())
	return s, nil
}

// count reads a file to count its live entries.
func (t *Trimmer) count(ctx context.Context, f keyindex.File, s *survey) error {
	var live int64
	dead := t.deadTest()
	err := t.Files.Index.Each(ctx, f, func(_ int32, e layout.IndexEntry) error {
		if !dead(e.LogOffset) {
			live++
		}
		return nil
	})
	if s.damaged = errors.Is(err, keyindex.ErrInconsistent); s.damaged {
		return fmt.Errorf("%s is damaged, so it keeps its dead entries; mqfs repair rebuilds it", t.Files.Index.Path(f.Name))
	} else if err == nil {
		s.live = live
	}
	return err
}

// deadTest returns a test of whether an offset has no message any more. It is quick for offsets in order.
func (t *Trimmer) deadTest() func(layout.LogOffset) bool {
	start, _ := t.Table.Bounds()
	var asked layout.LogOffset
	var next freed.Stretch // the first from there on
	return func(at layout.LogOffset) bool {
		if at < start {
			return true
		}
		if at < asked || at >= next.To {
			asked, next = at, t.Files.Freed.Next(at)
		}
		return at >= next.From
	}
}
