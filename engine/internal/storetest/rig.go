// Package storetest gives the tests of the engine's parts a disk that can crash, tiny files, and the parts below the one under test.
package storetest

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/appender"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/checkpoint"
	"mqfs/engine/internal/logsync"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/reader"
	"mqfs/engine/internal/retention"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/sweep"
	"mqfs/engine/internal/topics"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// Root is where the store lies on the rig's disk.
const Root = "/store"

// A and B are the first queues of two topics.
var A, B = backend.Queue{Topic: "a"}, backend.Queue{Topic: "b"}

// Rig is a store's directory, with an empty table. Each part is made when a test first asks for it.
type Rig struct {
	T       *testing.T
	FS      *memfs.FS
	Files   *storedir.Files
	Table   *queuetable.Table
	Guard   *storedir.Guard
	Traffic backend.Traffic
	Clock   time.Time

	Catalog      func() *catalog.Catalog
	Syncer       func() *logsync.Syncer
	Appender     func() *appender.Appender
	Reader       func() *reader.Reader
	Checkpointer func() *checkpoint.Checkpointer
	Topics       func() *topics.Registry
	Deleter      func() *retention.Deleter
}

// New returns a rig on a new disk. Every kind of file rolls over within a few messages.
func New(t *testing.T, configure ...func(*backend.Settings)) *Rig {
	settings := storedir.DefaultSettings()
	settings.SegmentSize, settings.QueueFileSize, settings.IndexSlots, settings.IndexEntries = 4096, 10*layout.EntrySize, 7, 25
	for _, change := range configure {
		change(&settings)
	}
	disk := memfs.New()
	for _, dir := range []string{storedir.LogDir, storedir.OwnDir} {
		parttest.Must(t, vfs.MkdirAll(disk, Root+"/"+dir))
	}
	return open(t, disk, settings)
}

// On returns another rig for the same store, on this disk or on what a crash has left of it.
func (r *Rig) On(disk *memfs.FS) *Rig { return open(r.T, disk, r.Files.Settings()) }

func open(t *testing.T, disk *memfs.FS, settings backend.Settings) *Rig {
	dir := parttest.Get(storedir.New(disk, Root, nil, slog.New(slog.DiscardHandler)))
	table, guard := queuetable.New(), storedir.NewGuard(dir)
	files := storedir.Open(dir, settings, guard.Spare)
	t.Cleanup(files.Close)
	r := &Rig{T: t, FS: disk, Files: files, Table: table, Guard: guard, Clock: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)}
	dir.Now = func() time.Time { return r.Clock }
	r.Catalog = sync.OnceValue(func() *catalog.Catalog {
		c := parttest.Get(catalog.Open(dir, guard))
		parttest.Must(t, c.Commit(c.UpdateStore(func(row *catalog.Store) { row.Version, row.Settings = catalog.FormatVersion, settings })))
		return c
	})
	r.Syncer = sync.OnceValue(func() *logsync.Syncer { return parttest.Get(logsync.Open(files, table, guard, &r.Traffic.Syncs)) })
	r.Appender = sync.OnceValue(func() *appender.Appender {
		host := netip.MustParseAddrPort("127.0.0.1:10911")
		return parttest.Get(appender.New(appender.Config{Files: files, Table: table, Guard: guard, Host: host, Appended: &r.Traffic.In, StartSync: func() {}}))
	})
	r.Reader = sync.OnceValue(func() *reader.Reader {
		return reader.ForWriter(files, table, &r.Traffic.Out, r.Appender().RewriteEntries)
	})
	r.Checkpointer = sync.OnceValue(func() *checkpoint.Checkpointer {
		return &checkpoint.Checkpointer{Files: files, Table: table, Guard: guard, Flushed: r.Appender().Flushed, SyncLog: r.Syncer().Sync}
	})
	r.Topics = sync.OnceValue(func() *topics.Registry {
		registry := topics.New(topics.Config{
			Files: files, Table: table, Guard: guard, Catalog: r.Catalog(), Appender: r.Appender(), Syncer: r.Syncer(), Changed: func() {},
		}, parttest.Get(catalog.Load(dir)))
		registry.Start(nil)
		return registry
	})
	r.Deleter = sync.OnceValue(func() *retention.Deleter {
		return &retention.Deleter{
			Files: files, Table: table, Guard: guard, Catalog: r.Catalog(), Reader: r.Reader(), Appender: r.Appender(),
			Checkpointer: r.Checkpointer(), SyncLog: r.Syncer().Sync, PruneTopics: r.Topics().Prune,
			Ledger: &sweep.Ledger{Table: table, Catalog: r.Catalog()},
		}
	})
	return r
}

