package unique

import "mqfs/fusefs/internal/runs"

// A filing moves keys from memory to a run, while writers go on with a new table.
type filing struct {
	keys table
	kept int // how many of the runs it leaves alone
	done chan struct{}

	// These are set once it is done.
	written []filtered
	err     error
}

// startFiling moves the recent keys to a run, without those stored up to since. With whole, it rewrites every run.
// It calls prepare first, which has to make their messages durable.
func (s *keySet) startFiling(since int64, whole bool, prepare func() error) {
	f := &filing{keys: s.recent, done: make(chan struct{})}
	s.filing, s.recent, s.spare = f, s.spare, table{}
	if !whole {
		f.kept = runs.Kept(s.plain(), f.keys.count)
	}
	var older runs.Cursors
	for _, r := range s.runs[f.kept:] {
		older = append(older, r.From(0))
	}
	go func() {
		defer close(f.done)
		if f.err = prepare(); f.err != nil {
			return
		}
		written, err := s.dir.Write(append(older, runs.Over(f.keys.sorted())), func(e runs.Entry) bool {
			return e.Value > since || e.Value == forgotten && f.kept > 0 // an older run may still have the key
		})
		if f.err = err; err == nil {
			f.written, f.err = s.budget.filterAll(written)
		}
	}()
}

// finishFiling waits for the filing under way, if there is one. If that has failed, its keys are recent again.
func (s *keySet) finishFiling() error {
	f := s.filing
	if f == nil {
		return nil
	}
	<-f.done
	if s.filing = nil; f.err != nil {
		f.keys.add(s.recent.sorted())
		s.recent = f.keys
		return f.err
	}
	s.drop(s.runs[f.kept:])
	s.runs = append(s.runs[:f.kept], f.written...)
	f.keys.empty()
	s.spare = f.keys
	return nil
}
