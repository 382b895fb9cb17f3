package verify

import (
	"errors"
	"io/fs"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/internal/vfs"
)

// copyCheck is one run of NoteIncomplete.
type copyCheck struct {
	Store
	running  bool // a broker is writing, so the newest files may be half made
	deleted  queuetable.Deleted
	reported map[backend.Queue]bool
}

// NoteIncomplete notes the signs that a broker's store is an incomplete copy. A read-only start trusts the files that
// it finds, so what they lack would otherwise just not show. It lists the files, but reads only a fixed amount of the log.
func NoteIncomplete(s Store, keys reader.Keys) error {
	if !s.Inventory.BrokerWroteLast() {
		return nil // mqfs's own checkpoint says what there should be
	}
	running, err := s.Files.InUse()
	if err != nil {
		return err
	}
	if len(s.Inventory.Segments) == 0 {
		s.Files.Note("%s has no segments at the time of mounting; if it should, complete the copy, "+
			"or give --config a broker.conf with storePathCommitLog", s.Files.LogDirs[0])
		return nil
	}
	c := copyCheck{Store: s, running: running, reported: map[backend.Queue]bool{}}
	c.deleted = queuetable.Deleted{Tombstones: inventory.Tombstones(s.Inventory.Topics()), ListedUpTo: s.Inventory.ListedUpTo(false, 0)}
	consumed := c.checkConfig()
	for _, f := range s.Inventory.Segments {
		if err := c.checkReadable(f.Path()); err != nil {
			return err
		}
	}
	c.checkLogEnd()
	if err := c.checkIndex(keys); err != nil {
		return err
	}
	return c.checkQueues(consumed)
}

// checkConfig returns the groups' offsets, or nil.
func (c copyCheck) checkConfig() *brokerjson.Offsets {
	f, rocks := c.Files, c.Inventory.RocksMetadata()
	if c.Inventory.Listed == nil && !c.running && !rocks && f.Lacks(f.Path(storedir.TopicsFile)) {
		f.Note("%s is missing, so only the topics and queues with messages show; is the copy complete?", storedir.TopicsFile)
	}
	consumed, err := brokerjson.LoadAllOffsets(f.FS, f.Path(storedir.ConfigDir))
	switch {
	case err == nil:
		return consumed
	case errors.Is(err, fs.ErrNotExist):
		if c.stoppedBroker() && !rocks {
			f.Note("%s/%s is missing, so no consumer group shows; is the copy complete?", storedir.ConfigDir, brokerjson.OffsetsFile)
		}
	case !c.running || errors.Is(err, fs.ErrPermission):
		f.Note("the groups cannot be shown: %v", err)
	}
	return nil
}

// stoppedBroker reports whether the store should be exactly as a broker left it.
func (c copyCheck) stoppedBroker() bool { return !c.running && c.Inventory.BrokerOnly() }

// checkReadable refuses a file now that would fail some read later.
func (c copyCheck) checkReadable(path string) error {
	f, err := c.Files.FS.Open(path, vfs.Read)
	if err != nil {
		return storedir.IgnoreMissing(err)
	}
	return f.Close()
}

// checkLogEnd names the segment in which the log ends too early.
func (c copyCheck) checkLogEnd() {
	log, end := c.Files.Log, c.State.End
	name := c.Files.Relative(log.Path(end))
	switch {
	case c.running:
	case !log.Has(end): // a broker makes a segment before it closes the one before
		c.Files.Note("the segment %s is missing, so the log ends before it; is the copy complete?", name)
	case c.Inventory.NoteIfShort(log.Path(end)):
	case slices.ContainsFunc(c.State.SortedQueues(), func(q *queuetable.Queue) bool { return !q.Empty() && q.Last.End() > end }):
		c.Files.Note("the log ends at byte %d of %s, but the queues list later messages; the file is cut short or damaged", end-log.Base(end), name)
	}
}

// checkIndex notes Index files that are missing or short.
func (c copyCheck) checkIndex(keys reader.Keys) error {
	index := c.Files.Index
	if index == nil {
		return nil
	}
	if c.State.NoIndex == nil {
		files := index.Files()
		for i, f := range files {
			path, want := index.Path(f.Name), index.Shape().FileSize()
			if info, err := c.Files.FS.Stat(path); err == nil && info.Size < want && f.Header.Next > 1 {
				c.noteShort(path, info.Size, want)
			}
			if i < len(files)-1 && f.Header.Next > 1 && f.Header.LastOffset < c.State.Start && c.stoppedBroker() {
				c.noteEarlyStart()
			}
		}
	}
	err := keys.Check()
	if !errors.Is(err, backend.ErrNoIndex) {
		return err
	}
	if _, noted := errors.AsType[*keyindex.ShapeError](err); !noted {
		c.Files.Note("%v", err)
	}
	return nil
}

func (c copyCheck) noteShort(path string, size, want int64) {
	c.Files.Note("%s has %d bytes of %d; %s", c.Files.Relative(path), size, want, reader.RebuildRemedy)
}

func (c copyCheck) noteEarlyStart() {
	c.Files.Note("the segment %s is missing, though files that a broker would have deleted with it remain; is the copy complete?",
		c.Files.Relative(c.Files.Log.Path(c.State.Start-1)))
}
