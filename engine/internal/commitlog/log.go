package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"mqfs/engine/internal/segment"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// File is a segment as it was found on disk.
type File struct {
	Base layout.LogOffset
	Dir  string
	Size int64
}

// Path returns where the segment lies.
func (f File) Path() string { return filepath.Join(f.Dir, layout.FileName(int64(f.Base))) }

// List returns the segments in these directories, oldest first.
func List(disk vfs.FS, dirs []string) ([]File, error) {
	var files []File
	for _, dir := range dirs {
		entries, err := segment.ReadDir(disk, dir)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			base, ok := layout.ParseFileName(e.Name)
			if !ok || e.IsDir {
				continue
			}
			info, err := disk.Stat(filepath.Join(dir, e.Name))
			if errors.Is(err, fs.ErrNotExist) {
				continue // its writer has just removed it
			} else if err != nil {
				return nil, err
			}
			files = append(files, File{Base: layout.LogOffset(base), Dir: dir, Size: info.Size})
		}
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(a.Base, b.Base) })
	for i := 1; i < len(files); i++ {
		if files[i].Base == files[i-1].Base {
			return nil, fmt.Errorf("%s and %s are the same segment: keep one", files[i-1].Path(), files[i].Path())
		}
	}
	return files, nil
}

// Log is the CommitLog. Reads, Sync and Remove may run concurrently with
// anything. The caller serialises the other calls that change it.
type Log struct {
	// Framed means that DLedger writes the log, and puts a frame before each record. It is set before any read.
	Framed bool

	pool        *segment.Pool
	segmentSize layout.LogOffset
	runs        []*segment.Run // one for each directory; new segments go to the first

	mu       sync.RWMutex
	segments map[layout.LogOffset]*segment.Run // the run of each known segment, by its first offset
}

// Open returns the log that has these files, which lie in dirs, and segments of this size. It does no I/O.
func Open(pool *segment.Pool, dirs []string, size int64, files []File) *Log {
	l := &Log{pool: pool, segmentSize: layout.LogOffset(size)}
	for _, dir := range dirs {
		l.runs = append(l.runs, &segment.Run{Pool: pool, Dir: dir, FileSize: size})
	}
	l.SetFiles(files)
	return l
}

// SetSegmentSize corrects the segment size of a log that was opened empty, when the size was only a guess.
// A call that changes the size must not run concurrently with any other.
func (l *Log) SetSegmentSize(size int64) {
	if layout.LogOffset(size) != l.segmentSize {
		l.segmentSize = layout.LogOffset(size)
		for _, r := range l.runs {
			r.FileSize = size
		}
	}
}

// Has reports whether the segment that holds at is known to exist.
func (l *Log) Has(at layout.LogOffset) bool {
	_, known := l.runOf(at)
	return known
}

// SetFiles replaces the list of segments, for a log that another process writes.
func (l *Log) SetFiles(files []File) {
	segments := make(map[layout.LogOffset]*segment.Run, len(files))
	for _, f := range files {
		segments[f.Base] = l.runs[slices.IndexFunc(l.runs, func(r *segment.Run) bool { return r.Dir == f.Dir })]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = segments
}

// Segments returns the first offset of each segment, oldest first.
func (l *Log) Segments() []layout.LogOffset {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Sorted(maps.Keys(l.segments))
}

// Base returns the first offset of the segment that holds at.
func (l *Log) Base(at layout.LogOffset) layout.LogOffset { return at - at%l.segmentSize }

// SegmentEnd returns the offset that follows the segment that holds at.
func (l *Log) SegmentEnd(at layout.LogOffset) layout.LogOffset { return l.Base(at) + l.segmentSize }

// runOf returns the run whose directory holds the segment of an offset, or would get it.
func (l *Log) runOf(at layout.LogOffset) (r *segment.Run, known bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if r, known = l.segments[l.Base(at)]; !known {
		r = l.runs[0]
	}
	return r, known
}

// Path returns the segment that holds at.
func (l *Log) Path(at layout.LogOffset) string {
	r, _ := l.runOf(at)
	return r.Path(int64(at))
}

// ReadAt fills dst from one segment, with zeros where nothing is stored.
func (l *Log) ReadAt(dst []byte, at layout.LogOffset) error {
	return l.pool.ReadAt(l.Path(at), dst, int64(at%l.segmentSize))
}

// Probe is ReadAt for a place whose surroundings are not wanted.
func (l *Log) Probe(dst []byte, at layout.LogOffset) error {
	return l.pool.ReadUnmapped(l.Path(at), dst, int64(at%l.segmentSize))
}

// ReadEach is ReadAt for several pieces of the segment that starts at base, which it puts in dst back to back.
func (l *Log) ReadEach(dst []byte, base layout.LogOffset, pieces []vfs.Piece) error {
	if l.pool.With(l.Path(base), func(f vfs.File) error { return vfs.ReadAtEach(f, dst, pieces) }) == nil {
		return nil
	}
	for _, p := range pieces { // tell a short or missing segment from a failing disk
		if err := l.ReadAt(dst[:p.Size], base+layout.LogOffset(p.Offset)); err != nil {
			return err
		}
		dst = dst[p.Size:]
	}
	return nil
}

// Create makes sure that the segment that holds at exists. It allocates no disk space.
func (l *Log) Create(at layout.LogOffset) error {
	r, _ := l.runOf(at)
	if err := l.pool.Create(r.Path(int64(at)), r.FileSize); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments[l.Base(at)] = r
	return nil
}

// Reserve allocates disk space for n bytes and for the blank that may follow them, creating the segment if need be.
func (l *Log) Reserve(at layout.LogOffset, n int) error {
	r, known := l.runOf(at)
	if !known {
		if err := l.Create(at); err != nil {
			return err
		}
	}
	return r.Reserve(int64(at), min(int64(n)+layout.PrefixSize, int64(l.SegmentEnd(at)-at)))
}

// Write stores bytes in a segment that exists.
func (l *Log) Write(b []byte, at layout.LogOffset) error {
	return l.pool.WriteAt(l.Path(at), b, int64(at%l.segmentSize))
}

// WritePart is Write that also returns how much was written before an error.
func (l *Log) WritePart(b []byte, at layout.LogOffset) (int, error) {
	return l.pool.WritePart(l.Path(at), b, int64(at%l.segmentSize))
}

// Seal ends a segment at an offset, with a blank.
func (l *Log) Seal(at layout.LogOffset) error {
	return l.Write(layout.AppendBlank(nil, int32(l.SegmentEnd(at)-at)), at)
}

// Sync makes durable all that was written.
func (l *Log) Sync() error { return l.pool.Sync() }

// Remove removes a segment that will not be written again.
func (l *Log) Remove(base layout.LogOffset) error {
	if err := l.pool.Remove(l.Path(base)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.segments, base)
	return nil
}
