package render

import (
	"unicode/utf8"

	"golang.org/x/sys/cpu"
)

// Every body that is stored passes through here, and a byte at a time would slow a bulk write by a quarter or more.
const (
	vector = 32
	// lookAhead is how far past a character's first byte the rest may lie.
	lookAhead = utf8.UTFMax - 1
)

var useVectors = cpu.X86.HasAVX2

func findEscapes(text []byte) escapes {
	if len(text) < vector/2 || !useVectors {
		return findEscapesByTable(text)
	}
	json, row, ascii := sumEscapes(text)
	if ascii {
		return escapes{json: json, row: row}
	}
	whole := (len(text) - lookAhead) / vector
	var padded [2*vector + lookAhead]byte
	rest := copy(padded[:], text[whole*vector:])
	return escapes{json, row, countInvalid(&text[0], whole) + countInvalid(&padded[0], (rest+vector-1)/vector)}
}

// sumEscapes adds up the growth of a text of at least half a vector.
//
//go:noescape
func sumEscapes(text []byte) (json, row int, ascii bool)

// countInvalid counts the bytes past ASCII in some vectors, less the lengths of the valid characters that start there.
// Those cannot overlap, so the sum over a whole text is its invalid bytes. It reads lookAhead bytes more.
//
//go:noescape
func countInvalid(text *byte, vectors int) int
