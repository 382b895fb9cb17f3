// Package dledger finds the log of a broker that replicates with DLedger, and says how much of it is committed.
//
// DLedger keeps its segments in dledger-<id>/data/, with a frame before each record. A store that was upgraded in
// place has its older segments in commitlog/. A record that is not committed may yet be replaced, so it must not show.
package dledger

import (
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"github.com/magiconair/properties"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// nodes lists DLedger's directories in a store.
func nodes(dir *storedir.Dir) (names []string) {
	entries, _ := segment.ReadDir(dir.FS, dir.Root) // whoever identifies the store has better words for an error
	for _, e := range entries {
		if e.IsDir && strings.HasPrefix(e.Name, "dledger-") {
			names = append(names, e.Name)
		}
	}
	return names
}

// Upgraded returns an error if a store has got DLedger since it was opened, as its log now goes on in another directory.
func Upgraded(dir *storedir.Dir) error {
	if dir.Ledger != "" || len(nodes(dir)) == 0 {
		return nil
	}
	return errors.New("the broker has been upgraded to DLedger; run mqfs reload to see its newer messages")
}

// Find looks for DLedger's directory in a store. If there is one, it sets dir.Ledger and adds its segments to the log.
func Find(dir *storedir.Dir) error {
	found := nodes(dir)
	dataOf := func(name string) string { return dir.Path(name, "data") }
	if i := slices.IndexFunc(found, func(name string) bool { return slices.Contains(dir.LogDirs, dataOf(name)) }); i >= 0 {
		dir.Ledger = found[i]
	} else if len(found) > 1 {
		return backend.Errorf(backend.ErrNotStore, "%s has the logs of several DLedger nodes (%s); give --config a broker.conf whose storePathCommitLog names the data/ of one",
			dir.Root, strings.Join(found, ", "))
	} else if len(found) == 1 {
		dir.Ledger, dir.LogDirs = found[0], slices.Insert(dir.LogDirs, 0, dataOf(found[0]))
	}
	return nil
}

// Commits knows which records are committed. It is not safe for concurrent use.
type Commits struct {
	files *storedir.Files
	index int64 // of the newest entry that is known to be committed
}

// NewCommits returns the commits of a store.
func NewCommits(files *storedir.Files) *Commits { return &Commits{files: files, index: -1} }

// Has reports whether the record in the entry with an index is committed.
// DLedger saves its checkpoint only every few seconds, but a broker queues nothing uncommitted, so its queues may know sooner.
func (c *Commits) Has(index int64, r layout.Record) bool {
	if index > c.index && c.queued(r) {
		c.index = index
	}
	if index > c.index {
		c.index = max(c.index, c.saved())
	}
	return index <= c.index
}

func (c *Commits) queued(r layout.Record) bool {
	topic, offset := string(r.Topic()), r.QueueOffset()
	if !queuetable.ValidName(topic) || offset < 0 || offset > queuetable.MaxOffset {
		return false
	}
	e, _ := c.files.Entries(topic, r.QueueID()).Entry(offset) // one that cannot be read proves nothing
	return e.Valid() && e.LogOffset == r.LogOffset() && e.Size == r.Size()
}

// saved returns the committed index in the checkpoint. A copy that has none is taken whole.
func (c *Commits) saved() int64 {
	name := filepath.Join(c.files.Ledger, "checkpoint")
	for _, path := range []string{c.files.Path(name), c.files.Path(name + ".bak")} {
		text, _ := vfs.ReadFile(c.files.FS, path) // it is missing for a moment whenever it is replaced
		if p, err := properties.Load(text, properties.UTF8); err == nil && p.Len() > 0 {
			return p.GetInt64("committedIndex", -1)
		}
	}
	if running, _ := c.files.InUse(); running {
		return -1
	}
	c.files.Note("%s is missing or unreadable, so the newest messages may not have been committed; is the copy complete?", name)
	return math.MaxInt64
}
