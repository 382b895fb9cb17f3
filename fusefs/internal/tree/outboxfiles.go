package tree

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"syscall"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/outbox/ownfiles"
)

// outboxFiles opens and describes the files in outboxes.
type outboxFiles outboxes

func (a Attr) with(own ownfiles.Attr) Attr {
	a.Mode, a.UID, a.GID, a.ModTime = a.Mode&syscall.S_IFMT|own.Mode, own.UID, own.GID, own.ModTime()
	return a
}

func (c AttrChange) applyTo(a *ownfiles.Attr) {
	a.Mode = *cmp.Or(c.Mode, &a.Mode) & permissionBits
	a.UID, a.GID = *cmp.Or(c.UID, &a.UID), *cmp.Or(c.GID, &a.GID)
	if c.ModTime != nil {
		a.SetModTime(*c.ModTime)
	}
}

func (a outboxFiles) statMessage(ctx context.Context, _ Caller, n *Node, attr Attr) Attr {
	// A worker that has waited for a file's lock learns by this that another has removed it.
	if b, err := outboxes(a).box(ctx, n); err == nil {
		if acknowledged, _ := b.Sub.Fate(n.message()); acknowledged {
			attr.Links = 0
		}
	}
	if set, ok := a.boxes.MessageAttr(n.outboxRoot(), n.message()); ok {
		return attr.with(set)
	}
	return attr
}

func (a outboxFiles) setMessageAttr(ctx context.Context, who Caller, n *Node, change AttrChange) error {
	if change.Size != nil && *change.Size != n.Size {
		return outbox.ErrMessage
	}
	b, err := outboxes(a).box(ctx, n)
	if err != nil {
		return err
	}
	attr, ok := a.boxes.MessageAttr(b.Root, n.message())
	if !ok {
		attr = a.owner.messageAttr()
		attr.SetModTime(n.ModTime)
	}
	if err := who.mayChown(change, attr.UID); err != nil {
		return err
	}
	change.applyTo(&attr)
	return b.SetMessageAttr(ctx, n.message(), attr)
}

func (o Owner) messageAttr() ownfiles.Attr {
	if o.Shared {
		return ownfiles.Attr{Mode: 0o660, UID: o.UID, GID: o.GID}
	}
	return ownfiles.Attr{Mode: 0o600, UID: o.UID, GID: o.GID}
}

// openMessage takes an open for writing, which a lock may need. It is the write that is refused.
func (a outboxFiles) openMessage(ctx context.Context, call Call, n *Node) (f File, _ error) {
	if call.Flags&syscall.O_TRUNC != 0 {
		return f, outbox.ErrMessage
	}
	b, err := outboxes(a).box(ctx, n)
	if err != nil {
		return f, err
	}
	if !call.OnlyReads() {
		f.Writer = refusedWrites{}
	}
	if call.Flags&syscall.O_ACCMODE == syscall.O_WRONLY {
		return f, nil
	}
	body, err := a.read(ctx, b.Sub, n)
	if err != nil {
		return File{}, err
	}
	b.NoteOpen(ctx, n.message(), n.Size == 0) // a program need not read an empty file
	f.Content = notedContent{body, func() { b.NoteOpen(context.Background(), n.message(), true) }}
	return f, nil
}

// notedContent tells when it is read.
type notedContent struct {
	Content
	note func()
}

func (c notedContent) NewReader(ctx context.Context) Reader {
	return notedReader{c.Content.NewReader(ctx), sync.OnceFunc(c.note)}
}

type notedReader struct {
	Reader
	note func()
}

func (r notedReader) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	r.note()
	return r.Reader.ReadAt(ctx, dst, off)
}

// plainWriter is for a Writer whose last close makes no message.
type plainWriter struct{}

func (plainWriter) Abandon() string  { return "" }
func (plainWriter) Unfinished() bool { return false }

type refusedWrites struct{ plainWriter }

func (refusedWrites) WriteAt(context.Context, []byte, int64) error { return outbox.ErrMessage }
func (refusedWrites) Flush(context.Context) error                  { return nil }
func (refusedWrites) Release(context.Context) error                { return nil }
func (refusedWrites) Sync(context.Context) error                   { return nil }

