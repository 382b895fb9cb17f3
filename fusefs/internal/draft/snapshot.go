package draft

import "bytes"

// A Snapshot is a draft of an open file as plain data, from which a successor goes on with it.
type Snapshot struct {
	// ID is that of its row, or the one that it will have. Recover leaves that row alone.
	ID   string
	Size int64
	Data []byte // the bytes, unless they are in File
	File string
	// CRC covers the first Summed bytes.
	CRC    uint32
	Summed int64
}

// Snapshot describes the draft as it is now. Its file, if it has one, must stay until the next snapshot has been kept.
// mayBeSaved means that Save may come before that.
func (d *Draft) Snapshot(mayBeSaved bool) Snapshot {
	if mayBeSaved && d.id == "" && d.nextID == "" {
		d.nextID = d.storage.newID()
	}
	s := Snapshot{ID: d.id, Size: d.size, Data: bytes.Clone(d.memory), File: d.file, CRC: d.crc, Summed: d.summed}
	if s.ID == "" {
		s.ID = d.nextID
	}
	return s
}

// Resume is the inverse of Snapshot. The snapshot must be among Config.InUse.
func (s *Store) Resume(snap Snapshot) *Draft {
	d := &Draft{storage: s.storage, size: snap.Size, memory: bytes.Clone(snap.Data), file: snap.File, crc: snap.CRC, summed: snap.Summed}
	d.reserveAll()
	r, saved := s.journal.Get(snap.ID)
	if !saved {
		d.nextID = snap.ID
		return d
	}
	d.rowState = r.state(snap.ID, unsaved)
	if r.File == d.file && d.file != "" {
		d.frozen = r.Size
	} else if r.File != "" {
		d.superseded = []string{r.File}
	}
	if r.File == d.file && r.Size == d.size && bytes.Equal(r.Data, d.memory) {
		d.level = written
	}
	return d
}

// OnDisk reports whether the draft has a row or a file, which retiring it would take away.
func (d *Draft) OnDisk() bool { return d.HasRow() || d.file != "" }
