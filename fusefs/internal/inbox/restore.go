package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"mqfs/fusefs/internal/draft"
)

// Restore puts back the folders, and the held and resting files, that draft.Store.Recover has found, and
// then finishes what a crash has left half done. Nothing else may use the set meanwhile.
func (s *Set) Restore(held []draft.Held, report func(string, error)) {
	restored, nodes, inodes := make([]*Node, len(held)), make(map[uint64]*Node, len(held)), map[uint64]*inode{}
	for i, h := range slices.Backward(held) {
		// publishBytes leaves a row with the serial of a file that has gone on without it.
		if _, inherited := s.names.kept.Get(h.Serial); inherited || nodes[h.Serial] != nil {
			h.Serial, h.Link, h.Ino = newSerial(), 0, 0
		}
		restored[i] = s.restoredNode(h.Location)
		nodes[h.Serial] = restored[i]
	}
	s.names.resting.restoreOrder(restored)
	var replaced []*Node
	for i, h := range held {
		n := restored[i]
		if !h.Folder { // its destination follows from its path, once that is needed
			n.draft, n.size, n.marker, n.stays = h.Draft, h.Draft.Size(), h.Draft.Marker, true
			// A crash may have come between the saves of two links, which are then two files.
			rejoin(inodes, n, func(other *Node) bool { return n.draft.Resembles(other.draft) })
			if n.holds.Unfinished {
				n.inode.progress = cutOffProgress
			}
		}
		parent := nodes[h.Parent]
		if h.Parent == 0 && !s.config.Producer.IsDeleted(h.To.Queue.Topic, h.To.Epoch) {
			parent = s.Root(ID{h.To.Queue, h.Pinned, h.To.Epoch})
		}
		if parent == nil {
			continue
		}
		if old := parent.children[string(h.Name)]; old != nil {
			old.unlink()
			replaced = append(replaced, old)
		}
		n.link(parent, string(h.Name))
	}
	folders := attachedFolders(nodes)
	for _, old := range replaced { // by a rename or a truncating open
		if old.parent.inbox != nil || folders[old.parent.serial] != nil {
			old.displace()
		}
	}

	s.inherit(folders, inodes)

	reachable := map[*Node]bool{}
	for _, roots := range s.roots {
		for _, root := range roots {
			for _, n := range root.subtree() {
				reachable[n] = true
			}
		}
	}
	now := s.config.Now() // one time for all, so that the rests which have run out keep their order
	for i, n := range restored {
		var err error
		switch {
		case n.displaced && !n.removed:
			err = update(true, n)
		case !reachable[n]:
			err = n.discardOrphan()
		case !n.folder:
			err = n.resumeWaiting(now)
		}
		if err != nil {
			report(held[i].To.Path, err)
		}
	}
}

// restoredNode returns a node that has no name and no bytes yet.
func (s *Set) restoredNode(at draft.Location) *Node {
	n := &Node{
		config: s.config, names: s.names, inode: &inode{id: cmp.Or(at.Link, at.Serial)},
		folder: at.Folder, serial: at.Serial, ino: cmp.Or(at.Ino, at.Serial), attr: at.Attr, holds: at.Holds,
	}
	n.holds.ByName = at.Holds.ByName && !at.Holds.Unfinished
	s.names.resting.restart(n)
	if since := time.UnixMilli(at.Since); at.Since > 0 && since.Before(n.rest.since) {
		n.rest.since = since
	}
	return n
}

// rejoin gives a restored file the inode of the other links to it, if it has any that are alike, and returns its inode.
func rejoin(inodes map[uint64]*inode, n *Node, alike func(other *Node) bool) *inode {
	if n.draft == nil {
		return n.inode
	}
	i := inodes[n.inode.id]
	switch {
	case i == nil:
		i, inodes[n.inode.id] = n.inode, n.inode
	case !alike(i.files[0]):
		i = &inode{id: newSerial()}
		n.ino = i.id
	}
	i.join(n)
	return i
}

// resumeWaiting lets a restored file go on waiting, or publishes it if a crash has come just before that.
func (n *Node) resumeWaiting(now time.Time) error {
	if n.draft == nil { // it has left with its file or its marker
		return nil
	}
	temporary, _ := n.temporary()
	if rest := n.rules().rest(temporary); n.state() != Held {
		if earliest := now.Add(min(rest, restAfterStart) - rest); n.rest.since.Before(earliest) {
			n.rest.since = earliest
		}
	}
	version := n.version
	if n.review(); n.holds.Unpaired != n.draft.Location.Holds.Unpaired { // a marker that its file has used up
		n.version++
	}
	if file, _ := n.markerPair(); file != nil || n.version != version {
		return update(true, n.releasePair()...)
	}
	if n.targeted = version; n.state() == Resting { // its row is up to date
		n.names.resting.add(n)
		n.inode.rested = true
	}
	return nil
}

// attachedFolders returns those of some nodes that lie in an inbox.
func attachedFolders(nodes map[uint64]*Node) map[uint64]*Node {
	folders := map[uint64]*Node{}
	for serial, n := range nodes {
		top := n
		for depth := 0; top.linked() && depth < maxPath; depth++ { // damage to the journal could make a cycle
			top = top.parent
		}
		if n.folder && top.inbox != nil {
			folders[serial] = n
		}
	}
	return folders
}

// discardOrphan removes a restored node that no inbox has. If its folder may have been lost to damage, its bytes are kept.
func (n *Node) discardOrphan() error {
	var note error
	if !n.removed && n.size > 0 && n.config.Drafts.Damaged() {
		outcome, err := n.draft.SetAside()
		if err != nil {
			return err
		}
		note = fmt.Errorf("a held file has lost its folder, and %s", outcome)
	}
	n.remove()
	return errors.Join(note, update(true, n))
}
