package journal

import (
	"bytes"

	"github.com/go-json-experiment/json"

	"mqfs/internal/vfs"
)

// Scrub durably removes from the file every value that has been replaced or deleted. Unlike Compact,
// it costs nothing if there is none, and works on a full disk, where the keys may stay.
func (t *Table[V]) Scrub() error {
	t.syncMu.Lock()
	defer t.syncMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil && t.log.end > t.liveBytes {
		t.compact()
	}
	if t.err != nil || t.log.end <= t.liveBytes {
		return t.err
	}
	data, err := vfs.ReadFile(t.disk, t.path)
	if err != nil {
		return err
	}
	blanks, err := blankSuperseded(data[:min(int64(len(data)), t.log.end)])
	if err != nil {
		return err
	}
	// A change must be durable before the value that it replaces goes, and one copy whole while the other is written.
	for _, lines := range [...][]line{nil, blanks[0], blanks[1]} {
		for _, l := range lines {
			if _, err := t.log.file.WriteAt(l.text, l.at); err != nil {
				return err
			}
		}
		if err := t.log.file.Sync(); err != nil {
			t.fail(err)
			return t.err
		}
	}
	return nil
}

type line struct {
	at   int64
	text []byte
}

// blankSuperseded returns lines to write over the first and the second copies of the values that are no longer current.
// Each deletes the same key under the same number, so the table stays as it is and no change looks lost.
func blankSuperseded(data []byte) (blanks [2][]line, _ error) {
	type found struct {
		line
		change
	}
	var all []found
	latest := map[string]uint64{}
	var at int64
	for text := range bytes.SplitSeq(data, []byte("\n")) {
		f := found{line: line{at, text}}
		at += int64(len(text)) + 1
		if checked := checkedText(text); checked != nil && json.Unmarshal(checked, &f.change) == nil {
			all, latest[f.key()] = append(all, f), f.Number
		}
	}
	for i, f := range all {
		if f.Value == nil || f.Number == latest[f.key()] {
			continue
		}
		f.Value = nil
		text, err := json.Marshal(f.change)
		if err != nil {
			return blanks, err
		}
		text = append(text, bytes.Repeat([]byte(" "), len(f.text)-checksumDigits-1-len(text))...)
		copyNumber := 0
		if i > 0 && all[i-1].Number == f.Number {
			copyNumber = 1
		}
		blanks[copyNumber] = append(blanks[copyNumber], line{f.at, appendChecked(nil, text)})
	}
	return blanks, nil
}

// Clean reports whether the file holds nothing but the current rows.
func (t *Table[V]) Clean() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.log.end <= t.liveBytes
}
