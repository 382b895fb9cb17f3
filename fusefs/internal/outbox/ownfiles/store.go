// Package ownfiles keeps the folders and small files that consumers make in outboxes, such as locks.
//
// Each has a row in a journal, and a file's bytes are in a file of their own. Every change is written at once,
// so a successor needs no handover to find it.
package ownfiles

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/internal/journal"
)

// The limits: on one file, and on the folders and files of all outboxes.
const (
	MaxSize  = 64 << 10
	MaxItems = 100_000
)

// A Root names one outbox.
type Root struct {
	Group string        `json:"group"`
	Topic string        `json:"topic"`
	Epoch backend.Epoch `json:"epoch"`
}

// Attr is what chmod, chown and utimes set.
type Attr struct {
	Mode    uint32 `json:"mode"`
	UID     uint32 `json:"uid"`
	GID     uint32 `json:"gid"`
	Seconds int64  `json:"seconds"` // of the modification time
	Nanos   int64  `json:"nanos"`
}

func (a Attr) ModTime() time.Time { return time.Unix(a.Seconds, a.Nanos) }

func (a *Attr) SetModTime(t time.Time) { a.Seconds, a.Nanos = t.Unix(), int64(t.Nanosecond()) }

// Info describes a file or folder at one moment.
type Info struct {
	ID      uint64 // lasts through renames and restarts
	Name    string
	Folder  bool
	Removed bool // it is still open
	Size    int64
	Attr
}

// row is an item in the journal, under its id.
type row struct {
	Root
	Parent uint64 `json:"parent,omitempty"` // 0 is the outbox itself
	Name   []byte `json:"name"`
	Folder bool   `json:"folder,omitempty"`
	Attr
	// Order tells which of two has a name, if a crash has left both.
	Order uint64 `json:"order"`
	// Removed means that it has no name, and stays until its last close.
	Removed bool `json:"removed,omitempty"`
}

// An item is a file, a folder, or the top of an outbox. Store.mu guards it.
type item struct {
	row
	id       uint64
	parent   *item
	children map[string]*item

	size    int64
	hasData bool // the file of its bytes exists
	opens   int
	// changes counts a file's making and its writes, and synced those that are durable.
	changes, synced int
}

func (it *item) unsynced() bool { return it.synced < it.changes && !it.Removed }

func (it *item) info() Info {
	return Info{it.id, string(it.Name), it.Folder, it.Removed, it.size, it.Attr}
}

func key(id uint64) string { return strconv.FormatUint(id, 16) }

// Store has the folders and files of all outboxes. Its methods may run concurrently,
// but the caller must not change names in one outbox from two goroutines at once.
type Store struct {
	state backend.State
	async bool

	mu         sync.Mutex          // not held during a sync
	table      *journal.Table[row] // nil until there is something to keep
	roots      map[Root]*item
	items      map[uint64]*item
	order      uint64
	hasDataDir bool
}

// Open loads what a state directory has. Without one, the store stays empty and must not be changed.
// With async, a close does not wait for the disk. inUse has the files that the last process had open.
func Open(state *backend.State, async bool, inUse []uint64) (*Store, error) {
	s := &Store{async: async, roots: map[Root]*item{}, items: map[uint64]*item{}}
	if state == nil {
		return s, nil
	}
	s.state = backend.State{Dir: state.Dir, FS: state.FS, Spare: cmp.Or(state.Spare, state.FS)}
	if _, err := s.state.FS.Stat(s.journalPath()); errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err := s.openTable(); err != nil {
		return nil, err
	}
	if err := s.load(inUse); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) journalPath() string       { return filepath.Join(s.state.Dir, "outbox.journal") }
func (s *Store) dataDir() string           { return filepath.Join(s.state.Dir, "outbox") }
func (s *Store) dataPath(id uint64) string { return filepath.Join(s.dataDir(), key(id)) }

// openTable uses the reserve, so that a consumer can take its locks, and so make room, on a full disk.
func (s *Store) openTable() (err error) {
	if s.table == nil {
		s.table, err = journal.Open[row](s.state.Spare, s.journalPath())
	}
	return err
}

// load builds the trees, and deletes what a crash has left outside them.
func (s *Store) load(inUse []uint64) error {
	var all []*item
	for k, r := range s.table.All() {
		if id, err := strconv.ParseUint(k, 16, 64); err == nil {
			s.items[id], s.order = &item{row: r, id: id}, max(s.order, r.Order)
			all = append(all, s.items[id])
		}
	}
	slices.SortFunc(all, func(a, b *item) int { return cmp.Compare(a.Order, b.Order) })
	for _, it := range all {
		parent := s.items[it.Parent]
		if it.Parent == 0 {
			parent = s.root(it.Root)
		}
		if parent != nil && !it.Removed {
			it.link(parent)
		}
	}
	named := map[uint64]bool{}
	for _, root := range s.roots {
		for _, it := range root.subtree() {
			named[it.id] = true
		}
	}
	for _, it := range all {
		if it.Removed = !named[it.id]; it.Removed && !slices.Contains(inUse, it.id) {
			if err := s.discard(it); err != nil {
				return err
			}
		}
	}
	return s.findData()
}

func (s *Store) findData() error {
	files, err := s.state.FS.ReadDir(s.dataDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, f := range files {
		id, notOurs := strconv.ParseUint(f.Name, 16, 64)
		if it := s.items[id]; it != nil {
			info, statErr := s.state.FS.Stat(s.dataPath(id))
			it.size, it.hasData, err = info.Size, true, errors.Join(err, statErr)
		} else if notOurs == nil {
			err = errors.Join(err, s.state.FS.Remove(s.dataPath(id)))
		}
	}
	return err
}

// discard deletes an item that has no name. It needs mu.
func (s *Store) discard(it *item) error {
	if err := s.table.Delete(key(it.id)); err != nil {
		return err
	}
	delete(s.items, it.id)
	return nil
}

// change runs work under mu, and then makes the journal durable. Only then do the bytes of what work has discarded go.
func (s *Store) change(work func() (gone []*item, err error)) error {
	s.mu.Lock()
	gone, err := work()
	table := s.table
	s.mu.Unlock()
	if table == nil {
		return err
	}
	if err := cmp.Or(err, table.Sync()); err != nil {
		return err
	}
	for _, it := range gone {
		if it.hasData {
			_ = s.state.FS.Remove(s.dataPath(it.id)) // or the next start will
		}
	}
	return nil
}

// Scrub leaves no name in the journal that has been removed or changed. A consumer may make one from a message's key.
func (s *Store) Scrub() error {
	s.mu.Lock()
	table := s.table
	s.mu.Unlock()
	if table == nil {
		return nil
	}
	return table.Scrub()
}

// Close syncs the journal. No other call may be under way.
func (s *Store) Close() error {
	if s.table == nil {
		return nil
	}
	return s.table.Close()
}
