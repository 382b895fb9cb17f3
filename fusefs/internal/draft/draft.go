package draft

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"

	"mqfs/fusefs/internal/producer"
	"mqfs/internal/vfs"
)

var (
	errDamaged = errors.New("its bytes are not those that were saved")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// checksumChunk is how much is read at a time to compute a checksum.
const checksumChunk = 256 << 10

// Draft is bytes that are not yet a message. They lie in memory while they are few,
// and otherwise in a file. It has one owner at a time, and no lock.
type Draft struct {
	storage *storage
	size    int64

	memory   []byte // the bytes, while there is no file
	reserved int64  // its share of the memory budget

	file       string   // its name in the storage; bytes past size mean nothing
	handle     vfs.File // nil while the file is closed
	frozen     int64    // the journal may refer to this much of the file, so that part never changes
	superseded []string // earlier files that the journal may still refer to

	crc    uint32 // of the first summed bytes
	summed int64

	rowState
}

func (d *Draft) Size() int64 { return d.size }

// WriteAt writes as to a file: a gap reads as zeros.
func (d *Draft) WriteAt(p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	defer d.limitDescriptors()
	end := off + int64(len(p))
	if off > d.size {
		if err := d.Truncate(off); err != nil {
			return err
		}
	}
	if err := d.prepare(off, max(end, d.size)); err != nil {
		return err
	}
	if d.file == "" {
		d.memory = d.memory[:max(end, d.size)]
		copy(d.memory[off:], p)
	} else if _, err := d.handle.WriteAt(p, off); err != nil {
		return err
	}
	d.size = max(end, d.size)
	if off == d.summed {
		d.crc, d.summed = crc32.Update(d.crc, castagnoli, p), end
	}
	return nil
}

// Truncate cuts the draft, or pads it with zeros.
func (d *Draft) Truncate(size int64) error {
	if size == d.size {
		return nil
	}
	defer d.limitDescriptors()
	kept := min(size, d.size)
	if err := d.prepare(kept, size); err != nil {
		return err
	}
	if d.file == "" {
		d.memory = d.memory[:size]
		clear(d.memory[kept:])
	} else {
		// Cutting first clears what a failed write may have left past the end.
		if err := d.handle.Truncate(kept); err != nil {
			return err
		}
		d.size = kept
		if err := d.handle.Truncate(size); err != nil {
			return err
		}
	}
	d.size = size
	return nil
}

// ReadAt reads as from a file. A file that lacks some of the bytes is an error, not the end.
func (d *Draft) ReadAt(p []byte, off int64) (n int, err error) {
	if off >= d.size {
		return 0, io.EOF
	}
	defer d.limitDescriptors()
	part := p[:min(int64(len(p)), d.size-off)]
	if d.file == "" {
		n = copy(part, d.memory[off:])
	} else if err = d.openFile(); err == nil {
		n, err = d.handle.ReadAt(part, off)
	}
	switch {
	case n == len(p):
		return n, nil
	case n == len(part):
		return n, io.EOF
	case errors.Is(err, io.EOF):
		return n, errDamaged
	}
	return n, err
}

// Clone returns an unsaved draft with the same bytes.
func (d *Draft) Clone() (*Draft, error) {
	clone := &Draft{storage: d.storage}
	buffer := make([]byte, min(d.size, checksumChunk))
	for clone.size < d.size {
		part := buffer[:min(d.size-clone.size, checksumChunk)]
		_, err := d.ReadAt(part, clone.size)
		if err == nil {
			err = clone.WriteAt(part, clone.size)
		}
		if err == nil && clone.summed == d.summed && clone.crc != d.crc { // or the copy would give damage a new checksum
			err = errDamaged
		}
		if err != nil {
			clone.Free()
			return nil, err
		}
	}
	return clone, nil
}

// Resembles reports whether two drafts have the same size and, as far as both know it, the same checksum.
func (d *Draft) Resembles(other *Draft) bool {
	return d.size == other.size && (d.summed != other.summed || d.crc == other.crc)
}

// prepare readies the draft to change from an offset on, and to have that size.
func (d *Draft) prepare(from, size int64) error {
	var err error
	switch {
	case d.file == "" && d.growMemory(size):
	case d.file == "" || from < d.frozen:
		err = d.moveToNewFile(min(size, d.size))
	default:
		err = d.openFile()
	}
	if err != nil {
		return err
	}
	d.level = unsaved
	if from < d.summed {
		d.crc, d.summed = 0, 0
	}
	return nil
}

func (d *Draft) growMemory(size int64) bool {
	if size <= int64(cap(d.memory)) {
		return true
	}
	if size > maxInMemory {
		return false
	}
	room := min(max(size, 2*int64(cap(d.memory))), maxInMemory)
	if size <= allowance {
		room = min(room, allowance)
	}
	share := max(room-allowance, 0)
	if !d.storage.reserve(share - d.reserved) {
		return false
	}
	d.reserved = share
	d.memory = append(make([]byte, 0, room), d.memory...)
	return true
}

// PrepareHeld readies a draft that has a Location to be saved with those attributes and that Since.
// It may stay for good, so all of its memory counts against the budget, or it moves to a file.
func (d *Draft) PrepareHeld(attr Attr, since int64) error {
	if d.Location == nil || d.Saved() {
		return nil
	}
	d.Location = d.Location.with(attr, since)
	if d.file != "" || d.size == 0 {
		return nil
	}
	if d.storage.memory.Load() <= heldBudget {
		d.reserveAll()
		return nil
	}
	defer d.limitDescriptors()
	return d.moveToNewFile(d.size)
}

// reserveAll counts all of the draft's memory against the budget, even if that is used up.
func (d *Draft) reserveAll() {
	d.storage.memory.Add(int64(cap(d.memory)) - d.reserved)
	d.reserved = int64(cap(d.memory))
}

// moveToNewFile carries on in a new file that starts with the first n bytes.
func (d *Draft) moveToNewFile(n int64) error {
	name := d.storage.newID()
	f, err := d.storage.create(name)
	if err != nil {
		return err
	}
	if d.file == "" {
		_, err = f.WriteAt(d.memory[:n], 0)
	} else {
		_, err = io.CopyN(io.NewOffsetWriter(f, 0), io.NewSectionReader(d, 0, n), n)
	}
	if err != nil {
		_ = f.Close()
		d.storage.remove(name)
		return err
	}
	if d.file != "" {
		d.superseded = append(d.superseded, d.file)
	}
	d.CloseFile()
	d.freeMemory()
	d.file, d.handle, d.frozen, d.size = name, f, 0, n
	d.storage.open.Add(1)
	return nil
}

// checksum returns the CRC of all the bytes. It reads only those that were not written in order.
func (d *Draft) checksum() (uint32, error) {
	buffer := make([]byte, min(d.size-d.summed, checksumChunk))
	for d.summed < d.size {
		part := buffer[:min(d.size-d.summed, checksumChunk)]
		if _, err := d.ReadAt(part, d.summed); err != nil {
			return 0, err
		}
		d.crc = crc32.Update(d.crc, castagnoli, part)
		d.summed += int64(len(part))
	}
	return d.crc, nil
}

// Load returns the draft followed by ending, in the batch's buffer. It checks the bytes against what was written.
func (d *Draft) Load(b *producer.Batch, ending []byte) ([]byte, error) {
	body := b.Buffer(d.size + int64(len(ending)))
	copy(body[d.size:], ending)
	switch _, err := d.ReadAt(body[:d.size], 0); {
	case d.size == 0:
	case errors.Is(err, errDamaged), errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%s is cut short or missing: %w", d.storage.path(d.file), errDamaged)
	case err != nil:
		return nil, err
	case crc32.Checksum(body[:d.summed], castagnoli) != d.crc:
		return nil, errDamaged
	}
	return body, nil
}

func (d *Draft) openFile() error {
	if d.handle != nil {
		return nil
	}
	f, err := d.storage.fs.Open(d.storage.path(d.file), vfs.Write)
	if err == nil {
		d.handle = f
		d.storage.open.Add(1)
	}
	return err
}

// CloseFile gives up the descriptor until it is needed again. Closing makes nothing durable, so its error is ignored.
func (d *Draft) CloseFile() {
	if d.handle != nil {
		_ = d.handle.Close()
		d.handle = nil
		d.storage.open.Add(-1)
	}
}

// limitDescriptors closes the file between calls while many drafts have theirs open.
func (d *Draft) limitDescriptors() {
	if d.handle != nil && d.storage.open.Load() > d.storage.maxOpen {
		d.CloseFile()
	}
}

func (d *Draft) freeMemory() {
	d.storage.memory.Add(-d.reserved)
	d.memory, d.reserved = nil, 0
}

// Free gives up the draft's memory and files. The journal must not have a row for it.
// A draft that is empty and has no file can still be used afterwards.
func (d *Draft) Free() {
	d.CloseFile()
	d.freeMemory()
	d.storage.remove(d.superseded...)
	if d.file != "" {
		d.storage.remove(d.file)
	}
}
