// Package jsonl parses JSON Lines, in which each line is an object that describes one message.
// docs/json.md lists the fields. A refusal says how to correct the line, and an ordinary line needs no allocation.
package jsonl

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"mqfs/backend"
	"mqfs/fusefs/internal/timetext"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

const (
	byteOrderMark = "\ufeff"
	// maxIdleArena is the most memory that a parser keeps between calls.
	maxIdleArena = 4 << 20
)

// Line is what a line says. Its slices borrow from the line and from the parser.
type Line struct {
	backend.Message
	Queue    int            // negative if it names none
	FirstKey []byte         // as stored
	Delay    *backend.Delay // nil if it is to join its topic at once
}

// Parser reads lines. What it returns stays valid until it is released.
type Parser struct {
	// Ignored has the fields, of all the lines so far, that ask for something that mqfs does not do.
	Ignored []IgnoredField

	pathKey, pathTag []byte // as stored; given to every message

	input   bytes.Buffer // the decoder reads one of these without copying
	decoder jsontext.Decoder
	arena   []byte // decoded bodies and finished properties; only ever appended to

	// Of the line being read.
	line      Line
	seen      field
	keys, tag []byte
	others    layout.Properties
	name      []byte // of a property
	unquoted  []byte // the latest string that had escapes
	escaped   []byte
}

var (
	parsers = sync.Pool{New: func() any { return new(Parser) }}
	// The decoder's own check would remember every name of the fields that are skipped.
	decoderOptions = jsontext.AllowDuplicateNames(true)
)

// NewParser returns a parser that gives every message the key and tag among the properties of the path being written.
func NewParser(path layout.Properties) *Parser {
	p := parsers.Get().(*Parser)
	p.pathKey, p.pathTag = path.Get(layout.PropKeys), path.Tag()
	return p
}

// Release gives the parser back for reuse.
func (p *Parser) Release() {
	if max(cap(p.arena), cap(p.unquoted), cap(p.escaped), cap(p.name), cap(p.tag), cap(p.keys), cap(p.others)) > maxIdleArena {
		return
	}
	p.begin(nil) // to let go of the last line
	p.arena, p.Ignored = p.arena[:0], p.Ignored[:0]
	parsers.Put(p)
}

func (p *Parser) begin(text []byte) {
	p.input = *bytes.NewBuffer(text)
	p.decoder.Reset(&p.input, decoderOptions)
	p.line, p.seen = Line{Queue: -1}, 0
	p.keys, p.tag, p.others = p.keys[:0], p.tag[:0], p.others[:0]
}

// Parse reads one line. It returns ErrBlank if there is nothing in it,
// and ErrCutShort only if more text might make the line valid.
func (p *Parser) Parse(text []byte) (Line, error) {
	if len(text) > 0 && len(text) < len(byteOrderMark) && string(text) == byteOrderMark[:len(text)] {
		return Line{}, ErrCutShort
	}
	// Any line may have a byte order mark, as files are joined with cat.
	text = bytes.TrimPrefix(text, []byte(byteOrderMark))
	if len(TrimEnd(text)) == 0 {
		return Line{}, ErrBlank
	}
	p.begin(text)
	if err := p.object(); err != nil {
		return Line{}, explain(err, text)
	}
	switch {
	case len(TrimEnd(text[p.decoder.InputOffset():])) > 0:
		return Line{}, ErrTrailing
	case p.seen&(fieldBody|fieldBase64) == 0:
		return Line{}, backend.Errorf(backend.ErrInvalid, `it has no "body"; give the message as text there, or as "body_base64"`)
	}
	err := p.finishProperties()
	return p.line, err
}

func (p *Parser) object() error {
	start, err := p.decoder.ReadToken()
	switch {
	case err != nil:
		return err
	case start.Kind() == '[':
		return backend.Errorf(backend.ErrInvalid, "it starts an array; write one object on each line, as jq -c '.[]' does")
	case start.Kind() != '{':
		return backend.Errorf(backend.ErrInvalid, `it is not an object; write one such as {"body":"text"}, or write plain lines outside json/`)
	}
	return p.until('}', p.member)
}

// until calls each for every element of the object or array that has begun.
func (p *Parser) until(end jsontext.Kind, each func() error) error {
	for p.decoder.PeekKind() != end {
		if err := each(); err != nil {
			return err
		}
	}
	_, err := p.decoder.ReadToken()
	return err
}

