package keyindex

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"mqfs/engine/internal/segment"
	"mqfs/layout"
)

// ErrInconsistent means that the files do not hold what was written to them.
var ErrInconsistent = errors.New("the Index does not agree with itself or with the last checkpoint")

// File is an Index file's name and header.
type File struct {
	Name   string
	Header layout.IndexHeader
}

// Key is one key of one record.
type Key struct {
	Hash      int32
	LogOffset layout.LogOffset
	Stored    int64 // the record's store time
}

// Index is the Index files of one store. Lookups may run concurrently with anything but Restore.
// The caller serialises Reserve, Add, Roll and RemoveSpares, and also Replace, RemoveBefore and whole checkpoints.
type Index struct {
	pool           *segment.Pool
	readPool       *segment.Pool // the same files, for lookups; each visits them all, so this pool should hold them all
	dir, checksDir string

	// Only the goroutine that adds keys uses these.
	spares             []string // empty files that Reserve created for when the newest is full
	reservedTo         int64    // where the newest file's disk space is known to end
	entryBuf, checkBuf []byte

	persistMu sync.Mutex // held while slots are written out, so that they stay those of one file; taken before mu

	mu        sync.RWMutex
	shape     layout.IndexShape
	files     []File     // oldest first
	hasChecks bool       // false if a broker may have written the files, as it does not update check bytes
	slots     *slotTable // the newest file's, once it has been added to
	rolled    rolledFile
	relist    func() ([]File, error) // set if another mqfs writes the files
}

// New returns an index of the files in dir, with their check bytes in checksDir.
// It does no I/O: Load, LoadCheckpoint or Restore tells it which files there are.
func New(pool, readPool *segment.Pool, dir, checksDir string, shape layout.IndexShape) *Index {
	return &Index{pool: pool, readPool: readPool, dir: dir, checksDir: checksDir, shape: shape}
}

// Path returns where a file lies.
func (x *Index) Path(name string) string { return x.dir + string(filepath.Separator) + name }

// Names lists the files on disk, oldest first.
func (x *Index) Names() ([]string, error) {
	entries, err := segment.ReadDir(x.pool.FS(), x.dir)
	var names []string
	for _, e := range entries {
		if _, ok := layout.ParseIndexFileName(e.Name); ok && !e.IsDir {
			names = append(names, e.Name)
		}
	}
	return names, err
}

func (x *Index) readHeader(name string) (layout.IndexHeader, error) {
	var b [layout.IndexHeaderSize]byte
	err := x.readPool.ReadAt(x.Path(name), b[:], 0)
	return layout.ParseIndexHeader(b[:]), err
}

// Load reads the list of files and their headers, for an index that a broker may have written.
// Lookups then ignore check bytes. The header of a file that was already full is not read again.
func (x *Index) Load() error {
	names, err := x.Names()
	if err != nil {
		return err
	}
	known, shape := x.Files(), x.Shape()
	files := make([]File, len(names))
	for i, name := range names {
		if j, found := FindFile(known, name); found && known[j].Header.Next == shape.Entries {
			files[i] = known[j]
			continue
		}
		files[i].Name = name
		if files[i].Header, err = x.readHeader(name); err != nil {
			return err
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.files, x.hasChecks, x.relist = files, false, nil
	return nil
}

// LoadCheckpoint is Load for an index that another mqfs writes. It takes the files from a checkpoint, and lookups verify check bytes.
func (x *Index) LoadCheckpoint(files []File) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.files, x.hasChecks = files, true
}

// Follow has a lookup that misses a file call relist for those of the latest checkpoint, as the writer may have replaced it.
// It lasts until the next Load.
func (x *Index) Follow(relist func() ([]File, error)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.relist = relist
}

// Listed reports whether a result of Names has a name.
func Listed(names []string, name string) bool {
	_, found := slices.BinarySearch(names, name)
	return found
}

// FindFile looks for a name among files that are in order.
func FindFile(files []File, name string) (i int, found bool) {
	return slices.BinarySearchFunc(files, name, func(f File, name string) int { return strings.Compare(f.Name, name) })
}

func (x *Index) remove(name string) error {
	defer x.readPool.Evict(x.Path(name))
	defer x.readPool.Evict(x.checksPath(name))
	return errors.Join(x.pool.Remove(x.Path(name)), x.pool.Remove(x.checksPath(name)))
}

// Files returns the files, oldest first.
func (x *Index) Files() []File {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Clone(x.files)
}

// newest returns the file that is being filled, if there is one.
func (x *Index) newest() (File, bool) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if len(x.files) == 0 {
		return File{}, false
	}
	return x.files[len(x.files)-1], true
}

// Shape returns the files' numbers of slots and entries.
func (x *Index) Shape() layout.IndexShape {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.shape
}

// SetShape corrects the shape. It must not be called once keys have been reserved or added.
func (x *Index) SetShape(shape layout.IndexShape) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.shape = shape
}

// RemoveBefore removes the files that point only before an offset, except the newest.
func (x *Index) RemoveBefore(start layout.LogOffset) error {
	for {
		x.mu.Lock()
		if len(x.files) < 2 || x.files[0].Header.LastOffset >= start {
			x.mu.Unlock()
			return nil
		}
		oldest := x.files[0]
		x.files = x.files[1:]
		x.mu.Unlock()
		if err := x.remove(oldest.Name); err != nil {
			return err
		}
	}
}
