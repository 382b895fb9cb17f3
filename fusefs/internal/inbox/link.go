package inbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"mqfs/fusefs/internal/handover"
)

// maxLinks bounds the copies that one write has to change.
const maxLinks = 1000

var (
	errTooManyLinks = &NameError{syscall.EMLINK, fmt.Sprintf("a file may have %d unpublished names", maxLinks), "copy it instead"}
	errLateLink     = &NameError{syscall.EPERM, "the file has become a message already, so it cannot get another name",
		"copy it instead; to link files as they arrive, use a held name or set the topic's settings/quiet"}
)

// Link durably gives a file another name, in a folder of any inbox. Each name is published, or stays, by its own rules.
// A name that looks temporary is held from then on, since the link shows that it was not meant to be a key.
func (u User) Link(ctx context.Context, n, folder *Node, name string) error {
	to, err := folder.resolveChild(name)
	if err != nil {
		return err
	}
	link, changed, err := u.addLink(handover.CallOf(ctx), n, folder, name, to.MaxBody)
	if err != nil {
		return err
	}
	if err = update(true, changed...); err != nil {
		link.names.mu.Lock()
		if link.remove(); changed[0] == n {
			n.holds.ByName = false
			n.version++
		}
		link.names.mu.Unlock()
	}
	return errors.Join(err, (&Handle{file: link}).release(0))
}

// addLink returns the new name as if it were open, so that a successor finds it, and the nodes to update.
func (u User) addLink(call handover.Call, n, folder *Node, name string, maxBody int64) (link *Node, changed []*Node, err error) {
	i := n.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	link = n.newNode(false, Attr{})
	if n.draft != nil {
		if link.draft, err = n.draft.Clone(); err != nil {
			return nil, nil, err
		}
	}
	err = n.names.locked(func() error {
		if err := u.mayLink(n, folder, name, maxBody); err != nil {
			return err
		}
		link.inode, link.ino, link.attr, link.size, link.writer = i, n.ino, n.attr, n.size, u.Thread
		link.holds = folder.rules().holdsOf(n, folder, name, false)
		if temporary, _ := n.temporary(); temporary && !n.held() {
			n.holds.ByName = true
			n.version++
			changed = append(changed, n) // first, so that a crash never leaves two messages
		}
		link.addOpen(false)
		i.accept()
		i.join(link)
		link.link(folder, name)
		n.names.resting.restart(link)
		changed = append(changed, link)
		return nil
	})
	if err != nil {
		if link.draft != nil {
			link.draft.Free()
		}
		return nil, nil, err
	}
	if call.Request != 0 {
		put(&link.appends, call.Handle, call.Request)
	}
	link.keep()
	return link, changed, nil
}

// mayLink needs inode.mu and names.mu.
func (u User) mayLink(n, folder *Node, name string, maxBody int64) error {
	switch {
	case n.folder:
		return errIsFolder
	case !n.lingers() && (!n.linked() || n.draft == nil):
		return errNoNode
	case folder.find(name) != nil:
		return errTaken
	case n.published() || n.sent != nil: // a second message would double what sftp renames by link and unlink
		return errLateLink
	case len(n.inode.files) >= maxLinks:
		return errTooManyLinks
	case n.size > maxBody:
		return fileTooLarge(maxBody)
	}
	if err := u.mayMove(n, folder, name); err != nil {
		return err
	}
	return folder.checkRoom()
}
