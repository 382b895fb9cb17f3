// Package logsync makes the log durable, with one sync for all who ask at the same time (group commit).
//
// After each sync it writes the synced mark, a file that says how far the log is on disk. Recovery takes a bad
// record before the mark for damage, and one after it for a torn write. The mark is never synced itself,
// so after a power cut it may say less than is true. It holds the offset and its CRC-32, twice.
package logsync

import (
	"encoding/binary"
	"hash/crc32"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const markSize = 12

// Syncer syncs one log. One caller leads a sync, and the next sync covers all who arrive meanwhile.
type Syncer struct {
	log   *commitlog.Log
	table *queuetable.Table
	guard *storedir.Guard
	times *backend.Histogram
	mark  vfs.File
	buf   [2 * markSize]byte // only the leader uses it

	mu      sync.Mutex
	synced  layout.LogOffset
	count   int64
	running chan struct{} // closed when the sync in progress ends; nil if there is none
}

// Open opens the synced mark. The time that each sync takes is added to times.
func Open(files *storedir.Files, table *queuetable.Table, guard *storedir.Guard, times *backend.Histogram) (*Syncer, error) {
	mark, err := guard.Spare.Open(files.Path(storedir.SyncedFile), vfs.Create)
	if err != nil {
		return nil, err
	}
	return &Syncer{log: files.Log, table: table, guard: guard, times: times, mark: mark}, nil
}

// Start syncs the log that recovery has found, and sets the mark to its end, even if that moves it back.
func (s *Syncer) Start() error {
	_, s.synced = s.table.Bounds()
	return s.syncTo(s.synced)
}

// Sync makes durable all that has been appended so far.
func (s *Syncer) Sync() error {
	_, want := s.table.Bounds()
	return s.reach(want)
}

// Force is Sync for bytes that were overwritten. It syncs even if nothing has been appended.
func (s *Syncer) Force() error { return s.reach(storedir.EndOfTime) }

func (s *Syncer) reach(want layout.LogOffset) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.synced < want && s.running != nil {
		running := s.running
		s.mu.Unlock()
		<-running
		s.mu.Lock()
	}
	if s.synced >= want {
		return nil
	}
	s.running = make(chan struct{})
	s.mu.Unlock()

	_, end := s.table.Bounds()
	err := s.syncTo(end)

	s.mu.Lock()
	if err == nil {
		s.synced = end
		s.count++
	}
	close(s.running)
	s.running = nil
	return err
}

func (s *Syncer) syncTo(end layout.LogOffset) error {
	if err := s.guard.Failure(); err != nil {
		return err // the kernel drops the pages of a failed sync, so a second try would succeed without writing them
	}
	began := time.Now()
	if err := s.log.Sync(); err != nil {
		return s.guard.FailUnlessShortage(err)
	}
	s.times.Add(time.Since(began))
	b := binary.BigEndian.AppendUint64(s.buf[:0], uint64(end))
	b = binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
	if _, err := s.mark.WriteAt(append(b, b...), 0); vfs.IgnoreShortage(err) != nil { // the mark may lag
		return s.guard.Fail(err)
	}
	return nil
}

// Progress returns how far the log is synced, and how many syncs that took.
func (s *Syncer) Progress() (synced layout.LogOffset, count int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced, s.count
}

// Close closes the mark.
func (s *Syncer) Close() error { return s.mark.Close() }

// ReadMark returns the synced mark, or 0 if it is missing or damaged.
func ReadMark(dir *storedir.Dir) (layout.LogOffset, error) {
	b, err := vfs.ReadFile(dir.FS, dir.Path(storedir.SyncedFile))
	for ; len(b) >= markSize; b = b[markSize:] {
		if binary.BigEndian.Uint32(b[8:]) == crc32.ChecksumIEEE(b[:8]) {
			return layout.LogOffset(binary.BigEndian.Uint64(b)), nil
		}
	}
	return 0, storedir.IgnoreMissing(err)
}
