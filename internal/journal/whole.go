package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"mqfs/internal/vfs"
)

// Whole is a table that seldom changes, and of which no row may be lost unnoticed. Each change replaces the file with a
// compacted one, so damage cannot pass for the tail of a power cut. While there are no rows there is no file.
// It is safe for concurrent use.
type Whole[V any] struct {
	disk    vfs.FS
	path    string
	follows bool

	mu   sync.Mutex // held while the file is read or replaced
	last atomic.Pointer[Reading[V]]
}

// A Reading is a Whole table at one moment. It never changes.
type Reading[V any] struct {
	Rows map[string]V
	Err  error // why the file cannot be read; there are then no Rows

	file    vfs.Info
	settled bool // the file was too old to change again without a new time
}

// OpenWhole reads a table. One that follows is written by another process.
func OpenWhole[V any](disk vfs.FS, path string, follows bool) *Whole[V] {
	w := &Whole[V]{disk: disk, path: path, follows: follows}
	w.last.Store(w.load())
	return w
}

// Read returns the table as it is now. It looks at the file only if that is followed, or could not be read last time.
func (w *Whole[V]) Read() *Reading[V] {
	if last := w.last.Load(); w.isCurrent(last) {
		return last
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last.Store(w.load())
	return w.last.Load()
}

func (w *Whole[V]) isCurrent(r *Reading[V]) bool {
	if r.Err != nil || !w.follows {
		return r.Err == nil
	}
	file, err := w.disk.Stat(w.path)
	return (err == nil || errors.Is(err, fs.ErrNotExist)) && r.settled && file == r.file
}

func (w *Whole[V]) load() *Reading[V] {
	file, err := w.disk.Stat(w.path)
	if errors.Is(err, fs.ErrNotExist) {
		return &Reading[V]{settled: true}
	} else if err != nil {
		return &Reading[V]{Err: err}
	}
	settled := time.Since(file.ModTime).Abs() > time.Second
	rows, damaged, err := Load[V](w.disk, w.path)
	if err == nil && (damaged > 0 || len(rows) == 0) {
		err = fmt.Errorf("%s is damaged", w.path)
	}
	if err != nil {
		return &Reading[V]{Err: err}
	}
	return &Reading[V]{Rows: rows, file: file, settled: settled}
}

// Replace durably makes these the rows, which the caller must not change afterwards.
// After an error the table has the old ones or the new.
func (w *Whole[V]) Replace(rows map[string]V) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.save(rows); err != nil {
		w.last.Store(w.load())
		return err
	}
	w.last.Store(&Reading[V]{Rows: rows})
	return nil
}

func (w *Whole[V]) save(rows map[string]V) error {
	if len(rows) == 0 {
		if err := w.disk.Remove(w.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return w.disk.SyncDir(filepath.Dir(w.path))
	}
	var data []byte
	for i, key := range slices.Sorted(maps.Keys(rows)) {
		text, err := json.Marshal(rows[key], valueOptions)
		if err == nil {
			data, err = newChange(uint64(i+1), uint64(len(rows)), key, text).appendTo(data)
		}
		if err != nil {
			return fmt.Errorf("saving %q in %s: %w", key, w.path, err)
		}
	}
	return vfs.ReplaceFile(w.disk, w.path, data)
}
