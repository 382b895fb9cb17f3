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

	saved  []runs.Info // until load opens them
	runs   []filtered
	recent map[runs.Key]int64
}

func (s *keySet) load() error {
	if len(s.saved) == 0 {
		return nil
	}
	opened, err := s.dir.Open(s.saved)
	if err == nil {
		err = s.replace(0, opened)
	}
	if err == nil {
		s.saved = nil
	}
	return err
}

// replace puts runs in place of all but the first kept. If it fails, it closes them.
func (s *keySet) replace(kept int, with []*runs.Run) error {
	var added []filtered
	for i, r := range with {
		f, err := s.budget.filter(r)
		if err != nil {
			s.budget.close(added)
			runs.Close(with[i:])
			return err
		}
		added = append(added, f)
	}
	s.budget.close(s.runs[kept:])
	s.runs = append(s.runs[:kept], added...)
	return nil
}

func (s *keySet) clear() {
	s.budget.close(s.runs)
	s.saved, s.runs, s.recent = nil, nil, nil
}

func (s *keySet) plain() (all []*runs.Run) {
	for _, f := range s.runs {
		all = append(all, f.Run)
	}
	return all
}

func (s *keySet) infos() []runs.Info { return append(runs.Infos(s.plain()), s.saved...) }

// get returns forgotten for a key that it lacks.
func (s *keySet) get(k runs.Key) (int64, error) {
	if at, ok := s.recent[k]; ok {
		return at, nil
	}
	for _, r := range slices.Backward(s.runs) {
		if at, ok, err := r.find(k); ok || err != nil {
			return at, err
		}
	}
	return forgotten, nil
}

func (s *keySet) put(k runs.Key, at int64) {
	if s.recent == nil {
		s.recent = map[runs.Key]int64{}
	}
	s.recent[k] = at
}

// file moves the recent keys to a run, without those stored up to since. With whole, it rewrites every run.
func (s *keySet) file(since int64, whole bool) error {
	entries := make([]runs.Entry, 0, len(s.recent))
	for k, at := range s.recent {
		entries = append(entries, runs.Entry{Key: k, Value: at})
	}
	slices.SortFunc(entries, runs.ByKey)
	var kept int
	if !whole {
		kept = runs.Kept(s.plain(), len(entries))
	}
	var all runs.Cursors
	for _, r := range s.runs[kept:] {
		all = append(all, r.From(0))
	}
	written, err := s.dir.Write(append(all, runs.Over(entries)), func(e runs.Entry) bool {
		return e.Value > since || e.Value == forgotten && kept > 0 // an older run may still have the key
	})
	if err == nil {
		err = s.replace(kept, written)
	}
	if err == nil {
		clear(s.recent)
	}
	return err
}

// expire drops the oldest runs while they have only keys that were stored up to since, and reports whether there were any.
func (s *keySet) expire(since int64) bool {
	var n int
	for n < len(s.runs) && s.runs[n].Largest <= since {
		n++
	}
	s.budget.close(s.runs[:n])
	s.runs = slices.Delete(s.runs, 0, n)
	return n > 0
}
