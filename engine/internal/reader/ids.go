package reader

import (
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/layout"
)

// Get implements backend.Reader.
func (r *Reader) Get(ids []layout.ID, into *backend.Batch) (n int, err error) {
	into.Reset()
	defer r.count(into)
	for ; n < len(ids) && !into.Full(0); n++ {
		record, ok, err := r.fetch(ids[n], into)
		if ok && record.SysFlag().Queued() {
			into.Items = append(into.Items, backend.Item{Record: record})
			err = r.unpackLast(into)
		}
		if err != nil && n == 0 {
			return 0, err
		} else if err != nil {
			break
		}
	}
	return n, nil
}

// fetch reads a live record into the batch's memory. An id with a host comes from a user, and may point anywhere.
// One without comes from the Index or from an earlier read.
func (r *Reader) fetch(id layout.ID, into *backend.Batch) (record layout.Record, ok bool, err error) {
	log, at, fromUser := r.files.Log, id.Offset, id.Host.IsValid()
	start, end := r.table.Bounds()
	if at < start || at >= end {
		return record, false, nil
	}
	s := scratchPool.Get().(*scratch)
	defer scratchPool.Put(s)
	room := int(min(end, log.SegmentEnd(at)) - at)
	header := s.header[:min(room, len(s.header))]
	if err := log.ReadAt(header, at); err != nil || len(header) < layout.RecordOverhead {
		return record, false, err
	}
	size, magic := layout.Prefix(header)
	if claimed, _ := layout.ClaimedOffset(header); claimed == at && layout.ClaimsPlaceholder(header) {
		return record, false, nil
	}
	raw := header
	if int(size) <= room && layout.PlausibleSize(header) {
		if skipsBody(into, size) && !fromUser && len(into.Items) == 0 {
			if record, body, ok := r.readWithoutBody(layout.Entry{LogOffset: at, Size: size}, into, s); ok && r.table.Live(record) {
				into.Skipped = body
				return record, true, nil
			}
		}
		if err := into.Reserve(int(size)); err != nil {
			return record, false, err
		}
		raw = into.Extend(int(size))
		if err := log.ReadAt(raw, at); err != nil {
			return record, false, err
		}
	}
	if record, err = commitlog.Check(raw, at); err != nil {
		// It is damage only if a record should start here. A broker's Index keeps stale entries after its log is cut.
		claimed, _ := layout.ClaimedOffset(header)
		expected := claimed == at || !fromUser && (!r.files.Foreign || magic == layout.MagicV1 || magic == layout.MagicV2)
		if !expected || r.freed(at) || r.expired(at) {
			return record, false, nil
		}
		return record, false, r.files.Damage(at, err)
	}
	if ok = r.table.Live(record); ok && fromUser {
		ok, err = r.queued(record)
		ok = ok && record.StoreHost() == id.Host
	}
	return record, ok, err
}

// freed reports whether an offset lies where deleted messages have been overwritten.
func (r *Reader) freed(at layout.LogOffset) bool {
	_, freed := r.files.Freed.End(at)
	return freed
}

// expired reports whether the log has come to start after an offset.
func (r *Reader) expired(at layout.LogOffset) bool {
	_ = r.catchUp() // if that fails, the caller reports what it saw
	start, _ := r.table.Bounds()
	return at < start
}

// queued reports whether a record's queue lists it, since a body can hold bytes that pass for a record.
func (r *Reader) queued(record layout.Record) (bool, error) {
	b, offset := backend.Batch{SkipBodies: true}, record.QueueOffset()
	span := backend.Span{Queue: backend.Queue{Topic: string(record.Topic()), ID: record.QueueID()}, From: offset, To: offset + 1}
	_, err := r.Read(context.Background(), span, &b)
	if errors.Is(err, backend.ErrGone) || errors.Is(err, backend.ErrNotFound) {
		return false, nil
	}
	return len(b.Items) > 0 && b.Items[0].LogOffset() == record.LogOffset(), err
}

// ReadPart implements backend.Records.
func (r *Reader) ReadPart(ctx context.Context, record layout.LogOffset, from int, dst []byte) error {
	if err := r.files.Log.ReadAt(dst, record+layout.LogOffset(from)); err != nil {
		return err
	}
	n, err := r.Live(ctx, []layout.LogOffset{record}) // afterwards, as a removed segment reads as zeros
	if n == 0 && err == nil {
		return backend.Errorf(backend.ErrGone, "the message was deleted while it was being read")
	}
	return err
}

// inLightQueue reports whether a light queue lists a record, which it does even once the record's own topic is deleted.
func (r *Reader) inLightQueue(record layout.Record) bool {
	if record.Size() == 0 {
		return false
	}
	for name, offset := range record.LightQueues() {
		if v, err := r.table.View(backend.Queue{Topic: name}, 0); err == nil && v.First <= offset && offset < v.Next && record.LogOffset() >= v.Head {
			return true
		}
	}
	return false
}

// Live implements backend.Records.
func (r *Reader) Live(_ context.Context, records []layout.LogOffset) (int, error) {
	b := backend.Batch{SkipBodies: true}
	for n, at := range records {
		b.Reset()
		if record, ok, err := r.fetch(layout.ID{Offset: at}, &b); !ok && (err != nil || !r.inLightQueue(record)) {
			return n, err
		}
	}
	return len(records), nil
}