func (p *Parser) member() error {
	name, err := p.text("a field's name")
	if err != nil {
		return err
	}
	f, err := fieldNamed(name)
	switch {
	case err != nil:
		return err
	case f == fieldIgnored:
		return p.ignore(name)
	case p.absent():
		_, err := p.decoder.ReadValue()
		return err
	case p.seen&f != 0:
		return backend.Errorf(backend.ErrInvalid, "it has %q twice; keep one", name)
	}
	p.seen |= f
	switch f {
	case fieldBody, fieldBase64:
		return p.body(f)
	case fieldTag:
		tag, err := p.text(`"tag"`)
		p.tag = layout.AppendEscapedText(p.tag, clip(tag))
		return err
	case fieldKeys:
		return p.collection('[', ']', `"keys" must be an array of strings, such as ["order-42"]`, p.key)
	case fieldProperties:
		return p.collection('{', '}', `"properties" must be an object of strings, such as {"region":"north"}`, p.property)
	case fieldBorn:
		return p.born()
	case fieldDelay:
		return p.delay()
	default:
		return p.queue()
	}
}

// absent reports whether the next value is null, or cannot be read, in which case its field is not checked.
func (p *Parser) absent() bool {
	kind := p.decoder.PeekKind()
	return kind == 'n' || kind == 0
}

// quoted reads a value that must be a string, and leaves it as it is written.
func (p *Parser) quoted(what string) (jsontext.Value, error) {
	value, err := p.decoder.ReadValue()
	if err == nil && value[0] != '"' {
		err = backend.Errorf(backend.ErrInvalid, "%s must be a string, not %s; put it in quotes, as jq's tojson does", what, excerpt(value))
	}
	return value, err
}

// text reads a string, which is valid until the next is read.
func (p *Parser) text(what string) ([]byte, error) {
	value, err := p.quoted(what)
	if err != nil {
		return nil, err
	}
	if text, ok := verbatim(value); ok {
		return text, nil
	}
	p.unquoted, err = jsontext.AppendUnquote(p.unquoted[:0], value)
	return p.unquoted, err
}

// verbatim returns what is between the quotes, and whether that is the string itself.
func verbatim(value jsontext.Value) ([]byte, bool) {
	return value[1 : len(value)-1], bytes.IndexByte(value, '\\') < 0
}

// clip bounds the work spent on text that is too long for the properties. The result is still too long, and so is refused.
func clip(text []byte) []byte { return text[:min(len(text), layout.MaxProperties+1)] }

func (p *Parser) body(f field) error {
	if p.seen&fieldBody != 0 && p.seen&fieldBase64 != 0 {
		return backend.Errorf(backend.ErrInvalid, `it has both "body" and "body_base64"; keep one`)
	}
	start := len(p.arena)
	if f == fieldBase64 {
		text, err := p.text(`"body_base64"`)
		if err != nil {
			return err
		}
		if p.arena, err = base64.StdEncoding.AppendDecode(p.arena, text); err != nil {
			return backend.Errorf(backend.ErrInvalid, `"body_base64" has %v; use the standard alphabet with padding, as base64 -w0 does`, err)
		}
		p.line.Body = p.arena[start:]
		return nil
	}
	value, err := p.quoted(`"body"`)
	if err != nil {
		return err
	}
	text, ok := verbatim(value)
	if !ok {
		p.arena, err = jsontext.AppendUnquote(p.arena, value)
		text = p.arena[start:]
	}
	p.line.Body = text
	return err
}

// collection reads an array or object whose elements become properties.
func (p *Parser) collection(begin, end jsontext.Kind, rule string, each func() error) error {
	start, err := p.decoder.ReadToken()
	if err != nil {
		return err
	}
	if start.Kind() != begin {
		return backend.Errorf(backend.ErrInvalid, "%s", rule)
	}
	return p.until(end, func() error {
		if len(p.keys)+len(p.others) > layout.MaxProperties {
			return errProperties
		}
		return each()
	})
}

func (p *Parser) key() error {
	key, err := p.text("a key")
	if len(key) > 0 {
		p.keys = append(layout.AppendEscapedKey(p.keys, clip(key)), ' ')
	}
	return err
}

