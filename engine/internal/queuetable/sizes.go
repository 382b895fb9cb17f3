package queuetable

import (
	"mqfs/backend/render"
	"mqfs/engine/internal/bytemarks"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Sizes places a queue's messages in its JSON and among its rows, as Position does in its text.
// Unlike that it can lag behind the queue, since recovery does not measure what it replays.
type Sizes struct {
	// Start holds only while its offset is the queue's first. The messages from End on have not been measured.
	Start, End bytemarks.SizeMark
	Marks      bytemarks.Span[bytemarks.SizeMark]
}

// From returns the sizes of a queue with this first offset. Messages that were deleted unmeasured count as nothing.
func (s Sizes) From(first layout.QueueOffset) Sizes {
	if s.End.Offset <= first {
		s.End.Offset = first
		s.Start = s.End
	}
	return s
}

// Unsized reports whether the queue has messages that have not been measured.
func (q *Queue) Unsized() bool { return max(q.Sizes.End.Offset, q.First) < q.Next }

// Tally gathers the sizes of the messages that follow a queue's measured ones, writes their marks, and then shows them.
type Tally struct {
	Sizes // as they will be
	marks []byte
}

// Begin empties the tally, and points it at the end of what has been measured.
func (t *Tally) Begin(q *Queue) { t.Sizes, t.marks = q.Sizes.From(q.First), t.marks[:0] }

// Add gathers a message. Any between it and the last one count as nothing.
func (t *Tally) Add(offset layout.QueueOffset, sizes render.Sizes) {
	if t.End.Offset = offset; t.End.Due(t.Marks.Last) {
		t.marks, t.Marks.Last = t.End.Append(t.marks), t.End
	}
	t.End.Offset, t.End.Sizes = offset+1, t.End.Plus(sizes)
}

// Write stores the marks. Without them, a seek just reads further.
func (t *Tally) Write(q *Queue) (err error) {
	if len(t.marks) > 0 {
		t.Marks.Next, err = q.SizeFiles.Write(t.marks, t.Marks.Next)
	}
	return vfs.IgnoreShortage(err)
}

// Publish moves the end of the queue's sizes.
func (t *Tally) Publish(q *Queue) {
	if t.Start.Offset == q.First {
		q.Sizes.Start = t.Start
	}
	q.Sizes.End, q.Sizes.Marks.Next, q.Sizes.Marks.Last = t.End, t.Marks.Next, t.Marks.Last
}
