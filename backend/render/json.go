package render

import (
	"net/netip"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"mqfs/layout"
)

// What surrounds the body of a message in JSON. One that is not UTF-8 is binary, and is given in base64.
const (
	JSONText   = `,"body":"`
	JSONBinary = `,"body_base64":"`
	JSONEnd    = "\"}\n"
)

// RFC 3339 has only the years 0 to 9999. These are their bounds in Unix milliseconds.
const (
	firstMillis = -62167219200000
	lastMillis  = 253402300799999
)

// JSONFields appends all that precedes the body, for a record of that size.
func JSONFields(dst []byte, r layout.Record, size int) []byte {
	dst = JSONString(append(dst, `{"topic":`...), r.Topic())
	dst = strconv.AppendInt(append(dst, `,"queue":`...), int64(r.QueueID()), 10)
	dst = strconv.AppendInt(append(dst, `,"offset":`...), int64(r.QueueOffset()), 10)
	dst = strconv.AppendInt(append(dst, `,"commitlog_offset":`...), int64(r.LogOffset()), 10)
	dst = strconv.AppendInt(append(dst, `,"size":`...), int64(size), 10)
	dst = append(r.ID().Append(append(dst, `,"id":"`...)), '"')
	dst = jsonTime(append(dst, `,"born":`...), r.Born())
	dst = jsonTime(append(dst, `,"stored":`...), r.Stored())
	dst = jsonHost(append(dst, `,"born_host":`...), r.BornHost())
	dst = jsonHost(append(dst, `,"store_host":`...), r.StoreHost())
	dst = strconv.AppendInt(append(dst, `,"reconsume_times":`...), int64(r.ReconsumeTimes()), 10)
	return jsonLabels(dst, r.Properties())
}

// jsonLabels appends the fields tag, keys and properties.
func jsonLabels(dst []byte, p layout.Properties) []byte {
	dst = JSONString(append(dst, `,"tag":`...), p.Tag())
	dst = append(dst, `,"keys":[`...)
	start := len(dst)
	for key := range p.Keys() {
		dst = JSONString(jsonComma(dst, start), key)
	}
	dst = append(dst, `],"properties":{`...)
	start = len(dst)
	var unique []byte // only the last counts; an earlier one is the id of a draft
	for name, value := range p.All() {
		switch string(name) {
		case layout.PropKeys, layout.PropTags, layout.PropChecksum:
		case layout.PropUniqueKey:
			unique = value
		default:
			dst = JSONString(append(JSONString(jsonComma(dst, start), name), ':'), value)
		}
	}
	if unique != nil {
		dst = JSONString(append(jsonComma(dst, start), `"`+layout.PropUniqueKey+`":`...), unique)
	}
	return append(dst, '}')
}

// jsonComma adds a comma unless the list that began at start is still empty.
func jsonComma(dst []byte, start int) []byte {
	if len(dst) == start {
		return dst
	}
	return append(dst, ',')
}

// JSONString quotes text. Bytes that are not UTF-8 are spelt %XX, as mqfs would have stored them.
func JSONString(dst, text []byte) []byte {
	quoted, err := jsontext.AppendQuote(dst, text)
	if err != nil {
		quoted, _ = jsontext.AppendQuote(dst, layout.AppendEscapedText(nil, text)) // which is UTF-8
	}
	return quoted
}

func isRFC3339(millis int64) bool { return firstMillis <= millis && millis <= lastMillis }

// jsonTime gives null for a time that RFC 3339 cannot hold, since a producer may claim any time.
func jsonTime(dst []byte, millis int64) []byte {
	if !isRFC3339(millis) {
		return append(dst, "null"...)
	}
	return append(appendTime(append(dst, '"'), millis), '"')
}

func jsonHost(dst []byte, host netip.AddrPort) []byte {
	return append(host.AppendTo(append(dst, '"')), '"')
}
