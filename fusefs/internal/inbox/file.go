package inbox

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"mqfs/fusefs/internal/handover"
)

// Create opens a name in a folder, making a file with those attributes if there is none. flags are those of os.OpenFile.
// A name that lingers gets a new file. So does one that is open or rests, if flags truncate it.
func (u User) Create(folder *Node, name string, flags int, attr Attr) (*Handle, error) {
	c := folder.config
	if _, err := folder.resolveChild(name); err != nil {
		return nil, err
	}
	if err := c.Producer.AddWriter(); err != nil {
		return nil, err
	}
	o, err := u.create(folder, name, flags, attr)
	if err != nil {
		c.Producer.RemoveWriter()
		return nil, err
	}
	file, changed := o.file, o.changed
	if o.replaced.needsUpdate() {
		changed = append([]*Node{o.replaced}, changed...)
	}
	if flags&os.O_RDWR != 0 {
		file.inode.mu.Lock()
		file.inode.progress.Mappable = true
		file.inode.mu.Unlock()
	}
	file.lockAndKeep()
	h := newHandle(file, flags|os.O_WRONLY) // even a create that only reads makes the file
	h.remakes, h.opener = o.remakes, u.Thread
	if err = update(!c.Async, changed...); err == nil && o.existed && flags&os.O_TRUNC != 0 {
		err = h.Truncate(0)
	}
	if err != nil {
		file.inode.mu.Lock()
		file.inode.fail(err)
		file.inode.mu.Unlock()
		return nil, errors.Join(err, h.Release(context.Background()))
	}
	return h, nil
}

// An opening is what a Create has done to the names.
type opening struct {
	file     *Node
	existed  bool
	remakes  bool    // see Handle
	replaced *Node   // the file that has lost the name
	changed  []*Node // others to update
}

// create is the part of Create under names.mu.
func (u User) create(folder *Node, name string, flags int, attr Attr) (opening, error) {
	names := folder.names
	names.mu.Lock()
	defer names.mu.Unlock()
	if err := u.mayTake(folder, name); err != nil {
		return opening{}, err
	}
	old, truncates := folder.find(name), flags&os.O_TRUNC != 0
	unseen := old != nil && !u.sees(old)
	switch {
	case old == nil:
	case old.folder:
		return opening{}, errIsFolder
	case unseen: // for this user the name is free, and the new file takes nothing over from the old
	case old.published():
	case flags&os.O_EXCL != 0:
		return opening{}, errTaken
	case !truncates && (old.inode.opens > 0 || old.stays), old.inode.opens == 0 && old.held() && old.inode.links == 1:
		if err := u.mayAlter(old); err != nil {
			return opening{}, err
		}
		changed, err := old.markAgain(u)
		if err != nil {
			return opening{}, err
		}
		remakes := changed == nil && old.inode.writers == 0 && !old.holds.Unpaired
		old.addOpen(true)
		old.writer = u.Thread
		return opening{file: old, existed: true, remakes: remakes, changed: changed}, nil
	}
	if err := folder.checkRoom(); err != nil {
		return opening{}, err
	}
	const likeMkstemp = os.O_RDWR | os.O_EXCL
	private := flags&likeMkstemp == likeMkstemp && isPrivate(attr) || old != nil && !unseen && old.holds.Random
	file := folder.newNode(false, attr)
	file.draft, file.holds, file.writer = folder.config.Drafts.New(), folder.rules().holdsOf(file, folder, name, private), u.Thread
	i := file.inode // which nobody else can reach yet
	i.join(file)
	file.addOpen(true)
	i.progress = progress{Changed: true, Blank: flags&os.O_RDWR != 0}
	switch keeps := flags&(os.O_TRUNC|os.O_EXCL) == 0; {
	case unseen:
	case keeps && old == nil:
		i.progress.LastSize = names.lingering.lastSize(folder, name, u)
	case keeps && old.size > 0:
		i.progress.Follows = true
	}
	if old != nil {
		if !unseen && old.inode.links == 1 && old.inode.id == old.serial {
			file.ino = old.ino // file locks are kept by ino, and a shell takes one through a truncating open
		}
		old.displace()
	}
	file.link(folder, name)
	names.resting.restart(file)
	o := opening{file: file, replaced: old}
	// A file that finds its marker waiting uses it up only once it is whole.
	if _, marker := file.markerPair(); marker == file {
		o.changed = file.releasePair()
	}
	if i.progress.Follows && old.sent != nil && !file.held() {
		file.sent, file.size = old.sent, old.size
	}
	file.review()
	return o, nil
}

