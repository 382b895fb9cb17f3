// Package setaside removes an erased message from the bytes that recovery and repair have copied out of the log.
//
// Those hold no live record, but may hold an earlier attempt to store the same message, whole or torn.
package setaside

import (
	"bytes"
	"errors"
	"io"

	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// anchorSize is how many bytes of a long value must match for a place to count as a copy of it.
	anchorSize = 32
	maxAnchors = 16
	readSize   = 1 << 20
)

// Scrub durably zeroes the copies of a record's body, keys and other properties.
func Scrub(files *storedir.Files, disk vfs.FS, r layout.Record) error {
	values := [][]byte{r.StoredBody()}
	for name, value := range r.Properties().All() {
		if string(name) != layout.PropChecksum && string(name) != layout.PropKeys {
			values = append(values, value)
		}
	}
	for key := range r.Properties().Keys() {
		values = append(values, key)
	}
	for _, dir := range []string{storedir.CutDir, storedir.DamagedDir} {
		entries, err := segment.ReadDir(disk, files.Path(dir))
		if err != nil {
			return err
		}
		for _, e := range entries {
			if !e.IsDir {
				if err := scrubFile(disk, files.Path(dir, e.Name), values); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// A match is a place in a file where a value would start.
type match struct {
	value int
	at    int64
}

func scrubFile(disk vfs.FS, path string, values [][]byte) error {
	f, err := disk.Open(path, vfs.Write)
	if err != nil {
		return storedir.IgnoreMissing(err)
	}
	matches, err := find(f, values)
	for _, m := range matches { // only now, as one value may be part of another
		if err == nil {
			err = zero(f, values[m.value], m.at)
		}
	}
	if err == nil { // even with no match, as a killed process may have zeroed them
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// find looks for a few pieces of each value, since any part of a torn copy may be missing.
func find(f vfs.File, values [][]byte) (matches []match, err error) {
	buf, seen := make([]byte, readSize+anchorSize), map[match]bool{}
	for at := int64(0); ; at += readSize {
		n, err := f.ReadAt(buf, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		for i, value := range values {
			for _, from := range anchors(value) {
				anchor := value[from:min(from+anchorSize, len(value))]
				for rest := 0; ; rest += len(anchor) {
					found := bytes.Index(buf[rest:n], anchor)
					if found < 0 {
						break
					}
					rest += found
					if m := (match{i, at + int64(rest-from)}); !seen[m] {
						seen[m], matches = true, append(matches, m)
					}
					if len(value) > anchorSize { // a value that repeats itself would match all along
						rest = min(rest+len(value)-from, n) - len(anchor)
					}
				}
			}
		}
		if n < len(buf) {
			return matches, nil
		}
	}
}

// anchors returns where the pieces of a value start. Zeros alone would match every hole.
func anchors(value []byte) (starts []int) {
	last := max(len(value)-anchorSize, 0)
	for from, step := 0, max(anchorSize, last/maxAnchors); from < last+step; from += step {
		if start := min(from, last); len(bytes.Trim(value[start:min(start+anchorSize, len(value))], "\x00")) > 0 {
			starts = append(starts, start)
		}
	}
	return starts
}

// zero clears the bytes that agree with a value that starts at a place, which may lie before the file's start.
func zero(f vfs.File, value []byte, at int64) error {
	if at < 0 {
		value, at = value[-at:], 0
	}
	held := make([]byte, len(value))
	n, err := f.ReadAt(held, at)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for i, b := range held[:n] {
		if b == value[i] {
			held[i] = 0
		}
	}
	_, err = f.WriteAt(held[:n], at)
	return err
}
