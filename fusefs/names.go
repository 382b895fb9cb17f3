package fusefs

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/engine"
)

func (fs *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return fs.onNode(in.NodeId, func(dir *node) fuse.Status {
		fs.closings.await(nil)
		err := fs.lookup(dir, name, out)
		switch {
		case err == nil:
			return fuse.OK
		case errors.Is(err, engine.ErrNotFound):
			return fuse.ENOENT
		}
		return fs.refuse(dir.pathTo(name), err)
	})
}

func (fs *fileSystem) lookup(dir *node, name string, out *fuse.EntryOut) error {
	p, err := resolve(fs.ctx, dir, name)
	if err == nil {
		fs.enter(dir, name, p, out)
	}
	return err
}

// enter gives the kernel a node for a name.
func (fs *fileSystem) enter(dir *node, name string, p place, out *fuse.EntryOut) *node {
	n := fs.nodes.bind(dir, name, p)
	out.NodeId = n.id
	out.SetEntryTimeout(p.row.cache)
	out.SetAttrTimeout(fs.stat(n, &out.Attr))
	return n
}

func (fs *fileSystem) Forget(id, lookups uint64) { fs.nodes.forget(id, lookups) }

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = fs.onNode(in.NodeId, func(n *node) fuse.Status {
		target = []byte(n.row.target)
		return fuse.OK
	})
	return target, status
}

// change runs a request that changes a name in a directory.
func (fs *fileSystem) change(parent uint64, name string, apply func(dir *node) error) fuse.Status {
	return fs.onNode(parent, func(dir *node) fuse.Status { return fs.refuse(dir.pathTo(name), apply(dir)) })
}

func (fs *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.change(in.NodeId, name, func(dir *node) error {
		if !fs.may(dir.row.mkdir != nil) {
			return fs.denied(syscall.EPERM, "directories can be made only in topics/ and in a topic's queues/", dir.row.hint)
		}
		if err := dir.row.mkdir(fs.ctx, dir, name); err != nil {
			return err
		}
		return fs.lookup(dir, name, out)
	})
}

func (fs *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.remove(in.NodeId, name)
}

func (fs *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.remove(in.NodeId, name)
}

// remove serves both calls, as the kernel has already checked the type of the name.
func (fs *fileSystem) remove(parent uint64, name string) fuse.Status {
	return fs.change(parent, name, func(dir *node) error {
		fs.closings.await(nil) // a cached name comes here without a lookup
		p, err := resolve(fs.ctx, dir, name)
		if err != nil {
			return err
		}
		if !fs.may(p.row.remove != nil) {
			return fs.denied(syscall.EPERM, "this name cannot be removed", hintDelete)
		}
		n := &node{place: p, entry: entry{dir.id, name}, path: dir.pathTo(name)}
		if err := p.row.remove(fs.ctx, n); err != nil {
			return err
		}
		fs.nodes.unbind(n.entry)
		return nil
	})
}

func (fs *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, _ string) fuse.Status {
	return fs.never(in.NodeId, name, "names in the mount cannot be changed", hintCopy)
}

func (fs *fileSystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fs.never(in.NodeId, name, "hard links cannot be made in the mount", hintCopy)
}

func (fs *fileSystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, _, name string, _ *fuse.EntryOut) fuse.Status {
	return fs.never(in.NodeId, name, "symbolic links cannot be made in the mount", "make the link outside it, pointing in")
}

func (fs *fileSystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, _ *fuse.EntryOut) fuse.Status {
	return fs.never(in.NodeId, name, "pipes, sockets and devices cannot be made in the mount", "make it outside the mount")
}

func (fs *fileSystem) never(parent uint64, name, cause, remedy string) fuse.Status {
	return fs.change(parent, name, func(dir *node) error { return fs.denied(syscall.EPERM, cause, remedy) })
}
