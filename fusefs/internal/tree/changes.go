package tree

import (
	"cmp"
	"context"
	"time"
)

// An AttrChange is a chmod, chown, truncate or utimes. A nil field stays as it is.
type AttrChange struct {
	Mode, UID, GID *uint32
	Size           *int64
	ModTime        *time.Time
	Through        Writer // the open that an ftruncate names
}

// A SparseWriter is the Writer of a file that can be sized first and filled in later, also through a shared mapping.
type SparseWriter interface {
	// WritePages takes what the kernel writes back from a mapping.
	WritePages(p []byte, off int64) error
	// ClosedBy comes before each Flush, while that thread waits. If the thread is dying, it may have left parts unwritten.
	ClosedBy(thread uint32)
}

// A WatchedWriter tells the processes that write to it from those that have only inherited its descriptor.
type WatchedWriter interface {
	// ChangedBy comes before each write, while that thread waits.
	ChangedBy(thread uint32)
}

// SetAttr changes nothing on a file that only takes messages, but succeeds so that cp -p and the like can finish.
func (t *Tree) SetAttr(ctx context.Context, who Caller, n *Node, change AttrChange) error {
	authorize := t.Authorize
	if change.Through != nil { // an open file goes on after a chmod
		authorize = t.byRole
	}
	if err := authorize(who, n, OpSetAttr); err != nil || n.row.setAttr == nil {
		return err
	}
	return n.row.setAttr(ctx, who, n, change)
}

// Create makes a file and opens it.
func (t *Tree) Create(ctx context.Context, call Call, dir *Node, name string) (*Node, File, error) {
	if err := t.Authorize(call.Caller, dir, OpCreate); err != nil {
		return nil, File{}, err
	}
	n, a := dir.child(dir.row.each, name), t.access(call.Caller)
	if err := n.mayAlsoRead(a, call); err != nil {
		return nil, File{}, err
	}
	n.dedicate(a)
	f, err := dir.row.create(ctx, call, dir, n)
	return n, f, err
}

func (t *Tree) Mkdir(ctx context.Context, call Call, dir *Node, name string) (*Node, error) {
	if err := cmp.Or(t.Authorize(call.Caller, dir, OpMkdir), permitMkdir(t.access(call.Caller), dir, name)); err != nil {
		return nil, err
	}
	if err := dir.row.mkdir(ctx, call, dir, name); err != nil {
		return nil, err
	}
	return t.Lookup(ctx, call.Caller, dir, name)
}

// Link gives a file another name, in a directory.
func (t *Tree) Link(ctx context.Context, who Caller, n, dir *Node, name string) error {
	if err := cmp.Or(t.Authorize(who, dir, OpLink), permit(t.access(who), n, OpLink)); err != nil {
		return err
	}
	return dir.row.link(ctx, who, n, dir, name)
}

// Remove is rm or rmdir of a node that has just been looked up.
func (t *Tree) Remove(ctx context.Context, who Caller, n *Node) error {
	if err := t.Authorize(who, n, OpRemove); err != nil {
		return err
	}
	return n.row.remove(ctx, who, n)
}

// Rename moves a node that has just been looked up to a name in a directory.
func (t *Tree) Rename(ctx context.Context, call Call, n, toDir *Node, name string) error {
	if err := cmp.Or(t.Authorize(call.Caller, n, OpRename), permit(t.access(call.Caller), toDir, OpCreate)); err != nil {
		return err
	}
	return n.row.rename(ctx, call, n, toDir, name)
}

// WasRemoved reports whether a name in a directory has gone by a request that the last process did not answer.
// Only a delayed message can go for a reason that its caller must not take for success.
func (t *Tree) WasRemoved(dir *Node, request uint64) bool {
	return dir.Kind != kindScheduled || t.schedule != nil && t.schedule.HasCancelled(request)
}

// WasRenamed reports whether a name that has gone has become this one, by a rename that the last process did not answer.
// Another consumer may have taken a message since, so a claim has to be there. Elsewhere the new name need not last.
func (t *Tree) WasRenamed(ctx context.Context, who Caller, toDir *Node, name string) bool {
	_, err := t.Lookup(ctx, who, toDir, name)
	return err == nil || toDir.Kind != kindClaimed
}
