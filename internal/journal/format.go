package journal

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const checksumDigits = 8

// valueOptions encode and decode a row's value. Package json has no default form for
// a time.Duration, and journals hold it as a number of nanoseconds.
var valueOptions = json.JoinOptions(
	json.Deterministic(true),
	json.WithMarshalers(json.MarshalToFunc(func(enc *jsontext.Encoder, d time.Duration) error {
		return json.MarshalEncode(enc, int64(d))
	})),
	json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, d *time.Duration) error {
		return json.UnmarshalDecode(dec, (*int64)(d))
	})),
)

// change is the JSON of one line.
type change struct {
	// Number counts a file's changes from 1, so that copies and stale lines are skipped and gaps are seen.
	Number uint64 `json:"n"`
	// Synced is the last change known to be durable. A gap up to there is damage; above, it may be a power cut.
	Synced uint64         `json:"synced"`
	Key    string         `json:"key,omitzero"`
	RawKey []byte         `json:"key64,omitzero"` // in place of a Key that is not UTF-8
	Value  jsontext.Value `json:"value,omitzero"` // absent in a deletion
}

func newChange(number, synced uint64, key string, value jsontext.Value) change {
	c := change{Number: number, Synced: synced, Key: key, Value: value}
	if !utf8.ValidString(key) {
		c.Key, c.RawKey = "", []byte(key)
	}
	return c
}

func (c change) key() string { return c.Key + string(c.RawKey) }

// appendTo appends the change's line twice. The copies share no byte, not even a newline, so one flipped bit spares one of them.
func (c change) appendTo(dst []byte) ([]byte, error) {
	text, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	start := len(dst)
	dst = append(appendChecked(append(dst, '\n'), text), '\n')
	return append(dst, dst[start:]...), nil
}

// appendChecked appends JSON behind its checksum, which makes a line without its newlines.
func appendChecked(dst, text []byte) []byte {
	return fmt.Appendf(dst, "%0*x %s", checksumDigits, crc32.ChecksumIEEE(text), text)
}

// checkedText returns the JSON of a line whose checksum holds, or nil.
func checkedText(line []byte) []byte {
	if len(line) <= checksumDigits+1 || line[checksumDigits] != ' ' {
		return nil
	}
	text := line[checksumDigits+1:]
	if sum, err := strconv.ParseUint(string(line[:checksumDigits]), 16, 32); err != nil || uint32(sum) != crc32.ChecksumIEEE(text) {
		return nil
	}
	return text
}

// row is the live value of a key.
type row[V any] struct {
	value V
	text  jsontext.Value
	size  int64 // of its lines in the file
}

// contents is the result of parsing a file.
type contents[V any] struct {
	rows     map[string]row[V]
	last     uint64 // the number of the last change
	end      int    // the offset after its last good line
	damaged  int    // how many synced changes have lost both their copies
	complete bool   // each change up to the last has both its copies
}

// trimZeros cuts off the space that was allocated ahead.
func trimZeros(data []byte) []byte {
	var zeros [512]byte
	for bytes.HasSuffix(data, zeros[:]) {
		data = data[:len(data)-len(zeros)]
	}
	return bytes.TrimRight(data, "\x00")
}

// parse replays a file's changes. It skips lines whose checksum fails, and refuses an intact line that it cannot decode.
func parse[V any](path string, data []byte) (contents[V], error) {
	found := contents[V]{rows: map[string]row[V]{}}
	var (
		numbers        []uint64 // of the changes that were found
		synced, copies uint64
		previous       []byte // to recognise a second copy
	)
	data = trimZeros(data)
	for at := 0; at < len(data); {
		line := data[at:]
		if n := bytes.IndexAny(line, "\n\x00"); n >= 0 {
			line = line[:n]
		}
		at += len(line) + 1
		text := checkedText(line)
		if text == nil {
			continue
		}
		if !bytes.Equal(text, previous) {
			var c change
			err := json.Unmarshal(text, &c)
			if err == nil && c.Number <= found.last {
				continue // left by a write that failed
			}
			if err == nil {
				err = found.apply(c, 2*int64(len(line)+2))
			}
			if err != nil {
				return found, fmt.Errorf("%s holds a line that this version of mqfs cannot read; use the version that wrote it: %w", path, err)
			}
			numbers, synced, previous = append(numbers, c.Number), max(synced, c.Synced), text
		}
		copies++
		found.end = min(at, len(data))
	}
	found.damaged = int(synced)
	for _, n := range numbers {
		if n <= synced {
			found.damaged--
		}
	}
	found.complete = found.damaged == 0 && copies == 2*found.last
	return found, nil
}

// apply replays a change whose lines take size bytes.
func (found *contents[V]) apply(c change, size int64) error {
	found.last = c.Number
	if c.Value == nil {
		delete(found.rows, c.key())
		return nil
	}
	r := row[V]{text: c.Value, size: size}
	err := json.Unmarshal(c.Value, &r.value, valueOptions)
	found.rows[c.key()] = r
	return err
}