func (a outboxFiles) statOwn(_ context.Context, _ Caller, n *Node, attr Attr) Attr {
	info, err := a.boxes.Files.Stat(n.OwnIno)
	if err != nil {
		return attr
	}
	if attr.Size = info.Size; info.Removed {
		attr.Links = 0
	}
	return attr.with(info.Attr)
}

func (a outboxFiles) setOwnAttr(_ context.Context, who Caller, n *Node, change AttrChange) error {
	files := a.boxes.Files
	info, err := files.Stat(n.OwnIno)
	if err = cmp.Or(err, who.mayChown(change, info.UID)); err == nil && change.Size != nil {
		err = files.Truncate(n.OwnIno, *change.Size)
	}
	if err != nil {
		return err
	}
	return files.SetAttr(n.OwnIno, change.applyTo)
}

func (a outboxFiles) create(ctx context.Context, call Call, dir, n *Node) (File, error) {
	b, p, err := outboxes(a).at(ctx, dir, n.Name)
	if err != nil {
		return File{}, err
	}
	f, err := b.Create(ctx, p, call.ownAttr(call.Mode))
	if errors.Is(err, ownfiles.ErrTaken) && call.Flags&syscall.O_EXCL == 0 { // it has come since the kernel looked
		if err := outboxes(a).lookup(ctx, dir, n); err != nil {
			return File{}, err
		}
		if !n.IsDir() {
			return n.row.open(ctx, call, n)
		}
	}
	if err != nil {
		return File{}, err
	}
	n.OwnIno = f.ID
	return newOwnFile(ctx, f), nil
}

func (a outboxFiles) openOwn(ctx context.Context, call Call, n *Node) (File, error) {
	_, resumed := ownFileStates.Of(ctx).Get()
	if !resumed && call.Flags&syscall.O_TRUNC != 0 {
		if err := a.boxes.Files.Truncate(n.OwnIno, 0); err != nil {
			return File{}, err
		}
	}
	f, err := a.boxes.Files.Open(n.OwnIno, resumed)
	if err != nil {
		return File{}, err
	}
	return newOwnFile(ctx, f), nil
}

// ownFileState is an open file of a consumer's own, with the place of its last append, which a successor may have to repeat.
type ownFileState struct {
	ID      uint64
	Request uint64
	Offset  int64
}

var ownFileStates = handover.DefineSlot[ownFileState]("open outbox files")

// OwnFilesInUse returns the consumers' own files that the last process had open.
func OwnFilesInUse(log *handover.Log) (ids []uint64) {
	for _, s := range ownFileStates.In(log).All() {
		ids = append(ids, s.ID)
	}
	return ids
}

type ownFile struct {
	plainWriter
	unclosed
	file ownfiles.File
	kept handover.Slot[ownFileState]
}

// newOwnFile gives a Writer even to an open that only reads, since its release may be the last of a removed file.
func newOwnFile(ctx context.Context, file ownfiles.File) File {
	f := ownFile{file: file, kept: ownFileStates.Of(ctx)}
	if _, resumed := f.kept.Get(); !resumed {
		f.kept.Put(ownFileState{ID: file.ID})
	}
	return File{Reader: f, Writer: f}
}

func (f ownFile) ReadAt(_ context.Context, dst []byte, off int64) (int, error) {
	return f.file.ReadAt(dst, off)
}

func (f ownFile) WriteAt(ctx context.Context, p []byte, off int64) error {
	return f.file.Write(p, func(size int64) int64 {
		if off != Append {
			return off
		}
		request := handover.CallOf(ctx).Request
		if last, _ := f.kept.Get(); request != 0 && request == last.Request {
			return last.Offset
		}
		f.kept.Put(ownFileState{f.file.ID, request, size})
		return size
	})
}

var _ SparseWriter = ownFile{}

func (f ownFile) WritePages(p []byte, off int64) error {
	return f.file.Write(p, func(int64) int64 { return off })
}

func (ownFile) ClosedBy(uint32) {}

func (f ownFile) Flush(context.Context) error   { return f.file.Flush() }
func (f ownFile) Sync(context.Context) error    { return f.file.Sync() }
func (f ownFile) Release(context.Context) error { return f.file.Close() }
