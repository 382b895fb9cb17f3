package layout

import (
	"hash/crc32"
	"math/bits"
)

// Hollow padding is a placeholder of PaddingTopic whose body is zeros, so that the body can be a hole in its file.
const (
	// PaddingHeadSize and PaddingTailSize are the lengths of what comes before and after the body.
	PaddingHeadSize = RecordOverhead - 3
	PaddingTailSize = 3 + len(PaddingTopic) + checksumSize
	// MinPadding is the size of hollow padding with no body.
	MinPadding = PaddingHeadSize + PaddingTailSize
)

// HollowPadding returns the two ends of hollow padding of at least MinPadding bytes. Its cost does not grow with the size.
func HollowPadding(at LogOffset, stored int64, size int) (head, tail []byte) {
	empty := AppendPlaceholder(make([]byte, 0, MinPadding), Header{LogOffset: at, Stored: stored}, PaddingTopic, MinPadding)
	head, tail = empty[:PaddingHeadSize:PaddingHeadSize], empty[PaddingHeadSize:MinPadding-checksumSize]
	body := size - MinPadding
	be.PutUint32(head, uint32(size))
	be.PutUint32(head[atBodyCRC:], crcWithZeros(0, body)&checksumMask)
	be.PutUint32(head[PaddingHeadSize-4:], uint32(body))
	return head, appendChecksum(tail, crc32.Update(crcWithZeros(crc(head), body), crc32.IEEETable, tail)&checksumMask)
}

// ClaimsPlaceholder is Record.Placeholder for a header of at least RecordOverhead bytes, which it does not check.
func ClaimsPlaceholder(header []byte) bool { return Record{raw: header}.Placeholder() }

// crcWithZeros returns what a CRC-32 becomes when n zero bytes follow. Each multiplies the remainder by x^8.
func crcWithZeros(sum uint32, n int) uint32 {
	remainder := ^sum
	for rest := uint32(n); rest != 0; rest &= rest - 1 {
		remainder = crcMultiply(remainder, zeroFactors[bits.TrailingZeros32(rest)])
	}
	return ^remainder
}

// zeroFactors[i] is the factor for 2^i zero bytes.
var zeroFactors = func() (t [32]uint32) {
	t[0] = 1 << (31 - 8) // x^8, with bits reflected
	for i := 1; i < len(t); i++ {
		t[i] = crcMultiply(t[i-1], t[i-1])
	}
	return t
}()

// crcMultiply multiplies modulo the CRC's polynomial.
func crcMultiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
