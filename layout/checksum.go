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

const checksumMask = 0x7FFFFFFF

// checksum is RocketMQ's: CRC-32 without its top bit.
func checksum(b []byte) uint32 { return crc(b) & checksumMask }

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

// digitsMatch reports whether ten digits are those of a checksum.
func digitsMatch(digits []byte, sum uint32) bool {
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
			matches := digitsMatch(last[len(checksumPrefix):], checksum(covered))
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
	if r.missingChecksum() {
		return ErrRecordCRC
	}
	if checksum(r.StoredBody()) != be.Uint32(r.raw[atBodyCRC:]) {
		return ErrBodyCRC
	}
	return nil
}

// SealedPort, as the born host's port, says that a record was written with a whole-record
// checksum. Without it, a torn write that lost the checksum but not the body would go unnoticed.
const SealedPort = 1

// missingChecksum reports whether a record with no checksum should have one. A broker's copy of
// a sealed record keeps SealedPort and may lack the checksum, so that case has to be told from a torn write:
// the copy has one of brokerProperties, and none of the zeros that a torn write leaves.
func (r Record) missingChecksum() bool {
	if int32At(r.raw, r.atStored()-4) != SealedPort {
		return false
	}
	p := r.Properties()
	return !p.hasBrokerProperty(bytes.Equal) || bytes.IndexByte(p, 0) >= 0
}

// ownChecksumMark is two empty pairs. Template puts it before a checksum that could otherwise be taken
// for an inherited one. A broker's copy drops empty pairs, and one flipped bit cannot hide both.
const ownChecksumMark = "\x02\x02"

// brokerProperties are the names which show that a message has passed through a broker's request handling.
var brokerProperties = [][]byte{[]byte("CLUSTER"), []byte(PropRetryTopic), []byte(PropRealTopic), []byte(PropOriginID)}

// inheritedChecksum reports whether the last property may be the checksum of an earlier
// record: a broker that retries or forwards a message copies all its properties, in any order.
func (r Record) inheritedChecksum() bool {
	before := r.Properties()[:len(r.Properties())-checksumSize]
	n := len(before)
	return n >= 3 && before[n-1] == pairSeparator && before[n-2] != pairSeparator && before[n-3] != pairSeparator &&
		before.hasBrokerProperty(bytes.Equal)
}

// needsOwnChecksumMark reports whether the properties hold one of brokerProperties, or might after one flipped bit.
func (p Properties) needsOwnChecksumMark() bool {
	return p.hasBrokerProperty(func(name, known []byte) bool {
		half := len(known) / 2 // one flipped bit leaves one half intact
		return len(name) >= len(known) && (bytes.Contains(name, known[:half]) || bytes.Contains(name, known[half:]))
	})
}

func (p Properties) hasBrokerProperty(match func(name, known []byte) bool) bool {
	for name := range p.All() {
		if slices.ContainsFunc(brokerProperties, func(known []byte) bool { return match(name, known) }) {
			return true
		}
	}
	return false
}
