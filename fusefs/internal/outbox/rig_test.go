package outbox

import (
	"context"
	"fmt"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/settings"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

var ctx = context.Background()

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// rig is the outbox of one group on a topic of two queues, in a real store with a disk in memory and a clock that stands still.
type rig struct {
	Box
	t     tester
	now   time.Time
	store *engine.Store
}

func pendingName(m group.Ref, _ string) string { return fmt.Sprintf("%d-%d", m.Queue.ID, m.Offset) }

func parsePendingName(topic, name string) (m group.Ref, ok bool) {
	m.Queue.Topic = topic
	_, err := fmt.Sscanf(name, "%d-%d", &m.Queue.ID, &m.Offset)
	return m, err == nil
}

func newRig(t tester) *rig {
	r := &rig{t: t, now: time.Unix(1e9, 0)}
	var err error
	r.store, err = engine.Open("/store", engine.Options{FS: memfs.New(), Manual: true, Configure: func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 256<<10, 20_000, 64, 1024
	}})
	r.must(err)
	state, now := r.store.Capabilities().State, func() time.Time { return r.now }
	groups, err := group.Open(ctx, r.store, group.Options{
		Policy: group.Policy{ClaimTimeout: time.Minute, RetryDelay: group.NoDelay, MaxAttempts: 1000},
		Dir:    state.Dir, FS: state.Spare, Manual: true, Now: now, Name: pendingName, FileName: func(key string) string { return key },
		Report: func(_ string, err error) { r.must(err) },
	})
	r.must(err)
	t.Cleanup(func() { _, _ = groups.Close(), r.store.Close() })
	r.must(r.store.EnsureTopic(ctx, "t", 2))
	r.must(r.store.EnsureGroup(ctx, "g"))
	r.must(groups.Subscribe(ctx, "g", "t"))
	sub, err := groups.Subscription(ctx, "g", "t")
	r.must(err)
	files, err := ownfiles.Open(state, false, nil)
	r.must(err)
	rules, err := settings.Open(nil, false, settings.Defaults(nil, ""))
	r.must(err)
	r.Box = New(Config{Files: files, Settings: rules, ParseName: parsePendingName, Now: now}).Box(sub)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
}

// send stores a message, which has no key if that is "".
func (r *rig) send(queue int32, key string) group.Ref {
	q := backend.Queue{Topic: "t", ID: queue}
	info, err := r.store.Queue(ctx, q)
	r.must(err)
	m := backend.Message{Body: []byte("body")}
	if key != "" {
		m.Properties = m.Properties.Append([]byte(layout.PropKeys), []byte(key))
	}
	_, err = r.store.Append(ctx, q, 0, []backend.Message{m})
	r.must(err)
	return group.Ref{Queue: q, Offset: info.Next}
}

// walk returns all that is listed below a folder, by path.
func (r *rig) walk(folder string, into map[string]Entry) map[string]Entry {
	entries, err := r.List(ctx, folder)
	r.must(err)
	for _, e := range entries {
		p := e.Name
		if folder != "" {
			p = folder + "/" + p
		}
		if _, twice := into[p]; twice {
			r.t.Fatalf("%s is listed twice", p)
		}
		if into[p] = e; e.Own != nil && e.Own.Folder {
			r.walk(p, into)
		}
	}
	return into
}
