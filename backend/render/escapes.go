package render

import (
	"unicode/utf8"

	"mqfs/internal/escape"
)

// escapes is how many bytes a text's ASCII characters gain in a JSON string and in a row's cell, and how many bytes are not UTF-8.
type escapes struct{ json, row, invalid int }

// rowSize returns the length of the cell of a text of that length.
func (e escapes) rowSize(length int) int { return length + e.row + e.invalid*len(`xNN`) }

// growth is the escapes of each byte, as the encoders themselves make them.
var growth = func() (table [256]struct{ json, row uint8 }) {
	for c := range utf8.RuneSelf {
		char := []byte{byte(c)}
		table[c].json, table[c].row = uint8(len(JSONString(nil, char))-len(`"c"`)), uint8(len(escape.Append(nil, char))-1)
	}
	return table
}()

func findEscapesByTable(text []byte) (e escapes) {
	var all byte
	for _, c := range text {
		e.json, e.row, all = e.json+int(growth[c].json), e.row+int(growth[c].row), all|c
	}
	if all >= utf8.RuneSelf {
		e.invalid = countInvalidByRune(text)
	}
	return e
}

func countInvalidByRune(text []byte) (invalid int) {
	if utf8.Valid(text) {
		return 0
	}
	for len(text) > 0 {
		r, n := utf8.DecodeRune(text)
		if text = text[n:]; r == utf8.RuneError && n == 1 {
			invalid++
		}
	}
	return invalid
}
