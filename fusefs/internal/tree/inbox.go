package tree

import (
	"cmp"
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/rights"
)

const (
	kindInbox       Kind = "inbox"
	kindInboxFolder Kind = "inbox/folder"
	kindInboxFile   Kind = "inbox/file"

	hintInbox      = "move it into topics/<topic>/inbox/, or copy it"
	permissionBits = 0o7777
)

// itemRef is the live file or folder behind a node below an inbox. An open for writing may put a new file there.
type itemRef = atomic.Pointer[inbox.Node]

// inboxes is the area of the inboxes of topics and queues, whose files are made, opened and described as on a disk.
// Below json/, an inbox is the same folder with the same rules.
type inboxes struct {
	set    *inbox.Set
	policy Policy
}

func (a inboxes) rows(readOnly bool) table {
	if readOnly {
		return table{kindInbox: {mode: modeDir, cache: cacheFixed}}
	}
	folder := row{
		mode: modeDir, steady: true, membersMkdir: true, showsOwn: true,
		each: kindInboxFile, list: a.list, lookup: a.lookup, create: a.create, mkdir: a.mkdir, link: a.link, receive: a.receive,
	}
	// rsync -a and tar x take the inbox for a folder of their own, and set its attributes.
	root := folder
	root.cache, root.remove = cacheFixed, ignore
	root.setAttr = ignoreAttrs

	folder.path = func(n *Node) string { return n.item.Load().Path() }
	// An open may put a new file in the place of the one that was looked up, so it needs a node of its own.
	// It is not steady, as its time changes when it is published.
	file := row{mode: modeFile, exclusive: true, showsOwn: true, open: a.open}
	for _, r := range []*row{&folder, &file} {
		r.stat, r.setAttr, r.restore = statItem, a.setAttr, a.restore
		r.remove, r.membersRemove, r.rename = a.remove, true, a.rename
	}
	return table{kindInbox: &root, kindInboxFolder: &folder, kindInboxFile: &file}
}

func (a inboxes) user(who Caller) inbox.User {
	u := lookingUser(a.policy.access(who))
	u.UID, u.Guest, u.Thread = who.UID, who.Role != RoleOwner, who.PID
	return u
}

// lookingUser returns a User who is fit only for lookups and listings.
func lookingUser(a rights.Access) inbox.User {
	if a.Unlimited() {
		return inbox.User{}
	}
	return inbox.User{UID: a.UID(), Reads: a.Reads}
}

func (c Caller) newAttr(mode uint32) inbox.Attr {
	return inbox.Attr{Mode: mode & permissionBits, UID: c.UID, GID: c.GID}
}

func itemKind(item *inbox.Node) Kind {
	if item.IsFolder() {
		return kindInboxFolder
	}
	return kindInboxFile
}

// setItem leaves a node no scope, as a rename can take it to another topic.
func (n *Node) setItem(item *inbox.Node) {
	n.Scope, n.OwnIno = Scope{}, item.Ino()
	n.setKind(itemKind(item))
	n.item.Store(item)
}

// folder returns the item of an inbox, or of a folder in one.
func (a inboxes) folder(dir *Node) *inbox.Node {
	if dir.Kind == kindInbox {
		return a.set.Root(inbox.ID{Queue: dir.Queue, Pinned: dir.OneQueue, Epoch: dir.Epoch})
	}
	return dir.item.Load()
}

func (a inboxes) list(_ context.Context, dir *Node) (children []Child, _ error) {
	for _, c := range lookingUser(dir.viewer()).List(a.folder(dir)) {
		children = append(children, Child{c.Name, itemKind(c.Node), c.Node.Ino()})
	}
	return children, nil
}

func (a inboxes) lookup(_ context.Context, dir, n *Node) error {
	item, err := lookingUser(n.viewer()).Lookup(a.folder(dir), n.Name)
	if err == nil {
		n.setItem(item)
	}
	return err
}

// restore also finds a folder or an open file that no longer has that name.
func (a inboxes) restore(dir *Node, name string, n *Node) (found bool) {
	var item *inbox.Node
	if dir != nil {
		item, _ = a.folder(dir).Lookup(name)
	}
	if item == nil || item.Ino() != n.OwnIno {
		item = a.set.Inherited(n.OwnIno)
	}
	n.item.Store(item)
	return item != nil
}

func (a inboxes) mkdir(_ context.Context, call Call, dir *Node, name string) error {
	return a.folder(dir).Mkdir(name, call.newAttr(call.Mode))
}

func (a inboxes) create(ctx context.Context, call Call, dir, n *Node) (File, error) {
	h, err := a.user(call.Caller).Create(a.folder(dir), n.Name, int(call.Flags), call.newAttr(call.Mode))
	if err != nil {
		return File{}, err
	}
	n.setItem(h.File())
	return a.file(ctx, h), nil
}

// openItems has the serial number of each open file.
var openItems = handover.DefineSlot[uint64]("open inbox files")

