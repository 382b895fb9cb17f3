package checkpoint

import (
	"cmp"
	"encoding/binary"
	"slices"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
)

// savedSizes is a queue's Sizes. In the file it looks like one more savedQueue, with the epoch negated.
// An mqfs that keeps no sizes finds no queue for such a row, and leaves it out of its own checkpoints.
// So sizes are saved in one step with the positions, and never outlive a writer that did not maintain them.
type savedSizes struct {
	epoch backend.Epoch
	id    int32
	sizes queuetable.Sizes
}

func compareSizes(a, b savedSizes) int {
	return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.id, b.id))
}

// SizesOf returns a queue's saved sizes, or else those of a queue of which nothing has been measured.
func (s *Saved) SizesOf(q *queuetable.Queue) queuetable.Sizes {
	if i, found := slices.BinarySearchFunc(s.sizes, savedSizes{epoch: q.Topic.Epoch, id: q.ID}, compareSizes); found {
		return s.sizes[i].sizes
	}
	return queuetable.Sizes{}
}

// sizesHeader is the length of a row's epoch, id and render.Version.
const sizesHeader = 16

// fields lists what follows those. The reflection of binary.Decode would slow the start of a store with many queues.
func (s *savedSizes) fields() [11]*int64 {
	start, end, marks := &s.sizes.Start, &s.sizes.End, &s.sizes.Marks
	return [...]*int64{
		(*int64)(&start.Offset), &start.JSON, &start.Rows, (*int64)(&end.Offset), &end.JSON, &end.Rows,
		&marks.First, &marks.Next, (*int64)(&marks.Last.Offset), &marks.Last.JSON, &marks.Last.Rows,
	}
}

func appendSizes(b []byte, all []savedSizes) []byte {
	slices.SortFunc(all, compareSizes)
	for i := range all {
		b = append(b, make([]byte, queueRowSize)...)
		row := b[len(b)-queueRowSize:]
		binary.BigEndian.PutUint64(row, uint64(-all[i].epoch))
		binary.BigEndian.PutUint32(row[8:], uint32(all[i].id))
		binary.BigEndian.PutUint32(row[12:], render.Version)
		for j, field := range all[i].fields() {
			binary.BigEndian.PutUint64(row[sizesHeader+8*j:], uint64(*field))
		}
	}
	return b
}

// cutSizes decodes the rows of sizes, which come before those of the queues. It drops any of another version.
func cutSizes(rows []byte) (all []savedSizes, rest []byte) {
	for ; len(rows) > 0 && int8(rows[0]) < 0; rows = rows[queueRowSize:] {
		s := savedSizes{epoch: -backend.Epoch(binary.BigEndian.Uint64(rows)), id: int32(binary.BigEndian.Uint32(rows[8:]))}
		for j, field := range s.fields() {
			*field = int64(binary.BigEndian.Uint64(rows[sizesHeader+8*j:]))
		}
		if binary.BigEndian.Uint32(rows[12:]) == render.Version {
			all = append(all, s)
		}
	}
	return all, rows
}
