package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/fusefs/internal/events"
	"mqfs/fusefs/internal/session"
)

// eventCalls answers the calls by which the mount raises inotify events, and passes all others on.
// They succeed and change nothing. The kernel may cache none of the answers, so no other program meets the made-up nodes.
type eventCalls struct {
	*fileSystem
	raiser *events.Raiser
	// lastRaiser is the thread of the last process. Its calls under way fail.
	lastRaiser uint32
}

// own answers a request if it comes from the raiser. It takes the node to describe from find.
func (c eventCalls) own(in *fuse.InHeader, attr *fuse.Attr, find func() (*session.Node, uint64)) (status fuse.Status, isOwn bool) {
	if in.Pid == c.lastRaiser && c.backlog.requests[in.Unique] && in.Pid != 0 {
		return fuse.ENOENT, true
	}
	if in.Pid != c.raiser.Thread() {
		return fuse.OK, false
	}
	return c.gate.pass(func() fuse.Status {
		n, id := find()
		switch {
		case n != nil:
			c.stat(in, n, attr)
			return fuse.OK
		case id < events.HiddenID:
			return fuse.ENOENT
		}
		*attr = fuse.Attr{Ino: id, Mode: syscall.S_IFREG, Nlink: 1, Owner: fuse.Owner{Uid: c.tree.UID, Gid: c.tree.GID}}
		if id == events.HiddenID {
			attr.Mode = syscall.S_IFDIR
		}
		return fuse.OK
	}), true
}

// itself finds the node that a request is about.
func (c eventCalls) itself(in *fuse.InHeader) func() (*session.Node, uint64) {
	return func() (*session.Node, uint64) { return c.session.Nodes.Get(in.NodeId), in.NodeId }
}

func (c eventCalls) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if status, own := c.own(in, &out.Attr, func() (*session.Node, uint64) {
		n, id := c.raiser.Lookup(in.NodeId, name)
		if out.NodeId = id; n == nil || !c.session.Nodes.Rebind(n) {
			return nil, id
		}
		out.NodeId = n.ID
		return n, n.ID
	}); own {
		return status
	}
	return c.fileSystem.Lookup(cancel, in, name, out)
}

func (c eventCalls) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if status, own := c.own(&in.InHeader, &out.Attr, c.itself(&in.InHeader)); own {
		return status
	}
	return c.fileSystem.GetAttr(cancel, in, out)
}

func (c eventCalls) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if status, own := c.own(&in.InHeader, &out.Attr, c.itself(&in.InHeader)); own {
		return status
	}
	return c.fileSystem.SetAttr(cancel, in, out)
}

func standIn() (*session.Node, uint64) { return nil, events.StandInID }

func (c eventCalls) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	if status, own := c.own(&in.InHeader, &out.Attr, standIn); own {
		out.NodeId, out.OpenFlags = events.StandInID, fuse.FOPEN_DIRECT_IO|fuse.FOPEN_NOFLUSH // with the handle 0, which no open has
		return status
	}
	return c.fileSystem.Create(cancel, in, name, out)
}

func (c eventCalls) Rename(cancel <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if status, own := c.own(&in.InHeader, new(fuse.Attr), standIn); own {
		return status
	}
	return c.fileSystem.Rename(cancel, in, name, newName)
}
