// Package consumequeue keeps RocketMQ's ConsumeQueue, the index from one queue's offsets to records in the log.
//
// A queue is an array of 20-byte entries, split into files of a fixed size. Entry n describes the
// message at queue offset n, so finding it takes no search. An entry that was never written is
// zeros, and counts as invalid. RocketMQ takes the first invalid entry for the end of the queue,
// so a first file that is used only from its middle is padded with fillers.
//
// Entries have no checksum, and can be rebuilt from the log. The caller writes a record before
// its entry, and syncs the pool to make entries durable. After a crash, any unsynced entry may
// be missing or may point past the log's end: the caller replays the log, and Cuts the rest.
package consumequeue

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"

	"mqfs/engine/internal/segment"
	"mqfs/layout"
)

// Queue is one queue's files. The caller keeps track of which entries count.
// Reads may run concurrently with anything. The caller serialises the calls that change it.
type Queue struct{ run segment.Run }

// New returns the queue in dir, which is created with the first entry.
func New(pool *segment.Pool, dir string, fileSize int64) *Queue {
	return &Queue{segment.Run{Pool: pool, Dir: dir, FileSize: fileSize}}
}

func position(offset layout.QueueOffset) int64 { return int64(offset) * layout.EntrySize }
func offsetAt(position int64) layout.QueueOffset {
	return layout.QueueOffset(position / layout.EntrySize)
}

// FileOf returns the range of offsets of the file that holds an entry.
func (q *Queue) FileOf(offset layout.QueueOffset) (from, to layout.QueueOffset) {
	base := q.run.Base(position(offset))
	return offsetAt(base), offsetAt(base + q.run.FileSize)
}

// Locate returns the file that holds an entry, and where in it.
func (q *Queue) Locate(offset layout.QueueOffset) (path string, at int64) {
	return q.run.Path(position(offset)), position(offset) % q.run.FileSize
}

// Read fills dst with encoded entries. Those that are not stored read as invalid.
func (q *Queue) Read(dst []byte, from layout.QueueOffset) error {
	return q.run.ReadAt(dst, position(from))
}

// Entry reads one entry.
func (q *Queue) Entry(offset layout.QueueOffset) (layout.Entry, error) {
	var b [layout.EntrySize]byte
	err := q.Read(b[:], offset)
	return layout.ParseEntry(b[:]), err
}

// Reserve creates the files and allocates the disk space for n entries.
func (q *Queue) Reserve(from layout.QueueOffset, n int) error {
	return q.run.Reserve(position(from), int64(n)*layout.EntrySize)
}

// Write stores encoded entries.
func (q *Queue) Write(entries []byte, from layout.QueueOffset) error {
	return q.run.WriteAt(entries, position(from))
}

