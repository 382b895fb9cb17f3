package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/producer"
)

// The longest name in an inbox, and the longest path below one.
const (
	maxName = 255
	maxPath = 4095
)

// A NameError is a refusal that any file system would make, with the errno that it would give.
type NameError struct {
	Errno         syscall.Errno
	Cause, Remedy string
}

func (e *NameError) Error() string { return e.Cause }
func (e *NameError) Unwrap() error { return e.Errno }

var (
	errNoNode   = backend.Errorf(backend.ErrNotFound, "the inbox has no such file or folder")
	errTaken    = &NameError{syscall.EEXIST, "the name is taken", "choose another"}
	errIsFolder = &NameError{syscall.EISDIR, "a folder has this name", "choose another"}
	errNotEmpty = &NameError{syscall.ENOTEMPTY, "the folder still has files or folders", "see them with ls -A, and rename or remove them"}
	errIntoSelf = &NameError{syscall.EINVAL, "a folder cannot be moved into itself", "choose another place"}
	errLongName = &NameError{syscall.ENAMETOOLONG,
		fmt.Sprintf("a name in an inbox may have %d bytes, and a path below it %d", maxName, maxPath), "choose a shorter one"}
	errTooManyNodes = backend.Errorf(backend.ErrLimit, "the limit of %d folders and unpublished files in inboxes has been reached", MaxNodes)
)

// Lookup is that of a User who sees everything.
func (n *Node) Lookup(name string) (*Node, error) { return User{}.Lookup(n, name) }

// destinationOf returns where the message of a file at that address goes. It is otherwise like Producer.Resolve.
func (c *Config) destinationOf(a address) (producer.Destination, error) {
	t := producer.Target{Path: a.path(), Topic: a.inbox.Queue.Topic, Epoch: a.inbox.Epoch, Key: a.key, Unordered: true}
	if a.inbox.Pinned {
		t.Queue = &a.inbox.Queue
	}
	return c.Producer.Resolve(context.Background(), t)
}

// resolveChild returns the destination of a new name in a folder, or refuses the name before anything has changed.
func (n *Node) resolveChild(name string) (to producer.Destination, err error) {
	if err := n.config.Drafts.CheckOpen(); err != nil {
		return to, err
	}
	n.names.mu.Lock()
	a := n.address().below(name)
	n.names.mu.Unlock()
	if len(name) > maxName || len(a.key) > maxPath {
		return to, errLongName
	}
	return n.config.destinationOf(a)
}

// checkRoom reports whether a folder can take another node. It needs names.mu.
func (n *Node) checkRoom() error {
	switch {
	case n.removed:
		return errNoNode
	case n.names.count >= MaxNodes:
		return errTooManyNodes
	}
	return nil
}

// Mkdir durably makes a folder.
func (n *Node) Mkdir(name string, attr Attr) error {
	if _, err := n.resolveChild(name); err != nil {
		return err
	}
	folder := n.newNode(true, attr)
	err := n.names.locked(func() error {
		if n.find(name) != nil {
			return errTaken
		}
		if err := n.checkRoom(); err != nil {
			return err
		}
		folder.holds = n.rules().holdsOf(folder, n, name, isPrivate(attr))
		if err := folder.saveFolder(n, name, folder.holds); err != nil {
			return err
		}
		folder.link(n, name)
		return nil
	})
	if err != nil {
		return err
	}
	return n.config.Drafts.SyncJournal()
}

// saveFolder writes a folder's row as if it had that name, without waiting for the disk. It needs names.mu.
func (n *Node) saveFolder(parent *Node, name string, h draft.Holds) error {
	a := parent.address().below(name)
	return n.config.Drafts.SaveFolder(&producer.Destination{Path: a.path(), Queue: a.inbox.Queue, Epoch: a.inbox.Epoch}, n.locationIn(parent, name, h))
}

// locationIn describes a node as if it had that name. It needs names.mu.
func (n *Node) locationIn(parent *Node, name string, h draft.Holds) *draft.Location {
	l := &draft.Location{
		Serial: n.serial, Parent: parent.serial, Pinned: parent.inbox != nil && parent.inbox.Pinned,
		Name: []byte(name), Folder: n.folder, Holds: h, Attr: n.attr,
	}
	l.Holds.ByName, l.Holds.Unfinished = h.ByName || h.Unfinished, h.Unfinished && !h.ByName
	if !n.folder {
		l.Since = n.rest.since.UnixMilli()
	}
	if n.ino != n.serial {
		l.Ino = n.ino
	}
	if n.inode.id != n.serial {
		l.Link = n.inode.id
	}
	return l
}

