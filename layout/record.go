package layout

import (
	"errors"
	"net/netip"
)

// The magic numbers that follow the length of a record or blank.
const (
	MagicV1    uint32 = 0xDAA320A7
	MagicV2    uint32 = 0xDAA320AB // the topic's length takes two bytes
	MagicBlank uint32 = 0xCBD43194
)

const (
	// PrefixSize is the length and magic that start a record. A blank is no more than that.
	PrefixSize = 8
	// RecordOverhead is the size of a V1 IPv4 record without body, topic and properties.
	RecordOverhead = 91
)

// Where the fields before the first host address lie.
const (
	atMagic       = 4
	atBodyCRC     = 8
	atQueueID     = 12
	atFlag        = 16
	atQueueOffset = 20
	atLogOffset   = 28
	atSysFlag     = 36
	atBorn        = 40
	atBornHost    = 48
)

// SysFlag is a record's set of system flags.
type SysFlag int32

// The parts of a SysFlag.
const (
	FlagCompressed  SysFlag = 0x1
	FlagPrepared    SysFlag = 0x4
	FlagCommit      SysFlag = 0x8
	FlagRollback    SysFlag = 0xC
	FlagBornHostV6  SysFlag = 0x10
	FlagStoreHostV6 SysFlag = 0x20
	FlagLZ4         SysFlag = 0x100
	FlagZstd        SysFlag = 0x200
	FlagZlib        SysFlag = 0x300

	transactionMask SysFlag = 0xC
	codecMask       SysFlag = 0x700
)

// Queued reports whether the record has a ConsumeQueue entry. Prepared and rolled-back ones do not.
func (f SysFlag) Queued() bool { return f&transactionMask == 0 || f&transactionMask == FlagCommit }

// Indexed reports whether the record's keys enter the Index.
func (f SysFlag) Indexed() bool { return f&transactionMask != FlagRollback }

func (f SysFlag) hostSize(v6 SysFlag) int {
	if f&v6 != 0 {
		return 20
	}
	return 8
}

// Why bytes are not a valid record.
var (
	ErrShort     = errors.New("the record is cut short")
	ErrMagic     = errors.New("no record starts here")
	ErrLengths   = errors.New("the record's lengths do not add up")
	ErrBodyCRC   = errors.New("the body does not match its checksum")
	ErrRecordCRC = errors.New("the record does not match its checksum")
)

// Record is a view of one CommitLog record. It borrows the bytes given to ParseRecord.
// It is four words long, the most that the compiler keeps in registers instead of copying at each method.
type Record struct {
	raw []byte
	parts
}

// parts says where a record's body, topic and properties lie.
type parts struct {
	bodyEnd      int32
	propsSize    uint16
	bodyStart    uint8
	topicLenSize uint8 // how many bytes the topic's length takes
}

// Prefix returns the length and magic that b starts with. b must hold PrefixSize bytes.
func Prefix(b []byte) (size int32, magic uint32) { return int32At(b, 0), be.Uint32(b[atMagic:]) }

// ClaimedOffset returns the log offset that a record starting at b says it has.
// It lets a search for the next record pass over most false starts cheaply.
func ClaimedOffset(b []byte) (LogOffset, bool) {
	if len(b) < atSysFlag {
		return 0, false
	}
	return LogOffset(int64At(b, atLogOffset)), true
}

// AppendBlank appends the marker which says that the remaining bytes of a segment are unused.
func AppendBlank(dst []byte, remaining int32) []byte {
	return be.AppendUint32(appendInt32(dst, remaining), MagicBlank)
}

// ParseRecord views the record at the start of b. It checks the framing; Verify checks the contents.
func ParseRecord(b []byte) (Record, error) {
	if len(b) < PrefixSize {
		return Record{}, ErrShort
	}
	size, magic := Prefix(b)
	switch {
	case magic != MagicV1 && magic != MagicV2:
		return Record{}, ErrMagic
	case size < RecordOverhead:
		return Record{}, ErrLengths
	case int(size) > len(b):
		return Record{}, ErrShort
	}
	b = b[:size:size]
	body := bodyStart(b)
	if body > len(b) {
		return Record{}, ErrLengths
	}
	bodySize := int(int32At(b, body-4))
	if bodySize < 0 || bodySize > len(b)-body-3 {
		return Record{}, ErrLengths
	}
	bodyEnd := body + bodySize
	topic, topicSize := bodyEnd+1, int(b[bodyEnd])
	if magic == MagicV2 {
		topic, topicSize = bodyEnd+2, int(be.Uint16(b[bodyEnd:]))
	}
	props := topic + topicSize + 2
	if props > len(b) || int(be.Uint16(b[props-2:])) != len(b)-props {
		return Record{}, ErrLengths
	}
	return Record{b, parts{int32(bodyEnd), uint16(len(b) - props), uint8(body), uint8(topic - bodyEnd)}}, nil
}

