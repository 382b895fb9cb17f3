package layout

import (
	"math"
	"unicode/utf16"
	"unicode/utf8"
)

// Hash returns Java's String.hashCode of UTF-8 text.
func Hash(text []byte) int32 { return extendHash(0, text) }

func extendHash(h int32, text []byte) int32 {
	for len(text) > 0 {
		r, n := rune(text[0]), 1
		if r >= utf8.RuneSelf {
			r, n = utf8.DecodeRune(text)
		}
		if r > 0xFFFF {
			var high rune
			high, r = utf16.EncodeRune(r)
			h = 31*h + high
		}
		h = 31*h + r
		text = text[n:]
	}
	return h
}

// TagCode returns what a ConsumeQueue entry holds for a tag; 0 for none.
func TagCode(tag []byte) int64 { return int64(Hash(tag)) }

// KeyHash returns what an Index entry holds for a key of a topic.
func KeyHash(topic, key []byte) int32 {
	h := extendHash(31*Hash(topic)+'#', key)
	if h == math.MinInt32 {
		return 0
	}
	return max(h, -h)
}
