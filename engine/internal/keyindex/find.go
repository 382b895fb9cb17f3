package keyindex

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// PageSize is about the most offsets that Find returns.
const PageSize = 16 << 10

// chains reads the entries of one open file.
type chains struct {
	file  vfs.File
	shape layout.IndexShape
	buf   [layout.IndexEntrySize]byte
}

func (c *chains) read(n int32) (layout.IndexEntry, error) {
	_, err := c.file.ReadAt(c.buf[:], c.shape.EntryAt(n))
	return layout.ParseIndexEntry(c.buf[:]), err
}

// entry reads entry n, which has to belong to the chain of a slot.
func (c *chains) entry(slot, n int32) (layout.IndexEntry, error) {
	if n < 1 || n >= c.shape.Entries {
		return layout.IndexEntry{}, ErrInconsistent
	}
	e, err := c.read(n)
	if err == nil && (c.shape.Slot(e.Hash) != slot || e.Previous < 0 || e.Previous >= n) {
		err = ErrInconsistent
	}
	return e, err
}

// search is one lookup in one file.
type search struct {
	chains
	index    *Index
	name     string
	next     int32
	hashes   []int32 // sorted
	from, to layout.LogOffset
}

// inFile runs a search. A file that has just been removed holds nothing.
func (x *Index) inFile(f File, hashes []int32, from, to layout.LogOffset, run func(*search) error) error {
	err := x.pool.With(x.Path(f.Name), func(file vfs.File) error {
		shape := x.Shape()
		return run(&search{chains{file: file, shape: shape}, x, f.Name, min(f.Header.Next, shape.Entries), hashes, from, to})
	})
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
	if x.slots != nil && x.files[len(x.files)-1].Name == s.name {
		return x.slots.get(slot), nil
	}
	_, err := s.file.ReadAt(s.buf[:layout.IndexSlotSize], s.shape.SlotAt(slot))
	return slotValue(s.buf[:], 0), err
}

// walk follows the chain of each hash, newest first, until visit returns false.
func (s *search) walk(visit func(layout.LogOffset) bool) (finished bool, err error) {
	for _, hash := range s.hashes {
		slot := s.shape.Slot(hash)
		n, err := s.head(slot)
		for n != 0 && err == nil {
			var e layout.IndexEntry
			if e, err = s.entry(slot, n); err != nil || e.LogOffset < s.from {
				break
			}
			if e.Hash == hash && e.LogOffset < s.to && !visit(e.LogOffset) {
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
func (s *search) sweep(visit func(layout.LogOffset) bool) (err error) {
	n := 1 + int32(sort.Search(int(s.next-1), func(i int) bool {
		e, readErr := s.read(int32(i + 1))
		err = errors.Join(err, readErr)
		return e.LogOffset >= s.from
	}))
	buf := make([]byte, 4096*layout.IndexEntrySize)
	for n < s.next && err == nil {
		b := buf[:min(len(buf), int(s.next-n)*layout.IndexEntrySize)]
		_, err = s.file.ReadAt(b, s.shape.EntryAt(n))
		for ; len(b) > 0 && err == nil; b, n = b[layout.IndexEntrySize:], n+1 {
			e := layout.ParseIndexEntry(b)
			if _, wanted := slices.BinarySearch(s.hashes, e.Hash); wanted && e.LogOffset >= s.from && e.LogOffset < s.to && !visit(e.LogOffset) {
				return nil
			}
		}
	}
	return err
}

// Find returns, in order and each once, the first offsets from from up to to that have one of the sorted hashes.
//
// Chains run newest first, so a page of a busy key would cost a walk over all later
// pages. Such a key is dense enough to be found by reading the entries in order.
func (x *Index) Find(hashes []int32, from, to layout.LogOffset) ([]layout.LogOffset, error) {
	var found []layout.LogOffset
	for _, f := range x.Files() {
		if f.Header.Next <= 1 || f.Header.LastOffset < from {
			continue
		}
		earlier := len(found)
		collect := func(at layout.LogOffset) bool {
			found = append(found, at)
			return len(found)-earlier < PageSize
		}
		err := x.inFile(f, hashes, from, to, func(s *search) error {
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

// Any reports whether accept takes an offset from from up to to that has one of the sorted hashes. It tries new ones first.
func (x *Index) Any(hashes []int32, from, to layout.LogOffset, accept func(layout.LogOffset) bool) (found bool, err error) {
	visit := func(at layout.LogOffset) bool {
		found = accept(at)
		return !found
	}
	for _, f := range slices.Backward(x.Files()) {
		if f.Header.Next <= 1 || f.Header.LastOffset < from {
			continue
		}
		err = x.inFile(f, hashes, from, to, func(s *search) error {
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

// Entries reads up to limit entries of a file, from number n on.
func (x *Index) Entries(f File, n int32, limit int) ([]layout.IndexEntry, error) {
	shape := x.Shape()
	entries := make([]layout.IndexEntry, max(min(limit, int(min(f.Header.Next, shape.Entries)-n)), 0))
	raw := make([]byte, len(entries)*layout.IndexEntrySize)
	err := x.pool.With(x.Path(f.Name), func(file vfs.File) error {
		_, err := file.ReadAt(raw, shape.EntryAt(n))
		return err
	})
	for i := range entries {
		entries[i] = layout.ParseIndexEntry(raw[i*layout.IndexEntrySize:])
	}
	return entries, x.explainShort(f, err)
}
