package segment

import (
	"bytes"
	"path/filepath"
	"slices"
	"sync/atomic"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Run is one long sequence of bytes, kept in a directory as files that are named for their first position.
// Reads may run concurrently with anything. The caller serialises the calls that change it.
type Run struct {
	Pool     *Pool
	Dir      string
	FileSize int64

	reservedFrom, reservedTo int64 // the positions known to have disk space
	lastPath                 atomic.Pointer[cachedPath]
}

// cachedPath is the last result of Path. The next is most often the same, and then costs no allocation.
type cachedPath struct {
	base int64
	path string
}

// Base returns the first position of the file that holds a position.
func (r *Run) Base(at int64) int64 { return at - at%r.FileSize }

// Path returns the file that holds a position.
func (r *Run) Path(at int64) string {
	f := r.lastPath.Load()
	if base := r.Base(at); f == nil || f.base != base {
		f = &cachedPath{base, r.Dir + string(filepath.Separator) + layout.FileName(base)}
		r.lastPath.Store(f)
	}
	return f.path
}

// eachFile calls do for the part of b that lies in each file.
func (r *Run) eachFile(b []byte, at int64, do func(path string, b []byte, at int64) error) error {
	for len(b) > 0 {
		n := min(int64(len(b)), r.FileSize-at%r.FileSize)
		if err := do(r.Path(at), b[:n], at%r.FileSize); err != nil {
			return err
		}
		b, at = b[n:], at+n
	}
	return nil
}

// ReadAt fills dst, with zeros where nothing is stored.
func (r *Run) ReadAt(dst []byte, at int64) error { return r.eachFile(dst, at, r.Pool.ReadAt) }

// Reserve creates the files and allocates the disk space for n bytes. It allocates ahead in proportion
// to what the file holds, so that a busy run seldom has to allocate and an idle one costs one block.
func (r *Run) Reserve(at, n int64) error {
	const block, maxAhead = 4 << 10, 32 << 20
	if at < r.reservedFrom || at > r.reservedTo {
		r.reservedFrom, r.reservedTo = at, at
	}
	for r.reservedTo < at+n {
		base := r.Base(r.reservedTo)
		if r.reservedTo == r.reservedFrom || r.reservedTo == base {
			if err := r.Pool.Create(r.Path(base), r.FileSize); err != nil {
				return err
			}
		}
		need := min(at+n-base, r.FileSize)
		want := min((need+min(need/4, maxAhead))/block*block+block, r.FileSize)
		end, err := r.Pool.Allocate(r.Path(base), r.reservedTo-base, need, want)
		if err != nil {
			return err
		}
		r.reservedTo = base + end
	}
	return nil
}

// WriteAt writes b. It reserves the range first, if that has not been done.
func (r *Run) WriteAt(b []byte, at int64) error {
	if err := r.Reserve(at, int64(len(b))); err != nil {
		return err
	}
	return r.eachFile(b, at, r.Pool.WriteAt)
}

// Bases lists the first positions of the files, in order.
func (r *Run) Bases() ([]int64, error) {
	entries, err := ReadDir(r.Pool.disk, r.Dir)
	var bases []int64
	for _, e := range entries {
		if base, ok := layout.ParseFileName(e.Name); ok && !e.IsDir {
			bases = append(bases, base)
		}
	}
	return bases, err
}

// Remove removes the file that starts at base.
func (r *Run) Remove(base int64) error {
	if base+r.FileSize > r.reservedFrom && base < r.reservedTo {
		r.reservedFrom, r.reservedTo = 0, 0
	}
	return r.Pool.Remove(filepath.Join(r.Dir, layout.FileName(base)))
}

// RemoveBefore removes, oldest first, the files that end at or before a position.
func (r *Run) RemoveBefore(at int64) error {
	bases, err := r.Bases()
	for _, base := range bases {
		if err != nil || base+r.FileSize > at {
			break
		}
		err = r.Remove(base)
	}
	return err
}

// WalkNonZero calls visit, in order, with the pieces of one file that are not all zeros, from a position on.
// Pieces have no zeros at either end. An error from visit ends the walk and is returned.
func (r *Run) WalkNonZero(from int64, visit func(b []byte, at int64) error) (visitErr error) {
	base := r.Base(from)
	err := r.Pool.With(r.Path(from), func(f vfs.File) error {
		var buf []byte
		for at := from - base; visitErr == nil; {
			start, end, err := f.NextData(at)
			if err != nil {
				return err
			}
			size := int(min(end-start, int64(len(zeros))))
			buf = slices.Grow(buf[:0], size)[:size]
			n, err := vfs.Unmapped(f).ReadAt(buf, start)
			if n == 0 {
				return err
			}
			if !bytes.Equal(buf[:n], zeros[:n]) {
				b := bytes.TrimLeft(buf[:n], "\x00")
				visitErr = visit(bytes.TrimRight(b, "\x00"), base+start+int64(n-len(b)))
			}
			at = start + int64(n)
		}
		return nil
	})
	if err != nil && !isAbsent(err) {
		return err
	}
	return visitErr
}

var zeros [256 << 10]byte

// Zero clears a file from a position to its end, leaving holes as they are.
func (r *Run) Zero(from int64) error {
	return r.WalkNonZero(from, func(b []byte, at int64) error { return r.eachFile(zeros[:len(b)], at, r.Pool.WriteAt) })
}
