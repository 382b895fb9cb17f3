package inbox

import (
	"context"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"mqfs/fusefs/internal/handover"
	. "mqfs/fusefs/internal/ingest/ingesttest"
	"mqfs/fusefs/internal/settings"
	"mqfs/internal/vfs/memfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var ctx = context.Background()

type rig struct {
	*Rig
	set      *Set
	settings *settings.Store
	notices  []string
	log      *handover.Log
	gone     uint32           // a thread that has ended
	skipped  time.Duration    // how far the clock is ahead
	clock    func() time.Time // if set, it replaces that clock
}

// dying is a process that has been killed. The threads of process n are n, 100+n and so on.
const dying = 9

func newRig(t testing.TB, m Mode) *rig { return (&rig{Rig: NewRig(t, m)}).start() }

// openStore is the part of a restart that comes before start.
func openStore(t testing.TB, disk *memfs.FS, m Mode) *rig { return &rig{Rig: OpenRig(t, disk, m)} }

func (r *rig) restart(disk *memfs.FS) *rig {
	next := openStore(r.T, disk, r.Mode)
	next.skipped = r.skipped
	return next.start()
}

func (r *rig) now() time.Time {
	if r.clock != nil {
		return r.clock()
	}
	return time.Unix(1_800_000_000, 0).Add(r.skipped)
}

// wait lets time pass, and publishes what has rested.
func (r *rig) wait(d time.Duration) {
	r.skipped += d
	r.set.PublishRested()
}

// configure durably changes a setting of the first topic.
func (r *rig) configure(name, value string) {
	r.T.Helper()
	Must(r.T, r.settings.Set(settings.Scope{Topic: First.Topic, Epoch: r.node(".").inbox.Epoch}, name, []byte(value)))
	Must(r.T, r.settings.Sync())
}

func (r *rig) start() *rig {
	r.T.Helper()
	r.OpenDrafts()
	var err error
	r.settings, err = settings.Open(&r.State, false, settings.Defaults(nil, r.Mode.Marker))
	Must(r.T, err)
	r.set = NewSet(Config{
		Producer: r.Producer, Drafts: r.Drafts, Async: r.Mode.Async, Settings: r.settings, Report: r.Report, Now: r.now, Handover: r.log,
		Notice: func(path, cause, _ string) { r.notices = append(r.notices, path+": "+cause) },
		Died:   func(thread uint32) bool { return thread == dying },
		ProcessOf: func(thread uint32) uint32 {
			if thread == r.gone {
				return 0
			}
			return thread % 100
		},
	})
	r.Recover(r.set.Restore)
	return r
}

// owner may change everything.
var owner User

// node finds a path below the inbox of the first topic, or returns nil.
func (r *rig) node(name string) *Node {
	info, err := r.Store.Queue(ctx, First)
	Must(r.T, err)
	n := r.set.Root(ID{Queue: First, Epoch: info.Epoch})
	for part := range strings.SplitSeq(name, "/") {
		if part != "." && n != nil {
			n, _ = n.Lookup(part)
		}
	}
	return n
}

// begin opens a file and writes to it.
func (r *rig) begin(name, text string, flags int) *Handle {
	r.T.Helper()
	h, err := owner.Create(r.node(path.Dir(name)), path.Base(name), os.O_WRONLY|flags, Attr{})
	Must(r.T, err)
	Must(r.T, h.Write(ctx, []byte(text)))
	return h
}

func (r *rig) finish(h *Handle) {
	r.T.Helper()
	Must(r.T, h.Flush(ctx))
	Must(r.T, h.Release(ctx))
}

func (r *rig) rename(from, to string) {
	r.T.Helper()
	Must(r.T, owner.Rename(r.node(from), r.node(path.Dir(to)), path.Base(to)))
}

// state maps each file's path, and each message's key after an @, to its bytes. A key that comes twice fails the test.
func (r *rig) state() map[string]string {
	r.T.Helper()
	state := map[string]string{}
	queues, err := r.Store.Queues(ctx, First.Topic)
	Must(r.T, err)
	for _, q := range queues {
		for _, m := range r.Messages(q.Queue) {
			if _, twice := state["@"+m.Key]; twice {
				r.T.Fatalf("%s was published twice", m.Key)
			}
			state["@"+m.Key] = m.Body
		}
	}
	var list func(dir string)
	list = func(dir string) {
		for _, c := range owner.List(r.node(dir)) {
			name := path.Join(dir, c.Name)
			if c.Node.IsFolder() {
				state[name+"/"] = ""
				list(name)
				continue
			}
			h, err := owner.Open(r.node(name), os.O_RDONLY)
			Must(r.T, err)
			body := make([]byte, 2*len(Spilled))
			n, err := h.ReadAt(ctx, body, 0)
			Must(r.T, err)
			Must(r.T, h.Release(ctx))
			state[name] = string(body[:n])
		}
	}
	list(".")
	return state
}

func (r *rig) dropFile(name, text string) { r.finish(r.begin(name, text, os.O_TRUNC)) }
