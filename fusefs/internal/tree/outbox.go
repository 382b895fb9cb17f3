package tree

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"path"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/outbox/ownfiles"
	"mqfs/fusefs/internal/refusal"
)

const (
	kindOutbox        Kind = "outbox"
	kindOutboxFolder  Kind = "outbox/folder"
	kindOutboxFile    Kind = "outbox/file" // a consumer's own
	kindOutboxMessage Kind = "outbox/message"

	hintOutbox = "rm a file to acknowledge it, or move it within this outbox or into an inbox/"
)

// outboxes is the area of the names in subscriptions' outboxes. What is inside their files is in outboxFiles.
type outboxes struct {
	pending
	boxes *outbox.Service
	owner Owner
}

func (a outboxes) rows() table {
	files := outboxFiles(a)
	folder := row{
		mode: modeDir, hint: hintOutbox, membersMkdir: true,
		each: kindOutboxFile, list: a.list, lookup: a.lookup, create: files.create, mkdir: a.mkdir,
	}
	top := folder
	top.remove, top.setAttr, top.listed = ignore, ignoreAttrs, a.listingTime

	folder.path = func(n *Node) string {
		p, _ := a.folderPath(n) // one that has gone has no children to name
		return path.Join(n.outboxPath(), p)
	}
	own := row{mode: modeFile, hint: hintOutbox, open: files.openOwn}
	for _, r := range []*row{&folder, &own} {
		r.stat, r.setAttr = files.statOwn, files.setOwnAttr
	}
	message := row{mode: modeFile, hint: hintOutbox, ofEpoch: true, open: files.openMessage, stat: files.statMessage, setAttr: files.setMessageAttr}
	for _, r := range []*row{&folder, &own, &message} {
		r.remove, r.membersRemove, r.rename = a.remove, true, a.rename
	}
	return table{kindOutbox: &top, kindOutboxFolder: &folder, kindOutboxFile: &own, kindOutboxMessage: &message}
}

// outboxPath returns the path of the outbox in a subscription's scope.
func (s Scope) outboxPath() string {
	p := "groups/" + s.Group + "/" + s.Queue.Topic + "/outbox"
	if s.JSON {
		return "json/" + p
	}
	return p
}

func (s Scope) outboxRoot() ownfiles.Root { return ownfiles.Root(s.settingsScope()) }

// inOutbox returns where a node lay below its outbox when it was looked up.
func (n *Node) inOutbox() string { return strings.TrimPrefix(n.Path, n.outboxPath()+"/") }

// folderPath returns where a folder lies below its outbox now.
func (a outboxes) folderPath(dir *Node) (string, error) {
	if dir.Kind == kindOutbox {
		return "", nil
	}
	p, found := a.boxes.Files.Path(dir.OwnIno)
	return p, notFoundUnless(found, nil)
}

// box keeps a node that has outlived its topic out of a later one of the same name.
func (a outboxes) box(ctx context.Context, n *Node) (outbox.Box, error) {
	sub, err := a.service.Subscription(ctx, n.Group, n.Queue.Topic)
	if err != nil {
		return outbox.Box{}, err
	}
	return a.boxes.Box(sub), notFoundUnless(sub.Epoch() == n.Epoch, nil)
}

// at returns the outbox of a folder, and the path below it of a name in that folder.
func (a outboxes) at(ctx context.Context, dir *Node, name string) (b outbox.Box, p string, err error) {
	if p, err = a.folderPath(dir); err == nil {
		b, err = a.box(ctx, dir)
	}
	return b, path.Join(p, name), err
}

// identify returns the kind of an entry, and an st_ino that lasts through renames.
func identify(s Scope, e outbox.Entry) (Kind, uint64) {
	switch {
	case e.Own == nil:
		h := fnv.New64a()
		_, _ = fmt.Fprint(h, s.outboxPath(), s.Epoch, e.Message) // a hash never fails
		return kindOutboxMessage, max(h.Sum64()>>1, 2)
	case e.Own.Folder:
		return kindOutboxFolder, e.Own.ID
	}
	return kindOutboxFile, e.Own.ID
}

func (a outboxes) list(ctx context.Context, dir *Node) (children []Child, _ error) {
	b, p, err := a.at(ctx, dir, "")
	if err != nil {
		return nil, err
	}
	entries, err := b.List(ctx, p)
	for _, e := range entries {
		kind, ino := identify(dir.Scope, e)
		children = append(children, Child{e.Name, kind, ino})
	}
	return children, err
}

func (a outboxes) listingTime(ctx context.Context, dir *Node) (time.Time, error) {
	b, err := a.box(ctx, dir)
	if err != nil {
		return time.Time{}, err
	}
	return b.ListingTime(ctx)
}

func (a outboxes) lookup(ctx context.Context, dir, n *Node) error {
	b, p, err := a.at(ctx, dir, n.Name)
	if err != nil {
		return err
	}
	e, err := b.Lookup(ctx, p)
	if err != nil {
		return a.moved.fillIn(n, err)
	}
	kind, ino := identify(dir.Scope, e)
	n.setKind(kind)
	if n.OwnIno = ino; e.Own != nil {
		return nil
	}
	mtime, err := b.ModTime(ctx, e)
	a.setMessage(ctx, b.Sub, n, e.Message, mtime)
	return err
}

func (c Caller) ownAttr(mode uint32) ownfiles.Attr {
	return ownfiles.Attr{Mode: mode & permissionBits, UID: c.UID, GID: c.GID}
}

func (a outboxes) mkdir(ctx context.Context, call Call, dir *Node, name string) error {
	b, p, err := a.at(ctx, dir, name)
	if err != nil {
		return err
	}
	return b.Mkdir(ctx, p, call.ownAttr(call.Mode))
}

func (a outboxes) remove(ctx context.Context, who Caller, n *Node) error {
	if err := a.wipes.check(who, n); err != nil || a.spares(who, n) {
		return err
	}
	b, err := a.box(ctx, n)
	if err != nil {
		return err
	}
	return b.Remove(ctx, n.inOutbox(), a.wipes.underWay(who, n))
}

func (a outboxes) rename(ctx context.Context, call Call, n, toDir *Node, name string) error {
	if call.Flags&^unix.RENAME_NOREPLACE != 0 {
		return refusal.New(syscall.EINVAL, "names in an outbox cannot be exchanged", "rename them one at a time")
	}
	b, err := a.box(ctx, n)
	if err != nil {
		return err
	}
	if (toDir.Kind == kindOutbox || toDir.Kind == kindOutboxFolder) && toDir.outboxPath() == n.outboxPath() {
		folder, err := a.folderPath(toDir)
		if err != nil {
			return err
		}
		if err = b.Rename(ctx, n.inOutbox(), path.Join(folder, name)); n.Kind != kindOutboxMessage {
			return err
		}
		return a.moved.note(call.Caller, toDir, name, err)
	}
	return b.MoveOut(ctx, n.inOutbox(), func(e outbox.Entry) error {
		return a.moveMessage(ctx, call.Caller, b.Sub, n.Scope, e.Message, e.Claim, toDir, name)
	})
}

// claimListedAs returns the name of the claim that a name in claimed/ stands for. It may have been made in the outbox.
func claimListedAs(ctx context.Context, sub *group.Subscription, name string) string {
	if _, _, err := sub.Claimed(ctx, name); errors.Is(err, backend.ErrNotFound) {
		if claim, ok := outbox.ClaimListedAs(name); ok {
			return claim
		}
	}
	return name
}
