package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Saved is a checkpoint: queues, marks and Index are durable for all the log before Position, and stood as listed.
// Without it the store is rebuilt from the log, so its file needs no backup.
type Saved struct {
	header
	Index  []keyindex.File
	queues []savedQueue // those that have had a message
	sizes  []savedSizes
}

// The file is magic, these structs in big-endian order, and the CRC-32 of it all.
const magic = "mqfs state 1\n"

type header struct {
	Position   layout.LogOffset
	LastStored int64
	IndexOn    bool
	IndexFiles uint32
	Queues     uint32
}

type savedIndexFile struct {
	Name   [17]byte
	Header layout.IndexHeader
}

type savedQueue struct {
	Epoch    backend.Epoch
	ID       int32
	Position queuetable.Position
}

var queueRowSize = binary.Size(savedQueue{})

func compareQueues(a, b savedQueue) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.ID, b.ID))
}

// PositionOf returns a queue's saved position. It is zero if the queue had had no message, or if s is nil.
func (s *Saved) PositionOf(q *queuetable.Queue) queuetable.Position {
	if s != nil {
		if i, found := slices.BinarySearchFunc(s.queues, savedQueue{Epoch: q.Topic.Epoch, ID: q.ID}, compareQueues); found {
			return s.queues[i].Position
		}
	}
	return queuetable.Position{}
}

func (s *Saved) encode() []byte {
	files := make([]savedIndexFile, len(s.Index))
	for i, f := range s.Index {
		copy(files[i].Name[:], f.Name)
		files[i].Header = f.Header
	}
	slices.SortFunc(s.queues, compareQueues)
	s.IndexFiles, s.Queues = uint32(len(files)), uint32(len(s.sizes)+len(s.queues))
	// Append fails only for types of no fixed size.
	b, _ := binary.Append([]byte(magic), binary.BigEndian, s.header)
	b, _ = binary.Append(b, binary.BigEndian, files)
	b, _ = binary.Append(appendSizes(b, s.sizes), binary.BigEndian, s.queues)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// Load reads a store's checkpoint. It returns nil if there is none that is sound.
func Load(dir *storedir.Dir) (*Saved, error) {
	b, err := vfs.ReadFile(dir.FS, dir.Path(storedir.StateFile))
	return decode(b), storedir.IgnoreMissing(err)
}

func decode(b []byte) *Saved {
	n := len(b) - crc32.Size
	if n < len(magic) || !bytes.HasPrefix(b, []byte(magic)) || binary.BigEndian.Uint32(b[n:]) != crc32.ChecksumIEEE(b[:n]) {
		return nil
	}
	var s Saved
	r := bytes.NewReader(b[len(magic):n])
	if binary.Read(r, binary.BigEndian, &s.header) != nil ||
		r.Len() != int(s.IndexFiles)*binary.Size(savedIndexFile{})+int(s.Queues)*queueRowSize {
		return nil
	}
	files := make([]savedIndexFile, s.IndexFiles)
	if binary.Read(r, binary.BigEndian, files) != nil {
		return nil
	}
	var rows []byte
	s.sizes, rows = cutSizes(b[n-r.Len() : n])
	s.queues = make([]savedQueue, len(rows)/queueRowSize)
	if _, err := binary.Decode(rows, binary.BigEndian, s.queues); err != nil {
		return nil
	}
	for _, f := range files {
		s.Index = append(s.Index, keyindex.File{Name: string(f.Name[:]), Header: f.Header})
	}
	return &s
}
