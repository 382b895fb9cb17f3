package layout

import (
	"encoding/hex"
	"net/netip"
)

// ID is an offset message id: the broker that stored a record, and where.
type ID struct {
	Host   netip.AddrPort
	Offset LogOffset
}

// ParseID decodes an id in either letter case. A UNIQ_KEY has the same shape, so success proves nothing.
func ParseID(text string) (ID, bool) {
	b, err := hex.DecodeString(text)
	if err != nil || len(b) != 16 && len(b) != 28 {
		return ID{}, false
	}
	host := b[:len(b)-8]
	id := ID{Host: parseHost(host), Offset: LogOffset(int64At(b, len(host)))}
	if id.Offset < 0 || int32(id.Host.Port()) != int32At(host, len(host)-4) {
		return ID{}, false
	}
	return id, true
}

// Append appends the id as RocketMQ prints it.
func (id ID) Append(dst []byte) []byte {
	var raw [28]byte
	return appendHex(dst, appendInt64(appendHost(raw[:0], id.Host), int64(id.Offset)))
}

func (id ID) String() string { return string(id.Append(nil)) }

func appendHex(dst, raw []byte) []byte {
	const digits = "0123456789ABCDEF"
	for _, b := range raw {
		dst = append(dst, digits[b>>4], digits[b&15])
	}
	return dst
}
