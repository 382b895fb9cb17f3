// Package render has the text that surrounds a message's body in JSON and in rows, and tells how long a message
// is in those forms without making them. A mount prints the text, and a store keeps the sums of the lengths.
//
// Stores save those sums. A change to a form must therefore change Version.
package render

import (
	"bytes"
	"encoding/base64"
	"math/bits"
	"net/netip"

	"mqfs/layout"
)

// Version numbers the forms, so that sums that were saved for other ones are not used.
const Version = 1

// Form is a way to show a message for which a store keeps sizes. The zero Form is none of them.
type Form uint8

// The forms.
const (
	Lines Form = iota + 1 // the body, and a newline unless it ends in one
	JSON                  // an object on a line
	Rows                  // a row of a file in consumequeue/
)

// Unreadable is the length, in any form, of a message that cannot be read. With none, a program
// that trusts the size would stop short of such a message at the end, and never get the error.
const Unreadable = 1

// LineSize returns the length of a body in Lines.
func LineSize(body []byte) int64 {
	if n := len(body); n > 0 && body[n-1] == '\n' {
		return int64(n)
	}
	return int64(len(body)) + 1
}

// Sizes is the length of some messages as JSON and as Rows.
type Sizes struct{ JSON, Rows int64 }

// Plus returns the sum.
func (s Sizes) Plus(other Sizes) Sizes { return Sizes{s.JSON + other.JSON, s.Rows + other.Rows} }

// Minus returns the difference.
func (s Sizes) Minus(other Sizes) Sizes { return Sizes{s.JSON - other.JSON, s.Rows - other.Rows} }

// Of returns the length as JSON or as Rows.
func (s Sizes) Of(f Form) int64 {
	if f == JSON {
		return s.JSON
	}
	return s.Rows
}

// The parts of each form that no message changes.
const (
	jsonFixed = len(`{"topic":"","queue":,"offset":,"commitlog_offset":,"size":,"id":"","born":,"stored":,` +
		`"born_host":,"store_host":,"reconsume_times":,"tag":"","keys":[],"properties":{}` + JSONText + JSONEnd)
	rowFixed = len("\t\t\t\t\t\t\t\n")
	timeSize = len("2006-01-02T15:04:05.000Z")
)

// A Sizer measures messages. Like a layout.Template, it is told once what a run of them share.
type Sizer struct {
	shared Sizes

	// Hosts and topics seldom change, and are slow to measure.
	bornHost, storeHost netip.AddrPort
	topic               string
	origin              int // what those three take in JSON, or 0 before the first message
}

// Reset sets all that the next messages share.
func (s *Sizer) Reset(h *layout.Header, topic string, p layout.Properties, tagCode int64) {
	if s.origin == 0 || h.BornHost != s.bornHost || h.StoreHost != s.storeHost || topic != s.topic {
		s.bornHost, s.storeHost, s.topic = h.BornHost, h.StoreHost, topic
		s.origin = len(layout.ID{Host: h.StoreHost}.Append(jsonHost(jsonHost(nil, h.BornHost), h.StoreHost))) + int(textSizes([]byte(topic)).JSON)
	}
	stored := timeSize
	if !isRFC3339(h.Stored) {
		stored = len(appendTime(nil, h.Stored))
	}
	s.shared = labelSizes(p).Plus(Sizes{
		JSON: int64(jsonFixed + s.origin + digits(int64(h.QueueID)) + jsonTimeSize(h.Born) + jsonTimeSize(h.Stored) + digits(int64(h.ReconsumeTimes))),
		Rows: int64(rowFixed + digits(tagCode) + stored),
	})
}

// Record measures a record. One whose body cannot be inflated is Unreadable as JSON, and has a row with the stored bytes.
func (s *Sizer) Record(r layout.Record, tagCode int64) Sizes {
	h, topic := r.Header(), s.topic
	if topic != string(r.Topic()) {
		topic = string(r.Topic())
	}
	s.Reset(&h, topic, r.Properties(), tagCode)
	body, readable := r.StoredBody(), true
	if h.SysFlag&layout.FlagCompressed != 0 {
		inflated, err := r.AppendBody(nil)
		if readable = err == nil; readable {
			body = inflated
		}
	}
	sizes := s.Message(body, h.QueueOffset, h.LogOffset, int(r.Size()))
	if !readable {
		sizes.JSON = Unreadable
	}
	return sizes
}

// Message measures a message whose record has that size.
func (s *Sizer) Message(body []byte, offset layout.QueueOffset, at layout.LogOffset, size int) Sizes {
	e := findEscapes(body)
	numbers, inJSON := digits(int64(offset))+digits(int64(at))+digits(int64(size)), len(body)+e.json
	if e.invalid > 0 {
		inJSON = len(JSONBinary) - len(JSONText) + base64.StdEncoding.EncodedLen(len(body))
	}
	return s.shared.Plus(Sizes{int64(numbers + inJSON), int64(numbers + e.rowSize(len(body)))})
}

// labelSizes follows jsonLabels and messageCells.
func labelSizes(p layout.Properties) Sizes {
	var tag, keys, unique []byte
	pairs := 0 // the length of a list, with a comma after each item
	for name, value := range p.All() {
		switch string(name) {
		case layout.PropChecksum:
		case layout.PropTags:
			tag = value
		case layout.PropKeys:
			keys = value
		case layout.PropUniqueKey:
			unique = value
		default:
			pairs += int(textSizes(name).JSON+textSizes(value).JSON) + len(`"":"",`)
		}
	}
	if unique != nil {
		pairs += len(layout.PropUniqueKey) + int(textSizes(unique).JSON) + len(`"":"",`)
	}
	return textSizes(tag).Plus(keySizes(keys)).Plus(Sizes{JSON: int64(max(pairs-1, 0))})
}

func keySizes(keys []byte) Sizes {
	sizes := textSizes(keys)
	if len(keys) > 0 && bytes.IndexByte(keys, ' ') < 0 {
		return sizes.Plus(Sizes{JSON: int64(len(`""`))})
	}
	var list int64
	for key := range bytes.SplitSeq(keys, []byte(" ")) {
		if len(key) > 0 {
			list += textSizes(key).JSON + int64(len(`"",`))
		}
	}
	return Sizes{max(list-1, 0), sizes.Rows}
}

// textSizes measures a JSON string without its quotes, and a cell.
func textSizes(text []byte) Sizes {
	if len(text) == 0 {
		return Sizes{}
	}
	e := findEscapes(text)
	if e.invalid > 0 {
		return Sizes{int64(len(JSONString(nil, text)) - len(`""`)), int64(e.rowSize(len(text)))}
	}
	return Sizes{int64(len(text) + e.json), int64(len(text) + e.row)}
}

func jsonTimeSize(millis int64) int {
	if isRFC3339(millis) {
		return timeSize + len(`""`)
	}
	return len("null")
}

// digits returns the length of a number in decimal.
func digits(n int64) int {
	u, sign := uint64(n), 0
	if n < 0 {
		u, sign = -u, 1
	}
	d := bits.Len64(u) * 1233 >> 12 // about log10(2)
	if u >= powersOfTen[d] {
		d++
	}
	return d + sign
}

// powersOfTen starts with 0, as that number has a digit too.
var powersOfTen = [...]uint64{0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19}
