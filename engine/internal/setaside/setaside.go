// Package setaside removes an erased message from the bytes that recovery and repair have copied out of the log.
//
// Those hold no live record, but may hold an earlier attempt to store the same message, whole or torn. They may also be
// the only copy of other messages. So a value is looked for together with the bytes that surround it in a record.
package setaside

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// anchorSize is how much of a body's end is searched for. The rest is then compared.
	anchorSize = 32
	// minFragment is the least that counts as a piece of a body if it has lost both ends. As many zeros count as a tear.
	minFragment = 64
	// A long copy may differ in one byte of this many, as a record is set aside for being damaged.
	bytesPerError = 256
	// Files are read a window at a time. Windows overlap by the longest that is searched for.
	windowSize = 1 << 20
	overlap    = 64 << 10
)

// A pattern is bytes that give away a copy of a value, which starts that far from them.
type pattern struct {
	bytes, value []byte
	start        int
}

func patternsOf(r layout.Record) (patterns []pattern) {
	if body, topic := r.StoredBody(), r.Topic(); len(body) > 0 {
		n := min(len(body), anchorSize)
		length := binary.BigEndian.AppendUint32(nil, uint32(len(body)))
		patterns = append(patterns,
			pattern{slices.Concat(length, body[:n]), body, len(length)},
			pattern{slices.Concat(body[len(body)-n:], []byte{byte(len(topic))}, topic), body, n - len(body)})
	}
	for name, value := range r.Properties().All() {
		if string(name) != layout.PropChecksum {
			patterns = append(patterns, pattern{layout.Properties(nil).Append(name, value), value, len(name) + 1})
		}
	}
	return patterns
}

// Scrub durably zeroes the copies of a record's body, keys and other properties.
func Scrub(files *storedir.Files, disk vfs.FS, r layout.Record) error {
	for _, dir := range []string{storedir.CutDir, storedir.DamagedDir} {
		entries, err := segment.ReadDir(disk, files.Path(dir))
		if err != nil {
			return err
		}
		for _, e := range entries {
			if !e.IsDir {
				if err := scrubFile(disk, files.Path(dir, e.Name), r); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// A match is a place in a file where a value would start.
type match struct {
	value []byte
	at    int64
}

func scrubFile(disk vfs.FS, path string, r layout.Record) error {
	f, err := disk.Open(path, vfs.Write)
	if err != nil {
		return storedir.IgnoreMissing(err)
	}
	matches, err := find(f, r)
	for _, m := range matches {
		if err == nil {
			err = m.zero(f)
		}
	}
	if err == nil { // even with no match, as a killed process may have zeroed them
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

func find(f vfs.File, r layout.Record) (matches []match, err error) {
	buf, patterns := make([]byte, windowSize+overlap), patternsOf(r)
	for at := int64(0); ; at += windowSize {
		n, err := f.ReadAt(buf, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		window := buf[:n]
		for _, p := range patterns {
			for from := 0; ; from += len(p.bytes) {
				found := bytes.Index(window[from:], p.bytes)
				if found < 0 {
					break
				}
				from += found
				matches = append(matches, match{p.value, at + int64(from+p.start)})
			}
		}
		from := 0
		for piece := range bytes.SplitSeq(window, make([]byte, minFragment)) {
			fragment := bytes.TrimLeft(piece, "\x00")
			start := from + len(piece) - len(fragment)
			if fragment = bytes.TrimRight(fragment, "\x00"); len(fragment) >= minFragment {
				if i := bytes.Index(r.StoredBody(), fragment); i >= 0 {
					matches = append(matches, match{r.StoredBody()[i : i+len(fragment)], at + int64(start)})
				}
			}
			from += len(piece) + minFragment
		}
		if n < len(buf) {
			return matches, nil
		}
	}
}

// zero clears the place if it holds the value, but for what is torn away or damaged.
func (m match) zero(f vfs.File) error {
	if m.at < 0 {
		m.value, m.at = m.value[-m.at:], 0
	}
	held := make([]byte, len(m.value))
	n, err := f.ReadAt(held, m.at)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	differing := 0
	for i, b := range held[:n] {
		if b != 0 && b != m.value[i] {
			differing++
		}
	}
	if differing > len(m.value)/bytesPerError {
		return nil
	}
	clear(held)
	_, err = f.WriteAt(held[:n], m.at)
	return err
}
