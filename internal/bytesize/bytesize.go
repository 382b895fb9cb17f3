// Package bytesize reads a number of bytes as people write it in flags and settings.
package bytesize

import (
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Parse reads a number with or without a unit, in any letter case.
func Parse(text string) (n int64, ok bool) {
	size, err := humanize.ParseBytes(text)
	// ParseBytes drops commas, which would make 15 of 1,5.
	return int64(size), err == nil && size <= math.MaxInt64 && !strings.Contains(text, ",")
}

// Format spells a size exactly, in the largest unit that divides it.
func Format(n int64) string {
	size, name := int64(1), ""
	decimal, binary := size, size
	for _, prefix := range "KMGTP" {
		if decimal *= 1000; n%decimal == 0 {
			size, name = decimal, string(prefix)+"B"
		}
		if binary <<= 10; n%binary == 0 {
			size, name = binary, string(prefix)+"iB"
		}
	}
	return strconv.FormatInt(n/size, 10) + name
}