// Put appends n messages to a queue, which it creates if need be. Each one's body and key is Body of its offset.
func (r *Rig) Put(q backend.Queue, n int) {
	r.T.Helper()
	parttest.Must(r.T, r.Topics().Ensure(q.Topic, int(q.ID)+1))
	_, err := r.Appender().Append(q, 0, Messages(q, r.View(q).Next, n), nil)
	parttest.Must(r.T, err)
}

// Body returns the body that Put gives a message.
func Body(q backend.Queue, offset layout.QueueOffset) string {
	return fmt.Sprintf("%s-%d-%d", q.Topic, q.ID, offset)
}

// Messages returns the n messages that Put would append at an offset.
func Messages(q backend.Queue, from layout.QueueOffset, n int) (msgs []backend.Message) {
	for i := range layout.QueueOffset(n) {
		body := Body(q, from+i)
		msgs = append(msgs, backend.Message{Body: []byte(body), Properties: layout.Properties(nil).With(layout.PropKeys, body)})
	}
	return msgs
}

// View returns a queue that must exist.
func (r *Rig) View(q backend.Queue) *queuetable.View {
	r.T.Helper()
	v, err := r.Table.View(q, 0)
	parttest.Must(r.T, err)
	return &v
}

// Expect checks that a queue has exactly the messages that Put gave it from first up to next.
func (r *Rig) Expect(q backend.Queue, first, next layout.QueueOffset) {
	r.T.Helper()
	if v := r.View(q); v.First != first || v.Next != next {
		r.T.Fatalf("%v has %d..%d, want %d..%d", q, v.First, v.Next, first, next)
	}
	var b backend.Batch
	for offset := first; offset < next; offset++ {
		_, err := r.Reader().Read(r.T.Context(), backend.Span{Queue: q, From: offset, To: offset + 1}, &b)
		if err != nil || len(b.Items) != 1 || string(b.Items[0].StoredBody()) != Body(q, offset) {
			r.T.Fatalf("message %d of %v reads as %d items: %v", offset, q, len(b.Items), err)
		}
	}
}

// Overwrite changes bytes of a file.
func (r *Rig) Overwrite(path string, at int64, b []byte) {
	file := parttest.Get(r.FS.Open(path, vfs.Write))
	parttest.Get(file.WriteAt(b, at))
	parttest.Must(r.T, file.Close())
}

// Damage spoils the body of a message, and returns its entry.
func (r *Rig) Damage(q backend.Queue, offset layout.QueueOffset) layout.Entry {
	e := parttest.Get(r.View(q).Entry(offset))
	r.Overwrite(r.Files.Log.Path(e.LogOffset), int64(e.LogOffset-r.Files.Log.Base(e.LogOffset))+layout.RecordOverhead-2, []byte("??"))
	return e
}

// FailOn makes every call of a kind fail on the paths that contain a text.
func (r *Rig) FailOn(kind memfs.Kind, text string, err error) {
	r.FS.SetFault(func(op memfs.Op) error {
		if op.Kind == kind && strings.Contains(op.Path, text) {
			return err
		}
		return nil
	})
}

// Noted reports whether one of the store's notes contains a text.
func (r *Rig) Noted(text string) bool {
	return slices.ContainsFunc(r.Files.Notes(), func(note string) bool { return strings.Contains(note, text) })
}
