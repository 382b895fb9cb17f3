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

// PageSize is the number of offsets after which Find stops. It may return up to twice as many.
const PageSize = 16 << 10

// Query asks for the offsets from From up to To that have one of Hashes.
type Query struct {
	Hashes   []int32 // sorted
	From, To layout.LogOffset
	// Scan is the fallback for damaged entries. It reads the log in [from, to), calls visit for each
	// record that answers the query until visit returns false, and reports whether it got to the end.
	Scan func(from, to layout.LogOffset, visit func(layout.LogOffset) bool) (bool, error)
}

// Wants reports whether an entry answers the query.
func (q Query) Wants(hash int32, at layout.LogOffset) bool {
	_, wanted := slices.BinarySearch(q.Hashes, hash)
	return wanted && at >= q.From && at < q.To
}

// explainShort turns an io.EOF into an error that names the file and the remedy.
func (x *Index) explainShort(f File, err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s is cut short; restore it, or let a writable mount rebuild it", x.Path(f.Name))
	}
	return err
}

// chainHead returns the number of a slot's newest entry. The newest file's slots on disk are behind those in memory.
func (x *Index) chainHead(r *reader, name string, slot int32) (int32, error) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	switch i, listed := FindFile(x.files, name); {
	case x.slots == nil:
	case !listed: // it may have been replaced before its slots were written
		return 0, fs.ErrNotExist
	case i == len(x.files)-1:
		return x.slots.get(slot), nil
	case x.rolled.name == name && x.rolled.slots != nil:
		return x.rolled.slots.get(slot), nil
	}
	return r.slot(slot)
}

// followChains visits a file's answers to a query, newest first for each hash, until visit returns false.
func (x *Index) followChains(r *reader, name string, q Query, visit func(layout.LogOffset) bool) (finished bool, err error) {
	for _, hash := range q.Hashes {
		slot := r.shape.Slot(hash)
		n, err := x.chainHead(r, name, slot)
		for n != 0 && err == nil {
			var e layout.IndexEntry
			if e, err = r.chainEntry(slot, n); err != nil || e.LogOffset < q.From {
				break
			}
			if e.Hash == hash && e.LogOffset < q.To && !visit(e.LogOffset) {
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

// scanEntries visits a file's answers to a query, oldest first, until visit returns false. It needs no chains.
// In place of damaged entries it scans the log between their sound neighbours, so it may visit an offset twice.
func (r *reader) scanEntries(h layout.IndexHeader, q Query, visit func(layout.LogOffset) bool) (err error) {
	next := min(h.Next, r.shape.Entries)
	skippable := int32(sort.Search(int(next-1), func(i int) bool {
		e, readErr := r.entry(int32(i + 1))
		return readErr != nil || e.LogOffset >= q.From // a damaged entry only makes the scan start earlier
	}))
	lastSound, more, afterDamage := h.FirstOffset, true, false
	scanLogTo := func(at layout.LogOffset) {
		if afterDamage {
			more, err = q.Scan(lastSound, min(at+1, q.To), visit)
		}
	}
	// Start one entry early, which gives lastSound in case the next is damaged.
	readErr := r.eachEntry(max(skippable, 1), next, func(_ int32, e layout.IndexEntry, sound bool) bool {
		if sound {
			if scanLogTo(e.LogOffset); more && q.Wants(e.Hash, e.LogOffset) {
				more = visit(e.LogOffset)
			}
			lastSound = e.LogOffset
		}
		afterDamage = !sound
		return more && err == nil
	})
	if more && err == nil {
		scanLogTo(h.LastOffset)
	}
	return errors.Join(readErr, err)
}

// Find returns, in order and each once, the first offsets that answer a query.
//
// Chains run newest first, so the first page of a frequent key would cost a walk over all its later pages.
// Once a file's chains have filled a page, Find reads its entries in order instead, as it does after damage.
func (x *Index) Find(q Query) (found []layout.LogOffset, err error) {
	err = x.lookUp(func(l *listing) (err error) {
		found, err = l.find(q)
		return err
	})
	return found, err
}

func (l *listing) find(q Query) (found []layout.LogOffset, _ error) {
	for _, f := range l.files {
		earlier := len(found)
		collect := func(at layout.LogOffset) bool {
			found = append(found, at)
			return len(found)-earlier < PageSize
		}
		err := l.search(f, q, func(r *reader) error {
			if finished, err := l.followChains(r, f.Name, q, collect); finished || err != nil && !errors.Is(err, ErrInconsistent) {
				return err
			}
			found = found[:earlier]
			return r.scanEntries(f.Header, q, collect)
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

// Any reports whether accept returns true for some offset that answers a query. It tries the newest file first.
func (x *Index) Any(q Query, accept func(layout.LogOffset) bool) (found bool, err error) {
	visit := func(at layout.LogOffset) bool {
		found = accept(at)
		return !found
	}
	err = x.lookUp(func(l *listing) error {
		for _, f := range slices.Backward(l.files) {
			err := l.search(f, q, func(r *reader) error {
				if _, err := x.followChains(r, f.Name, q, visit); !errors.Is(err, ErrInconsistent) {
					return err
				}
				return r.scanEntries(f.Header, q, visit)
			})
			if found || err != nil {
				return err
			}
		}
		return nil
	})
	return found, err
}

// Newest returns the log offsets in the newest n entries, in no order. It leaves out those that are damaged.
func (x *Index) Newest(n int) (found []layout.LogOffset, err error) {
	err = x.lookUp(func(l *listing) (err error) {
		found = found[:0]
		for i := len(l.files) - 1; i >= 0 && len(found) < n && err == nil; i-- {
			err = l.read(l.files[i], func(r *reader) error {
				next := min(l.files[i].Header.Next, r.shape.Entries)
				return r.eachEntry(int32(max(int(next)-(n-len(found)), 1)), next, func(_ int32, e layout.IndexEntry, sound bool) bool {
					if sound {
						found = append(found, e.LogOffset)
					}
					return true
				})
			})
		}
		return err
	})
	return found, err
}

// Entries reads up to limit entries of a file, from number n on. It stops before a damaged one, with ErrInconsistent.
func (x *Index) Entries(f File, n int32, limit int) (entries []layout.IndexEntry, err error) {
	var damaged error
	err = x.withReader(f.Name, func(r *reader) error {
		to := int32(min(int(n)+limit, int(min(f.Header.Next, r.shape.Entries))))
		return r.eachEntry(n, to, func(_ int32, e layout.IndexEntry, sound bool) bool {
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
