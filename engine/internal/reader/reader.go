// Package reader reads messages: by queue offset, by id, by key and by file.
//
// A read copies a queue's position from the table, and then works on the files with no lock held. It keeps
// nothing between calls, so no reader delays a deletion. A file that is deleted under it reads as zeros,
// which looks like damage, so a read looks at the table again before it reports any.
package reader

import (
	"context"
	"math"
	"math/bits"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// MaxEntries is the most queue entries that are read at once.
	MaxEntries = 4096
	// shortRecord is read whole even if its body is not wanted, as that costs no more pages.
	shortRecord = 4 << 10
	// longRecord must confirm the size in its entry before memory is taken for it.
	longRecord = 256 << 10
)

// Reader reads messages from their queues, and by id.
type Reader struct {
	files *storedir.Files
	table *queuetable.Table
	read  *backend.Flow

	following      bool // another process writes the store
	catchUp        func() error
	rewriteEntries func(*queuetable.View, queuetable.Overlay) error
}

// ForWriter returns a reader of a store that this process writes. It counts messages in read,
// and hands rewriteEntries those that it has repaired.
func ForWriter(files *storedir.Files, table *queuetable.Table, read *backend.Flow, rewriteEntries func(*queuetable.View, queuetable.Overlay) error) *Reader {
	return &Reader{files: files, table: table, read: read, catchUp: func() error { return nil }, rewriteEntries: rewriteEntries}
}

// ForFollower returns a reader of a store that another process writes. catchUp brings that one's deletions into the table.
func ForFollower(files *storedir.Files, table *queuetable.Table, read *backend.Flow, catchUp func() error) *Reader {
	keepInMemory := func(*queuetable.View, queuetable.Overlay) error { return nil }
	return &Reader{files: files, table: table, read: read, following: true, catchUp: catchUp, rewriteEntries: keepInMemory}
}

// scratch is the memory that one read needs besides its batch.
type scratch struct {
	entries []byte
	picked  []int32     // which of entries are read
	pieces  []vfs.Piece // where their records lie in the segment
	header  [layout.MaxHeaderSize]byte
}

var scratchPool = sync.Pool{New: func() any { return new(scratch) }}

func (r *Reader) count(b *backend.Batch) { r.read.Add(len(b.Items), b.Size()) }

// Read implements backend.Reader.
func (r *Reader) Read(ctx context.Context, span backend.Span, into *backend.Batch) (next layout.QueueOffset, err error) {
	for repaired := false; ; repaired = true {
		into.Reset()
		v, err := r.table.View(span.Queue, span.Epoch)
		if err != nil {
			return span.From, err
		} else if span.From < v.First {
			return span.From, v.Gone()
		}
		if past := v.Gaps.Skip(span.From); past > span.From && span.To > span.From {
			return min(past, span.To), nil
		}
		span.To = min(span.To, v.Gaps.Next(span.From).From)
		if next, err = r.readOnce(&v, span, into); err == nil {
			r.count(into)
			return next, nil
		} else if !IsDamage(err) {
			return span.From, err
		}

		if err := r.catchUp(); err != nil {
			return span.From, err
		}
		span.Epoch = v.Topic.Epoch
		if now, err := r.table.View(span.Queue, span.Epoch); err != nil || now.First > span.From || now.Gaps.Has(span.From) {
			continue // a deletion has overtaken the read, as the next try will say
		}
		if !repaired {
			err = r.repairEntries(ctx, &v, span.From)
		}
		if err != nil {
			return span.From, err
		}
	}
}

// readOnce picks entries, copies their records out together, and checks each.
func (r *Reader) readOnce(v *queuetable.View, span backend.Span, b *backend.Batch) (layout.QueueOffset, error) {
	count := int(min(min(span.To, v.Next)-span.From, MaxEntries))
	if span.To <= span.From || count <= 0 {
		return span.From, nil
	}
	if len(span.Tags) == 0 && !v.Batched { // about as many as fit the batch
		count = min(count, 1+b.Capacity()/int(min(max(v.Last.Size, layout.RecordOverhead), 1<<10)))
	}
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	s.entries = slices.Grow(s.entries[:0], count*layout.EntrySize)[:count*layout.EntrySize]
	if err := v.ReadEntries(s.entries, span.From); err != nil {
		return span.From, err
	}
	if v.Batched {
		return r.readBatched(v, span, s.entries, b)
	}
	codes := tagCodes(span.Tags)
	if e := layout.ParseEntry(s.entries); skipsBody(b, e.Size) && r.plausible(v, e) && !passesOver(e, codes) {
		if record, body, ok := r.readWithoutBody(e, b, s); ok && v.Lists(record, span.From) && !record.Placeholder() {
			b.Items, b.Skipped = append(b.Items, backend.Item{Record: record, Code: e.TagCode, Shift: span.From - record.QueueOffset()}), body
			return span.From + 1, nil
		}
	}
	count, base, size, err := r.pick(v, span.From, codes, b, s)
	if err == nil {
		err = b.Reserve(size)
	}
	if err != nil {
		return span.From, err
	}
	data := b.Extend(size)
	if err := r.files.Log.ReadEach(data, base, s.pieces); err != nil {
		return span.From, err
	}
	for _, i := range s.picked {
		e, offset := layout.ParseEntry(s.entries[int(i)*layout.EntrySize:]), span.From+layout.QueueOffset(i)
		record, err := commitlog.Check(data[:e.Size], e.LogOffset)
		if err == nil && (record.Size() != e.Size || !v.Lists(record, offset)) {
			err = errOtherMessage
		}
		if err != nil && offset > span.From {
			return offset, nil
		} else if err != nil {
			return offset, r.damagedMessage(v, offset, e.LogOffset, err)
		}
		if data = data[e.Size:]; !record.Placeholder() {
			b.Items = append(b.Items, backend.Item{Record: record, Code: e.TagCode, Shift: offset - record.QueueOffset()})
		}
	}
	return span.From + layout.QueueOffset(count), nil
}

