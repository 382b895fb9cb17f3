package unique

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"mqfs/fusefs/internal/runs"
)

// forgotten stands in place of a time for a key that has been erased.
const forgotten = 0

// digestOf stands for a key. It has 128 bits of SHA-256, so that nobody can find two keys with the same one.
func digestOf(key []byte) runs.Key {
	sum := sha256.Sum256(key)
	return runs.Key{High: int64(binary.BigEndian.Uint64(sum[:])), Low: int64(binary.BigEndian.Uint64(sum[8:]))}
}

// A keySet maps digests to when they were last stored, in milliseconds of steady time.
type keySet struct {
	dir    *runs.Dir
	budget *wordBudget

	// From the oldest keys to the newest.
	saved  []runs.Info // until load opens them
	runs   []filtered
	filing *filing // nil unless a run is being written
	recent table

	spare  table // the memory of the last filing
	listed int64 // no row has a run with a later number
}

func (s *keySet) load() error {
	if len(s.saved) == 0 {
		return nil
	}
	opened, err := s.dir.Open(s.saved)
	if err == nil {
		s.runs, err = s.budget.filterAll(opened)
	}
	if err == nil {
		s.saved = nil
	}
	return err
}

// drop closes runs. Those that a row may list are removed once it no longer does.
func (s *keySet) drop(all []filtered) {
	s.budget.close(all)
	for _, r := range all {
		if r.File > s.listed {
			s.dir.Remove([]runs.Info{r.Info})
		}
	}
}

func (s *keySet) clear() {
	_ = s.finishFiling() // its keys go too
	s.drop(s.runs)
	s.saved, s.runs, s.recent, s.spare = nil, nil, table{}, table{}
}

func (s *keySet) plain() (all []*runs.Run) {
	for _, f := range s.runs {
		all = append(all, f.Run)
	}
	return all
}

// list returns the runs, for a row.
func (s *keySet) list() []runs.Info {
	infos := append(runs.Infos(s.plain()), s.saved...)
	for _, info := range infos {
		s.listed = max(s.listed, info.File)
	}
	return infos
}

// get returns forgotten for a key that it lacks.
func (s *keySet) get(k runs.Key) (int64, error) {
	if at, ok := s.recent.get(k); ok {
		return at, nil
	}
	if s.filing != nil {
		if at, ok := s.filing.keys.get(k); ok {
			return at, nil
		}
	}
	for i := len(s.runs) - 1; i >= 0; i-- {
		if at, ok, err := s.runs[i].find(k); ok || err != nil {
			return at, err
		}
	}
	return forgotten, nil
}

// expire drops the oldest runs while they have only keys that were stored up to since, and reports whether there were any.
// No filing may be under way.
func (s *keySet) expire(since int64) bool {
	var n int
	for n < len(s.runs) && s.runs[n].Largest <= since {
		n++
	}
	s.drop(s.runs[:n])
	s.runs = slices.Delete(s.runs, 0, n)
	return n > 0
}
