package fusefs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

// diskBlock is the unit in which statfs counts.
const diskBlock = 4096

// stat describes a node, and returns how long the kernel may keep the answer.
func (fs *fileSystem) stat(in *fuse.InHeader, n *session.Node, out *fuse.Attr) time.Duration {
	a := fs.tree.Stat(fs.ctx, tree.Caller{UID: in.Uid, GID: in.Gid, PID: in.Pid}, n.Node)
	if c := fs.session.Nodes.Content(n); c != nil {
		if size, err := c.Size(fs.ctx); err == nil {
			a.Size = size
		}
	}
	*out = fuse.Attr{
		Ino: n.Ino, Mode: a.Mode, Nlink: a.Links, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Size: uint64(a.Size), Blocks: uint64(a.Size+511) / 512, Blksize: a.BlockSize,
	}
	out.SetTimes(&a.ModTime, &a.ModTime, &a.ModTime)
	return n.Cache()
}

func (fs *fileSystem) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.gate.onNode(in.NodeId, func(n *session.Node) fuse.Status {
		if !n.Steady() {
			fs.session.Releases.Await(n.Node)
		}
		out.SetTimeout(fs.stat(&in.InHeader, n, &out.Attr))
		if changed := fs.tree.ListingTime(fs.ctx, n.Node); !changed.IsZero() {
			out.SetTimes(nil, &changed, &changed)
		}
		if out.Size > 0 {
			return fuse.OK
		}
		// Only a seek from the end names a handle here.
		if in.Flags()&fuse.FUSE_GETATTR_FH == 0 {
			fs.kernel.keepInflated(n)
			return fuse.OK
		}
		// Reading to the end would use a consumer's messages up.
		if c := fs.session.Nodes.Content(n); c != nil && !n.Consumes() {
			// Any other failure leaves the size unknown, and is for a read to report.
			r := c.NewReader(fs.session.Call(fs.ctx, in.Fh(), in.Unique))
			defer r.Close()
			if err := measure(fs.gate.serving, cancel, r); errors.Is(err, context.DeadlineExceeded) {
				return fuse.EINTR
			} else if err == errSuspended {
				return loop.Later
			}
			fs.stat(&in.InHeader, n, &out.Attr)
		}
		return fuse.OK
	})
}

// measure reads a file to its end, so that its size is known. With a size of 0, tac would garble it.
func measure(serving context.Context, cancel <-chan struct{}, r tree.Reader) error {
	return despiteSignal(serving, cancel, func(ctx context.Context) error {
		_, err := r.ReadAt(ctx, make([]byte, 1), beyondEnd)
		return err
	})
}

// Access agrees with the mode bits. It is a question, so its answer is not recorded as a refusal.
func (fs *fileSystem) Access(_ <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	return fs.gate.onName(&in.InHeader, "", func(n *session.Node, who tree.Caller) error {
		switch {
		case in.Mask != 0 && fs.tree.Authorize(who, n.Node, tree.OpRead) != nil:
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
		if fs.status != nil {
			disk := fs.status().Disk
			out.Blocks = uint64(disk.Total / diskBlock)
			out.Bfree = uint64((disk.Total - disk.Used) / diskBlock)
			out.Bavail = uint64(disk.Available / diskBlock)
		}
		return fuse.OK
	})
}