// needsUpdate reports whether a file that has just lost its name has to be published or saved anew. It may be nil.
func (n *Node) needsUpdate() bool {
	if n == nil {
		return false
	}
	n.inode.mu.Lock()
	defer n.inode.mu.Unlock()
	n.keep() // first, or a successor could find two files with one name
	n.names.mu.Lock()
	defer n.names.mu.Unlock()
	return n.draft != nil && (n.removed || !n.awaitsClose() || n.stays && n.draft.HasRow())
}

// Open opens a file that a lookup has found. Opening it to write is Create on its name, and a new file there is the user's.
func (u User) Open(n *Node, flags int) (*Handle, error) {
	n.names.mu.Lock()
	folder, name, attr := n.parent, n.name, n.attr
	reads, seen := flags&writeFlags == 0, u.sees(n)
	if reads && seen {
		n.addOpen(false)
	}
	n.names.mu.Unlock()
	if !seen {
		return nil, errUnseen
	}
	if reads {
		n.lockAndKeep()
		return &Handle{file: n}, nil
	}
	attr.UID = u.UID
	return u.Create(folder, name, flags&^os.O_EXCL, attr)
}

// WriteFile durably gives a name in a folder those bytes, as an open, a write and a close would.
// If the last process has done so for the same request, it does no more than wait for the disk.
func (u User) WriteFile(ctx context.Context, folder *Node, name string, body []byte, attr Attr) error {
	if old, err := folder.Lookup(name); err == nil && old.hasAppended(handover.CallOf(ctx)) {
		return (&Handle{file: old}).Sync(ctx)
	}
	h, err := u.Create(folder, name, os.O_WRONLY|os.O_TRUNC, attr)
	if err != nil {
		return err
	}
	if err = h.Write(ctx, body); err == nil {
		err = h.Sync(ctx)
	}
	if err != nil {
		_ = h.file.Remove() // the caller keeps its copy, and gets the first error
	}
	return cmp.Or(err, h.Release(context.Background()))
}

func (n *Node) hasAppended(call handover.Call) bool {
	n.inode.mu.Lock()
	defer n.inode.mu.Unlock()
	return call.Request != 0 && n.appends[call.Handle] == call.Request
}

// Truncate cuts a file by its name, or pads it with zeros, as an open, a truncation and a close would.
func (n *Node) Truncate(size int64) error {
	if err := n.config.Producer.AddWriter(); err != nil {
		return err
	}
	n.names.mu.Lock()
	n.addOpen(true)
	alone := n.inode.writers == 1
	n.names.mu.Unlock()
	h, ctx := &Handle{file: n, writes: true}, context.Background()
	err := h.Truncate(size)
	if err == nil && alone { // no other close will follow
		err = h.Flush(ctx)
	}
	return errors.Join(err, h.Release(ctx))
}

// SetAttr changes the attributes. A folder or a file that stays has them across a restart, but they are not synced.
func (n *Node) SetAttr(change func(*Attr)) error {
	n.inode.mu.Lock()
	defer n.inode.mu.Unlock()
	var first error
	links := []*Node{n}
	if n.draft != nil { // anyone may change a published name
		links = n.inode.files
	}
	for _, link := range links {
		first = cmp.Or(first, n.names.locked(func() error {
			change(&link.attr)
			switch {
			case link.folder && link.linked():
				return link.saveFolder(link.parent, link.name, link.holds)
			case link.draft != nil:
				return n.config.Drafts.SaveAttr(link.draft, link.attr, link.rest.since.UnixMilli())
			}
			return nil
		}))
		link.keep()
	}
	return first
}

// Touch sets the modification time. For a marker that has been used up, that counts as making it again.
func (u User) Touch(n *Node, t time.Time) error {
	var changed []*Node
	err := n.names.locked(func() (err error) {
		if changed, err = n.markAgain(u); err == nil {
			n.writer = u.Thread
		}
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(update(!n.config.Async, changed...), n.SetAttr(func(a *Attr) { setModTime(a, t) }))
}
