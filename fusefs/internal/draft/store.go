// Package draft keeps bytes that are not yet a message, and publishes them once in spite of crashes.
//
// A draft is an unfinished line, or a file in an inbox. Each close saves it as a row of a journal, under a
// unique id. The last close publishes it, with that id as its UNIQ_KEY. The draft is then retired: its row
// stays until the message is on disk, so after a crash the id tells whether it is still to be published.
// A draft that cannot be published yet is postponed, and one that never can be is set aside in a file.
//
// The row of a held or resting file also has its Location, and a restart puts it back there instead of publishing it.
package draft

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/fusefs/internal/producer"
	"mqfs/internal/journal"
	"mqfs/internal/vfs"
)

const journalName = "drafts.journal"

type Config struct {
	Producer *producer.Producer
	State    backend.State
	// Networked is that of the back end's Capabilities.
	Networked bool
	// MakeRoom, if set, is that of the back end's Capabilities.
	MakeRoom func() bool
	// Report is told of failures that no caller can receive.
	Report func(path string, err error)
	// InUse are the drafts of the files that stay open from the last process.
	InUse []Snapshot
	// Random, if set, is the source of ids. It must not fail.
	Random io.Reader
}

// Store saves and publishes drafts. Its methods may run concurrently, for different drafts.
type Store struct {
	config   Config
	journal  *journal.Table[row]
	storage  *storage
	deferred deferredWork

	lastOrder atomic.Int64 // of the rows
	closed    atomic.Bool

	publishingMu  sync.RWMutex // shared from sending a saved draft until it is retired
	maintenanceMu sync.Mutex   // held for one pass of Maintain; taken before deferred.mu
	undone        work         // what earlier passes have taken from deferred and could not do
}

// Open reads the journal. Recover must come before any other use of the store.
func Open(c Config) (*Store, error) {
	table, err := journal.Open[row](c.State.Spare, filepath.Join(c.State.Dir, journalName))
	if err != nil {
		return nil, fmt.Errorf("opening the saved drafts: %w", err)
	}
	return &Store{config: c, journal: table, storage: &storage{
		fs:      patientFS{c.State.FS, c.MakeRoom},
		dir:     filepath.Join(c.State.Dir, dirName),
		random:  cmp.Or(c.Random, rand.Reader),
		maxOpen: int64(vfs.DescriptorShare(8, maxOpenFiles)),
	}}, nil
}

func (s *Store) New() *Draft { return &Draft{storage: s.storage} }

// Memory returns how much of the memory budget the drafts use.
func (s *Store) Memory() int64 { return s.storage.memory.Load() }

// CheckOpen returns backend.ErrClosed once Close has begun.
func (s *Store) CheckOpen() error {
	if s.closed.Load() {
		return backend.ErrClosed
	}
	return nil
}

// Close does the deferred work and stops. Saved drafts that remain are published by the next Recover.
func (s *Store) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	s.maintenanceMu.Lock()
	defer s.maintenanceMu.Unlock()
	return errors.Join(s.maintain(s.config.Report), s.journal.Close())
}
