// Package ingesttest gives the tests of the write path a producer and
// drafts over a real store, on a disk in memory that can fail and lose power.
package ingesttest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/producer"
	"mqfs/internal/journal"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// MaxBody is the store's limit on a body.
const MaxBody = 300_000

var (
	ctx = context.Background()
	// First is the queue that NewRig makes.
	First = backend.Queue{Topic: "t"}
	// Spilled is too long for a draft to keep in memory.
	Spilled = strings.Repeat("0123456789", 32<<10/10+1)
)

// Mode is how a rig is set up.
type Mode struct {
	Async, NoIndex bool
	Marker         string
	MakeRoom       func() bool
}

// Rig is one run of a process. Its Producer and Drafts are nil until OpenDrafts.
type Rig struct {
	T     testing.TB
	Mode  Mode
	Disk  *memfs.FS
	Store *engine.Store
	State backend.State
	// Backend is the store, unless a test has wrapped that before OpenDrafts.
	Backend  backend.Backend
	Producer *producer.Producer
	Drafts   *draft.Store
	Notes    []string

	mu      sync.Mutex
	Reports []error
}

// NewRig opens a new store that has the queue First.
func NewRig(t testing.TB, m Mode) *Rig {
	t.Helper()
	r := OpenRig(t, memfs.New(), m)
	Must(t, r.Store.EnsureTopic(ctx, First.Topic, 1))
	return r
}

// OpenRig opens the store on a disk.
func OpenRig(t testing.TB, disk *memfs.FS, m Mode) *Rig {
	t.Helper()
	store, err := engine.Open("/store", engine.Options{FS: disk, Manual: true, Configure: func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.MaxMessageSize = 512<<10, 20_000, MaxBody
		s.IndexSlots, s.IndexEntries, s.IndexOff = 64, 1024, m.NoIndex
	}})
	Must(t, err)
	r := &Rig{T: t, Mode: m, Disk: disk, Store: store, State: *store.Capabilities().State, Backend: store}
	t.Cleanup(r.Stop)
	return r
}

// OpenDrafts opens the producer and the drafts, which then need Recover.
func (r *Rig) OpenDrafts() {
	r.T.Helper()
	var err error
	r.Producer = producer.New(ctx, r.Backend)
	r.Drafts, err = draft.Open(draft.Config{Producer: r.Producer, State: r.State, Report: r.Report, MakeRoom: r.Mode.MakeRoom})
	Must(r.T, err)
}

// Recover recovers the drafts. With a nil restore, held files are left alone.
func (r *Rig) Recover(restore func([]draft.Held, func(string, error))) {
	r.T.Helper()
	if restore == nil {
		restore = func([]draft.Held, func(string, error)) {}
	}
	var err error
	r.Notes, err = r.Drafts.Recover(restore)
	Must(r.T, err)
}

// Report adds to Reports.
func (r *Rig) Report(_ string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Reports = append(r.Reports, err)
}

// MaintainInBackground keeps calling Maintain until the test ends.
func (r *Rig) MaintainInBackground() {
	var loop sync.WaitGroup
	loop.Go(func() {
		for ; r.T.Context().Err() == nil; time.Sleep(time.Millisecond) {
			if err := r.Drafts.Maintain(); err != nil {
				r.T.Error(err)
			}
		}
	})
	r.T.Cleanup(loop.Wait)
}

// Stop ignores errors, as many tests leave the disk full or failed.
func (r *Rig) Stop() {
	if r.Disk == nil {
		return
	}
	r.Disk.SetFault(nil)
	if r.Drafts != nil {
		_ = r.Drafts.Close()
	}
	_ = r.Store.Close()
	r.Drafts, r.Producer, r.Backend, r.Store, r.Disk = nil, nil, nil, nil, nil
}

// Stored is what tests compare of a message.
type Stored struct{ Body, Key, Tag, ID string }

