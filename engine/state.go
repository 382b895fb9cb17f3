package engine

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"mqfs/engine/internal/keyindex"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// state is a checkpoint: queues, marks and Index are durable for all the log before
// Position, and stood as listed. Without it the store is rebuilt, so it needs no backup.
type state struct {
	stateHeader
	index  []keyindex.File
	queues []queueState // those that have had a message
}

// The file is stateMagic, these structs in big-endian order, and the CRC-32 of it all.
const stateMagic = "mqfs state 1\n"

type stateHeader struct {
	Position    layout.LogOffset
	LastStored  int64
	IndexOn     bool
	IndexFiles  uint32
	QueueStates uint32
}

type indexState struct {
	Name   [17]byte
	Header layout.IndexHeader
}

type queueState struct {
	Key      queueKey
	Position position
}

type queueKey struct {
	Epoch Epoch
	ID    int32
}

func (q *queue) key() queueKey { return queueKey{q.topic.epoch, q.id} }

func (st *state) positions() map[queueKey]position {
	positions := make(map[queueKey]position, len(st.queues))
	for _, q := range st.queues {
		positions[q.Key] = q.Position
	}
	return positions
}

func (st *state) encode() []byte {
	files := make([]indexState, len(st.index))
	for i, f := range st.index {
		copy(files[i].Name[:], f.Name)
		files[i].Header = f.Header
	}
	st.IndexFiles, st.QueueStates = uint32(len(files)), uint32(len(st.queues))
	// Append fails only for types of no fixed size.
	b, _ := binary.Append([]byte(stateMagic), binary.BigEndian, st.stateHeader)
	b, _ = binary.Append(b, binary.BigEndian, files)
	b, _ = binary.Append(b, binary.BigEndian, st.queues)
	return binary.BigEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// decodeState returns nil unless b is a whole, sound state.
func decodeState(b []byte) *state {
	n := len(b) - crc32.Size
	if n < len(stateMagic) || !bytes.HasPrefix(b, []byte(stateMagic)) || binary.BigEndian.Uint32(b[n:]) != crc32.ChecksumIEEE(b[:n]) {
		return nil
	}
	var st state
	r := bytes.NewReader(b[len(stateMagic):n])
	if binary.Read(r, binary.BigEndian, &st.stateHeader) != nil ||
		r.Len() != int(st.IndexFiles)*binary.Size(indexState{})+int(st.QueueStates)*binary.Size(queueState{}) {
		return nil
	}
	files := make([]indexState, st.IndexFiles)
	st.queues = make([]queueState, st.QueueStates)
	if binary.Read(r, binary.BigEndian, files) != nil || binary.Read(r, binary.BigEndian, st.queues) != nil {
		return nil
	}
	for _, f := range files {
		st.index = append(st.index, keyindex.File{Name: string(f.Name[:]), Header: f.Header})
	}
	return &st
}

// readState returns nil if there is no sound state.
func (s *Store) readState() (*state, error) {
	b, err := vfs.ReadFile(s.disk, s.path(stateFile))
	return decodeState(b), ignoreMissing(err)
}
