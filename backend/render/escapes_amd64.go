package render

import "golang.org/x/sys/cpu"

// Every body that is stored passes through here, and a byte at a time would slow a bulk write by a quarter or more.
const vector = 32

var useVectors = cpu.X86.HasAVX2

func findEscapes(text []byte) escapes {
	if len(text) < vector/2 || !useVectors {
		return findEscapesByTable(text)
	}
	switch json, row, ascii := sumEscapes(text); {
	case ascii:
		return escapes{json: json, row: row}
	case len(text) < vector:
		return escapes{json, row, countInvalidByRune(text)}
	default:
		return escapes{json, row, countInvalid(text)}
	}
}

// sumEscapes adds up the growth of a text of at least half a vector.
//
//go:noescape
func sumEscapes(text []byte) (json, row int, ascii bool)

// countInvalid counts the bytes past ASCII in a text of at least a vector, less the lengths of the valid characters
// that start at any place. Those cannot overlap, so each place can be judged by itself.
//
//go:noescape
func countInvalid(text []byte) int
