// Package engine is a message store in Apache RocketMQ's on-disk format: one
// CommitLog, a ConsumeQueue for each queue, and a key Index.
//
// The log is the truth, and the only thing that an acknowledgement waits for.
// Queues and Index are made durable now and then by a checkpoint, and after a
// crash they are redone from there. What the log cannot say, such as which
// topics exist and what has been deleted, is in a catalog under mqfs/.
//
// The work is done by the parts in internal/. This package puts them together.
package engine

import (
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/offsets"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
)

// Store is an open store. It is safe for concurrent use.
// It implements backend.Backend and the interfaces of backend.Capabilities, which describe its methods in full.
type Store struct {
	files        *storedir.Files
	table        *queuetable.Table
	reader       *reader.Reader
	groups       *offsets.Groups
	role         role
	traffic      backend.Traffic
	capabilities backend.Capabilities
	background   background
	closing      sync.Once
}

var _ backend.Backend = (*Store)(nil)

// role is what differs between a store that this process writes (a *writer) and one that it only reads (a *readOnly).
type role interface {
	// writer returns the writer, or the ErrReadOnly that every change gets.
	writer() (*writer, error)
	refresh() error
	describe(*Status)
	start(*background)
	// close leaves the store durable, and releases it. The background work has stopped.
	close() error
}

// Capabilities says what a store offers a mount.
func (s *Store) Capabilities() *backend.Capabilities { return &s.capabilities }

// ReadOnly returns nil for a writable store, and otherwise the error that every change gets.
func (s *Store) ReadOnly() error {
	_, err := s.role.writer()
	return err
}

// Refresh is one step of a read-only store in following its writer.
func (s *Store) Refresh() error { return s.role.refresh() }

// StateDir returns the directory for state that RocketMQ's format has no place for.
// Writes through spare may use up a reserve when the disk is full, so they must be small.
func (s *Store) StateDir() (dir string, plain, spare backend.FS) {
	state := s.capabilities.State
	return state.Dir, state.FS, state.Spare
}

// Traffic counts the records appended and read, and times the syncs of the log.
func (s *Store) Traffic() *backend.Traffic { return &s.traffic }

// Status describes the store as a whole.
func (s *Store) Status() Status {
	status := Status{Dir: s.files.Root, Settings: s.files.Settings(), Segments: len(s.reader.Files().Segments()), Notes: s.files.Notes()}
	status.Disk = s.disk()
	s.role.describe(&status)
	s.table.Read(func(state *queuetable.State) {
		status.Topics, status.LogStart, status.LogEnd = len(state.Topics), state.Start, state.End
		for q := range state.Queues() {
			status.Queues++
			status.Messages += q.Info().Messages()
		}
	})
	return status
}

func (s *Store) disk() Disk {
	disk, _ := s.files.Usage() // zeros say that it is not known
	return disk
}

// Close makes everything durable and releases the store. If it fails, the next Open recovers.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		s.table.Close()
		s.background.stop()
		err = s.role.close()
	})
	return err
}
