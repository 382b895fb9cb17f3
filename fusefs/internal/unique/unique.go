// Package unique finds the messages whose first key their topic has stored lately, for the setting unique-keys.
//
// The log says which keys those are. A set of their digests follows it, in memory and then in runs on disk, and
// a journal says how far. A run is written only after the log is synced, so it never has the key of a message that a crash took.
// It is written before any deletion, so it outlasts the messages.
package unique

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/waiting"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// stateName is that of the directory of runs, and of the journal.
	stateName = "unique"
	// defaultRecent is how many keys all topics gather in memory before they go to a run.
	defaultRecent = 64 << 10
)

// Config is what a Filter needs. The back end must offer Policies.
type Config struct {
	Backend backend.Backend
	State   backend.State
	Clock   *steady.Clock
	// Report is told of failures that no caller can receive.
	Report func(path string, err error)
	// Recent replaces defaultRecent, so that a test soon has runs.
	Recent int
	// Manual has each call wait for the run that it starts, so that a seeded run repeats.
	Manual bool
}

// A Filter serves one writable store. Its methods may run concurrently.
type Filter struct {
	config Config
	budget wordBudget
	recent atomic.Int64 // how many keys the topics have in memory

	saveMu   sync.Mutex
	manifest *runs.Manifest[row]

	mu     sync.Mutex
	topics map[string]*topic
}

// Open reads no keys yet.
func Open(ctx context.Context, c Config) (_ *Filter, err error) {
	if c.Recent == 0 {
		c.Recent = defaultRecent
	}
	f := &Filter{config: c, topics: map[string]*topic{}}
	names, err := c.Backend.Topics(ctx)
	if err != nil {
		return nil, err
	}
	f.manifest, err = runs.OpenManifest[row](c.State, stateName, func(err error) { c.Report(c.State.Dir, errLostKeys(err)) })
	if err != nil {
		return nil, err
	}
	for name, r := range f.manifest.All() {
		t := f.topic(name)
		t.keys.saved, t.state = r.Runs, r.state
		t.keys.list()
		if err := t.allowForLoss(ctx); err != nil {
			return nil, errors.Join(err, f.manifest.Close())
		}
	}
	for _, name := range names {
		f.Note(name)
	}
	return f, nil
}

func errLostKeys(cause error) error {
	return fmt.Errorf("%v, so unique-keys may have forgotten the keys of deleted messages", cause)
}

func (f *Filter) window(topic string) int64 {
	return (f.config.Backend.Capabilities().Policies.Policy(topic).UniqueKeys + time.Millisecond - 1).Milliseconds()
}

// Note has to be called once a topic's setting has been turned on, or its keys could be deleted before they are read.
func (f *Filter) Note(name string) {
	if f.window(name) > 0 {
		f.topic(name)
	}
}

func (f *Filter) topic(name string) *topic {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.topics[name] == nil {
		f.topics[name] = &topic{filter: f, name: name, keys: keySet{dir: f.manifest.Dir, budget: &f.budget}}
	}
	return f.topics[name]
}

// each calls do for every topic in name order, with its mu held. A full disk is no error, as deleting is the remedy.
func (f *Filter) each(do func(*topic) error) (failures error) {
	f.mu.Lock()
	all := slices.SortedFunc(maps.Values(f.topics), func(a, b *topic) int { return strings.Compare(a.name, b.name) })
	f.mu.Unlock()
	for _, t := range all {
		if err := t.locked(func() error { return do(t) }); !vfs.IsShortage(err) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// Settle has to come between choosing messages and deleting them, or a restart would not find their keys.
func (f *Filter) Settle() error {
	return f.each(func(t *topic) error {
		if err := t.catchUp(context.Background()); err != nil || t.keys.recent.count == 0 && !t.unsaved {
			return err
		}
		return t.save(context.Background(), false)
	})
}

// Maintain bounds what a restart has to read, and drops the keys that have expired or been erased.
func (f *Filter) Maintain() error {
	return f.each(func(t *topic) error { return t.maintain(context.Background()) })
}

// Forget has to come before a message is erased, so that its key can be stored again. Maintain then removes the digest.
func (f *Filter) Forget(ctx context.Context, r layout.Record) error {
	name, waits, err := f.owner(ctx, string(r.Topic()))
	key := waiting.FirstKey(r.Properties(), waits)
	if err != nil || len(key) == 0 || f.window(name) == 0 {
		return nil // a topic that is gone has no keys
	}
	t := f.topic(name)
	err = t.locked(func() error {
		if err := t.catchUp(ctx); err != nil {
			return err
		}
		t.keys.recent.put(digestOf(key), forgotten)
		t.Erased = true
		return t.save(ctx, false)
	})
	if vfs.IsShortage(err) {
		return nil
	}
	return err
}

// owner returns the topic whose keys a topic's messages count among, and whether they wait to join it.
func (f *Filter) owner(ctx context.Context, name string) (owner string, waits bool, err error) {
	if !f.config.Backend.Capabilities().HoldsWaiting(name) {
		return name, false, nil
	}
	owner, err = backend.OwnerOf(ctx, f.config.Backend, name)
	return owner, true, err
}

// A Count is how many duplicates a topic has dropped since the Filter was opened.
type Count struct {
	Topic   string
	Dropped int64
}

// Counts returns those of the topics that have the setting, in name order.
func (f *Filter) Counts() (counts []Count) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(f.topics)) {
		if f.window(name) > 0 {
			counts = append(counts, Count{name, f.topics[name].dropped.Load()})
		}
	}
	return counts
}

// Close saves the keys, so that the next start has nothing to read.
func (f *Filter) Close() error {
	err := f.Maintain()
	_ = f.each(func(t *topic) error {
		t.keys.clear()
		t.closed = true
		return nil
	})
	return errors.Join(err, f.manifest.Close())
}
