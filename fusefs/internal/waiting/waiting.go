// Package waiting has the properties of a delayed message in a store: while it waits, and once it has been delivered.
package waiting

import (
	"bytes"
	"strconv"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	// propDue says when and where a waiting message is to be delivered.
	propDue = "MQFS_DUE"
	// propKeys stands for KEYS while it waits, so that the Index does not show the message early.
	propKeys = "MQFS_KEYS"
	// PropWaited is the Mark of a delivered message.
	PropWaited = "MQFS_WAITED"

	// Room is the most that waiting or delivery adds to a message's properties.
	Room = len(PropWaited) + 5*len(" -9223372036854775808")
)

// The queues of a waiting topic. They differ in the clock that their messages go by.
const (
	ByWallClock = iota
	BySteadyClock
	Queues
)

// A Due is when a message joins which queue of its topic.
type Due struct {
	At    int64 // Unix milliseconds, on the clock of the queue where it waits
	Queue int32
}

// Wrap returns the properties with which a message waits.
func Wrap(p layout.Properties, due Due) layout.Properties {
	wrapped := make(layout.Properties, 0, len(p)+Room/2)
	return copyPairs(wrapped, p, layout.PropKeys, propKeys).Append([]byte(propDue), appendNumbers(nil, due.At, int64(due.Queue)))
}

// Unwrap appends the properties of a waiting message as they were written.
func Unwrap(dst, p layout.Properties) layout.Properties {
	return copyPairs(dst, p, propKeys, layout.PropKeys)
}

// copyPairs renames one property, and leaves out those that only mqfs may set.
func copyPairs(dst, p layout.Properties, from, to string) layout.Properties {
	for name, value := range p.All() {
		switch string(name) {
		case from:
			dst = dst.Append([]byte(to), value)
		case to, propDue, PropWaited, layout.PropChecksum:
		default:
			dst = dst.Append(name, value)
		}
	}
	return dst
}

// DueOf reads a waiting message's properties.
func DueOf(p layout.Properties) (Due, bool) {
	var at, queue int64
	ok := parseNumbers(p.Get(propDue), &at, &queue)
	return Due{at, int32(queue)}, ok && int32(queue) >= 0
}

// FirstKey returns that of a message, as stored, or nil. waits says whether it is in a waiting topic.
func FirstKey(p layout.Properties, waits bool) []byte {
	name := layout.PropKeys
	if waits {
		name = propKeys
	}
	key, _, _ := bytes.Cut(bytes.TrimLeft(p.Get(name), " "), []byte{' '})
	return key
}

// A Mark tells which waiting message a delivered one was, so that a crash does not deliver it again.
type Mark struct {
	Epoch  backend.Epoch // of the waiting topic
	Queue  int32
	Offset layout.QueueOffset
	Due    int64
	// End is how far that queue had been sorted. All before it that were due sooner have been delivered too.
	End layout.QueueOffset
}

// AppendTo adds the mark to properties.
func (m Mark) AppendTo(p layout.Properties) layout.Properties {
	var text [Room]byte
	return p.Append([]byte(PropWaited), appendNumbers(text[:0], int64(m.Epoch), int64(m.Queue), int64(m.Offset), m.Due, int64(m.End)))
}

// MarkOf reads a delivered message's properties.
func MarkOf(p layout.Properties) (Mark, bool) {
	var epoch, queue, offset, due, end int64
	ok := parseNumbers(p.Get(PropWaited), &epoch, &queue, &offset, &due, &end)
	return Mark{backend.Epoch(epoch), int32(queue), layout.QueueOffset(offset), due, layout.QueueOffset(end)}, ok && queue >= 0 && queue < Queues
}

func appendNumbers(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = append(strconv.AppendInt(dst, n, 10), ' ')
	}
	return dst[:len(dst)-1]
}

func parseNumbers(text []byte, into ...*int64) bool {
	for _, n := range into {
		var word []byte
		var err error
		word, text, _ = bytes.Cut(text, []byte{' '})
		if *n, err = strconv.ParseInt(string(word), 10, 64); err != nil {
			return false
		}
	}
	return true
}
