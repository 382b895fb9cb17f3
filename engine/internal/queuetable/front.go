package queuetable

import "mqfs/layout"

// MaxPull is the most entries that a broker looks at for one pull.
const MaxPull = 1024

// Front describes the messages that were deleted from the front of a queue, other than with their segments.
type Front struct {
	Offset layout.QueueOffset // they are those before it
	End    layout.LogOffset   // where the last one's record ended
	// Padded is where the ones start that a broker needs placeholders for. Those before it leave no trace.
	Padded layout.QueueOffset
}

// PaddedFor returns Front.Padded for a queue that starts at first and keeps that many placeholders.
// Entries lead to the placeholders when their turn comes, so none is kept whose entry goes with its file.
func (q *Queue) PaddedFor(first, placeholders layout.QueueOffset) layout.QueueOffset {
	file, _ := q.Entries.FileOf(max(min(first, q.Next-1), 0))
	return max(q.Front.Padded, first-placeholders, file)
}
