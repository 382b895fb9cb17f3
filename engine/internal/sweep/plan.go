package sweep

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"mqfs/engine/internal/freed"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// plan is the stretches of one batch, in log order. It says all that is to be written, as a crash may leave none of the old records.
type plan []stretch

// stretch is records that become padding, and after that the placeholders. If it ends where its segment does, it becomes a blank.
type stretch struct {
	From         layout.LogOffset `json:"from"`
	To           layout.LogOffset `json:"to"`
	Stored       int64            `json:"stored"` // of one of the records, so that times in the log never go back
	Placeholders []placeholder    `json:"placeholders,omitempty"`

	dead int64 // how many of its bytes are not padding already
}

type placeholder struct {
	Topic  string             `json:"topic"`
	Queue  int32              `json:"queue"`
	Offset layout.QueueOffset `json:"offset"`
	// Bare means that the record was too short for a whole-record checksum.
	Bare bool `json:"bare,omitzero"`
}

func placeholderFor(r layout.Record) placeholder {
	topic := string(r.Topic())
	return placeholder{topic, r.QueueID(), r.QueueOffset(), int(r.Size()) < layout.PlaceholderSize(topic, true)}
}

func (p placeholder) size() int { return layout.PlaceholderSize(p.Topic, !p.Bare) }

func (p plan) stretches() []freed.Stretch {
	stretches := make([]freed.Stretch, len(p))
	for i, s := range p {
		stretches[i] = freed.Stretch{From: s.From, To: s.To}
	}
	return stretches
}

func planHeader(text []byte) []byte { return fmt.Appendf(nil, "%08x ", crc32.ChecksumIEEE(text)) }

func (p plan) save(disk vfs.FS, path string) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return vfs.ReplaceFile(disk, path, append(planHeader(text), text...))
}

// loadPlan returns the saved plan, if there is a file. One that is damaged is empty.
func loadPlan(dir *storedir.Dir) (p plan, saved bool, err error) {
	data, err := vfs.ReadFile(dir.FS, dir.PlanPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	if _, text, _ := bytes.Cut(data, []byte(" ")); bytes.HasPrefix(data, planHeader(text)) && json.Unmarshal(text, &p) == nil {
		return p, true, nil
	}
	dir.Note("%s is damaged, so deleted messages may be half overwritten; mqfs repair mends that", dir.Relative(dir.PlanPath()))
	return nil, true, nil
}

// removePlan also removes what a crash has left of saving one, which would keep a broker out just the same.
func removePlan(disk vfs.FS, path string) error {
	removed := false
	for _, name := range []string{path, vfs.TemporaryName(path)} {
		if _, err := disk.Stat(name); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := storedir.IgnoreMissing(disk.Remove(name)); err != nil {
			return err
		}
		removed = true
	}
	if !removed {
		return nil
	}
	return disk.SyncDir(filepath.Dir(path))
}
