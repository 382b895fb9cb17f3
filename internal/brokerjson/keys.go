package brokerjson

import "bytes"

// QuoteKeys puts quotes around the bare integers that RocketMQ writes as object keys, which makes its text JSON.
func QuoteKeys(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		n := len(text) - len(bytes.TrimLeft(text, "-0123456789"))
		switch {
		case n > 0 && bytes.HasPrefix(bytes.TrimLeft(text[n:], " \t\r\n"), []byte(":")):
			out = append(append(append(out, '"'), text[:n]...), '"')
			text = text[n:]
			continue
		case text[0] == '"':
			n = stringLength(text)
		case n == 0:
			n = 1
		}
		out, text = append(out, text[:n]...), text[n:]
	}
	return out
}

// stringLength returns the length, with both quotes, of the string that starts text.
func stringLength(text []byte) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}
