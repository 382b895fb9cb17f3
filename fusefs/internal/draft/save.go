package draft

import (
	"bytes"
	"fmt"

	"mqfs/backend"
	"mqfs/fusefs/internal/producer"
	"mqfs/layout"
)

// saveLevel says what a draft's present bytes would survive.
type saveLevel uint8

const (
	unsaved saveLevel = iota
	written           // the daemon's death
	durable           // a power cut
)

// rowState is what a draft knows of its row.
type rowState struct {
	// Location is set for a held or resting file, which a restart does not publish.
	Location *Location
	// Marker is the serial number of the marker that this file has used up, whose own row may outlive a crash.
	Marker uint64

	id     string // set once the journal may have a row
	nextID string // if set, the id that it will get
	level  saveLevel
	// from is the queue's next offset at the first save. The draft's message cannot come before it.
	queue backend.Queue
	from  layout.QueueOffset
	// follows means that lines of the same writer, all before from, were not yet synced.
	// The row may reach the disk without them, and then publishing it would leave a gap.
	follows bool
}

// HasRow reports whether the journal may have a version of the draft.
func (d *Draft) HasRow() bool { return d.id != "" }

// Saved reports whether the journal has the draft as it is now.
func (d *Draft) Saved() bool { return d.level != unsaved }

// Save records a draft as it is now, so that a restart finds it. It repeats no work. follows says that its
// writer's earlier lines are not yet synced. Unless it is to wait for the disk, it leaves syncing to Maintain.
func (s *Store) Save(d *Draft, to *producer.Destination, follows, wait bool) error {
	if d.level == durable || d.level == written && !wait {
		return nil
	}
	if err := s.save(d, to, follows, wait); err != nil {
		return fmt.Errorf("saving a draft: %w", err)
	}
	return nil
}

func (s *Store) save(d *Draft, to *producer.Destination, follows, wait bool) error {
	if _, failed := s.storage.failedSyncs.Load(d.file); failed {
		if err := d.moveToNewFile(d.size); err != nil {
			return err
		}
		d.level = unsaved
	}
	var files []string
	if d.file != "" {
		files = []string{d.file}
	}
	// A row that replaces another must not get to the disk before its bytes, or both versions are lost.
	// Nor must a held file's, or a restart would show it with holes.
	if wait || d.HasRow() || d.Location != nil {
		if err := s.storage.sync(files...); err != nil {
			return err
		}
		files = nil
	}
	if d.level == unsaved {
		if err := s.writeRow(d, to, follows); err != nil {
			return err
		}
		d.level = written
	}
	if !wait || len(d.superseded) > 0 {
		s.deferred.add(work{sync: true, unsynced: files, obsolete: d.superseded})
		d.superseded = nil
	}
	if wait {
		if err := s.journal.Sync(); err != nil {
			return err
		}
		d.level = durable
	}
	return nil
}

func (s *Store) writeRow(d *Draft, to *producer.Destination, follows bool) error {
	crc, err := d.checksum()
	if err != nil {
		return err
	}
	if !d.HasRow() {
		if err := s.Retarget(d, to); err != nil {
			return err
		}
		if d.id, d.nextID, d.follows = d.nextID, "", follows; d.id == "" {
			d.id = s.storage.newID()
		}
	}
	if d.file != "" {
		d.frozen = d.size
	}
	r := s.newRow(to)
	r.From, r.Follows, r.Location, r.Marker = d.from, d.follows, d.Location, d.Marker
	r.Size, r.CRC, r.Data, r.File = d.size, crc, bytes.Clone(d.memory), d.file
	return s.journal.Put(d.id, r)
}

// Retarget readies a draft to be saved for a new destination.
func (s *Store) Retarget(d *Draft, to *producer.Destination) error {
	info, err := s.config.Producer.QueueInfo(to)
	if err == nil {
		d.queue, d.from, d.level = to.Queue, info.Next, unsaved
	}
	return err
}

// SaveAttr changes the attributes and Since in a row that has a Location, without waiting for the disk.
func (s *Store) SaveAttr(d *Draft, attr Attr, since int64) error {
	r, _ := s.journal.Get(d.id)
	if d.Location == nil || r.Location == nil {
		return nil
	}
	d.Location, r.Location = d.Location.with(attr, since), r.Location.with(attr, since)
	return s.journal.Put(d.id, r)
}

// with returns a changed copy, since the journal shares a row's Location.
func (l Location) with(attr Attr, since int64) *Location {
	l.Attr, l.Since = attr, since
	return &l
}

// Unsave durably deletes a draft's row, and keeps its bytes.
func (s *Store) Unsave(d *Draft) error {
	if !d.HasRow() {
		return nil
	}
	if err := s.deleteRows(d.id); err != nil {
		return err
	}
	d.rowState, d.frozen = rowState{}, 0
	return nil
}

// Discard ends a draft that must never be published. If that fails, Maintain tries again.
func (s *Store) Discard(d *Draft) error {
	err := s.Unsave(d)
	s.Retire(d)
	return err
}

// Retire ends a draft. If it has a row, that stays until Maintain has synced the draft's message.
func (s *Store) Retire(d *Draft) {
	if !d.HasRow() {
		d.Free()
		return
	}
	d.CloseFile()
	s.deferred.add(work{retired: []*Draft{d}})
}

// Reset empties a draft that is not OnDisk, and keeps its memory.
func (d *Draft) Reset() { d.memory, d.size, d.crc, d.summed = d.memory[:0], 0, 0, 0 }

func folderKey(serial uint64) string { return fmt.Sprint("folder-", serial) }

// SaveFolder writes the row of a folder, given its path and its inbox's queue and epoch. SyncJournal makes it durable.
func (s *Store) SaveFolder(at *producer.Destination, l *Location) error {
	r := s.newRow(at)
	r.Location = l
	return s.journal.Put(folderKey(l.Serial), r)
}

// DeleteFolder durably deletes the row of a folder.
func (s *Store) DeleteFolder(serial uint64) error { return s.deleteRows(folderKey(serial)) }

// SyncJournal makes the rows that have been written durable.
func (s *Store) SyncJournal() error { return s.journal.Sync() }

// deleteRows waits for the disk.
func (s *Store) deleteRows(keys ...string) error {
	for _, key := range keys {
		if err := s.journal.Delete(key); err != nil {
			return err
		}
	}
	return s.journal.Sync()
}
