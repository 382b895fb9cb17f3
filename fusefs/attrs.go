package fusefs

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/backend"
	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

// diskBlock is the unit in which statfs counts.
const diskBlock = 4096

// stat describes a node without reading any messages, and returns how long the kernel may keep the answer.
// A lookup precedes every write, so it must be quick. The kernel asks again, with GetAttr, before it tells a program a size.
func (fs *fileSystem) stat(in *fuse.InHeader, n *session.Node, out *fuse.Attr) time.Duration {
	who := callerOf(in)
	a := fs.tree.Stat(fs.ctx, who, n.Node)
	// The kernel applies even this size to those who have the inode open, and would cut their maps short.
	if c := fs.session.Nodes.Content(n); !n.Exclusive() || c != nil && !n.Selects() {
		a, _ = fs.tree.Measure(fs.ctx, who, n.Node, c, a) // that context never ends
	}
	*out = kernelAttr(n, a)
	return n.Cache()
}

func callerOf(in *fuse.InHeader) tree.Caller {
	return tree.Caller{UID: in.Uid, GID: in.Gid, PID: in.Pid}
}

func kernelAttr(n *session.Node, a tree.Attr) fuse.Attr {
	out := fuse.Attr{
		Ino: cmp.Or(a.Ino, n.Ino), Mode: a.Mode, Nlink: a.Links, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Size: uint64(a.Size), Blocks: uint64(a.Size+511) / 512, Blksize: a.BlockSize,
	}
	out.SetTimes(&a.ModTime, &a.ModTime, &a.ModTime)
	return out
}

func (fs *fileSystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.gate.onNode(in.NodeId, func(n *session.Node) fuse.Status {
		if err := fs.authorizeStat(&in.InHeader, n); err != nil {
			return fuse.Status(refusal.Explain(err).Errno)
		}
		if !n.Steady() {
			fs.session.Releases.Await(n.Node)
		}
		a, err := fs.measure(cancel, in, n)
		if err == errSuspended {
			return loop.Later
		} else if errors.Is(err, backend.ErrClosed) {
			return fuse.Status(syscall.ENOTCONN)
		} else if err != nil {
			return fuse.EINTR
		}
		out.Attr = kernelAttr(n, a)
		out.SetTimeout(n.Cache())
		if changed := fs.tree.ListingTime(fs.ctx, n.Node); !changed.IsZero() {
			out.SetTimes(nil, &changed, &changed)
		}
		if !seeksEnd(in) {
			fs.kernel.keepInflated(n)
		}
		return fuse.OK
	})
}

// authorizeStat lets anyone ask about an open file, as the request does not say whether it is an fstat.
func (fs *fileSystem) authorizeStat(in *fuse.InHeader, n *session.Node) error {
	if !fs.tree.Shared || fs.session.Nodes.IsOpen(n) {
		return nil
	}
	return fs.tree.AuthorizeStat(in.Uid, in.Gid, in.Pid, n.Node)
}

// seeksEnd goes by the handle, which only a seek from the end names here.
func seeksEnd(in *fuse.GetAttrIn) bool { return in.Flags()&fuse.FUSE_GETATTR_FH != 0 }

// measure is the stat that a program sees. It fails only if its caller is being killed, or serving ends.
func (fs *fileSystem) measure(cancel <-chan struct{}, in *fuse.GetAttrIn, n *session.Node) (measured tree.Attr, err error) {
	who := callerOf(&in.InHeader)
	a, c := fs.tree.Stat(fs.ctx, who, n.Node), fs.session.Nodes.Content(n)
	switch {
	case c == nil && n.Exclusive() && fs.session.Nodes.IsOpen(n): // only to write, which must not get slower as the file grows
		return a, nil
	case !n.Measures():
		return fs.tree.Measure(fs.ctx, who, n.Node, c, a)
	}
	err = untilKilled(fs.gate.serving, cancel, in.Pid, func(ctx context.Context) (err error) {
		if measured, err = fs.tree.Measure(ctx, who, n.Node, c, a); err != nil || measured.Size > 0 || c == nil || !n.Selects() || !seeksEnd(in) {
			return err
		}
		// The file may have no size until it has been read, and with a size of 0 tac would garble it.
		r := c.NewReader(fs.session.Call(fs.ctx, in.Fh(), in.Unique))
		defer r.Close()
		if _, err := r.ReadAt(ctx, make([]byte, 1), beyondEnd); err != nil && ctx.Err() != nil { // any other failure is for a read to report
			return ctx.Err()
		}
		measured, err = fs.tree.Measure(ctx, who, n.Node, c, a)
		return err
	})
	return measured, err
}

// Access agrees with the mode bits. It is a question, so its answer is not recorded as a refusal.
func (fs *fileSystem) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fs.gate.onName(&in.InHeader, "", func(n *session.Node, who tree.Caller) error {
		switch {
		case in.Mask != 0 && !fs.tree.Permits(who, n.Node, in.Mask):
			return errno(syscall.EACCES)
		case in.Mask&fuse.W_OK != 0 && fs.tree.ReadOnly != nil:
			return errno(syscall.EROFS)
		case in.Mask&fuse.X_OK != 0 && !n.IsDir():
			return errno(syscall.EACCES)
		}
		return nil
	})
}

func (fs *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return fs.gate.pass(func() fuse.Status {
		*out = fuse.StatfsOut{Bsize: diskBlock, Frsize: diskBlock, NameLen: syscall.NAME_MAX}
		if fs.disk != nil {
			disk := fs.disk()
			out.Blocks = uint64(disk.Total / diskBlock)
			out.Bfree = uint64((disk.Total - disk.Used) / diskBlock)
			out.Bavail = uint64(disk.Available / diskBlock)
		}
		return fuse.OK
	})
}
