package tree

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/rights"
)

const (
	// ioSize is the st_blksize by which programs size their buffers.
	ioSize = 128 << 10
	// lineWriteSize is that of a file that only takes lines. A write that long keeps two cores busy, or is worth its wait for a broker.
	lineWriteSize = 1 << 20
)

// A Call is who asks for a change, and how.
type Call struct {
	Caller
	Flags uint32 // those of open, or of renameat2
	Mode  uint32 // of a new file or directory
	// AskedMode is Mode before the umask.
	AskedMode uint32
}

// OnlyReads reports whether the flags are those of an open that is not for writing.
func (c Call) OnlyReads() bool { return c.Flags&syscall.O_ACCMODE == syscall.O_RDONLY }

// Attr is the answer to a stat. One time stands for all three.
type Attr struct {
	Mode, UID, GID uint32
	Size           int64
	BlockSize      uint32
	// Links is 1 for a directory, which tells find that the count says nothing about subdirectories.
	Links   uint32
	ModTime time.Time
	// Ino is 0 unless Measure knows better than Node.Inode.
	Ino uint64
}

// modifiedAt sets the time, unless t is zero for unknown.
func (a Attr) modifiedAt(t time.Time) Attr {
	if !t.IsZero() {
		a.ModTime = t
	}
	return a
}

// Lookup finds a name in a directory, or returns backend.ErrNotFound.
func (t *Tree) Lookup(ctx context.Context, who Caller, dir *Node, name string) (*Node, error) {
	if err := t.Authorize(who, dir, OpPass); err != nil {
		return nil, err
	}
	a := t.access(who)
	n, err := dir.find(ctx, a, name)
	if err == nil && dir.Topic() != "" { // a topic's own directory shows to all
		err = permit(a, n, OpPass)
	}
	if err == nil {
		n.dedicate(a)
	}
	return n, err
}

func (n *Node) find(ctx context.Context, a rights.Access, name string) (*Node, error) {
	for _, children := range [][]Child{n.row.fixed, n.row.unlisted} {
		if i := slices.IndexFunc(children, func(c Child) bool { return c.Name == name }); i >= 0 {
			return children[i].node(ctx, n)
		}
	}
	if n.row.lookup == nil {
		return nil, backend.ErrNotFound
	}
	found := n.child(n.row.each, name)
	if found.Selects() && permit(a, found, OpRead) != nil { // a producer makes the name anew, and does not learn whether it was there
		return nil, backend.ErrNotFound
	}
	found.dedicate(a)
	return found, n.row.lookup(ctx, n, found)
}

func (c Child) node(ctx context.Context, dir *Node) (n *Node, err error) {
	n = dir.child(c.kind, c.Name)
	if n.row.generation != nil {
		n.Generation, err = n.row.generation(ctx, n.Scope)
	}
	return n, err
}

// Describe returns the mode and st_ino that a lookup of a listed child would give.
func (c Child) Describe(ctx context.Context, dir *Node) (mode uint32, ino uint64) {
	if c.ino != 0 {
		return dir.rows[c.kind].mode, c.ino
	}
	n, _ := c.node(ctx, dir) // if it has gone since, any number will do
	return n.row.mode, n.Inode()
}

// List returns a directory's children, without . and ..
func (t *Tree) List(ctx context.Context, who Caller, dir *Node) ([]Child, error) {
	if err := t.Authorize(who, dir, OpRead); err != nil || dir.row.list == nil {
		return dir.row.fixed, err
	}
	others, err := dir.row.list(ctx, dir.listedBy(t.access(who)))
	if errors.Is(err, backend.ErrNotFound) {
		err = nil // a directory that has gone is empty, as on a disk
	}
	if kept := listings.Of(ctx); kept.InUse() {
		saved := make([]savedChild, len(others))
		for i, c := range others {
			saved[i] = savedChild{c.Name, c.kind, c.ino}
		}
		kept.Put(saved)
	}
	return slices.Concat(dir.row.fixed, others), err
}

type savedChild struct {
	Name string
	Kind Kind
	Ino  uint64
}

var listings = handover.DefineSlot[[]savedChild]("listings")

// ResumeList returns what List gave the last process for an open directory.
func (t *Tree) ResumeList(ctx context.Context, dir *Node) []Child {
	saved, _ := listings.Of(ctx).Get()
	children := slices.Clone(dir.row.fixed)
	for _, c := range saved {
		children = append(children, Child{c.Name, c.Kind, c.Ino})
	}
	return children
}

