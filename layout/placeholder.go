package layout

import (
	"bytes"
	"net/netip"
)

// A placeholder is a valid record where damage or a deleted message was, so that RocketMQ, which ends its
// log at a bad record and numbers a queue's records by counting them, keeps what follows. It is recognised by its
// application flag and its born host's port together.
const (
	placeholderFlag = 0x4C4F5354 // "LOST"
	placeholderPort = 2
)

// PaddingTopic is the topic of a placeholder that stands for no message, and is in no queue. No topic can have this name.
const PaddingTopic = "."

// Placeholder reports whether the record is one.
func (r Record) Placeholder() bool {
	return int32At(r.raw, atFlag) == placeholderFlag && int32At(r.raw, r.atStored()-4) == placeholderPort
}

// PlaceholderSize returns the least that a placeholder takes, with or without a whole-record checksum.
func PlaceholderSize(topic string, sealed bool) int {
	size := RecordOverhead + len(topic)
	if len(topic) > MaxTopicName {
		size++
	}
	if sealed {
		size += checksumSize
	}
	return size
}

// AppendPlaceholder appends a placeholder of exactly size bytes, at least PlaceholderSize.
// Of the header it takes the queue, the positions and the store time. Its body is spaces.
func AppendPlaceholder(dst []byte, h Header, topic string, size int) []byte {
	host := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), placeholderPort)
	h = Header{
		V2: len(topic) > MaxTopicName, QueueID: h.QueueID, Flag: placeholderFlag, QueueOffset: h.QueueOffset, LogOffset: h.LogOffset,
		Born: h.Stored, BornHost: host, Stored: h.Stored, StoreHost: host,
	}
	if topic == PaddingTopic {
		h.SysFlag = FlagRollback
	}
	var t Template
	if t.reset(h, topic, nil, true); t.Size(0) > size {
		t.reset(h, topic, nil, false)
	}
	return t.Append(dst, bytes.Repeat([]byte{' '}, size-t.Size(0)), h.QueueOffset, h.LogOffset)
}
