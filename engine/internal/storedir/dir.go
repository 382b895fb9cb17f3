// Package storedir is a store's directory: the names in it, the files that are open, and the state of its disk.
// The other parts of the engine reach the disk through it.
package storedir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// RocketMQ's names in a store's directory.
const (
	LogDir         = "commitlog"
	QueueDir       = "consumequeue"
	BatchDir       = "batchconsumequeue"
	IndexDir       = "index"
	ConfigDir      = "config"
	TopicsFile     = "config/topics.json"
	CheckpointFile = "checkpoint"
	AbortFile      = "abort" // exists while the store is being written, and so after a crash
	LockFile       = "lock"
)

// The names that mqfs adds.
const (
	OwnDir      = "mqfs"
	CatalogFile = "mqfs/catalog"
	OffsetsFile = "mqfs/offsets"
	StateFile   = "mqfs/state"
	SyncedFile  = "mqfs/synced"
	ReserveFile = "mqfs/reserve"
	MarksDir    = "mqfs/marks"
	DamagedDir  = "mqfs/damaged"
	SumsDir     = "mqfs/index"
	CutDir      = "mqfs/cut"
	FreedDir    = "mqfs/freed"
	// PlanName is a file in the log's first directory, so that a broker refuses the store while it is there.
	PlanName = "sweep"
	// SizeMarksName is a directory within that of a queue's marks, so that any mqfs removes it with the topic.
	SizeMarksName = "sizes"
)

const maxNotes = 50

// Dir says where a store lies, and collects notes about it for its user.
type Dir struct {
	Root    string
	LogDirs []string // new segments go to the first
	Ledger  string   // the name of DLedger's directory, if the store has one
	FS      vfs.FS
	Logger  *slog.Logger
	Now     func() time.Time // the time of day, unless a test has replaced it
	Memo    backend.Memo

	mu    sync.Mutex
	notes []string
}

// New describes the store at root. With no logDirs, its log is in commitlog/.
func New(disk vfs.FS, root string, logDirs []string, logger *slog.Logger) (*Dir, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	d := &Dir{Root: root, FS: disk, Logger: logger, Now: time.Now, Memo: backend.NewMemo()}
	for _, dir := range logDirs {
		if dir, err = filepath.Abs(dir); err != nil {
			return nil, err
		} else if !slices.Contains(d.LogDirs, dir) {
			d.LogDirs = append(d.LogDirs, dir)
		}
	}
	if len(d.LogDirs) == 0 {
		d.LogDirs = []string{d.Path(LogDir)}
	}
	return d, nil
}

// Path returns the full path of a name in the store.
func (d *Dir) Path(name ...string) string { return filepath.Join(d.Root, filepath.Join(name...)) }

// Relative shortens a path for a message, if it lies in the store.
func (d *Dir) Relative(path string) string {
	if rel, err := filepath.Rel(d.Root, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}

// Lacks reports whether a path is known not to exist.
func (d *Dir) Lacks(path string) bool {
	_, err := d.FS.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// PlanPath returns the file that exists while a part of the log is being overwritten.
func (d *Dir) PlanPath() string { return filepath.Join(d.LogDirs[0], PlanName) }

// InUse reports whether an mqfs or a broker is writing the store.
func (d *Dir) InUse() (bool, error) { return d.FS.Locked(d.Path(LockFile)) }

// BrokerCheckpoint returns the times in RocketMQ's checkpoint file, which are zero if it is missing.
func (d *Dir) BrokerCheckpoint() (layout.Checkpoint, error) {
	b, err := vfs.ReadFile(d.FS, d.Path(CheckpointFile))
	return layout.ParseCheckpoint(b), IgnoreMissing(err)
}

// Note logs something that the store's user should know, and keeps it for Notes. Repeats are dropped.
func (d *Dir) Note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	d.mu.Lock()
	fresh := len(d.notes) < maxNotes && !slices.Contains(d.notes, text)
	if fresh {
		d.notes = append(d.notes, text)
	}
	d.mu.Unlock()
	if fresh { // with no lock held, as the log may block
		d.Logger.Warn(text)
	}
}

// Notes returns what has been noted, oldest first.
func (d *Dir) Notes() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.notes)
}

// Usage measures the fuller of the two file systems that are written: the store's and the log's.
func (d *Dir) Usage() (fullest backend.Disk, err error) {
	for _, dir := range []string{d.Root, d.LogDirs[0]} {
		space, err := d.FS.Space(dir)
		if dir == d.LogDirs[0] && errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return fullest, err
		}
		if dir == d.Root || space.Percent() > fullest.Percent {
			fullest = backend.Disk{Total: space.Total, Used: space.Used, Available: space.Available, Percent: space.Percent(), Dir: dir}
		}
	}
	return fullest, nil
}

// ExplainFull turns a full disk into an ENOSPC that says how to recover. Other errors pass through.
func (d *Dir) ExplainFull(err error) error {
	if !vfs.IsFull(err) {
		return err
	}
	disk, _ := d.Usage()
	return backend.Errorf(syscall.ENOSPC, "the disk of %s is full; free some space or delete messages, and writing resumes", cmp.Or(disk.Dir, d.Root))
}

// IgnoreMissing drops the error of a file that does not exist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
