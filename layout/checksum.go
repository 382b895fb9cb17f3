package layout

import (
	"bytes"
	"slices"
)

// The whole-record checksum is the last property: its name, ten digits with the
// least significant first, and a separator.
const (
	checksumPrefix = PropChecksum + "\x01"
	checksumDigits = 10
	checksumSize   = len(checksumPrefix) + checksumDigits + 1
)

// checksum is RocketMQ's: CRC-32 without its top bit.
func checksum(b []byte) uint32 { return crc(b) & 0x7FFFFFFF }

// reversedDigits holds each number below 10,000 as it is spelt in a checksum.
var reversedDigits = func() (t [10000][4]byte) {
	for n := range t {
		t[n] = [4]byte{'0' + byte(n%10), '0' + byte(n/10%10), '0' + byte(n/100%10), '0' + byte(n/1000)}
	}
	return t
}()

func appendChecksum(dst []byte, sum uint32) []byte {
	low, mid, high := &reversedDigits[sum%1e4], &reversedDigits[sum/1e4%1e4], &reversedDigits[sum/1e8]
	return append(append(dst, checksumPrefix...),
		low[0], low[1], low[2], low[3], mid[0], mid[1], mid[2], mid[3], high[0], high[1], pairSeparator)
}

func spells(digits []byte, sum uint32) bool {
	return [4]byte(digits) == reversedDigits[sum%1e4] &&
		[4]byte(digits[4:]) == reversedDigits[sum/1e4%1e4] &&
		[2]byte(digits[8:]) == [2]byte(reversedDigits[sum/1e8][:])
}

// Verify checks the record against its whole-record checksum or, if it has none, its body's.
func (r Record) Verify() error {
	if len(r.Properties()) >= checksumSize {
		covered, last := r.raw[:len(r.raw)-checksumSize], r.raw[len(r.raw)-checksumSize:]
		named := string(last[:len(checksumPrefix)]) == checksumPrefix
		closed := last[checksumSize-1] == pairSeparator
		if named || closed {
			matches := spells(last[len(checksumPrefix):], checksum(covered))
			switch {
			case matches && named && closed:
				return nil
			case matches: // the damage is in the checksum's own name or separator
				return ErrRecordCRC
			case named && !r.inheritedChecksum():
				return ErrRecordCRC
			}
		}
	}
	if r.lostChecksum() {
		return ErrRecordCRC
	}
	if checksum(r.StoredBody()) != be.Uint32(r.raw[atBodyCRC:]) {
		return ErrBodyCRC
	}
	return nil
}

// SealedPort, as the born host's port, says that a record was written with a whole-record
// checksum. Otherwise a tear that took the checksum and spared the body would go unnoticed.
const SealedPort = 1

// lostChecksum reports whether a record with no checksum should have one. A broker's
// copy of a sealed record keeps its born host, but has none of the zeros that a tear leaves.
func (r Record) lostChecksum() bool {
	if int32At(r.raw, r.atStored()-4) != SealedPort {
		return false
	}
	p := r.Properties()
	return !p.hasRelayName(bytes.Equal) || bytes.IndexByte(p, 0) >= 0
}

// checksumFence is two empty pairs, which Template puts before its checksum where that could be
// taken for an inherited one. No copy keeps an empty pair, and one flipped bit cannot hide both.
const checksumFence = "\x02\x02"

// relayNames are the properties which show that a message has passed through a broker's request handling.
var relayNames = [][]byte{[]byte("CLUSTER"), []byte(PropRetryTopic), []byte(PropRealTopic), []byte(PropOriginID)}

// inheritedChecksum reports whether the last property may be the checksum of an earlier
// record: a broker that retries or forwards a message copies all its properties, in any order.
func (r Record) inheritedChecksum() bool {
	before := r.Properties()[:len(r.Properties())-checksumSize]
	n := len(before)
	return n >= 3 && before[n-1] == pairSeparator && before[n-2] != pairSeparator && before[n-3] != pairSeparator &&
		before.hasRelayName(bytes.Equal)
}

// needsFence reports whether the properties hold a relay name, or might after one flipped bit.
func (p Properties) needsFence() bool {
	return p.hasRelayName(func(name, relay []byte) bool {
		half := len(relay) / 2 // the flip spares one half
		return len(name) >= len(relay) && (bytes.Contains(name, relay[:half]) || bytes.Contains(name, relay[half:]))
	})
}

func (p Properties) hasRelayName(match func(name, relay []byte) bool) bool {
	for name := range p.All() {
		if slices.ContainsFunc(relayNames, func(relay []byte) bool { return match(name, relay) }) {
			return true
		}
	}
	return false
}
