// Package follower keeps the table of a read-only store up with the mqfs or broker that writes it.
//
// It reads the end of the log itself, so a step costs as much as the new records, however many queues there are.
// Entries and keys that the writer has not yet put in its files are held in memory. When anything but growth has
// happened, such as a deletion, it loads a new table and swaps that in.
//
// Where the broker's queue files are of no use, a cache of derived queues takes their place, and the follower fills that too.
package follower

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// checkEvery is how often a step looks at more than the log's end and two small files.
const checkEvery = 500 * time.Millisecond

var errReload = errors.New("the store has changed in a way that needs a fresh look")

// Follower follows one store.
type Follower struct {
	files   *storedir.Files
	table   *queuetable.Table
	failure atomic.Pointer[error] // of the last step

	mu      sync.Mutex // one step at a time
	tailer  *tailer
	deriver deriver
	checked time.Time
}

// New loads a store into an empty table.
func New(files *storedir.Files, table *queuetable.Table, o Options) (*Follower, error) {
	f := &Follower{files: files, table: table, tailer: &tailer{}, deriver: deriver{Options: o, files: files}}
	f.failure.Store(new(error))
	untilClosed := func(_, _ int64) error {
		if table.Closed() {
			return backend.ErrClosed
		}
		return nil
	}
	if o.Progress == nil {
		f.deriver.Progress = untilClosed
	}
	if err := f.load(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.deriver.Progress = untilClosed
	return f, nil
}

// Close saves the derived queues, if there are any. The table must be closed first, or be in no use.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.deriver.close()
}

// Derived reports whether the queues come from the log, and if so which sound records fit none of them.
func (f *Follower) Derived() (derived bool, misplaced []layout.LogOffset) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tailer.cache == nil {
		return false, nil
	}
	return true, slices.Clone(f.tailer.cache.Misplaced)
}

// Inventory returns the latest inventory of the store.
func (f *Follower) Inventory() *inventory.Inventory {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.tailer.inv
}

// Failure returns why the last step failed, or nil.
func (f *Follower) Failure() error { return *f.failure.Load() }

// Step takes in new topics and messages. Other changes may take until checkEvery to show.
func (f *Follower) Step() error { return f.step(false) }

// CatchUp takes in every change at once.
func (f *Follower) CatchUp() error { return f.step(true) }

func (f *Follower) step(thorough bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.table.Closed() {
		return backend.ErrClosed
	}
	if thorough = thorough || time.Since(f.checked) >= checkEvery; thorough {
		f.checked = time.Now()
	}
	err := f.Failure()
	if err == nil {
		err = f.tailer.advance(thorough)
	} else if thorough {
		err = errReload
	}
	if errors.Is(err, errReload) {
		err = f.load()
	}
	if err != nil || f.Failure() != nil {
		f.failure.Store(new(err))
	}
	return err
}

// load reads the store anew. Readers keep the old table until the new one is whole.
func (f *Follower) load() error {
	f.checked = time.Now()
	for _, pool := range f.files.Pools() {
		pool.EvictAll() // a name may have been given to another file
	}
	next, err := load(f.files, f.tailer, &f.deriver)
	if err != nil {
		f.checked = time.Now().Add(4 * time.Since(f.checked)) // a load that keeps failing, as on a full disk, must not take a whole core
		return err
	}
	endEpochs(f.files.Memo, f.table.Unlocked(), next.state)
	f.table.Delete(func(s *queuetable.State) { *s = *next.state })
	next.table, next.state, next.loaded = f.table, f.table.Unlocked(), true
	f.tailer = next
	return nil
}