func (p *Parser) property() error {
	name, err := p.text("a property's name")
	if err != nil {
		return err
	}
	p.name = layout.AppendEscapedText(p.name[:0], clip(name))
	switch {
	case string(name) == layout.PropChecksum || string(name) == waiting.PropWaited || p.absent(): // those two are true only of one record
		_, err := p.decoder.ReadValue()
		return err
	case string(name) == layout.PropKeys || string(name) == layout.PropTags:
		return backend.Errorf(backend.ErrInvalid, `%s is not taken as a property; use the fields "keys" and "tag"`, name)
	}
	value, err := p.text("a property's value")
	if err != nil {
		return err
	}
	if len(p.name) == 0 || len(value) == 0 {
		return backend.Errorf(backend.ErrInvalid, "the property %q has an empty name or value, which a message cannot hold; leave it out", excerpt(p.name))
	}
	p.escaped = layout.AppendEscapedText(p.escaped[:0], clip(value))
	p.others = p.others.Append(p.name, p.escaped)
	return nil
}

func (p *Parser) born() error {
	text, err := p.text(`"born"`)
	if err != nil {
		return err
	}
	var born time.Time
	if born.UnmarshalText(text) != nil { // the form that json/ gives, read without allocating
		var ok bool
		if born, ok = timetext.Parse(string(clip(text)), time.Local); !ok {
			return backend.Errorf(backend.ErrInvalid, `"born" is %q; write a time in RFC 3339, such as 2026-12-25T10:00:00Z, or as @ and Unix seconds`, excerpt(text))
		}
	}
	p.line.Born = born.UnixMilli()
	return nil
}

func (p *Parser) delay() error {
	text, err := p.text(`"deliver_at"`)
	if err != nil {
		return err
	}
	d, err := timetext.ParseDelay(string(clip(text)), time.Local)
	if p.line.Delay = &d; err != nil {
		return fmt.Errorf(`"deliver_at": %w`, err)
	}
	return nil
}

func (p *Parser) queue() error {
	value, err := p.decoder.ReadValue()
	if err != nil {
		return err
	}
	n, err := strconv.ParseFloat(string(value), 64) // data frames write 1.0
	if err != nil || n != math.Trunc(n) {
		return backend.Errorf(backend.ErrInvalid, `"queue" must be a whole number, not %s`, excerpt(value))
	}
	p.line.Queue = int(max(min(n, math.MaxInt32), -1))
	return nil
}

// finishProperties joins the line's keys, tag and other properties with those of the path.
func (p *Parser) finishProperties() error {
	keys, tag := p.keys, p.tag // each key is followed by a space
	if len(p.pathKey) > 0 && !hasKey(keys, p.pathKey) {
		p.escaped = append(append(append(p.escaped[:0], p.pathKey...), ' '), keys...)
		keys = p.escaped
	}
	firstKey := bytes.IndexByte(keys, ' ')
	keys = keys[:max(len(keys)-1, 0)]
	if len(p.pathTag) > 0 {
		tag = p.pathTag
	}
	start := len(p.arena)
	p.arena = append(layout.Properties(p.arena).Append([]byte(layout.PropKeys), keys).Append([]byte(layout.PropTags), tag), p.others...)
	if p.line.Properties = p.arena[start:]; len(p.line.Properties) > layout.MaxProperties {
		return errProperties
	}
	if firstKey > 0 { // it has to outlast the next line, and KEYS comes first
		p.line.FirstKey = p.line.Properties[len(layout.PropKeys)+1:][:firstKey]
	}
	return nil
}

func hasKey(keys, key []byte) bool {
	for k := range bytes.SplitSeq(keys, []byte{' '}) {
		if bytes.Equal(k, key) {
			return true
		}
	}
	return false
}

// TrimEnd drops what JSON takes for space from the end of a line.
func TrimEnd(text []byte) []byte {
	n := len(text)
	for n > 0 && (text[n-1] == ' ' || text[n-1] == '\t' || text[n-1] == '\r') {
		n--
	}
	return text[:n]
}

// explain turns the decoder's error into one that says what to do.
func explain(err error, text []byte) error {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return ErrCutShort
	case !ok:
		return err
	case text[0] >= 0xFE || bytes.IndexByte(text[:min(len(text), 2)], 0) >= 0:
		return backend.Errorf(backend.ErrInvalid, "it looks like UTF-16; save the file as UTF-8, or convert it with iconv -f UTF-16 -t UTF-8")
	}
	return backend.Errorf(backend.ErrInvalid, "it is not valid JSON at byte %d: %v; write one object on each line, in UTF-8", syntax.ByteOffset+1, syntax.Err)
}
