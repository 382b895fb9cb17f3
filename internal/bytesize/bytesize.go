// Package bytesize reads a number of bytes as people write it in flags and settings.
package bytesize

import (
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Parse reads a number with or without a unit, in any letter case.
func Parse(text string) (n int64, ok bool) {
	size, err := humanize.ParseBigBytes(text) // which, unlike ParseBytes, is exact
	// It drops commas, which would make 15 of 1,5.
	if err != nil || !size.IsInt64() || strings.Contains(text, ",") {
		return 0, false
	}
	return size.Int64(), true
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
