package queuetable

import (
	"errors"
	"sort"

	"mqfs/backend"
	"mqfs/engine/internal/bytemarks"
	"mqfs/layout"
)

// View is a copy of a queue and of the log's bounds, for reading without a lock.
type View struct {
	Queue
	Original         *Queue
	LogStart, LogEnd layout.LogOffset
}

// ReadEntries fills raw with encoded entries.
func (v *View) ReadEntries(raw []byte, from layout.QueueOffset) error {
	if err := v.Entries.Read(raw, from); err != nil {
		return err
	}
	v.Unwritten.Cover(raw, from)
	v.Repaired.Cover(raw, from)
	return nil
}

// Entry reads one entry.
func (v *View) Entry(offset layout.QueueOffset) (layout.Entry, error) {
	var raw [layout.EntrySize]byte
	err := v.ReadEntries(raw[:], offset)
	return layout.ParseEntry(raw[:]), err
}

// FirstFrom returns the first offset whose record lies at or after a log offset.
// Each step of the search is a vote of three neighbours, so that one bad entry cannot mislead it.
func (v *View) FirstFrom(start layout.LogOffset) (first layout.QueueOffset, err error) {
	if v.Last.LogOffset < start {
		return v.Next, nil
	}
	vote := func(offset layout.QueueOffset) int {
		if offset < v.First {
			return 0
		} else if offset >= v.Next {
			return 1
		}
		e, readErr := v.Entry(offset)
		if err = errors.Join(err, readErr); e.Valid() && (e.LogOffset < start || e == layout.Filler()) {
			return 0
		}
		return 1
	}
	n := sort.Search(int(v.Next-v.First), func(i int) bool {
		offset := v.First + layout.QueueOffset(i)
		return vote(offset-1)+vote(offset)+vote(offset+1) >= 2
	})
	return v.First + layout.QueueOffset(n), err
}

// MarkFrom returns the first mark at or after an offset, or else the queue's end, and the mark's number.
func (v *View) MarkFrom(offset layout.QueueOffset) (bytemarks.Mark, int64) {
	end := bytemarks.Mark{Offset: v.Next, Position: v.TextEnd}
	_, after, n := v.SearchMarks(end, end, func(m bytemarks.Mark) bool { return m.Offset >= offset })
	return after, n
}

// SearchMarks is bytemarks.Files.Search, among the marks that lie in no gap.
func (v *View) SearchMarks(low, high bytemarks.Mark, past func(bytemarks.Mark) bool) (before, after bytemarks.Mark, n int64) {
	return v.MarkFiles.SearchAmong(v.Marks, low, high, func(m bytemarks.Mark) bool { return !v.Gaps.Splits(m.Offset) }, past)
}

// SearchSizes is SearchMarks for size marks.
func (v *View) SearchSizes(low, high bytemarks.SizeMark, past func(bytemarks.SizeMark) bool) (before, after bytemarks.SizeMark, n int64) {
	return v.SizeFiles.SearchAmong(v.Sizes.Marks, low, high, func(m bytemarks.SizeMark) bool { return !v.Gaps.Splits(m.Offset) }, past)
}

// Gone returns the error for a read before the queue's first message.
func (v *View) Gone() error {
	return backend.Errorf(backend.ErrGone, "the messages of %s/%d before offset %d have been deleted", v.Topic.Name, v.ID, v.First)
}