// Remove durably removes an empty folder, or a file, which then makes no message unless it has already.
// A closed file that only its random name has kept resting is published: a program may have wanted just a unique name.
func (n *Node) Remove() error {
	err := n.names.locked(func() error {
		if len(n.children) > 0 {
			return errNotEmpty
		}
		n.names.lingering.forget(n)
		if _, random := n.temporary(); random && n.state() == Resting && n.inode.writers == 0 {
			n.displace()
		} else if !n.displaced {
			n.remove()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return update(true, n)
}

// Rename durably moves a node to a folder of any inbox, in place of what has that name.
// It publishes the closed files that then neither are held nor have to rest.
func (u User) Rename(n, folder *Node, name string) error {
	to, err := folder.resolveChild(name)
	var changed []*Node
	var replaced *Node
	var late string
	n.inode.mu.Lock()
	err = n.names.locked(func() error {
		replaced = folder.find(name)
		switch {
		case n.published() && errors.Is(err, syscall.ENOSPC): // it needs no room
		case err != nil:
			return err
		case n.size > to.MaxBody && !n.published():
			return fileTooLarge(to.MaxBody)
		}
		if err := u.mayMove(n, folder, name); err != nil {
			return err
		}
		if n.published() || n.sent != nil {
			late = n.address().path()
		}
		changed, err = n.move(folder, name)
		return err
	})
	n.inode.mu.Unlock()
	replaced.lockAndKeep() // first, or a successor could find two files with one name
	if err == nil && n.folder {
		err = n.config.Drafts.SyncJournal()
	}
	if err != nil {
		return err
	}
	if late != "" {
		n.config.noticeLate(late)
	}
	return update(true, changed...)
}

// move is the part of Rename under inode.mu and names.mu. It returns the nodes to update.
func (n *Node) move(folder *Node, name string) (changed []*Node, err error) {
	old := folder.find(name)
	switch {
	case n.parent.find(n.name) != n || folder.removed:
		return nil, errNoNode
	case old == n:
		return nil, nil
	case old != nil && old.folder != n.folder:
		return nil, errTaken
	case old != nil && len(old.children) > 0:
		return nil, errNotEmpty
	}
	from, rules := n.rules(), folder.rules()
	holds := rules.holdsOf(n, folder, name, false)
	if n.folder {
		if err := n.checkMove(folder, name); err != nil {
			return nil, err
		}
		if err := n.saveFolder(folder, name, holds); err != nil {
			return nil, err
		}
	}
	if old != nil {
		old.displace()
	}
	n.unlink()
	n.link(folder, name)
	n.holds = holds
	moved := n.subtree()
	sortByPath(moved) // files go out in that order, which also puts each before its marker
	for _, m := range moved {
		m.version++
		if from.Marker != rules.Marker && !m.folder {
			m.holds.Unpaired = rules.Marker != ""
		}
		n.names.resting.restart(m)
	}
	if changed = moved; n.folder {
		for _, m := range moved {
			m.releasePair()
		}
	} else {
		changed = n.releasePair()
	}
	if n.linked() && n.inode.accept() {
		changed = append(changed, n.inode.files...)
	}
	switch {
	case old == nil:
	case old.removed:
		changed = append(changed, old) // last, so that a crash leaves one of the two
	default:
		changed = slices.Insert(changed, 0, old)
	}
	return changed, nil
}

func sortByPath(nodes []*Node) {
	paths := make(map[*Node]string, len(nodes))
	for _, n := range nodes {
		paths[n] = n.address().key
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return strings.Compare(paths[a], paths[b]) })
}

// checkMove refuses to move a folder into itself, or to where a path below it would be too long.
func (n *Node) checkMove(folder *Node, name string) error {
	for above := folder; above != nil; above = above.parent {
		if above == n {
			return errIntoSelf
		}
	}
	growth := len(folder.address().below(name).key) - len(n.address().key)
	if slices.ContainsFunc(n.subtree(), func(below *Node) bool { return len(below.address().key)+growth > maxPath }) {
		return errLongName
	}
	return nil
}
