package jsonl

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"mqfs/backend"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

// parsed is a line in a form that reads well: = and ; stand for the separators of the properties.
type parsed struct {
	Body, Properties string
	Born             int64
	Queue            int
}

func parseJSON(text string, path layout.Properties) (parsed, error) {
	p := NewParser(path)
	defer p.Release()
	line, err := p.Parse([]byte(text))
	return parsed{string(line.Body), strings.NewReplacer("\x01", "=", "\x02", ";").Replace(string(line.Properties)), line.Born, line.Queue}, err
}

var goodJSON = map[string]parsed{
	`{"body":""}`:                                                  {Queue: -1},
	"\ufeff \t{ \"body\" : \"茶\" } \r":                             {Body: "茶", Queue: -1},
	`{"b\u006fdy":"a\n\ud83d\ude00\u0000"}`:                        {Body: "a\n😀\x00", Queue: -1},
	`{"body_base64":"\/wA=","queue":3}`:                            {Body: "\xff\x00", Queue: 3},
	`{"body":"x","queue":-2,"keys":[""]}`:                          {Body: "x", Queue: -1},
	`{"body":"","queue":2.0,"born":"1970-01-01 01:00:02.25+0100"}`: {Born: 2250, Queue: 2},
	`{"born":"1970-01-01T01:00:01.5+01:00","body":""}`:             {Born: 1500, Queue: -1},
	`{"body":"x","body_base64":null,"tag":null,"keys":null,"properties":{"a":null},"born":null,"queue":null}`: {Body: "x", Queue: -1},
	`{"topic":1,"offset":"x","id":[],"stored":{},"size":0,"note":{"body":1},"body":"x"}`:                      {Body: "x", Queue: -1},
	`{"properties":{"a\u0001":"b \u0002","__CRC32#":"1"},"tag":"t \u0001","keys":["a b","c"],"body":""}`:      {Properties: "KEYS=a%20b c;TAGS=t %01;a%01=b %02;", Queue: -1},
}

// badJSON gives a part of what each line is told.
var badJSON = map[string]string{
	`{}`:                                    `no "body"`,
	`{"body":null}`:                         `no "body"`,
	`{"body":"a","body_base64":""}`:         "both",
	`{"body":"a","body":"b"}`:               `"body" twice`,
	`{"body":{"a":1}}`:                      `"body" must be a string, not {"a":1}`,
	`{"body":"","tag":7}`:                   `"tag" must be a string`,
	`{"body":"","keys":"k"}`:                "array of strings",
	`{"body":"","keys":[1]}`:                "a key must be a string",
	`{"body":"","properties":[]}`:           "object of strings",
	`{"body":"","properties":{"a":1}}`:      "value must be a string",
	`{"body":"","properties":{"a":""}}`:     `"a" has an empty`,
	`{"body":"","properties":{"KEYS":"k"}}`: `use the fields`,
	`{"body":"","queue":"1"}`:               "whole number",
	`{"body":"","queue":1.5}`:               "whole number",
	`{"body":"","born":"2026-12-25"}`:       "RFC 3339",
	`{"body":"","born":17}`:                 `"born" must be a string`,
	`{"body_base64":"a-b"}`:                 "base64 -w0",
	`{"Body":""}`:                           `did you mean "body"`,
	`{"bdoy":""}`:                           `did you mean "body"`,
	`{"body":"","key":"k"}`:                 `did you mean "keys"`,
	`{"body":"","tags":["t"]}`:              `did you mean "tag"`,
	`{"body":"","tagg":"t"}`:                `did you mean "tag"`,
	`{"body":"","proparties":{}}`:           `did you mean "properties"`,
	`{"body":"","headers":{}}`:              `did you mean "properties"`,
	`{"body":"","queueId":1}`:               `did you mean "queue"`,
	`{`:                                     "jq -c",
	`{"body":""},`:                          "jq -c",
	`[{"body":""}]`:                         "jq -c '.[]'",
	`"text"`:                                "not an object",
	`{"body":"",}`:                          "not valid JSON",
	`{"body":"\ud800 and more"}`:            "not valid JSON",
	"{\"body\":\"caf\xe9 noir\"}":           "UTF-8",
	"\xff\xfe{\x00\"\x00":                   "UTF-16",
	"\x00{\x00\"":                           "UTF-16",
	"{\x00\"\x00":                           "UTF-16",
}