// Bytes returns the whole record.
func (r Record) Bytes() []byte { return r.raw }

// Size returns the length of the whole record.
func (r Record) Size() int32 { return int32(len(r.raw)) }

// QueueID returns the number of the record's queue within its topic.
func (r Record) QueueID() int32 { return int32At(r.raw, atQueueID) }

// QueueOffset returns the record's place in its queue. It means nothing unless SysFlag().Queued().
func (r Record) QueueOffset() QueueOffset { return QueueOffset(int64At(r.raw, atQueueOffset)) }

// LogOffset returns the position that the record says it has.
func (r Record) LogOffset() LogOffset { return LogOffset(int64At(r.raw, atLogOffset)) }

// SetLogOffset changes that in the record's bytes, which the caller must own.
func (r Record) SetLogOffset(offset LogOffset) { be.PutUint64(r.raw[atLogOffset:], uint64(offset)) }

// SysFlag returns the system flags.
func (r Record) SysFlag() SysFlag { return SysFlag(int32At(r.raw, atSysFlag)) }

// Born returns the time by the producer's clock.
func (r Record) Born() int64 { return int64At(r.raw, atBorn) }

func (r Record) atStored() int { return atBornHost + r.SysFlag().hostSize(FlagBornHostV6) }

// Stored returns the time by the store's clock.
func (r Record) Stored() int64 { return int64At(r.raw, r.atStored()) }

// BornHost returns the producer's address.
func (r Record) BornHost() netip.AddrPort { return parseHost(r.raw[atBornHost:r.atStored()]) }

// StoreHost returns the broker's address.
func (r Record) StoreHost() netip.AddrPort { return parseHost(r.raw[r.atStored()+8 : r.bodyStart-16]) }

// ReconsumeTimes returns how often the message had been delivered before.
func (r Record) ReconsumeTimes() int32 { return int32At(r.raw, int(r.bodyStart)-16) }

// StoredBody returns the body as it lies in the log, which may be compressed. See AppendBody.
func (r Record) StoredBody() []byte { return r.raw[r.bodyStart:r.bodyEnd] }

// Topic returns the topic's name.
func (r Record) Topic() []byte {
	return r.raw[r.bodyEnd+int32(r.topicLenSize) : len(r.raw)-int(r.propsSize)-2]
}

// Properties returns all the properties, the record's checksum included.
func (r Record) Properties() Properties { return Properties(r.raw[len(r.raw)-int(r.propsSize):]) }

// ID returns the record's offset message id.
func (r Record) ID() ID { return ID{Host: r.StoreHost(), Offset: r.LogOffset()} }

// Header returns every fixed field.
func (r Record) Header() Header {
	_, magic := Prefix(r.raw)
	return Header{
		V2:             magic == MagicV2,
		QueueID:        r.QueueID(),
		Flag:           int32At(r.raw, atFlag),
		QueueOffset:    r.QueueOffset(),
		LogOffset:      r.LogOffset(),
		SysFlag:        r.SysFlag(),
		Born:           r.Born(),
		BornHost:       r.BornHost(),
		Stored:         r.Stored(),
		StoreHost:      r.StoreHost(),
		ReconsumeTimes: r.ReconsumeTimes(),
		Prepared:       LogOffset(int64At(r.raw, int(r.bodyStart)-12)),
	}
}

// parseHost decodes 4 or 16 address bytes and a 4-byte port.
func parseHost(b []byte) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(b[:len(b)-4])
	return netip.AddrPortFrom(addr, uint16(int32At(b, len(b)-4)))
}

func appendHost(dst []byte, host netip.AddrPort) []byte {
	switch addr := host.Addr(); {
	case addr.Is6():
		b := addr.As16()
		dst = append(dst, b[:]...)
	case addr.Is4():
		b := addr.As4()
		dst = append(dst, b[:]...)
	default:
		dst = append(dst, 0, 0, 0, 0)
	}
	return appendInt32(dst, int32(host.Port()))
}