// Messages returns all of a queue.
func (r *Rig) Messages(q backend.Queue) []Stored {
	r.T.Helper()
	info, err := r.Store.Queue(ctx, q)
	Must(r.T, err)
	var all []Stored
	var read backend.Batch
	for from := info.First; from < info.Next; {
		from, err = r.Store.Read(ctx, backend.Span{Queue: q, From: from, To: info.Next}, &read)
		Must(r.T, err)
		for _, item := range read.Items {
			p := item.Properties()
			all = append(all, Stored{string(item.StoredBody()), string(p.Get(layout.PropKeys)), string(p.Tag()), string(p.Get(layout.PropUniqueKey))})
		}
	}
	return all
}

// Bodies returns the messages of the first queue that have a tag, or have none.
func (r *Rig) Bodies(tag string) []string {
	r.T.Helper()
	var bodies []string
	for _, m := range r.Messages(First) {
		if m.Tag == tag {
			bodies = append(bodies, m.Body)
		}
	}
	return bodies
}

// Expect checks the bodies of the first queue that have no tag.
func (r *Rig) Expect(bodies ...string) {
	r.T.Helper()
	Equal(r.T, r.Bodies(""), bodies)
}

// DraftDir is where drafts have their files.
func (r *Rig) DraftDir() string { return r.State.Dir + "/drafts" }

// Rows counts the rows of the drafts' journal.
func (r *Rig) Rows() int {
	r.T.Helper()
	rows, _, err := journal.Load[struct{}](r.Disk, r.State.Dir+"/drafts.journal")
	Must(r.T, err)
	return len(rows)
}

// DraftFiles lists DraftDir.
func (r *Rig) DraftFiles() []string {
	r.T.Helper()
	entries, err := r.Disk.ReadDir(r.DraftDir())
	if !errors.Is(err, fs.ErrNotExist) {
		Must(r.T, err)
	}
	var names []string
	for _, e := range entries {
		names = append(names, e.Name)
	}
	return names
}

// ExpectTidy checks that, after Maintain, no draft holds anything.
func (r *Rig) ExpectTidy() {
	r.T.Helper()
	Must(r.T, r.Drafts.Maintain())
	if entries, files, memory := r.Rows(), r.DraftFiles(), r.Drafts.Memory(); entries > 0 || len(files) > 0 || memory != 0 {
		r.T.Fatalf("left over: %d entries, files %v, %d bytes of memory", entries, files, memory)
	}
}

// Calls counts the disk calls of one kind that do makes, or of every kind.
func (r *Rig) Calls(kind memfs.Kind, do func()) int {
	var n atomic.Int64
	r.Disk.SetFault(func(op memfs.Op) error {
		if kind == "" || op.Kind == kind {
			n.Add(1)
		}
		return nil
	})
	defer r.Disk.SetFault(nil)
	do()
	return int(n.Load())
}

// Crashes calls visit, before each call that changes r's disk, with what a kill and two power cuts would leave.
func (r *Rig) Crashes(rng *rand.Rand, visit func(disk *memfs.FS, killed bool, when string)) {
	r.Disk.SetFault(func(op memfs.Op) error {
		if op.Mutates() {
			when := fmt.Sprintf("call %d (%s %s)", op.N, op.Kind, op.Path)
			visit(r.Disk.Kill(), true, "killed at "+when)
			visit(r.Disk.Crash(nil), false, "all lost at "+when)
			visit(r.Disk.Crash(rng), false, "some lost at "+when)
		}
		return nil
	})
}

// FillDisk leaves the disk no free space.
func (r *Rig) FillDisk() {
	r.T.Helper()
	space, err := r.Disk.Space("/")
	Must(r.T, err)
	r.Disk.SetCapacity(space.Used)
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Refused ends the test unless err is want.
func Refused(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// Equal ends the test unless got is want. Nil is the same as empty.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("-want +got:\n%.2000s", diff)
	}
}

// Mentions ends the test unless some of said has want in its text.
func Mentions[T any](t testing.TB, said []T, want string) {
	t.Helper()
	if text := fmt.Sprint(said); !strings.Contains(text, want) {
		t.Fatalf("%q is missing from %s", want, text)
	}
}
