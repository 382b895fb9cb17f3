package journal

import (
	"maps"
	"slices"

	"mqfs/internal/vfs"
)

// minDeadBytes is how many bytes of superseded lines are never worth a rewrite.
const minDeadBytes = 1 << 20

// compact replaces the file with one that holds only the rows. The caller holds mu.
// An error that leaves the old file in place only postpones the compaction. After any other
// the table fails, because the file that it has open is no longer the one at its path.
func (t *Table[V]) compact() {
	t.compactAfter, t.compactBelow = t.log.end+max(t.liveBytes, minDeadBytes), t.liveBytes/2
	count := uint64(len(t.rows))
	data := make([]byte, 0, t.liveBytes)
	rows := make(map[string]row[V], count)
	for i, key := range slices.Sorted(maps.Keys(t.rows)) {
		r, start := t.rows[key], len(data)
		var err error
		if data, err = newChange(uint64(i+1), count, key, r.text).appendTo(data); err != nil {
			return
		}
		r.size = int64(len(data) - start)
		rows[key] = r
	}

	before, err := t.disk.Stat(t.path)
	if err != nil {
		return
	}
	file, err := vfs.ReplaceAndOpen(t.disk, t.path, data)
	if err != nil {
		if after, statErr := t.disk.Stat(t.path); statErr != nil || after.Inode != before.Inode {
			t.fail(err)
		}
		return
	}
	t.log.synced = t.log.last
	_ = t.log.file.Close() // nothing depends on it now
	// Open the new file again, or its errors would name the temporary path.
	if named, err := t.disk.Open(t.path, vfs.Write); err == nil {
		_ = file.Close()
		file = named
	}
	size := int64(len(data))
	t.log = &logFile{file: file, end: size, allocated: size, last: count, synced: count}
	t.rows, t.liveBytes, t.compactAfter = rows, size, 0
}

// Compact rewrites the file, so that it keeps no trace of what has been deleted. On a full disk it does nothing.
func (t *Table[V]) Compact() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil {
		t.compact()
	}
	return t.err
}
