package fusefs

import (
	"context"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/backend"
	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
	"mqfs/internal/periodic"
)

// Every request passes the gate. It finds the request's node or handle, records a refusal, and is shut when the mount stops.
type gate struct {
	session  *session.Session
	policy   tree.Policy
	errors   *monitor.ErrorLog
	activity *periodic.Activity
	serving  context.Context // its end has the cause errSuspended, or from shut, backend.ErrClosed
	end      context.CancelCauseFunc
	mu       sync.RWMutex // held for reading by each request, and for good by shut
}

// An errno, as a handler's error, is an answer that is no refusal and so is not recorded, such as ENOENT to a lookup.
type errno syscall.Errno

func (e errno) Error() string { return syscall.Errno(e).Error() }

// errSuspended ends the requests that wait, when the mount is to be handed over. The successor serves them again.
const errSuspended = errno(loop.Later)

// shut waits for the requests under way, and refuses any more.
func (g *gate) shut() {
	g.end(backend.ErrClosed)
	g.session.Releases.Drop() // those that have not passed yet never will
	g.mu.Lock()
}

func (g *gate) pass(serve func() fuse.Status) fuse.Status {
	if !g.mu.TryRLock() {
		return fuse.Status(syscall.ENOTCONN)
	}
	defer g.mu.RUnlock()
	defer g.activity.Note() // at its end, as a request may wait for longer than the services stay awake
	return serve()
}

// onNode serves a request about a node, whoever makes it.
func (g *gate) onNode(id uint64, serve func(*session.Node) fuse.Status) fuse.Status {
	return g.pass(func() fuse.Status {
		if n := g.session.Nodes.Get(id); n != nil {
			return serve(n)
		}
		return fuse.Status(syscall.ESTALE)
	})
}

// onName serves a caller's request about a name in a directory or, if name is "", about the node itself.
func (g *gate) onName(in *fuse.InHeader, name string, serve func(*session.Node, tree.Caller) error) fuse.Status {
	return g.onNode(in.NodeId, func(n *session.Node) fuse.Status {
		who := g.policy.Identify(in.Uid, in.Gid, in.Pid)
		err := serve(n, who)
		if status, ok := plainAnswer(err); ok {
			return status
		}
		if name == "" {
			return g.refuse(who, n.Path, err)
		}
		return g.refuse(who, n.PathTo(name), err)
	})
}

// onHandle serves a request about an open file. A failure that repeats is recorded once.
func (g *gate) onHandle(id uint64, serve func(*session.Handle) error) fuse.Status {
	return g.pass(func() fuse.Status {
		if h := g.session.Handle(id); h != nil {
			return g.serveHandle(h, serve)
		}
		return fuse.EBADF
	})
}

func (g *gate) serveHandle(h *session.Handle, serve func(*session.Handle) error) fuse.Status {
	err := h.Lost
	if err == nil {
		err = serve(h)
	}
	if status, ok := plainAnswer(err); ok {
		return status
	}
	if h.Repeats(err) {
		return fuse.Status(refusal.Explain(err).Errno)
	}
	return g.refuse(h.Caller, h.Node.Path, err)
}

// plainAnswer returns the answer to a request that has not been refused.
func plainAnswer(err error) (status fuse.Status, ok bool) {
	e, ok := err.(errno)
	return fuse.Status(e), ok || err == nil
}

func (g *gate) refuse(who tree.Caller, path string, err error) fuse.Status {
	if who.Role == tree.RoleMember {
		return fuse.Status(g.errors.RecordFor(who.UID, path, err))
	}
	return fuse.Status(g.errors.Record(path, err))
}
