// Package state keeps what a cluster mount must remember for itself: its client id, and its topics' epochs.
// A cluster does not tell a topic from an earlier one of the same name, so the mount numbers them.
package state

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"mqfs/backend"
	"mqfs/internal/vfs"
)

const (
	fileName = "cluster.json"
	// A directory has the first version until something is put there that an older release would misread.
	firstVersion, version = 1, 2
	reserveSize           = 1 << 20
	firstEpoch            = backend.Epoch(1)
)

// Dir is a locked state directory or, for a read-only mount, a stand-in that saves nothing on disk.
type Dir struct {
	// Journals is where the rest of the mount keeps its files. The stand-in has no such place.
	Journals *backend.State
	lock     io.Closer
	memo     backend.Memo // where the stand-in saves

	mu    sync.Mutex
	saved contents
}

// contents is what cluster.json holds.
type contents struct {
	Version  int    `json:"version"`
	ClientID string `json:"clientId"`
	// Epochs has the topics that this mount has made, or has seen deleted. Any other is in its first epoch.
	Epochs map[string]backend.Epoch `json:"epochs"`
}

// InMemory returns the stand-in.
func InMemory(memo backend.Memo) *Dir {
	host, _ := os.Hostname() // only a hint, which tells an operator where a consumer runs
	d := &Dir{memo: memo, saved: contents{ClientID: host + "@mqfs-" + rand.Text()[:12]}}
	_ = json.Unmarshal([]byte(memo.Get(fileName)), &d.saved) // the first process finds nothing
	return d
}

// Open creates the directory if need be, locks it, and loads it.
func Open(dir string) (*Dir, error) {
	err := refuseNewer(dir)
	if err != nil {
		return nil, err
	}
	d := InMemory(backend.NewMemo())
	if err = os.MkdirAll(dir, 0o700); err == nil {
		d.lock, err = vfs.OS{}.Lock(filepath.Join(dir, "lock"))
	}
	if errors.Is(err, vfs.ErrLocked) {
		return nil, backend.Errorf(backend.ErrLocked, "the state directory %s is in use; give each mount its own", dir)
	} else if err != nil {
		return nil, fmt.Errorf("%s cannot be the state directory: %w", dir, err)
	}
	if err := d.load(dir); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// refuseNewer reads nothing but the version, which every later format keeps in its place.
func refuseNewer(dir string) error {
	var saved struct {
		Version int `json:"version"`
	}
	text, _ := vfs.ReadFile(vfs.OS{}, filepath.Join(dir, fileName)) // load explains a file that cannot be read
	if json.Unmarshal(text, &saved) != nil || saved.Version <= version {
		return nil
	}
	return backend.Errorf(backend.ErrUnsupported, "the state directory %s has format version %d, and this mqfs reads up to %d: use a newer mqfs",
		filepath.Clean(dir), saved.Version, version)
}

func (d *Dir) load(dir string) error {
	disk, path, newID := vfs.OS{}, filepath.Join(dir, fileName), d.saved.ClientID
	reserve := vfs.NewReserve(disk, filepath.Join(dir, "reserve"), reserveSize)
	if err := reserve.Fill(); err != nil && !vfs.IsFull(err) {
		return err
	}
	d.Journals = &backend.State{Dir: dir, FS: disk, Spare: reserve.FS()}
	text, err := vfs.ReadFile(disk, path)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.Join(d.save(), disk.SyncDir(filepath.Dir(filepath.Clean(dir))))
	}
	if err == nil {
		err = json.Unmarshal(text, &d.saved)
	}
	if err != nil {
		return fmt.Errorf("%s cannot be read; restore it, or use a new state directory: %w", path, err)
	}
	d.saved.ClientID = cmp.Or(d.saved.ClientID, newID)
	return nil
}

func (d *Dir) save() error {
	d.saved.Version = max(d.saved.Version, firstVersion)
	text, err := json.Marshal(d.saved, json.Deterministic(true))
	if err != nil {
		return err
	}
	if d.Journals == nil {
		d.memo.Put(fileName, string(text))
		return nil
	}
	return vfs.ReplaceFile(d.Journals.Spare, filepath.Join(d.Journals.Dir, fileName), text)
}

// Upgrade durably raises the directory's version to the newest.
func (d *Dir) Upgrade() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	old := d.saved.Version
	if old == version {
		return nil
	}
	d.saved.Version = version
	err := d.save()
	if err != nil {
		d.saved.Version = old
	}
	return err
}

// Close unlocks the directory.
func (d *Dir) Close() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}

// ClientID names this mount to the brokers. It lasts as long as the directory.
func (d *Dir) ClientID() string { return d.saved.ClientID }

// Epoch returns the current epoch of a topic's name.
func (d *Dir) Epoch(topic string) backend.Epoch {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.saved.Epochs[topic], firstEpoch)
}

// NextEpoch gives a topic's name a new epoch, which holds in memory even if it cannot be saved.
func (d *Dir) NextEpoch(topic string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.saved.Epochs == nil {
		d.saved.Epochs = map[string]backend.Epoch{}
	}
	d.saved.Epochs[topic] = max(d.saved.Epochs[topic]+1, backend.Epoch(time.Now().UnixMilli()))
	return d.save()
}
