package sweep

import (
	"errors"
	"strconv"
	"syscall"

	"mqfs/backend"
	"mqfs/engine/internal/consumequeue"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// maxPadding is the size of a full padding record, which a broker reads into memory whole.
	maxPadding = 4 << 20
	// minHole is the length below which zeros are just written, as they could not cover a block.
	minHole = 4 << 10
)

// overwriter carries out a plan. Doing so again changes nothing.
type overwriter struct {
	files   *storedir.Files
	reserve *vfs.Reserve

	buf   []byte // to be written at bufAt
	bufAt layout.LogOffset
	moved map[backend.Queue][]move
	order []backend.Queue // of moved, so that the calls to the disk are the same in every run
	// Whether a hole has been tried, and has been refused.
	punched, noHoles bool
}

// move is the entry of a placeholder, which replaces one that leads into the same stretch.
type move struct {
	offset   layout.QueueOffset
	entry    layout.Entry
	from, to layout.LogOffset
}

func (m move) replaces(e layout.Entry) bool {
	return e.Valid() && e != layout.Filler() && e.LogOffset >= m.from && e.LogOffset < m.to
}

// run writes, but does not sync. It passes over the segments and queue files that have been removed since the plan was made.
func (o *overwriter) run(p plan) error {
	o.moved, o.order, o.buf = map[backend.Queue][]move{}, nil, o.buf[:0]
	for _, s := range p {
		if o.files.Log.Has(s.From) {
			if err := o.stretch(s); err != nil {
				return err
			}
		}
	}
	for _, q := range o.order {
		if err := o.moveEntries(q, o.moved[q]); err != nil {
			return err
		}
	}
	return nil
}

func (o *overwriter) stretch(s stretch) error {
	o.bufAt = s.From
	size := int(s.To - s.From)
	if s.To == o.files.Log.SegmentEnd(s.From) {
		o.buf = layout.AppendBlank(o.buf, int32(size))
		return errors.Join(o.zeros(size-layout.PrefixSize), o.flush())
	}
	for _, p := range s.Placeholders {
		size -= p.size()
	}
	for size >= layout.MinPadding {
		piece := size
		if size >= maxPadding+layout.MinPadding {
			piece = maxPadding
		}
		head, tail := layout.HollowPadding(o.at(), s.Stored, piece)
		o.buf = append(o.buf, head...)
		if err := o.zeros(piece - layout.MinPadding); err != nil {
			return err
		}
		o.buf, size = append(o.buf, tail...), size-piece
	}
	if size > 0 && len(s.Placeholders) == 0 { // only a broker writes records this short
		o.buf = layout.AppendPlaceholder(o.buf, layout.Header{LogOffset: o.at(), Stored: s.Stored}, layout.PaddingTopic, size)
	}
	for _, p := range s.Placeholders { // the first takes up what is too little for padding
		e := layout.Entry{LogOffset: o.at(), Size: int32(p.size() + size)}
		h := layout.Header{QueueID: p.Queue, QueueOffset: p.Offset, LogOffset: e.LogOffset, Stored: s.Stored}
		o.buf, size = layout.AppendPlaceholder(o.buf, h, p.Topic, int(e.Size)), 0
		q := backend.Queue{Topic: p.Topic, ID: p.Queue}
		if o.moved[q] == nil {
			o.order = append(o.order, q)
		}
		o.moved[q] = append(o.moved[q], move{p.Offset, e, s.From, s.To})
	}
	return o.flush()
}

func (o *overwriter) at() layout.LogOffset { return o.bufAt + layout.LogOffset(len(o.buf)) }

// zeros makes the hole before it writes what precedes it, since on a full disk that may need the space.
func (o *overwriter) zeros(n int) error {
	if n < minHole {
		o.buf = append(o.buf, make([]byte, n)...)
		return nil
	}
	end := o.at() + layout.LogOffset(n)
	err := o.reserve.Retry(func() error { return o.files.Log.Punch(o.at(), end) })
	// Whatever else refuses holes, the plan has to be finished, or the store could not be opened again.
	if err != nil && !errors.Is(err, syscall.EIO) && !vfs.IsOutOfDescriptors(err) {
		o.noHoles, err = true, o.files.Log.Zero(o.at(), end)
	}
	if o.punched = true; err == nil {
		err = o.flush()
	}
	o.bufAt = end
	return err
}

func (o *overwriter) flush() error {
	if len(o.buf) == 0 {
		return nil
	}
	err := o.files.Log.Write(o.buf, o.bufAt)
	o.bufAt, o.buf = o.at(), o.buf[:0]
	return err
}

func (o *overwriter) moveEntries(q backend.Queue, moves []move) error {
	const near = 256 // entries; about a page
	dir := o.files.Path(storedir.QueueDir, q.Topic, strconv.Itoa(int(q.ID)))
	entries := consumequeue.New(o.files.QueuePool, dir, o.files.Settings().QueueFileSize)
	for len(moves) > 0 {
		n := 1
		for n < len(moves) && moves[n].offset > moves[n-1].offset && moves[n].offset <= moves[n-1].offset+near {
			n++
		}
		next := moves[:n]
		err := entries.Change(next[0].offset, next[n-1].offset+1, func(offset layout.QueueOffset, e layout.Entry) layout.Entry {
			if m := next[0]; m.offset == offset {
				if next = next[1:]; m.replaces(e) {
					return m.entry
				}
			}
			return e
		})
		if moves = moves[n:]; err != nil {
			return err
		}
	}
	return nil
}
