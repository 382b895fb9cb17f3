// Package runs keeps sorted entries in files that never change, called runs, and merges them as they pile up.
//
// It is the disk half of a log-structured merge tree. Its user has the newest entries in memory, and saves the list of runs.
package runs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"

	"mqfs/internal/vfs"
)

const (
	blockSize = 4096
	entrySize = 24
	sumSize   = 4
	// perBlock entries are followed by zeros, and at the block's end by a checksum.
	perBlock = (blockSize - sumSize) / entrySize
)

// ErrDamaged means that a run is missing, or is not what was written.
var ErrDamaged = errors.New("is missing or damaged")

// A Key orders entries.
type Key struct {
	High int64 `json:"high"`
	Low  int64 `json:"low"`
}

// Compare is cmp.Compare for keys.
func (k Key) Compare(other Key) int {
	if k.High != other.High {
		return cmp.Compare(k.High, other.High)
	}
	return cmp.Compare(k.Low, other.Low)
}

// An Entry is a key and its value.
type Entry struct {
	Key
	Value int64
}

// ByKey sorts entries.
func ByKey(a, b Entry) int { return a.Compare(b.Key) }

// Info describes a run, for its user to save.
type Info struct {
	File    int64 `json:"file"`
	Entries int64 `json:"entries"`
	Largest int64 `json:"largest,omitzero"` // of the values
}

// A Run is an open file. It may be read concurrently.
type Run struct {
	Info
	path string
	file vfs.File
}

func (r *Run) blocks() int64 { return (r.Entries + perBlock - 1) / perBlock }

// sumOf includes the block's place, so that a stray block does not pass.
func sumOf(block []byte, file, number int64) uint32 {
	return crc32.Update(uint32(file<<20+number), crc32.IEEETable, block[:blockSize-sumSize])
}

// read fills a block, and returns how many entries it has.
func (r *Run) read(number int64, into *block) (int, error) {
	if _, err := r.file.ReadAt(into[:], number*blockSize); err != nil {
		return 0, fmt.Errorf("%s %w: %w", r.path, ErrDamaged, err)
	}
	if binary.BigEndian.Uint32(into[blockSize-sumSize:]) != sumOf(into[:], r.File, number) {
		return 0, fmt.Errorf("%s %w at byte %d", r.path, ErrDamaged, number*blockSize)
	}
	return int(min(r.Entries-number*perBlock, perBlock)), nil
}

type block [blockSize]byte

func (b *block) at(i int) Entry {
	raw := b[i*entrySize:]
	return Entry{Key{int64(binary.BigEndian.Uint64(raw)), int64(binary.BigEndian.Uint64(raw[8:]))}, int64(binary.BigEndian.Uint64(raw[16:]))}
}

// blocksPerWrite keeps a long run from being held in memory.
const blocksPerWrite = 64

// write fills an empty file, and counts the entries in info.
func write(f vfs.File, info *Info, entries iter.Seq[Entry]) error {
	var buffer []byte
	var written int64
	endBlock := func() {
		start := len(buffer) / blockSize * blockSize
		buffer = append(buffer, make([]byte, start+blockSize-sumSize-len(buffer))...)
		buffer = binary.BigEndian.AppendUint32(buffer, sumOf(buffer[start:], info.File, (written+int64(start))/blockSize))
	}
	flush := func() error {
		_, err := f.WriteAt(buffer, written)
		written, buffer = written+int64(len(buffer)), buffer[:0]
		return err
	}
	for e := range entries {
		for _, n := range [...]int64{e.High, e.Low, e.Value} {
			buffer = binary.BigEndian.AppendUint64(buffer, uint64(n))
		}
		info.Entries, info.Largest = info.Entries+1, max(info.Largest, e.Value)
		if info.Entries%perBlock == 0 {
			endBlock()
		}
		if len(buffer) == blocksPerWrite*blockSize {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	if info.Entries%perBlock != 0 {
		endBlock()
	}
	if err := flush(); err != nil {
		return err
	}
	return f.Sync()
}
