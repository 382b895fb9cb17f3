package fusefs

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/backend"
	"mqfs/fusefs/internal/events"
	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

// fileSystem answers the kernel's requests. Those it has no method for get ENOSYS.
type fileSystem struct {
	fuse.RawFileSystem

	// ctx is for short work and for changes, which run to their end whatever signals the caller gets.
	ctx     context.Context
	log     *slog.Logger
	disk    func() backend.Disk // nil if the back end has no disk to describe
	tree    *tree.Tree
	session *session.Session
	gate    *gate
	backlog *backlog
	kernel  kernelCache
	pollers pollers
	events  *events.Service
}

const notMounted = loop.Notifier(-1)

// newFileSystem starts with the open files of the last process, if there was one.
func newFileSystem(on *services, b *backlog, log *slog.Logger) *fileSystem {
	ctx, t := context.Background(), tree.New(on.Config)
	s := session.New(t.Root(), on.handover)
	s.Inherit(ctx, t, on.report)
	if on.Ingest != nil {
		on.Ingest.Inboxes.Settle()
	}
	g := &gate{session: s, policy: t.Policy, errors: on.Monitor.Errors, activity: on.activity}
	g.serving, g.end = context.WithCancelCause(ctx)
	return &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		ctx:           ctx,
		log:           log,
		disk:          on.Backend.Capabilities().Disk,
		tree:          t,
		session:       s,
		gate:          g,
		backlog:       b,
		kernel:        kernelCache{Notifier: notMounted, nodes: s.Nodes},
		pollers:       pollers{gate: g, kernel: notMounted, byHandle: map[uint64]*poller{}},
	}
}

// stop waits for the requests under way, refuses any more, and releases what the kernel did not.
func (fs *fileSystem) stop() (err error) {
	fs.gate.shut()
	fs.awaitBackground()
	for _, h := range fs.session.Handles() {
		if h.Writer != nil {
			if note := h.Writer.Abandon(); note != "" {
				fs.log.Warn(note)
			}
		}
		err = errors.Join(err, fs.session.Close(fs.ctx, h.ID))
	}
	return err
}

// awaitBackground waits for the goroutines that end with the gate's serving.
func (fs *fileSystem) awaitBackground() {
	fs.pollers.waiting.Wait()
	fs.kernel.pruning.Wait()
}

func (fs *fileSystem) panicked(value any) fuse.Status {
	fs.log.Error("a request panicked", "value", value, "stack", string(debug.Stack()))
	return fs.gate.refuse(tree.Caller{}, "", refusal.New(syscall.EIO, "mqfs has a bug", "please report it, with the daemon's log"))
}
