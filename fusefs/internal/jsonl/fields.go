package jsonl

import (
	"bytes"
	"errors"
	"strings"

	"mqfs/backend"
	"mqfs/layout"
)

// field is a set of the fields of a JSON line that are kept.
type field uint8

const (
	fieldBody field = 1 << iota
	fieldBase64
	fieldTag
	fieldKeys
	fieldProperties
	fieldBorn
	fieldQueue
	fieldDelay

	fieldIgnored field = 0
)

// keptFields has the names of those fields, each followed by other names that people try for it.
var keptFields = [][]string{
	{"body"},
	{"body_base64", "base64", "body64", "body_b64"},
	{"tag"},
	{"keys"},
	{"properties", "property", "props", "headers"},
	{"born"},
	{"queue", "queue_id"},
}

// maxTypoLength bounds the names that are compared with keptFields.
const maxTypoLength = 16

var (
	// ErrBlank means that a line has only space.
	ErrBlank = errors.New("the line is blank")
	// ErrCutShort means that a line is the start of one that may be valid.
	ErrCutShort = backend.Errorf(backend.ErrInvalid, "the line ends before its object does; if the JSON is pretty-printed, put each object on one line with jq -c")
	// ErrTrailing means that more than space follows the object.
	ErrTrailing   = backend.Errorf(backend.ErrInvalid, "more follows the object; put each object on a line of its own, with no comma between, as jq -c does")
	errProperties = backend.Errorf(backend.ErrTooLarge, "its keys, tag and properties are past the limit of %d bytes; move some of that into the body", layout.MaxProperties)
)

// fieldNamed refuses a name that can only have been meant for a field that is kept, since ignoring it would lose data.
func fieldNamed(name []byte) (field, error) {
	if isOutputField(name) {
		return fieldIgnored, nil
	}
	if string(name) == "deliver_at" { // its look-alikes, such as delivery_at, are often plain data
		return fieldDelay, nil
	}
	for i, names := range keptFields {
		if string(name) == names[0] {
			return 1 << i, nil
		}
	}
	if meant, sure := intendedField(name); sure {
		return 0, backend.Errorf(backend.ErrInvalid, "there is no field %q; did you mean %q?", bytes.TrimSpace(name), meant)
	}
	return fieldIgnored, nil
}

// isOutputField reports whether a name is one that reading gives, and that the store sets anew.
func isOutputField(name []byte) bool {
	switch string(name) {
	case "topic", "offset", "commitlog_offset", "size", "id", "stored", "born_host", "store_host", "reconsume_times", "attempts", "reason":
		return true
	}
	return false
}

// intendedField returns the kept field that a name is one typo away from, if any.
// It is not sure where the name may well be a word of its own, as tax is beside tag.
func intendedField(name []byte) (meant string, sure bool) {
	const longestAmbiguous = len("headers") // one letter away from readers
	if name = bytes.TrimSpace(name); len(name) > maxTypoLength {
		return "", false
	}
	for _, names := range keptFields {
		for _, known := range names {
			switch typo := typoBetween(name, known); {
			case typo == clearTypo, typo == otherLetter && len(known) > longestAmbiguous:
				return names[0], true
			case typo == otherLetter:
				meant = names[0]
			}
		}
	}
	return meant, false
}

// typo is how a name differs from another.
type typo uint8

const (
	noTypo      typo = iota // by more than one typo
	clearTypo               // in case, by a letter dropped or doubled, by two swapped, or by a final s
	otherLetter             // by one letter changed or added
)

func typoBetween(name []byte, known string) typo {
	same := func(x, y byte) bool { return x|0x20 == y|0x20 }
	var before byte
	for len(name) > 0 && len(known) > 0 && same(name[0], known[0]) {
		before, name, known = name[0], name[1:], known[1:]
	}
	atEnd := len(known) == 0
	for len(name) > 0 && len(known) > 0 && same(name[len(name)-1], known[len(known)-1]) {
		name, known = name[:len(name)-1], known[:len(known)-1]
	}
	switch {
	case len(name) == 0 && len(known) <= 1,
		len(name) == 1 && len(known) == 0 && (same(name[0], before) || atEnd && same(name[0], 's')),
		len(name) == 2 && len(known) == 2 && same(name[0], known[1]) && same(name[1], known[0]):
		return clearTypo
	case len(name) == 1 && len(known) <= 1:
		return otherLetter
	}
	return noTypo
}

// excerpt is as much of a value as an error should quote.
func excerpt(value []byte) string {
	const most = 40
	if len(value) <= most {
		return string(value)
	}
	return strings.ToValidUTF8(string(value[:most]), "") + "..."
}
