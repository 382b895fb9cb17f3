package render

import (
	"strconv"
	"time"

	"mqfs/internal/escape"
	"mqfs/layout"
)

// QueueCells appends all that precedes the body in a row of a queue's file, for a record of that size.
func QueueCells(dst []byte, r layout.Record, offset layout.QueueOffset, size int32, tagCode int64) []byte {
	dst = numberCell(dst, int64(offset))
	dst = numberCell(dst, int64(r.LogOffset()))
	dst = numberCell(dst, int64(size))
	dst = numberCell(dst, tagCode)
	return messageCells(dst, r)
}

// LogCells appends all that precedes the body in a row of a segment, for a record of that size.
func LogCells(dst []byte, r layout.Record, size int32) []byte {
	dst = numberCell(dst, int64(r.LogOffset()))
	dst = numberCell(dst, int64(size))
	dst = textCell(dst, r.Topic())
	dst = numberCell(dst, int64(r.QueueID()))
	if r.SysFlag().Queued() {
		dst = numberCell(dst, int64(r.QueueOffset()))
	} else {
		dst = append(dst, "-\t"...)
	}
	return messageCells(dst, r)
}

// IndexRow appends a row of an Index file.
func IndexRow(dst []byte, r layout.Record, keyHash int64) []byte {
	dst = numberCell(dst, keyHash)
	dst = numberCell(dst, int64(r.LogOffset()))
	dst = timeCell(dst, r.Stored())
	dst = textCell(dst, r.Topic())
	return append(escape.Append(dst, r.Properties().Get(layout.PropKeys)), '\n')
}

// messageCells appends stored, tag and keys.
func messageCells(dst []byte, r layout.Record) []byte {
	dst = timeCell(dst, r.Stored())
	dst = textCell(dst, r.Properties().Tag())
	return textCell(dst, r.Properties().Get(layout.PropKeys))
}

func numberCell(dst []byte, n int64) []byte { return append(strconv.AppendInt(dst, n, 10), '\t') }
func textCell(dst, text []byte) []byte      { return append(escape.Append(dst, text), '\t') }

func timeCell(dst []byte, millis int64) []byte { return append(appendTime(dst, millis), '\t') }

func appendTime(dst []byte, millis int64) []byte {
	// The standard layout has a fast path, which one with a fixed fraction would miss.
	t := time.UnixMilli(millis).UTC()
	dst = t.AppendFormat(dst, time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-len("Z")], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z')
}
