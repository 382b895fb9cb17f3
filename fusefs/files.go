package fusefs

import (
	"cmp"
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

// openFlags leave FLUSH on even for readers: nothing else tells that a process's POSIX locks have ended.
const openFlags = fuse.FOPEN_DIRECT_IO

func (fs *fileSystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.gate.onName(&in.InHeader, "", func(n *session.Node, who tree.Caller) error {
		fs.session.Releases.Await(n.Node)
		call := tree.Call{Caller: who, Flags: in.Flags}
		if n.Unverified && call.OnlyReads() {
			if err := untilKilled(fs.gate.serving, cancel, in.Pid, func(ctx context.Context) error { return fs.tree.Verify(ctx, who, n.Node) }); err != nil {
				return missing(err)
			}
		}
		if call.OnlyReads() {
			fs.events.Opening(n)
		}
		var h *session.Handle
		open := func(ctx context.Context) (err error) {
			h, err = fs.session.Open(ctx, in.Unique, call, func(ctx context.Context) (*session.Node, tree.File, error) {
				f, err := fs.tree.Open(ctx, call, n.Node)
				return n, f, err
			})
			return err
		}
		var err error
		if n.Selects() && call.OnlyReads() { // on a cluster, it may be read to tell whether it is a new file
			err = untilKilled(fs.gate.serving, cancel, in.Pid, open)
		} else {
			err = open(fs.ctx)
		}
		if err != nil {
			return err
		}
		if out.Fh, out.OpenFlags = h.ID, openFlags; h.Inflates() {
			fs.kernel.inflate(n)
		}
		return nil
	})
}

func (fs *fileSystem) Read(cancel <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	var n int
	status := fs.gate.onHandle(in.Fh, func(h *session.Handle) error {
		buf = buf[:min(len(buf), int(in.Size))]
		read := func(ctx context.Context) (err error) {
			n, err = h.Reader.ReadAt(ctx, buf, int64(in.Offset))
			return cmp.Or(fs.tree.AuthorizeBytes(h.Caller, h.Node.Node), err)
		}
		fs.session.Releases.Await(h.Node.Node)
		switch {
		case h.Reader == nil:
			return nil
		case !h.Node.Consumes():
			return despiteSignal(fs.gate.serving, cancel, read)
		case in.ReadFlags&fuse.READ_LOCKOWNER == 0:
			// Only a direct read names its caller. Read-ahead for the page cache would acknowledge
			// what nobody has seen, and programs that try sendfile or splice go on with read.
			return errno(syscall.EINVAL)
		}
		defer fs.pollers.arm(h.ID)
		if in.Flags&syscall.O_NONBLOCK == 0 {
			return untilSignal(fs.gate.serving, cancel, read)
		}
		var err error
		if n, err = h.Reader.(tree.Follower).TryReadAt(fs.ctx, buf, int64(in.Offset)); err == syscall.EAGAIN {
			return errno(syscall.EAGAIN)
		}
		return cmp.Or(fs.tree.AuthorizeBytes(h.Caller, h.Node.Node), err)
	})
	if !status.Ok() {
		return nil, status
	}
	return fuse.ReadResultData(buf[:n]), fuse.OK
}

func (fs *fileSystem) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	return fs.gate.pass(func() (status fuse.Status) {
		h := fs.session.Handle(in.Fh)
		if h == nil { // that of a raised event, before Linux 5.16
			return fuse.OK
		}
		if h.Writer != nil || h.Lost != nil && !(tree.Call{Flags: h.Flags}).OnlyReads() {
			status = fs.gate.serveHandle(h, func(h *session.Handle) error { return fs.flush(h, in.Pid) })
		}
		fs.session.Locks.Flush(h.Node.Ino, in.LockOwner)
		return status
	})
}

func (fs *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.gate.onHandle(in.Fh, func(h *session.Handle) error {
		if h.Writer == nil { // as with sync FILE, what other opens wrote is meant
			return fs.tree.Sync(fs.ctx)
		}
		return h.Sync(fs.ctx)
	})
}

func (fs *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	fs.gate.pass(func() fuse.Status {
		fs.pollers.remove(in.Fh)
		_ = fs.session.Close(fs.ctx, in.Fh) // no caller hears this; the writer has reported it
		return fuse.OK
	})
}
