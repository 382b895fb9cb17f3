package retain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/group"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

var (
	ctx   = context.Background()
	queue = backend.Queue{Topic: "t"}
)

// rig has a topic of six messages that drops acknowledged ones, and a clock that stands still.
type rig struct {
	*testing.T
	store      *engine.Store
	groups     *group.Service
	service    *Service
	now        time.Time
	beforeDrop func()
	tags       map[string][]string // by group
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func newRig(t *testing.T, bodySize int, groups ...string) *rig {
	r := &rig{T: t, beforeDrop: func() {}}
	var err error
	r.store, err = engine.Open("/store", engine.Options{FS: memfs.New(), Manual: true, Configure: func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 8<<20, 20_000, 64, 1024
	}})
	r.must(err)
	r.must(r.store.EnsureTopic(ctx, "t", 1))
	r.must(r.store.Capabilities().Deleter.SetPolicy(ctx, "t", 0, func(p *backend.Policy) { p.DropAcknowledged = true }))
	_, err = r.store.Append(ctx, queue, 0, slices.Repeat([]backend.Message{{Body: make([]byte, bodySize)}}, 6))
	r.must(err)
	r.open()
	t.Cleanup(func() { r.must(errors.Join(r.groups.Close(), r.store.Close())) })
	for _, name := range groups {
		r.must(errors.Join(r.store.EnsureGroup(ctx, name), r.groups.Subscribe(ctx, name, "t")))
	}
	return r
}

func (r *rig) open() {
	state := r.store.Capabilities().State
	var err error
	r.groups, err = group.Open(ctx, r.store, group.Options{Dir: state.Dir, FS: state.Spare, Manual: true, PolicyOf: func(name, _ string, _ backend.Epoch) group.Policy {
		return group.Policy{Tags: r.tags[name]}.WithDefaults()
	}})
	r.must(err)
	r.service, err = Open(ctx, r.store, r.groups, Options{
		Manual: true, Now: func() time.Time { return r.now }, BeforeDrop: func() error { r.beforeDrop(); return nil },
	})
	r.must(err)
}

func (r *rig) subscription(name string) *group.Subscription {
	sub, err := r.groups.Subscription(ctx, name, "t")
	r.must(err)
	return sub
}

func (r *rig) acknowledge(name string, offsets ...layout.QueueOffset) {
	for _, offset := range offsets {
		r.must(r.subscription(name).Acknowledge(ctx, group.Ref{Queue: queue, Offset: offset}))
	}
	r.must(r.groups.Step(ctx))
}

// expectAfter takes a step now and after a wait, and then compares the queue's first offset and its gaps.
func (r *rig) expectAfter(wait time.Duration, want string) {
	r.Helper()
	r.must(r.service.Step(ctx))
	r.now = r.now.Add(wait)
	r.must(r.service.Step(ctx))
	info, err := r.store.Queue(ctx, queue)
	r.must(err)
	if got := fmt.Sprint(info.First, r.store.Capabilities().Policies.Gaps(queue)); got != want {
		r.Fatalf("got %s, want %s", got, want)
	}
}

func TestOnlyWhatEveryGroupHasAcknowledgedGoes(t *testing.T) {
	r := newRig(t, 1, "a", "b", "idle")
	r.acknowledge("a", 0, 1, 3, 4, 5)
	r.acknowledge("b", 0, 2, 3, 4)
	r.must(r.groups.Close())
	r.open() // so that the idle group is not loaded
	r.expectAfter(patience, "0 []")
	r.must(r.groups.Unsubscribe(ctx, "idle", "t"))
	r.expectAfter(patience-1, "0 []")
	r.expectAfter(1, "1 [{3 5}]")
	if o := Outlooks(ctx, r.store, r.groups, []string{"t"})["t"]; o.Holder != "b" || len(r.service.waiting) > 0 {
		t.Errorf("%+v, with %d waiting", o, len(r.service.waiting))
	}
	r.acknowledge("b", 1, 5)
	r.must(errors.Join(r.groups.Delete(ctx, "a"), r.groups.Delete(ctx, "b")))
	r.expectAfter(patience, "1 [{3 5}]")
}

func TestMuchGoesAtOnceButOnlyOnceItIsSaved(t *testing.T) {
	r := newRig(t, much/4, "a")
	for offset := range layout.QueueOffset(4) {
		r.must(r.subscription("a").Acknowledge(ctx, group.Ref{Queue: queue, Offset: offset}))
	}
	r.expectAfter(0, "0 []")
	r.acknowledge("a", 5)
	r.expectAfter(0, "4 []")
}

func TestAMoveComesBeforeADropOrAfterIt(t *testing.T) {
	r := newRig(t, 1, "a")
	toStart := func() error { return r.subscription("a").Move(ctx, map[backend.Queue]layout.QueueOffset{queue: 0}) }
	r.acknowledge("a", 0, 3)
	r.expectAfter(0, "0 []")
	r.must(toStart())
	r.expectAfter(patience, "0 []")

	r.acknowledge("a", 0, 3)
	moved := make(chan error, 1)
	r.beforeDrop = func() {
		go func() { moved <- toStart() }()
		select {
		case <-moved:
			t.Fatal("the group has moved back to messages that are about to go")
		case <-time.After(20 * time.Millisecond):
		}
	}
	r.expectAfter(patience, "1 [{3 4}]")
	r.must(<-moved)
	if lag, err := r.subscription("a").Lag(ctx); err != nil || lag.Lag != 4 || lag.Lost != 0 {
		t.Errorf("%+v, %v", lag, err)
	}
}

func TestWhatNoGroupTakesStays(t *testing.T) {
	r := newRig(t, 1, "a", "b")
	setTags := func(name string, tags ...string) {
		r.tags[name] = tags
		r.must(r.groups.UpdatePolicy(ctx, name, "t"))
	}
	for _, tag := range []string{"a", "b", "a", "c"} { // at 6 to 9
		_, err := r.store.Append(ctx, queue, 0, []backend.Message{{Properties: layout.Properties{}.With(layout.PropTags, tag)}})
		r.must(err)
	}
	r.acknowledge("a", 0, 1, 2, 3, 4)
	r.tags = map[string][]string{}
	setTags("a", "a")
	setTags("b", "b")
	r.expectAfter(patience, "5 []") // a took them while it had no tags
	r.expectAfter(0, "5 []")        // at which b sees them go
	r.acknowledge("a", 6, 8)
	r.expectAfter(patience, "5 [{6 7} {8 9}]")
	if o := Outlooks(ctx, r.store, r.groups, []string{"t"})["t"]; o.Holder != "" || !strings.Contains(o.Words, "no group takes") {
		t.Errorf("got %+v", o)
	}

	// What a group has passed stays untaken when it drops its tags, also after a restart. A move back offers it again.
	setTags("a")
	r.must(r.groups.Close())
	r.open()
	r.acknowledge("b", 7)
	r.expectAfter(patience, "5 [{6 7} {7 8} {8 9}]")
	if lag, err := r.subscription("b").Lag(ctx); err != nil || lag.Lag+lag.Lost > 0 {
		t.Errorf("got %+v and %v", lag, err)
	}
	r.must(r.subscription("a").Move(ctx, map[backend.Queue]layout.QueueOffset{queue: 0}))
	r.acknowledge("a", 5, 9)
	r.expectAfter(patience, "10 []")
}
