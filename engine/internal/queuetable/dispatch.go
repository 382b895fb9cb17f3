package queuetable

import (
	"slices"

	"mqfs/backend/render"
	"mqfs/engine/internal/bytemarks"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Dispatch gathers a queue's next entries and marks, writes them, and then shows them to readers.
// Appending and recovery both fill queues this way.
type Dispatch struct {
	Queue    *Queue
	Position // as it will be once they are written
	// Tally has the sizes of those messages that the caller has measured.
	Tally Tally

	entries, marks []byte
}

// Begin empties the dispatch, and points it at the end of a queue.
func (d *Dispatch) Begin(q *Queue) {
	d.Queue, d.Position, d.entries, d.marks = q, q.Position, d.entries[:0], d.marks[:0]
	d.Tally.Begin(q)
}

// Sized reports whether every message so far has been measured, so that the next can be.
func (d *Dispatch) Sized() bool { return d.Tally.End.Offset == d.Next }

// Add gathers the next message, whose body takes that much of the queue's text.
func (d *Dispatch) Add(e layout.Entry, stored, text int64) {
	if mark := (bytemarks.Mark{Offset: d.Next, Position: d.TextEnd}); mark.Due(d.Marks.Last) {
		d.marks, d.Marks.Last = mark.Append(d.marks), mark
	}
	d.entries = e.Append(d.entries)
	d.Position.Add(e, stored, text)
}

// Count returns how many entries have been gathered.
func (d *Dispatch) Count() int { return len(d.entries) / layout.EntrySize }

func (d *Dispatch) from() layout.QueueOffset { return d.Next - layout.QueueOffset(d.Count()) }

// Reserve allocates disk space for the entries.
func (d *Dispatch) Reserve() error { return d.Queue.Entries.Reserve(d.from(), d.Count()) }

// Write stores the entries and marks.
func (d *Dispatch) Write() (err error) {
	if err := d.Queue.Entries.Write(d.entries, d.from()); err != nil {
		return err
	}
	if err := d.Tally.Write(d.Queue); err != nil || len(d.marks) == 0 {
		return err
	}
	d.Marks.Next, err = d.Queue.MarkFiles.Write(d.marks, d.Marks.Next)
	return vfs.IgnoreShortage(err) // without a mark, a seek just reads further
}

// Overlay copies the entries, for when they cannot be written.
func (d *Dispatch) Overlay() Overlay {
	o := Overlay{From: d.from()}
	for raw := range slices.Chunk(d.entries, layout.EntrySize) {
		o.Entries = append(o.Entries, layout.ParseEntry(raw))
	}
	return o
}

// Publish moves the queue's end. Its start is left alone, as a deletion may have moved that since Begin.
func (d *Dispatch) Publish() {
	q := d.Queue
	if q.Empty() {
		q.Head, q.TextStart = layout.ParseEntry(d.entries).LogOffset, q.TextEnd
	}
	q.Next, q.Last, q.Stored, q.TextEnd = d.Next, d.Last, d.Stored, d.TextEnd
	q.Marks.Next, q.Marks.Last = d.Marks.Next, d.Marks.Last
	d.Tally.Publish(q)
}

// RecordTextSize is how much of a queue's text is taken by a record's inflated body. A placeholder takes nothing.
func RecordTextSize(r layout.Record) int64 {
	if r.Placeholder() {
		return 0
	}
	if r.SysFlag()&layout.FlagCompressed == 0 {
		return render.LineSize(r.StoredBody())
	}
	body, err := r.AppendBody(nil)
	if err != nil {
		return render.Unreadable
	}
	return render.LineSize(body)
}