func TestParseJSON(t *testing.T) {
	for text, want := range goodJSON {
		if got, err := parseJSON(text, nil); err != nil || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
	for text, want := range badJSON {
		if _, err := parseJSON(text, nil); !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
	long := strings.Repeat("x", layout.MaxProperties)
	for _, field := range []string{`"tag":"` + long + `"`, `"keys":["k"` + strings.Repeat(`,"k"`, len(long)) + `]`, `"properties":{"a":"` + long + long + `"}`} {
		_, err := parseJSON(`{"body":"",`+field+`}`, nil)
		Refused(t, err, backend.ErrTooLarge)
	}
}

func TestThePathAddsItsKeyAndTag(t *testing.T) {
	path := layout.Properties(nil).With(layout.PropKeys, "p").With(layout.PropTags, "t")
	for keys, want := range map[string]string{``: "p", `"a"`: "p a", `"a","p"`: "a p"} {
		got, err := parseJSON(`{"body":"","tag":"own","keys":[`+keys+`]}`, path)
		Must(t, err)
		Equal(t, got.Properties, "KEYS="+want+";TAGS=t;")
	}
}

// A line is refused early by its start, so no start of a good line may look bad.
func FuzzParseJSON(f *testing.F) {
	for text := range goodJSON {
		f.Add([]byte(text))
	}
	for text := range badJSON {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if bytes.IndexByte(text, '\n') >= 0 || len(text) > 1000 {
			return
		}
		p, original := NewParser(nil), bytes.Clone(text)
		defer p.Release()
		line, err := p.Parse(text)
		switch {
		case !bytes.Equal(text, original):
			t.Fatal("the line was changed")
		case err != nil && err != ErrBlank:
			Refused(t, err, backend.ErrInvalid)
			return
		case err == nil && !jsontext.Value(bytes.TrimPrefix(text, []byte(byteOrderMark))).IsValid(decoderOptions):
			t.Fatal("it is not JSON")
		}
		var rebuilt layout.Properties
		for name, value := range line.Properties.All() {
			if string(name) != layout.PropChecksum && bytes.IndexByte(value, 1) < 0 {
				rebuilt = rebuilt.Append(name, value)
			}
		}
		Equal(t, rebuilt, line.Properties)
		for n := range text {
			if _, err := p.Parse(text[:n]); err != nil && err != ErrBlank && err != ErrCutShort {
				t.Fatalf("%q: %v", text[:n], err)
			}
		}
	})
}

func FuzzJSONRoundTrip(f *testing.F) {
	f.Add([]byte("\xff"), []byte("a b"), []byte("hot\x01"), []byte("UNIQ_KEY"), []byte("\n\"\\"), uint32(1))
	f.Add([]byte("茶\x00\r\n"), []byte{}, []byte{}, []byte("\xe9"), []byte("%41"), uint32(1<<31))
	f.Fuzz(func(t *testing.T, body, key, tag, name, value []byte, seconds uint32) {
		if slices.Contains([]string{layout.PropKeys, layout.PropTags, layout.PropChecksum}, string(name)) || len(key)+len(tag)+len(name)+len(value) > 10_000 {
			return
		}
		want := backend.Message{Body: body, Born: int64(seconds) * 1001, Properties: layout.Properties(nil).
			Append([]byte(layout.PropKeys), layout.AppendEscapedKey(nil, key)).
			Append([]byte(layout.PropTags), layout.AppendEscapedText(nil, tag)).
			Append(layout.AppendEscapedText(nil, name), layout.AppendEscapedText(nil, value))}
		var template layout.Template
		template.Reset(layout.Header{Born: want.Born}, "t", want.Properties)
		record, err := layout.ParseRecord(template.Append(nil, body, 0, 0))
		Must(t, err)
		text, err := view.JSON.Append(nil, backend.Item{Record: record})
		Must(t, err)
		p := NewParser(nil)
		defer p.Release()
		line, err := p.Parse(text[:len(text)-1])
		Must(t, err)
		Equal(t, line.Message, want)
	})
}

func TestFieldsThatAskForAFeatureAreRememberedOnce(t *testing.T) {
	p := NewParser(nil)
	defer p.Release()
	for _, text := range []string{`{"body":"","Delay_ms":5,"colour":"red"}`, `{"body":"","Delay_ms":6,"ttl":null,"priority":1}`} {
		_, err := p.Parse([]byte(text))
		Must(t, err)
	}
	Equal(t, p.Ignored, []IgnoredField{
		{"Delay_ms", `the message is visible at once; to delay it, use "deliver_at"`},
		{"priority", "messages come in the order of writing; give urgent ones a topic of their own"},
	})
}
