package queuetable

import (
	"path/filepath"
	"strconv"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/bytemarks"
	"mqfs/engine/internal/consumequeue"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// Topic is a name and its queues.
type Topic struct {
	Name   string
	Epoch  backend.Epoch
	Since  layout.LogOffset // earlier records of this name belong to a deleted topic
	Queues []*Queue
	// Repairs is the catalog's, and never changes.
	Repairs map[int32]int64
	Policy  backend.Policy

	files *storedir.Files
}

// NewTopic returns a topic with that many empty queues. It touches no disk.
func NewTopic(files *storedir.Files, name string, epoch backend.Epoch, since layout.LogOffset, queues int) *Topic {
	t := &Topic{Name: name, Epoch: epoch, Since: since, files: files}
	t.Grow(queues)
	return t
}

// Grow gives a topic at least n queues.
func (t *Topic) Grow(n int) {
	for f, id := t.files, len(t.Queues); id < n; id++ {
		sizes := f.Path(storedir.MarksDir, t.Name, strconv.Itoa(id), storedir.SizeMarksName)
		t.Queues = append(t.Queues, &Queue{
			Topic: t, ID: int32(id),
			Entries:   f.Entries(t.Name, int32(id)),
			MarkFiles: bytemarks.New[bytemarks.Mark](f.QueuePool, filepath.Dir(sizes)),
			SizeFiles: bytemarks.New[bytemarks.SizeMark](f.QueuePool, sizes),
		})
	}
}

// Queue is one queue's files, and its position.
type Queue struct {
	Topic     *Topic
	ID        int32
	Entries   *consumequeue.Queue
	MarkFiles *bytemarks.Files[bytemarks.Mark]
	SizeFiles *bytemarks.Files[bytemarks.SizeMark]

	Position
	Sizes Sizes
	Front Front
	Gaps  *Gaps
	// Batched means that some of its records are batches. Each message in one has an entry for the whole record.
	Batched bool
	// Unwritten are the newest entries, which the files still lack.
	Unwritten Overlay
	// Repaired are the entries that were last found in the log in place of bad ones.
	Repaired Overlay
}

// Name names the queue as callers do.
func (q *Queue) Name() backend.Queue { return backend.Queue{Topic: q.Topic.Name, ID: q.ID} }

// Info returns the queue's position as callers see it.
func (q *Queue) Info() backend.QueueInfo {
	info := backend.QueueInfo{Queue: q.Name(), Epoch: q.Topic.Epoch, First: q.First, Next: q.Next, Repairs: q.Topic.Repairs[q.ID]}
	info.Missing = q.Gaps.Missing()
	if q.Stored != 0 {
		info.LastStored = time.UnixMilli(q.Stored)
	}
	return info
}

// Measure returns a queue's position by its files alone, in a log that starts at start.
func (q *Queue) Measure(start layout.LogOffset) (p Position, err error) {
	v := View{Queue: Queue{Topic: q.Topic, ID: q.ID, Entries: q.Entries}}
	if v.First, v.Next, err = q.Entries.Bounds(); err != nil || v.Next == 0 {
		return p, err
	}
	if v.Last, err = v.Entry(v.Next - 1); err != nil {
		return p, err
	}
	if v.First, err = v.FirstFrom(max(start, q.Topic.Since)); err != nil || v.Empty() {
		return v.Position, err
	}
	first, err := v.Entry(v.First)
	v.Head = first.LogOffset
	return v.Position, err
}

// LastOnDisk returns the last entry in a queue's files. It is invalid if there is none.
func (q *Queue) LastOnDisk() (layout.Entry, error) {
	_, next, err := q.Entries.Bounds()
	if err != nil || next == 0 {
		return layout.Entry{}, err
	}
	return q.Entries.Entry(next - 1)
}

// Position says which messages a queue has: First up to, but not including, Next.
// A checkpoint saves the fields in this order.
type Position struct {
	First, Next layout.QueueOffset
	Head        layout.LogOffset // at or before the record of First
	Last        layout.Entry     // of Next-1, even once that is deleted
	Stored      int64            // the store time of Next-1; 0 if unknown
	// TextStart and TextEnd are the queue's backend.Extent. TextStart is UnknownStart until it is needed.
	TextStart, TextEnd int64
	Marks              bytemarks.Span[bytemarks.Mark]
}

// UnknownStart is the TextStart of a queue that has lost its oldest messages.
const UnknownStart = -1

// Empty reports whether the queue has no messages.
func (p Position) Empty() bool { return p.First == p.Next }

// Add counts the next message, whose body takes that much of the queue's text.
func (p *Position) Add(e layout.Entry, stored, text int64) {
	if p.Empty() {
		p.Head, p.TextStart = e.LogOffset, p.TextEnd
	}
	p.Next++
	p.Last, p.Stored = e, stored
	p.TextEnd += text
}

// Reach moves the queue's end up to the offset that a record in the log claims, and reports whether it can have that offset.
// The log starts at start, and the queue's topic began at since.
func (p *Position) Reach(offset layout.QueueOffset, record, start, since layout.LogOffset) bool {
	switch gap := offset - p.Next; {
	case gap < 0:
		return false
	case gap > 0 && p.Next == 0 && start > since: // those before it have expired
		p.First, p.Next = offset, offset
	case gap > layout.QueueOffset((record-p.Last.End())/layout.RecordOverhead): // the log has no room for them
		return false
	case gap > 0: // a read will look for them in the log
		if p.Empty() {
			p.Head = max(start, since)
		}
		p.Next = offset
	}
	return true
}

// Repeats reports whether a record that claims an offset in this light queue is only a copy of the one that has it.
func (p *Position) Repeats(r layout.Record, offset layout.QueueOffset) bool {
	return (offset != p.Next || offset == 0) && r.WaitingCopy()
}

// Trim is the deletion of a queue's messages before First.
type Trim struct {
	Queue     *Queue
	First     layout.QueueOffset
	Head      layout.LogOffset
	FirstMark int64
}

// Apply hides the messages.
func (t Trim) Apply() {
	q := t.Queue
	q.First, q.Head, q.Marks.First, q.TextStart = t.First, t.Head, t.FirstMark, UnknownStart
	q.Gaps = q.Gaps.From(t.First)
	if q.Empty() {
		q.TextStart = q.TextEnd
	}
}

// LostEntry stands in for the entry of a message that damage has taken. RocketMQ would end the queue at an invalid one.
func LostEntry(near layout.LogOffset) layout.Entry {
	return layout.Entry{LogOffset: near, Size: layout.RecordOverhead}
}

// Overlay is entries in memory that take the place of those in the files.
// An entry never changes once it is added, so a copy of an Overlay can be read without a lock.
type Overlay struct {
	From    layout.QueueOffset
	Entries []layout.Entry
}

// To returns the offset after the last entry.
func (o Overlay) To() layout.QueueOffset { return o.From + layout.QueueOffset(len(o.Entries)) }

// Cover writes the overlay over encoded entries that start at an offset.
func (o Overlay) Cover(raw []byte, from layout.QueueOffset) {
	to := min(o.To(), from+layout.QueueOffset(len(raw)/layout.EntrySize))
	for offset := max(from, o.From); offset < to; offset++ {
		o.Entries[offset-o.From].Append(raw[:(offset-from)*layout.EntrySize])
	}
}

// Write stores the overlay's entries from an offset on.
func (o Overlay) Write(files *consumequeue.Queue, from layout.QueueOffset) error {
	raw := make([]byte, (o.To()-from)*layout.EntrySize)
	o.Cover(raw, from)
	return files.Write(raw, from)
}