// Change reads the entries in [from, to), and writes back those that change alters. It creates no file,
// and so it may run concurrently with Write and Reserve of later entries.
func (q *Queue) Change(from, to layout.QueueOffset, change func(layout.QueueOffset, layout.Entry) layout.Entry) error {
	const atOnce = 4096
	for from < to {
		_, end := q.FileOf(from)
		raw := make([]byte, position(min(to, end, from+atOnce)-from))
		path, at := q.Locate(from)
		if err := q.Read(raw, from); err != nil {
			return err
		}
		changed := false
		for b := range slices.Chunk(raw, layout.EntrySize) {
			old := layout.ParseEntry(b)
			if e := change(from, old); e != old {
				e.Append(b[:0])
				changed = true
			}
			from++
		}
		if changed {
			if err := q.run.Pool.WriteAt(path, raw, at); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		q.run.Pool.MarkDirty(path) // even if a killed writer has made the change already
	}
	return nil
}

// StartAt makes the queue begin with the file that holds an offset. It removes
// earlier files, and pads this one, since RocketMQ stops at an invalid entry.
func (q *Queue) StartAt(offset layout.QueueOffset) error {
	from, _ := q.FileOf(offset)
	entries := make([]byte, position(offset-from))
	if err := q.Read(entries, from); err != nil {
		return err
	}
	for b := entries; len(b) > 0; b = b[layout.EntrySize:] {
		if !layout.ParseEntry(b).Valid() {
			layout.Filler().Append(b[:0])
		}
	}
	if err := q.Write(entries, from); err != nil {
		return err
	}
	return q.run.RemoveBefore(position(from))
}

// RemoveBefore removes the files that hold only entries before an offset.
func (q *Queue) RemoveBefore(offset layout.QueueOffset) error {
	return q.run.RemoveBefore(position(offset))
}

// Truncate removes the entries from next on. The newest file goes first, so that a failure leaves no gap.
func (q *Queue) Truncate(next layout.QueueOffset) error {
	bases, err := q.run.Bases()
	for i := len(bases) - 1; i >= 0 && err == nil && bases[i]+q.run.FileSize > position(next); i-- {
		if bases[i] >= position(next) {
			err = q.run.Remove(bases[i])
		} else {
			err = q.run.Zero(position(next))
		}
	}
	return err
}

// Covers reports whether each offset in [from, to) has a file of the full size.
func (q *Queue) Covers(from, to layout.QueueOffset) bool {
	for at := q.run.Base(position(from)); at < position(to); at += q.run.FileSize {
		if info, err := q.run.Pool.FS().Stat(q.run.Path(at)); err != nil || info.Size != q.run.FileSize {
			return false
		}
	}
	return true
}

// File is one of a queue's files, with room for the offsets From up to To.
type File struct {
	Path     string
	From, To layout.QueueOffset
	Size     int64
}

// Files lists the files on disk, oldest first.
func (q *Queue) Files() ([]File, error) {
	bases, err := q.run.Bases()
	var files []File
	for _, base := range bases {
		f := File{Path: filepath.Join(q.run.Dir, layout.FileName(base)), From: offsetAt(base), To: offsetAt(base + q.run.FileSize)}
		info, err := q.run.Pool.FS().Stat(f.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // its writer has just removed it
		} else if err != nil {
			return nil, err
		}
		f.Size = info.Size
		files = append(files, f)
	}
	return files, err
}

// Lowest returns the first offset of the oldest file, or 0.
func (q *Queue) Lowest() (layout.QueueOffset, error) {
	bases, err := q.run.Bases()
	if len(bases) == 0 {
		return 0, err
	}
	return offsetAt(bases[0]), err
}

// Bounds returns the first offset of the oldest file, and the offset that follows the last valid entry.
func (q *Queue) Bounds() (lowest, next layout.QueueOffset, err error) {
	bases, err := q.run.Bases()
	if len(bases) == 0 || err != nil {
		return 0, 0, err
	}
	for i := len(bases) - 1; i >= 0; i-- {
		from, to := q.FileOf(offsetAt(bases[i]))
		if next, err = q.findEnd(from, to); next > from || err != nil {
			break
		}
	}
	return offsetAt(bases[0]), next, err
}

// findEnd returns the offset that follows a file's last valid entry. A bisection can stop
// at a gap that a crash has left, so findEnd looks a little further and goes on if entries follow.
func (q *Queue) findEnd(from, to layout.QueueOffset) (layout.QueueOffset, error) {
	const lookAhead = 512 // entries; more than two pages
	for {
		var err error
		from += layout.QueueOffset(sort.Search(int(to-from), func(i int) bool {
			e, readErr := q.Entry(from + layout.QueueOffset(i))
			if readErr != nil {
				err = readErr
			}
			return !e.Valid()
		}))
		ahead := make([]byte, position(min(to-from, lookAhead)))
		if err == nil {
			err = q.Read(ahead, from)
		}
		for len(ahead) > 0 && !layout.ParseEntry(ahead[len(ahead)-layout.EntrySize:]).Valid() {
			ahead = ahead[:len(ahead)-layout.EntrySize]
		}
		if len(ahead) == 0 || err != nil {
			return from, err
		}
		from += offsetAt(int64(len(ahead)))
	}
}
