package jsonl

import (
	"bytes"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// An IgnoredField is one that a line was stored without, though its writer probably expects it to have an effect.
type IgnoredField struct{ Name, Remedy string }

// MaxIgnored bounds how many are noted for one open.
const MaxIgnored = 16

// features has other message queues' features: what to do instead of each, and the starts
// of the field names that ask for it, in lower case and without separators.
var features = []struct {
	remedy   string
	prefixes []string
}{
	{`the message is visible at once; to delay it, use "deliver_at"`,
		strings.Fields("delay deliverat deliverafter delivertime deliverytime deliverydelay schedule notbefore runat sendat countdown")},
	{"the message stays as long as the others; see the topic's setting retention", strings.Fields("ttl timetolive expir retention")},
	{"messages come in the order of writing; give urgent ones a topic of their own", strings.Fields("priority")},
	{`to drop duplicates, put the id first in "keys", and give the topic the setting unique-keys`,
		strings.Fields("dedup idempoten messagededup uniqkey uniquekey")},
	{"retries are set for a subscription; see its settings max-attempts, retry-delay and claim-timeout",
		strings.Fields("retry retries maxretries maxattempts backoff visibilitytimeout")},
	{`choose the queue with "queue", or with the first of "keys"`, strings.Fields("partition shardingkey routingkey messagegroup")},
}

// remedyFor says what to do instead of a field that is not kept, or returns "" if the field is plain data.
func remedyFor(name []byte, kind jsontext.Kind) string {
	const longest = 32
	if kind == 'n' || len(name) > longest || isOutputField(name) {
		return ""
	}
	letters := make([]byte, 0, longest)
	for _, c := range name {
		if c |= 0x20; c >= 'a' && c <= 'z' {
			letters = append(letters, c)
		}
	}
	for _, f := range features {
		if slices.ContainsFunc(f.prefixes, func(prefix string) bool { return bytes.HasPrefix(letters, []byte(prefix)) }) {
			return f.remedy
		}
	}
	if meant, _ := intendedField(name); meant != "" && (kind == '"' || kind == '[') {
		return `if "` + meant + `" was meant, correct it; to keep the value, put it in "properties"`
	}
	return ""
}

// ignore passes over the value of a field that is not kept, and remembers the field if it asks for something.
func (p *Parser) ignore(name []byte) error {
	known := slices.ContainsFunc(p.Ignored, func(f IgnoredField) bool { return f.Name == string(name) })
	if !known && len(p.Ignored) < MaxIgnored {
		p.name = append(p.name[:0], name...) // peeking may reuse the decoder's memory
		if remedy := remedyFor(p.name, p.decoder.PeekKind()); remedy != "" {
			p.Ignored = append(p.Ignored, IgnoredField{string(p.name), remedy})
		}
	}
	_, err := p.decoder.ReadValue()
	return err
}