func (a inboxes) open(ctx context.Context, call Call, n *Node) (_ File, err error) {
	var h *inbox.Handle
	if serial, ok := openItems.Of(ctx).Get(); ok {
		h, err = a.set.Reopen(serial, int(call.Flags))
	} else {
		h, err = a.user(call.Caller).Open(n.item.Load(), int(call.Flags))
	}
	if err != nil {
		return File{}, err
	}
	n.item.Store(h.File())
	return a.file(ctx, h), nil
}

// receive publishes body as if it had been written to that name, so the file may be held or have to rest.
func (a inboxes) receive(ctx context.Context, who Caller, dir *Node, name string, body []byte) error {
	return a.user(who).WriteFile(ctx, a.folder(dir), name, body, who.newAttr(modeFile))
}

func (a inboxes) remove(_ context.Context, who Caller, n *Node) error {
	if err := a.user(who).MayChange(n.item.Load()); err != nil {
		return err
	}
	return n.item.Load().Remove()
}

func (a inboxes) rename(_ context.Context, call Call, n, toDir *Node, name string) error {
	switch {
	case !toDir.IsInboxFolder():
		return refusal.New(syscall.EPERM, "within the mount, what is in an inbox can move only to an inbox", hintInbox)
	case call.Flags&^unix.RENAME_NOREPLACE != 0: // the kernel has checked that flag itself
		return refusal.New(syscall.EINVAL, "names in an inbox cannot be exchanged", "rename them one at a time")
	}
	return a.user(call.Caller).Rename(n.item.Load(), a.folder(toDir), name)
}

func (a inboxes) link(ctx context.Context, who Caller, n, dir *Node, name string) error {
	if n.Kind != kindInboxFile {
		return refusal.New(syscall.EPERM, "only a file in an inbox can be linked into one", "copy it")
	}
	return a.user(who).Link(ctx, n.item.Load(), a.folder(dir), name)
}

// IsInboxFolder reports whether the node is an inbox, or a folder in one.
func (n *Node) IsInboxFolder() bool { return n.Kind == kindInbox || n.Kind == kindInboxFolder }

func statItem(_ context.Context, who Caller, n *Node, attr Attr) Attr {
	info := n.item.Load().Stat(who.PID)
	attr.Mode, attr.UID, attr.GID = attr.Mode&syscall.S_IFMT|info.Mode, info.UID, info.GID
	attr.Size, attr.Links, attr.ModTime = info.Size, uint32(info.Links), time.Unix(info.Seconds, int64(info.Nanos))
	return attr
}

func (a inboxes) setAttr(_ context.Context, who Caller, n *Node, change AttrChange) error {
	item := n.item.Load()
	truncate := item.Truncate
	if open, ok := change.Through.(*inboxHandle); ok {
		open.ChangedBy(who.PID)
		item, truncate = open.File(), open.Truncate
	}
	if err := who.mayChown(change, item.Stat(0).UID); err != nil {
		return err
	}
	// Anyone may set a folder's mode and times, so that several members can upload the same tree.
	if err := a.user(who).MayChange(item); err != nil && !item.IsFolder() {
		return err
	}
	if change.Size != nil {
		if err := truncate(*change.Size); err != nil {
			return err
		}
	}
	if change.ModTime != nil {
		if err := a.user(who).Touch(item, *change.ModTime); err != nil {
			return err
		}
	}
	if change.Mode == nil && change.UID == nil && change.GID == nil {
		return nil
	}
	return item.SetAttr(func(a *inbox.Attr) {
		if change.Mode != nil {
			a.Mode = *change.Mode & permissionBits
		}
		a.UID, a.GID = *cmp.Or(change.UID, &a.UID), *cmp.Or(change.GID, &a.GID)
	})
}

// file gives a Writer even to an open that only reads, since its close can be the file's last.
func (a inboxes) file(ctx context.Context, h *inbox.Handle) File {
	openItems.Of(ctx).Put(h.File().Serial())
	open := &inboxHandle{Handle: h, published: publishedReader{backend: a.set.Reader()}}
	return File{Reader: open, Writer: open}
}

type inboxHandle struct {
	*inbox.Handle
	published publishedReader
}

var (
	_ SparseWriter  = (*inboxHandle)(nil)
	_ WatchedWriter = (*inboxHandle)(nil)
)

func (*inboxHandle) Close()           {}
func (*inboxHandle) Unfinished() bool { return true }

func (h *inboxHandle) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	sent := h.Message()
	if sent == nil {
		n, err := h.Handle.ReadAt(ctx, dst, off)
		if err == nil {
			return n, nil
		}
		if sent = h.Message(); sent == nil { // or it has been published just now
			return n, err
		}
	}
	return h.published.readAt(ctx, sent, dst, off)
}

func (h *inboxHandle) WriteAt(ctx context.Context, p []byte, off int64) error {
	if off == Append {
		return h.Write(ctx, p)
	}
	return h.Handle.WriteAt(p, off)
}

// mayChown keeps a member from giving a file or folder that belongs to uid to another user.
func (c Caller) mayChown(change AttrChange, uid uint32) error {
	if change.UID != nil && *change.UID != uid && c.Role != RoleOwner {
		return c.ownersOnly("change whose a file or folder is")
	}
	return nil
}