// ListingTime returns when a directory's listing last changed, or zero if that is not kept or cannot be told.
func (t *Tree) ListingTime(ctx context.Context, dir *Node) (changed time.Time) {
	if dir.row.listed != nil {
		changed, _ = dir.row.listed(ctx, dir) // listing it will say what is wrong
	}
	return changed
}

// Stat cannot fail: a file whose messages are deleted or damaged can still be
// listed, removed and held open, and it is reading that says what is wrong.
func (t *Tree) Stat(ctx context.Context, who Caller, n *Node) Attr {
	a := Attr{Mode: n.row.mode, UID: t.UID, GID: t.GID, Size: n.Size, BlockSize: ioSize, Links: 1, ModTime: t.mounted}.modifiedAt(n.ModTime)
	if t.Shared {
		a.Mode |= a.Mode & 0o700 >> 3
	}
	if n.row.target != "" {
		a.Size = int64(len(n.row.target))
	} else if t.ReadOnly != nil {
		a.Mode &^= 0o222
	}
	if n.WriteOnly() {
		a.BlockSize = lineWriteSize
	}
	if n.row.stat != nil {
		return n.row.stat(ctx, who, n, a)
	}
	return a
}

// Measure completes the result of Stat with what a file holds: the content that it is open with, or else what an open would get.
// It may take as long as reading the file, and fails only when ctx ends.
func (t *Tree) Measure(ctx context.Context, who Caller, n *Node, c Content, a Attr) (_ Attr, err error) {
	if c == nil {
		if n.row.measure == nil {
			return a, nil
		}
		switch c, err = n.row.measure(ctx, who, n); {
		case ctx.Err() != nil: // a text may have taken that for a failure to report
			return a, ctx.Err()
		case errors.Is(err, backend.ErrNotFound) || errors.Is(err, backend.ErrGone):
			return a, nil
		case err != nil:
			a.Size = render.Unreadable // tar would not open an empty file, and so not hear what is wrong
			return a, nil
		}
		defer c.Close()
	}
	if size, err := c.Size(ctx); err == nil {
		a.Size = size
	} else if ctx.Err() != nil {
		return a, ctx.Err()
	}
	if d, ok := c.(describer); ok {
		a = d.describe(n, a)
	}
	return a, nil
}

// Verify finishes the lookup of a node that is Unverified. It may take long.
func (t *Tree) Verify(ctx context.Context, who Caller, n *Node) error {
	if err := cmp.Or(t.Authorize(who, n, OpRead), n.admit(t.access(who))); err != nil {
		return err
	}
	return n.row.exists(ctx, n)
}

func (t *Tree) Open(ctx context.Context, call Call, n *Node) (File, error) {
	op, a := n.openFor(call), t.access(call.Caller)
	if err := cmp.Or(t.Authorize(call.Caller, n, op), n.mayAlsoRead(a, call), n.admit(a)); err != nil {
		return File{}, err
	}
	return n.open(ctx, call)
}

// mayAlsoRead is for an open that has been authorized as a change.
func (n *Node) mayAlsoRead(a rights.Access, call Call) error {
	if call.Flags&syscall.O_ACCMODE == syscall.O_WRONLY {
		return nil
	}
	return permit(a, n, OpRead)
}

// openFor returns the operation that an open amounts to.
func (n *Node) openFor(call Call) Operation {
	op := OpRead
	switch truncates := call.Flags&syscall.O_TRUNC != 0; {
	case !call.OnlyReads() && !truncates && n.row.setAttr != nil && n.row.open == nil:
		op = OpSetAttr // touch opens for writing first, which is no refusal worth recording
	case !call.OnlyReads() || truncates:
		op = OpWrite
	case n.row.consumes:
		op = OpConsume
	}
	return op
}

func (n *Node) open(ctx context.Context, call Call) (f File, err error) {
	if n.row.open != nil {
		return n.row.open(ctx, call, n)
	}
	switch reads := call.Flags&syscall.O_ACCMODE != syscall.O_WRONLY; {
	case reads && n.row.view != nil:
		f.Content, err = n.row.view(ctx, call.Caller, n)
	case reads && n.row.read != nil:
		f.Content, err = n.row.read(ctx, n)
	}
	if err == nil && !call.OnlyReads() && n.row.write != nil {
		f.Writer, err = n.row.write(ctx, n)
	}
	return f, err
}
