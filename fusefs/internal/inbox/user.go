package inbox

import (
	"cmp"
	"fmt"
	"syscall"
)

// A User is who makes a call in an inbox. The zero User may change everything.
type User struct {
	// Guest forbids changing the folders and unpublished files that have another UID.
	Guest bool
	UID   uint32
	// Reads, if set, says in which topics the user sees the files of others.
	Reads func(topic string) bool
	// Thread is the caller's, or 0 if that is unknown.
	Thread uint32
}

// MayChange reports why the user cannot remove a node or alter it.
func (u User) MayChange(n *Node) error {
	if !u.Guest {
		return nil // without waiting for the lock that all inboxes share
	}
	return n.names.locked(func() error { return u.mayAlter(n) })
}

// The methods below need names.mu.

// mayAlter is MayChange. Anyone who sees a published name may alter it, as tar and install remove one before they write it anew.
func (u User) mayAlter(n *Node) error {
	switch {
	case !u.sees(n):
		return &NameError{syscall.EPERM, "another user's file or folder is in the way", "use another name, or try again later"}
	case !u.Guest || n.published() || n.attr.UID == u.UID:
		return nil
	}
	return &NameError{syscall.EPERM, fmt.Sprintf("%s belongs to user %d, not to user %d", n.address().path(), n.attr.UID, u.UID),
		"use another name, or leave it to that user or the mount's owner"}
}

// mayTake reports why the user cannot give a name in a folder to a new or moved node.
// That would replace a folder or a file that stays, or release a file or marker that waits for the name.
func (u User) mayTake(folder *Node, name string) error {
	if !u.Guest {
		return nil
	}
	rules := folder.rules()
	file, _ := rules.markedBy(name)
	for _, other := range []string{file, file + rules.Marker} {
		if old := folder.children[other]; old != nil && (other == name && (old.folder || old.stays) || !old.folder && old.held()) {
			if err := u.mayAlter(old); err != nil {
				return err
			}
		}
	}
	return nil
}

// mayMove looks below a folder too, since its name decides whether the files there are held.
func (u User) mayMove(n, folder *Node, name string) error {
	if !u.Guest {
		return nil
	}
	err := u.mayTake(folder, name)
	for _, below := range n.subtree() {
		err = cmp.Or(err, u.mayAlter(below))
	}
	return err
}
