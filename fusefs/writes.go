package fusefs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

func (fs *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return fs.gate.onName(&in.InHeader, name, func(dir *session.Node, who tree.Caller) error {
		fs.session.Releases.Await(dir.Node) // or this file could overtake the one before it
		call := tree.Call{Caller: who, Flags: in.Flags, Mode: in.Mode &^ in.Umask}
		if fs.backlog.requests[in.Unique] { // the kernel found no such name, so one that is there now is this request's
			call.Flags &^= syscall.O_EXCL
		}
		h, err := fs.session.Open(fs.ctx, in.Unique, call, func(ctx context.Context) (*session.Node, tree.File, error) {
			made, f, err := fs.tree.Create(ctx, call, dir.Node, name)
			if err != nil {
				return nil, f, err
			}
			return fs.enter(&in.InHeader, dir, made, &out.EntryOut), f, nil
		})
		if err == nil {
			out.Fh, out.OpenFlags = h.ID, openFlags
		}
		return err
	})
}

func (fs *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fs.gate.onHandle(in.Fh, func(h *session.Handle) error {
		if h.Writer == nil { // opened as touch does
			return fs.tree.Authorize(h.Caller, h.Node.Node, tree.OpWrite)
		}
		if in.WriteFlags&fuse.WRITE_CACHE != 0 {
			if w, ok := h.Writer.(tree.SparseWriter); ok {
				return w.WritePages(data, int64(in.Offset))
			}
			return refusal.New(syscall.ENODEV, "only a file in an inbox can be changed through a mapping", "use write")
		}
		fs.session.Releases.Await(h.Node.Node) // the last line of an open that was closed before comes first
		if w, ok := h.Writer.(tree.WatchedWriter); ok {
			w.ChangedBy(in.Pid)
		}
		offset := int64(in.Offset)
		if in.Flags&syscall.O_APPEND != 0 {
			offset = tree.Append
		}
		err := h.Writer.WriteAt(fs.session.Call(fs.ctx, h.ID, in.Unique), data, offset)
		if err == nil && in.Flags&syscall.O_DSYNC != 0 { // O_SYNC includes this bit
			err = h.Sync(fs.ctx)
		}
		return err
	})
}

// flush serves one close, by a thread, of an open that has a Writer.
func (fs *fileSystem) flush(h *session.Handle, thread uint32) error {
	if w, ok := h.Writer.(tree.SparseWriter); ok {
		w.ClosedBy(thread)
	}
	return h.Writer.Flush(fs.ctx)
}

func (fs *fileSystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return fs.gate.onName(&in.InHeader, "", func(n *session.Node, who tree.Caller) error {
		change := tree.AttrChange{Mode: given(in.GetMode()), UID: given(in.GetUID()), GID: given(in.GetGID()), ModTime: given(in.GetMTime())}
		if size, ok := in.GetSize(); ok {
			change.Size = new(int64(size))
			if h := fs.session.Handle(in.Fh); in.Valid&fuse.FATTR_FH != 0 && h != nil {
				change.Through = h.Writer
			} else {
				fs.session.Releases.Await(n.Node) // a file that has been closed can no longer be changed
			}
		}
		err := fs.tree.SetAttr(fs.ctx, who, n.Node, change)
		if other := n.AlsoIn(); other != "" {
			fs.kernel.expireAttrs(other, n.Name)
		}
		if err == nil {
			out.SetTimeout(fs.statAsOwn(&in.InHeader, n, &out.Attr))
		}
		return err
	})
}

func given[T any](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return &value
}
