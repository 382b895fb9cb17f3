package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func (fs *fileSystem) GetLk(cancel <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	holder, status := fs.lock(cancel, in, lockTest)
	if status != fuse.EAGAIN {
		out.Lk.Typ = syscall.F_UNLCK
		return status
	}
	out.Lk = fuse.FileLock{Start: holder.start, End: holder.end, Typ: holder.kind, Pid: holder.pid}
	return fuse.OK
}

func (fs *fileSystem) SetLk(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	_, status := fs.lock(cancel, in, lockTry)
	return status
}

func (fs *fileSystem) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	_, status := fs.lock(cancel, in, lockWait)
	return status
}

func (fs *fileSystem) lock(cancel <-chan struct{}, in *fuse.LkIn, mode lockMode) (holder lock, status fuse.Status) {
	status = fs.onHandle(in.Fh, func(h *handle) fuse.Status {
		var errno syscall.Errno
		holder, errno = fs.locks.request(cancel, h.node.ino, lock{
			owner: in.Owner, handle: h.id, flock: in.LkFlags&fuse.LK_FLOCK != 0,
			kind: in.Lk.Typ, start: in.Lk.Start, end: in.Lk.End, pid: in.Lk.Pid,
		}, mode)
		return fuse.Status(errno)
	})
	return holder, status
}
