package fusefs

import (
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/backend"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

func (fs *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return fs.gate.onName(in, name, func(dir *session.Node, who tree.Caller) error {
		if !dir.Steady() {
			fs.session.Releases.Await(dir.Node)
		}
		found, err := fs.tree.Lookup(fs.ctx, who, dir.Node, name)
		if err == nil {
			fs.enter(in, dir, found, out)
		}
		return missing(err)
	})
}

// missing keeps a name that does not exist from counting as a refusal.
func missing(err error) error {
	if errors.Is(err, backend.ErrNotFound) {
		return errno(syscall.ENOENT)
	}
	return err
}

// enter gives the kernel a node for what was found in a directory.
func (fs *fileSystem) enter(in *fuse.InHeader, dir *session.Node, found *tree.Node, out *fuse.EntryOut) *session.Node {
	n, cache := fs.session.Nodes.Bind(dir, found)
	out.NodeId = n.ID
	fs.events.Add(n)
	if fs.tree.Cacheable(dir.Node, n.Node) {
		out.SetEntryTimeout(cache)
	}
	out.SetAttrTimeout(fs.statAsOwn(in, n, &out.Attr))
	return n
}

// statAsOwn is stat for the answer to a lookup or a change. In a shared mount, it gives a folder of an inbox to the caller.
//
// cp -p sets a folder's mode through its ACL. The kernel refuses that, without asking, unless the caller is the owner that it
// last heard of. Otherwise it says that there are no ACLs, and cp uses chmod. A program's stat asks again, and gets the truth.
func (fs *fileSystem) statAsOwn(in *fuse.InHeader, n *session.Node, out *fuse.Attr) time.Duration {
	cache := fs.stat(in, n, out)
	if fs.tree.Shared && n.IsInboxFolder() && out.Uid != in.Uid {
		out.Uid, cache = in.Uid, 0
	}
	return cache
}

func (fs *fileSystem) Forget(id, lookups uint64) {
	if n := fs.session.Nodes.Forget(id, lookups); n != nil && n.News() != tree.NoNews {
		if fs.events.Remove(n); fs.session.Nodes.IsKnown(n) { // a lookup has come in between
			fs.events.Add(n)
		}
	}
}

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = fs.gate.onName(in, "", func(n *session.Node, who tree.Caller) error {
		err := fs.tree.Authorize(who, n.Node, tree.OpRead)
		if err == nil {
			target = []byte(n.Target())
		}
		return err
	})
	return target, status
}

func (fs *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.gate.onName(&in.InHeader, name, func(dir *session.Node, who tree.Caller) error {
		made, err := fs.tree.Mkdir(fs.ctx, tree.Call{Caller: who, Mode: in.Mode &^ in.Umask, AskedMode: in.Mode}, dir.Node, name)
		if errors.Is(err, syscall.EEXIST) && fs.backlog.requests[in.Unique] {
			made, err = fs.tree.Lookup(fs.ctx, who, dir.Node, name)
		}
		if err == nil {
			fs.enter(&in.InHeader, dir, made, out)
		}
		return err
	})
}

// Rmdir is Unlink, as the kernel has already checked the type of the name.
func (fs *fileSystem) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.Unlink(cancel, in, name)
}

func (fs *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.gate.onName(in, name, func(dir *session.Node, who tree.Caller) error {
		fs.session.Releases.Await(dir.Node) // a cached name comes here without a lookup
		n, err := fs.tree.Lookup(fs.ctx, who, dir.Node, name)
		if errors.Is(err, backend.ErrNotFound) && fs.backlog.requests[in.Unique] && fs.tree.WasRemoved(dir.Node, in.Unique) {
			fs.session.Nodes.Unbind(session.Entry{Parent: dir.ID, Name: name})
			return nil
		} else if err != nil {
			return err
		}
		fs.session.Releases.Await(n) // it may have to be empty
		if err := fs.tree.Remove(fs.session.Call(fs.ctx, 0, in.Unique), who, n); err != nil {
			return err
		}
		if other := n.AlsoIn(); other != "" {
			fs.kernel.forgetName(other, name)
		}
		fs.session.Nodes.Unbind(session.Entry{Parent: dir.ID, Name: name})
		return nil
	})
}

func (fs *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	return fs.gate.onName(&in.InHeader, name, func(dir *session.Node, who tree.Caller) error {
		toDir := fs.session.Nodes.Get(in.Newdir)
		if toDir == nil {
			return backend.ErrGone
		}
		fs.session.Releases.Await(dir.Node)
		fs.session.Releases.Await(toDir.Node)
		n, err := fs.tree.Lookup(fs.ctx, who, dir.Node, name)
		if err == nil {
			err = fs.tree.Rename(fs.session.Call(fs.ctx, 0, in.Unique), tree.Call{Caller: who, Flags: in.Flags}, n, toDir.Node, newName)
		} else if errors.Is(err, backend.ErrNotFound) && fs.backlog.requests[in.Unique] && fs.tree.WasRenamed(fs.ctx, who, toDir.Node, newName) {
			err = nil
		}
		if err != nil {
			return err
		}
		fs.session.Nodes.Move(session.Entry{Parent: dir.ID, Name: name}, session.Entry{Parent: toDir.ID, Name: newName})
		return nil
	})
}

func (fs *fileSystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.gate.onName(&in.InHeader, name, func(dir *session.Node, who tree.Caller) error {
		n := fs.session.Nodes.Get(in.Oldnodeid)
		if n == nil {
			return backend.ErrGone
		}
		fs.session.Releases.Await(n.Node)
		fs.session.Releases.Await(dir.Node)
		err := fs.tree.Link(fs.session.Call(fs.ctx, 0, in.Unique), who, n.Node, dir.Node, name)
		// The kernel found no such name, so one that is there now is this request's.
		if err != nil && (!errors.Is(err, syscall.EEXIST) || !fs.backlog.requests[in.Unique]) {
			return err
		}
		made, err := fs.tree.Lookup(fs.ctx, who, dir.Node, name)
		switch {
		case err == nil:
			fs.enter(&in.InHeader, dir, made, out)
		case errors.Is(err, backend.ErrNotFound) && fs.session.Nodes.Rebind(n): // a slow send has outlasted the new name
			out.NodeId, err = n.ID, nil
			fs.stat(&in.InHeader, n, &out.Attr)
		}
		return err
	})
}

func (fs *fileSystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, _, name string, _ *fuse.EntryOut) fuse.Status {
	return fs.unsupported(in, name, tree.OpSymlink)
}

func (fs *fileSystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fs.unsupported(&in.InHeader, name, tree.OpMknod)
}

// unsupported gives the tree's reason for refusing an operation that no name allows.
func (fs *fileSystem) unsupported(in *fuse.InHeader, name string, op tree.Operation) fuse.Status {
	return fs.gate.onName(in, name, func(dir *session.Node, who tree.Caller) error { return fs.tree.Authorize(who, dir.Node, op) })
}