// pick chooses which entries to read. Their records take size bytes, all in the segment at base.
// count says how many entries it has chosen or passed over.
func (r *Reader) pick(v *queuetable.View, from layout.QueueOffset, codes []int64, b *backend.Batch, s *scratch) (count int, base layout.LogOffset, size int, err error) {
	s.picked, s.pieces = s.picked[:0], s.pieces[:0]
	var limit layout.LogOffset
	for raw := s.entries; len(raw) > 0; raw, count = raw[layout.EntrySize:], count+1 {
		e := layout.ParseEntry(raw)
		if passesOver(e, codes) {
			continue
		}
		if count > 0 && skipsBody(b, e.Size) { // the next call reads it without its body
			break
		}
		if size == 0 {
			if ok, err := r.worthReading(v, e, b.Capacity()); !ok {
				if count == 0 && err == nil {
					err = r.damagedEntry(v, from, e)
				}
				return count, base, size, err
			}
			base, limit = r.files.Log.Base(e.LogOffset), min(r.files.Log.SegmentEnd(e.LogOffset), v.LogEnd)
		} else if e.Size < layout.RecordOverhead || e.LogOffset < base || e.LogOffset >= limit || e.End() > limit ||
			size+int(e.Size) > b.Capacity() {
			break
		}
		at, n := int64(e.LogOffset-base), len(s.pieces)
		if n > 0 && s.pieces[n-1].Offset+int64(s.pieces[n-1].Size) == at {
			s.pieces[n-1].Size += int(e.Size)
		} else {
			s.pieces = append(s.pieces, vfs.Piece{Offset: at, Size: int(e.Size)})
		}
		s.picked = append(s.picked, int32(count))
		size += int(e.Size)
	}
	return count, base, size, nil
}

// plausible reports whether an entry could describe a record of this log.
func (r *Reader) plausible(v *queuetable.View, e layout.Entry) bool {
	return e.Size >= layout.RecordOverhead && e.LogOffset >= v.LogStart && e.LogOffset < v.LogEnd &&
		e.End() <= min(v.LogEnd, r.files.Log.SegmentEnd(e.LogOffset))
}

// worthReading checks an entry and, if its record would overfill a batch, that the record agrees on its size.
func (r *Reader) worthReading(v *queuetable.View, e layout.Entry, capacity int) (bool, error) {
	if ok := r.plausible(v, e); !ok || int(e.Size) <= max(capacity, longRecord) {
		return ok, nil
	}
	var prefix [layout.PrefixSize]byte
	err := r.files.Log.ReadAt(prefix[:], e.LogOffset)
	size, _ := layout.Prefix(prefix[:])
	return err == nil && size == e.Size, err
}

func tagCodes(tags []string) (codes []int64) {
	for _, tag := range tags {
		codes = append(codes, layout.TagCode([]byte(tag)))
	}
	return codes
}

func passesOver(e layout.Entry, wanted []int64) bool {
	return len(wanted) > 0 && e.Valid() && otherTag(e.TagCode, wanted)
}

// otherTag reports whether a tag code rules out the wanted ones. Entries have no
// checksum, so a code that is a single bit away is not trusted: its record decides.
func otherTag(code int64, wanted []int64) bool {
	for _, w := range wanted {
		if bits.OnesCount64(uint64(code^w)) <= 1 {
			return false
		}
	}
	return code >= math.MinInt32 && code <= math.MaxInt32
}

func skipsBody(b *backend.Batch, size int32) bool { return b.SkipBodies && size > shortRecord }

// readWithoutBody reads the record that an entry describes into the batch's memory, leaving out its body.
// If it is a batch, or anything about it looks wrong, ok is false, and the caller reads it whole.
func (r *Reader) readWithoutBody(e layout.Entry, b *backend.Batch, s *scratch) (record layout.Record, body int, ok bool) {
	header := s.header[:]
	if r.files.Log.ReadAt(header, e.LogOffset) != nil {
		return record, 0, false
	}
	if size, _ := layout.Prefix(header); size != e.Size || !layout.PlausibleSize(header) {
		return record, 0, false
	}
	from, to := layout.BodyBounds(header)
	if to < from {
		return record, 0, false
	}
	raw := b.Extend(int(e.Size) - (to - from))
	copy(raw, header[:from])
	if r.files.Log.ReadAt(raw[from:], e.LogOffset+layout.LogOffset(to)) == nil {
		if record, err := layout.ParseWithoutBody(raw); err == nil && record.LogOffset() == e.LogOffset && !record.SysFlag().Batch() {
			return record, to - from, true
		}
	}
	b.Shrink(len(raw))
	return record, 0, false
}
