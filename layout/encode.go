package layout

import (
	"net/netip"
	"slices"
)

// Header holds a record's fixed fields.
type Header struct {
	V2             bool // the topic's length takes two bytes; RocketMQ 4 truncates its log at such a record
	QueueID        int32
	Flag           int32
	QueueOffset    QueueOffset
	LogOffset      LogOffset
	SysFlag        SysFlag // the IPv6 bits are set from the hosts
	Born           int64
	BornHost       netip.AddrPort
	Stored         int64
	StoreHost      netip.AddrPort
	ReconsumeTimes int32
	Prepared       LogOffset // the transaction's prepared record, which this one commits or rolls back
}

// AppendRecord appends a record that has exactly these properties.
func AppendRecord(dst []byte, h Header, topic string, props Properties, body []byte) []byte {
	var t Template
	t.reset(h, topic, props, false)
	return t.Append(dst, body, h.QueueOffset, h.LogOffset)
}

// Template encodes records that differ only in body and position, each with a
// whole-record checksum. Once its buffers have grown it does not allocate.
type Template struct {
	head   []byte // the bytes before the body's length
	tail   []byte // the bytes after the body, without the checksum
	sealed bool
}

// Reset sets all that the next records share. The topic must fit the record's
// version. The properties must be built by Properties.Append, be no longer than
// MaxProperties, and hold no checksum.
func (t *Template) Reset(h Header, topic string, props Properties) { t.reset(h, topic, props, true) }

func (t *Template) reset(h Header, topic string, props Properties, sealed bool) {
	flag := h.SysFlag &^ (FlagBornHostV6 | FlagStoreHostV6)
	if h.BornHost.Addr().Is6() {
		flag |= FlagBornHostV6
	}
	if h.StoreHost.Addr().Is6() {
		flag |= FlagStoreHostV6
	}
	magic, tail := MagicV1, append(t.tail[:0], byte(len(topic)))
	if h.V2 {
		magic, tail = MagicV2, be.AppendUint16(tail[:0], uint16(len(topic)))
	}

	head := append(t.head[:0], make([]byte, atBornHost)...)
	be.PutUint32(head[atMagic:], magic)
	be.PutUint32(head[atQueueID:], uint32(h.QueueID))
	be.PutUint32(head[atFlag:], uint32(h.Flag))
	be.PutUint32(head[atSysFlag:], uint32(flag))
	be.PutUint64(head[atBorn:], uint64(h.Born))
	head = appendInt64(appendHost(head, h.BornHost), h.Stored)
	head = appendInt32(appendHost(head, h.StoreHost), h.ReconsumeTimes)
	head = appendInt64(head, int64(h.Prepared))

	tail = append(append(tail, topic...), 0, 0)
	start := len(tail)
	tail = append(tail, props...)
	size := len(props)
	if sealed {
		if props.needsOwnChecksumMark() {
			tail = append(tail, ownChecksumMark...)
		}
		size = len(tail) - start + checksumSize
	}
	be.PutUint16(tail[start-2:], uint16(size))
	t.head, t.tail, t.sealed = head, tail, sealed
}

// Size returns the length of the record for a body of n bytes.
func (t *Template) Size(n int) int {
	n += len(t.head) + 4 + len(t.tail)
	if t.sealed {
		n += checksumSize
	}
	return n
}

// SealedSize returns what Size(0) would after a Reset with these arguments.
func SealedSize(h *Header, topic string, props Properties) int {
	const moreForIPv6 = 12
	size := RecordOverhead + len(topic) + len(props) + checksumSize
	if h.V2 {
		size++
	}
	if h.BornHost.Addr().Is6() {
		size += moreForIPv6
	}
	if h.StoreHost.Addr().Is6() {
		size += moreForIPv6
	}
	if props.needsOwnChecksumMark() {
		size += len(ownChecksumMark)
	}
	return size
}

// Append appends the record for body at the given positions.
func (t *Template) Append(dst, body []byte, offset QueueOffset, at LogOffset) []byte {
	start := len(dst)
	if dst = t.AppendUnsealed(dst, body, offset, at); t.sealed {
		SealRecords(dst[start:])
	}
	return dst
}

// AppendUnsealed is Append that leaves the whole-record checksum to SealRecords.
func (t *Template) AppendUnsealed(dst, body []byte, offset QueueOffset, at LogOffset) []byte {
	start, size := len(dst), t.Size(len(body))
	dst = slices.Grow(dst, size)[:start+size]
	record := dst[start:]
	n := copy(record, t.head)
	head := record[:atBornHost]
	be.PutUint32(head, uint32(size))
	be.PutUint32(head[atBodyCRC:], checksum(body))
	be.PutUint64(head[atQueueOffset:], uint64(offset))
	be.PutUint64(head[atLogOffset:], uint64(at))
	be.PutUint32(record[n:], uint32(len(body)))
	n += 4 + copy(record[n+4:], body)
	copy(record[n:], t.tail)
	return dst
}

// SealRecords completes a run of records from AppendUnsealed. That is quicker than sealing each
// as it is made, since a processor stalls on reading bytes that it has just written.
func SealRecords(records []byte) {
	for len(records) > 0 {
		size := int(be.Uint32(records))
		covered := records[:size-checksumSize]
		appendChecksum(covered, checksum(covered))
		records = records[size:]
	}
}
