package group

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/internal/journal"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	ctx    = context.Background()
	policy = Policy{ClaimTimeout: time.Minute, RetryDelay: 10 * time.Second, MaxAttempts: 3}
	lines  = Format{Name: "lines", Append: func(dst []byte, item backend.Item) ([]byte, error) {
		dst, err := item.AppendBody(dst)
		return append(dst, '\n'), err
	}}
)

func at(queue, offset int) Ref {
	return Ref{backend.Queue{Topic: "t", ID: int32(queue)}, layout.QueueOffset(offset)}
}

// nameOf is both the name and the body of a message.
func nameOf(m Ref) string { return fmt.Sprintf("%d-%d", m.Queue.ID, m.Offset) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is one group on the topic t of a real store, with a disk in memory and a clock that stands still.
type rig struct {
	*Subscription
	t       *testing.T
	group   string
	tags    []string
	now     time.Time
	clock   func() time.Time
	disk    *memfs.FS
	store   *engine.Store
	service *Service
	reports []error
}

func newRig(t *testing.T, group string, queues int) *rig {
	r := &rig{t: t, group: group, now: time.Unix(1e9, 0)}
	r.clock = func() time.Time { return r.now }
	r.open(memfs.New())
	t.Cleanup(r.close)
	must(t, r.store.EnsureTopic(ctx, "t", queues))
	r.subscribe()
	return r
}

func (r *rig) open(disk *memfs.FS) {
	var err error
	r.disk = disk
	r.store, err = engine.Open("/store", engine.Options{FS: disk, Manual: true, Configure: func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 256<<10, 20_000, 64, 1024
	}})
	must(r.t, err)
	o := Options{
		PolicyOf: func(string, string, backend.Epoch) Policy {
			p := policy
			p.Tags = r.tags
			return p
		},
		Manual: true,
		Name:   func(m Ref, _ string) string { return nameOf(m) },
		Now:    func() time.Time { return r.clock() },
		Report: func(_ string, err error) { r.reports = append(r.reports, err) },
	}
	state := r.store.Capabilities().State
	o.Dir, o.FS = state.Dir, state.Spare
	r.service, err = Open(ctx, r.store, o)
	must(r.t, err)
}

func (r *rig) close() { _, _ = r.service.Close(), r.store.Close() } // a test may have broken the disk

// restart goes on with what a crash has left of the disk.
func (r *rig) restart(disk *memfs.FS) {
	r.close()
	r.open(disk)
	r.find()
}

func (r *rig) subscribe() {
	must(r.t, r.store.EnsureGroup(ctx, r.group))
	must(r.t, r.service.Subscribe(ctx, r.group, "t"))
	r.find()
}

func (r *rig) find() {
	var err error
	r.Subscription, err = r.service.Subscription(ctx, r.group, "t")
	must(r.t, err)
}

func (r *rig) next(queue int) int {
	info, err := r.store.Queue(ctx, at(queue, 0).Queue)
	must(r.t, err)
	return int(info.Next)
}

func (r *rig) add(queue, count int) {
	messages, next := make([]backend.Message, count), r.next(queue)
	for i := range messages {
		messages[i].Body = []byte(nameOf(at(queue, next+i)))
	}
	_, err := r.store.Append(ctx, at(queue, 0).Queue, 0, messages)
	must(r.t, err)
}

func (r *rig) step() { must(r.t, r.service.Step(ctx)) }

func (r *rig) pending() []string {
	names, err := r.Pending(ctx)
	must(r.t, err)
	return names
}

func (r *rig) expectPending(want ...string) {
	r.t.Helper()
	if got := r.pending(); !slices.Equal(got, want) {
		r.t.Fatalf("pending: got %v, want %v", got, want)
	}
}

func (r *rig) lag() int64 {
	lag, err := r.Lag(ctx)
	must(r.t, err)
	return lag.Lag
}

// deadLetters returns the bodies in the group's dead-letter topic.
func (r *rig) deadLetters() (bodies []string) {
	var batch backend.Batch
	q := backend.Queue{Topic: layout.DeadLetterPrefix + r.group}
	info, _ := r.store.Queue(ctx, q) // none if there is no topic
	for from := info.First; from < info.Next; {
		var err error
		from, err = r.store.Read(ctx, backend.Span{Queue: q, From: from, To: info.Next}, &batch)
		must(r.t, err)
		for _, item := range batch.Items {
			bodies = append(bodies, string(item.StoredBody()))
		}
	}
	return bodies
}

// journalText returns the journal's file.
func (r *rig) journalText() string {
	text, err := vfs.ReadFile(r.disk, r.service.subs.options.journalPath())
	must(r.t, err)
	return string(text)
}

func rowCount(s *Service) int { return s.journal.rowTable.(*journal.Table[row]).Len() }
