package layout

import (
	"bytes"
	"iter"
	"unicode/utf8"
)

// Names of properties that RocketMQ gives a meaning.
const (
	PropKeys       = "KEYS"
	PropTags       = "TAGS"
	PropUniqueKey  = "UNIQ_KEY"
	PropChecksum   = "__CRC32#"
	PropDelay      = "DELAY"
	PropRealTopic  = "REAL_TOPIC"
	PropRetryTopic = "RETRY_TOPIC"
	PropOriginID   = "ORIGIN_MESSAGE_ID"
)

// MaxProperties is the most that a message's encoded properties may take:
// RocketMQ's limit less room for the record's checksum.
const MaxProperties = 32767 - checksumSize - len(ownChecksumMark)

const (
	valueSeparator = 0x01
	pairSeparator  = 0x02
)

// Properties is a message's names and values in their stored form.
type Properties []byte

// Append adds a pair. Neither part may hold the bytes 0x01 or 0x02; see
// AppendEscapedKey and AppendEscapedText. Readers drop a pair with an empty part, so Append does too.
func (p Properties) Append(name, value []byte) Properties {
	if len(name) == 0 || len(value) == 0 {
		return p
	}
	p = append(append(p, name...), valueSeparator)
	return append(append(p, value...), pairSeparator)
}

// With is Append for strings.
func (p Properties) With(name, value string) Properties { return p.Append([]byte(name), []byte(value)) }

// Closed reports whether the last pair has its separator, so that another can follow.
func (p Properties) Closed() bool { return len(p) == 0 || p[len(p)-1] == pairSeparator }

// All yields the pairs in stored order, repeated names included.
func (p Properties) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for rest := []byte(p); len(rest) > 0; {
			var pair []byte
			pair, rest = cut(rest, pairSeparator)
			if name, value := cut(pair, valueSeparator); len(name) > 0 && len(value) > 0 && !yield(name, value) {
				return
			}
		}
	}
}

// Get returns the last value of a name, or nil.
func (p Properties) Get(name string) (last []byte) {
	for n, value := range p.All() {
		if string(n) == name {
			last = value
		}
	}
	return last
}

// Tag returns the message's tag, or nil.
func (p Properties) Tag() []byte { return p.Get(PropTags) }

// Keys yields the message's keys, repeats included.
func (p Properties) Keys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := p.Get(PropKeys); len(rest) > 0; {
			var key []byte
			if key, rest = cut(rest, ' '); len(key) > 0 && !yield(key) {
				return
			}
		}
	}
}

// IndexKeys yields what the Index holds for the message: its UNIQ_KEY, then its keys.
func (p Properties) IndexKeys() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		if id := p.Get(PropUniqueKey); id != nil && !yield(id) {
			return
		}
		p.Keys()(yield)
	}
}

// cut is bytes.Cut for a separator of one byte.
func cut(b []byte, separator byte) (before, after []byte) {
	if i := bytes.IndexByte(b, separator); i >= 0 {
		return b[:i], b[i+1:]
	}
	return b, nil
}

// AppendEscapedKey appends key with %XX for each byte that a stored key cannot
// hold: space, 0x01, 0x02 and invalid UTF-8.
func AppendEscapedKey(dst, key []byte) []byte { return appendEscaped(dst, key, true) }

// AppendEscapedText is AppendEscapedKey for a tag or another property, which may hold spaces.
func AppendEscapedText(dst, text []byte) []byte { return appendEscaped(dst, text, false) }

func appendEscaped(dst, text []byte, spaces bool) []byte {
	plain := 0
	for plain < len(text) && text[plain] > ' ' && text[plain] < utf8.RuneSelf {
		plain++
	}
	for dst, text = append(dst, text[:plain]...), text[plain:]; len(text) > 0; {
		r, n := utf8.DecodeRune(text)
		if r == valueSeparator || r == pairSeparator || r == ' ' && spaces || r == utf8.RuneError && n == 1 {
			dst = appendHex(append(dst, '%'), text[:1])
		} else {
			dst = append(dst, text[:n]...)
		}
		text = text[n:]
	}
	return dst
}
