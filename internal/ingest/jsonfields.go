package ingest

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"mqfs/engine"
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

// longestTypo bounds the names that are compared with keptFields.
const longestTypo = 16

var (
	errBlank      = errors.New("the line is blank")
	errCutShort   = invalid("the line ends before its object does; if the JSON is pretty-printed, put each object on one line with jq -c")
	errTrailing   = invalid("more follows the object; put each object on a line of its own, with no comma between, as jq -c does")
	errProperties = tooLarge("its keys, tag and properties are past the limit of %d bytes; move some of that into the body", layout.MaxProperties)
)

// fieldNamed refuses a name that was probably meant for a field that is kept, since ignoring it would lose data.
func fieldNamed(name []byte) (field, error) {
	switch string(name) {
	case "topic", "offset", "commitlog_offset", "size", "id", "stored", "born_host", "store_host", "reconsume_times":
		return fieldIgnored, nil
	}
	for i, names := range keptFields {
		if string(name) == names[0] {
			return 1 << i, nil
		}
	}
	if name := bytes.TrimSpace(name); len(name) <= longestTypo {
		for _, names := range keptFields {
			for _, known := range names {
				if oneSlipApart(name, known) {
					return 0, invalid("there is no field %q; did you mean %q?", name, names[0])
				}
			}
		}
	}
	return fieldIgnored, nil
}

// oneSlipApart reports whether two names differ, case aside, by at most
// one letter added, dropped or changed, or by two neighbours swapped.
func oneSlipApart(a []byte, b string) bool {
	same := func(x, y byte) bool { return x|0x20 == y|0x20 }
	for len(a) > 0 && len(b) > 0 && same(a[0], b[0]) {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && same(a[len(a)-1], b[len(b)-1]) {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return len(a) <= 1 && len(b) <= 1 || len(a) == 2 && len(b) == 2 && same(a[0], b[1]) && same(a[1], b[0])
}

// excerpt is as much of a value as an error should quote.
func excerpt(value []byte) string {
	const most = 40
	if len(value) <= most {
		return string(value)
	}
	return strings.ToValidUTF8(string(value[:most]), "") + "..."
}

func invalid(format string, args ...any) error {
	return engine.Because(engine.ErrInvalid, fmt.Errorf(format, args...))
}

func tooLarge(format string, args ...any) error {
	return engine.Because(engine.ErrTooLarge, fmt.Errorf(format, args...))
}
