package keyindex

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"

	"mqfs/layout"
)

// PageSize is about the most offsets that Find returns.
const PageSize = 16 << 10

// Query asks for the offsets from From up to To that have one of Hashes.
type Query struct {
	Hashes   []int32 // sorted
	From, To layout.LogOffset
	// Scan stands in for damaged entries. It visits the records of a stretch of the log, in order,
	// that have one of Hashes, and reports whether visit asked for more.
	Scan func(from, to layout.LogOffset, visit func(layout.LogOffset) bool) (bool, error)
}

// Wants reports whether an entry answers the query.
func (q Query) Wants(hash int32, at layout.LogOffset) bool {
	_, wanted := slices.BinarySearch(q.Hashes, hash)
	return wanted && at >= q.From && at < q.To
}

// search is one lookup in one file.
type search struct {
	*chains
	Query
	File
	index *Index
}

// inFile runs a search. A file that has just been removed holds nothing.
func (x *Index) inFile(f File, q Query, run func(*search) error) error {
	if f.Header.Next <= 1 || f.Header.LastOffset < q.From || f.Header.FirstOffset >= q.To {
		return nil
	}
	err := x.withChains(f.Name, func(c *chains) error { return run(&search{c, q, f, x}) })
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return x.explainShort(f, err)
}

// explainShort names the file in which a read has run past the end.
func (x *Index) explainShort(f File, err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is cut short; restore it, or let a writable mount rebuild it", x.Path(f.Name))
	}
	return err
}

func (s *search) head(slot int32) (int32, error) {
	x := s.index
	x.mu.RLock()
	defer x.mu.RUnlock()
	if x.slots != nil && x.files[len(x.files)-1].Name == s.Name {
		return x.slots.get(slot), nil
	}
	return s.slot(slot)
}

// walk follows the chain of each hash, newest first, until visit returns false.
func (s *search) walk(visit func(layout.LogOffset) bool) (finished bool, err error) {
	for _, hash := range s.Hashes {
		slot := s.shape.Slot(hash)
		n, err := s.head(slot)
		for n != 0 && err == nil {
			var e layout.IndexEntry
			if e, err = s.entry(slot, n); err != nil || e.LogOffset < s.From {
				break
			}
			if e.Hash == hash && e.LogOffset < s.To && !visit(e.LogOffset) {
				return false, nil
			}
			n = e.Previous
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// sweep reads the entries in order, which needs no chain, until visit returns false.
// In place of damaged ones it scans the log between their sound neighbours.
func (s *search) sweep(visit func(layout.LogOffset) bool) (err error) {
	next := min(s.Header.Next, s.shape.Entries)
	n := 1 + int32(sort.Search(int(next-1), func(i int) bool {
		e, readErr := s.read(int32(i + 1))
		return readErr != nil || e.LogOffset >= s.From // a damaged one only makes the sweep start earlier
	}))
	last, more, damaged := s.Header.FirstOffset, true, false
	mend := func(upTo layout.LogOffset) {
		if damaged {
			more, err = s.Scan(last, min(upTo+1, s.To), visit)
		}
	}
	readErr := s.each(max(n-1, 1), next, func(_ int32, e layout.IndexEntry, sound bool) bool {
		if sound {
			if mend(e.LogOffset); more && s.Wants(e.Hash, e.LogOffset) {
				more = visit(e.LogOffset)
			}
			last = e.LogOffset
		}
		damaged = !sound
		return more && err == nil
	})
	if more && err == nil {
		mend(s.Header.LastOffset)
	}
	return errors.Join(readErr, err)
}

// Find returns, in order and each once, the first offsets that answer a query.
//
// Chains run newest first, so a page of a busy key would cost a walk over all later
// pages. Such a key is dense enough to be found by reading the entries in order.
func (x *Index) Find(q Query) ([]layout.LogOffset, error) {
	var found []layout.LogOffset
	for _, f := range x.Files() {
		earlier := len(found)
		collect := func(at layout.LogOffset) bool {
			found = append(found, at)
			return len(found)-earlier < PageSize
		}
		err := x.inFile(f, q, func(s *search) error {
			if finished, err := s.walk(collect); finished || err != nil && !errors.Is(err, ErrInconsistent) {
				return err
			}
			found = found[:earlier]
			return s.sweep(collect)
		})
		if err != nil {
			return nil, err
		}
		if len(found) >= PageSize {
			break
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// Any reports whether accept takes an offset that answers a query. It tries new ones first.
func (x *Index) Any(q Query, accept func(layout.LogOffset) bool) (found bool, err error) {
	visit := func(at layout.LogOffset) bool {
		found = accept(at)
		return !found
	}
	for _, f := range slices.Backward(x.Files()) {
		err = x.inFile(f, q, func(s *search) error {
			if _, err := s.walk(visit); !errors.Is(err, ErrInconsistent) {
				return err
			}
			return s.sweep(visit)
		})
		if found || err != nil {
			break
		}
	}
	return found, err
}

// Entries reads up to limit entries of a file, from number n on. It stops before a damaged one, with ErrInconsistent.
func (x *Index) Entries(f File, n int32, limit int) (entries []layout.IndexEntry, err error) {
	var damaged error
	err = x.withChains(f.Name, func(c *chains) error {
		to := int32(min(int(n)+limit, int(min(f.Header.Next, c.shape.Entries))))
		return c.each(n, to, func(_ int32, e layout.IndexEntry, sound bool) bool {
			if !sound {
				damaged = ErrInconsistent
				return false
			}
			entries = append(entries, e)
			return true
		})
	})
	return entries, errors.Join(x.explainShort(f, err), damaged)
}
