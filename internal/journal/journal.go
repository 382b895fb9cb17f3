// Package journal keeps a small key-value table in memory, and a log of its changes in a file.
// A row is a key's current value, and compaction rewrites the file with only the rows.
//
// The file is text. Each change is a line of a CRC-32 and JSON, written twice, and zeros fill the space
// that is allocated ahead. A power cut keeps or loses each unsynced change on its own, so a caller that
// needs one change to precede another syncs between them.
//
// Every change moves the file's modification time or replaces the file, which lets another process follow
// it with Stat and Load. That time is coarse: a follower loads again while it is less than a second old.
package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/go-json-experiment/json"

	"mqfs/internal/vfs"
)

// Table maps keys of any bytes to values that JSON can hold: their strings must be UTF-8.
// It is safe for concurrent use. Values are not copied deeply, so treat their maps and slices as read-only.
type Table[V any] struct {
	disk    vfs.FS
	path    string
	damaged int

	syncMu sync.Mutex // held during a sync; taken before mu

	mu           sync.RWMutex
	rows         map[string]row[V]
	liveBytes    int64 // how much of the file holds current rows
	log          *logFile
	compactAfter int64 // the file length below which a failed compaction is not tried again,
	compactBelow int64 // unless the rows have shrunk to less than this
	err          error // why nothing more may be written
}

// Load reads a table without changing its file. It also returns what Damaged would.
func Load[V any](disk vfs.FS, path string) (values map[string]V, damaged int, err error) {
	data, err := vfs.ReadFile(disk, path)
	if err != nil {
		return nil, 0, err
	}
	found, err := parse[V](path, data)
	if err != nil {
		return nil, 0, err
	}
	return valuesOf(found.rows), found.damaged, nil
}

// Open opens or creates a table for its one writer. All that it finds is durable when it returns.
func Open[V any](disk vfs.FS, path string) (*Table[V], error) {
	data, err := vfs.ReadFile(disk, path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	found, err := parse[V](path, data)
	if err != nil {
		return nil, err
	}
	log, err := recoverLog(disk, path, data, found.end, found.last)
	if err != nil {
		return nil, err
	}
	t := &Table[V]{disk: disk, path: path, damaged: found.damaged, rows: found.rows, log: log}
	for _, r := range t.rows {
		t.liveBytes += r.size
	}
	// Rewriting restores lost copies, and closes gaps that would later look like damage.
	if !found.complete {
		t.compact()
	}
	if t.err != nil {
		return nil, t.Close()
	}
	return t, nil
}

// Damaged returns how many changes Open found unreadable in both copies. It counts those that
// a surviving line shows to have been synced, since the others look like the tail of a power cut.
func (t *Table[V]) Damaged() int { return t.damaged }

// Get returns a key's value.
func (t *Table[V]) Get(key string) (V, bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	r, ok := t.rows[key]
	return r.value, ok
}

// Len returns the number of keys.
func (t *Table[V]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.rows)
}

// All returns a snapshot in key order. The table may be changed during the iteration.
func (t *Table[V]) All() iter.Seq2[string, V] {
	t.mu.RLock()
	values := valuesOf(t.rows)
	t.mu.RUnlock()
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(values)) {
			if !yield(key, values[key]) {
				return
			}
		}
	}
}

func valuesOf[V any](rows map[string]row[V]) map[string]V {
	values := make(map[string]V, len(rows))
	for key, r := range rows {
		values[key] = r.value
	}
	return values
}

// Put sets a key's value. The change survives the process at once, and a power cut after Sync.
// On an error the table is as it was.
func (t *Table[V]) Put(key string, value V) error {
	text, err := json.Marshal(value, valueOptions)
	if err != nil {
		return fmt.Errorf("saving %q in %s: %w", key, t.path, err)
	}
	return t.write(key, row[V]{value: value, text: text})
}

// Delete removes a key, if it is there, as durably as Put sets one.
func (t *Table[V]) Delete(key string) error { return t.write(key, row[V]{}) }

// write records a row, or a deletion if the row has no text.
func (t *Table[V]) write(key string, r row[V]) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	old, exists := t.rows[key]
	if t.err != nil || r.text == nil && !exists {
		return t.err
	}
	if r.size, err = t.log.append(key, r.text); err != nil {
		return err
	}
	t.liveBytes -= old.size
	if r.text == nil {
		delete(t.rows, key)
	} else {
		t.rows[key] = r
		t.liveBytes += r.size
	}
	if dead := t.log.end - t.liveBytes; dead > max(t.liveBytes, minDeadBytes) && (t.log.end >= t.compactAfter || t.liveBytes < t.compactBelow) {
		t.compact()
	}
	return nil
}

// Sync makes all changes so far durable. Concurrent callers share one sync, and Put does not wait for it.
// After a failure the table takes no more changes until it is opened again.
func (t *Table[V]) Sync() error {
	t.mu.RLock()
	log, wanted, err := t.log, t.log.last, t.err
	done := log.synced >= wanted
	t.mu.RUnlock()
	if err != nil || done {
		return err
	}

	t.syncMu.Lock()
	defer t.syncMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && log.synced < wanted {
		last := log.last
		t.mu.Unlock()
		err := log.file.Sync()
		t.mu.Lock()
		switch {
		case log != t.log: // a compaction made it all durable meanwhile
		case err != nil:
			t.fail(err)
		default:
			log.synced = last
		}
	}
	if log.synced >= wanted {
		return nil
	}
	return t.err
}

// fail makes the table refuse all further changes. The caller holds mu.
func (t *Table[V]) fail(cause error) {
	t.err = fmt.Errorf("%s takes no more changes; check the disk, then restart: %w", t.path, cause)
}

// Close syncs and closes the file. The values can still be read.
func (t *Table[V]) Close() error {
	t.syncMu.Lock()
	defer t.syncMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.err
	if err == nil && t.log.synced < t.log.last {
		if err = t.log.file.Sync(); err == nil {
			t.log.synced = t.log.last
		}
	}
	t.err = &fs.PathError{Op: "write", Path: t.path, Err: fs.ErrClosed}
	return errors.Join(err, t.log.file.Close())
}
