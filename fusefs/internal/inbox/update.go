package inbox

import (
	"cmp"
	"errors"

	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/producer"
	"mqfs/internal/vfs"
)

// update brings the journal into line with changes to some nodes' names, and publishes
// the closed files that do not stay. All are saved, in order, before any is published.
func update(wait bool, nodes ...*Node) error {
	var first error
	each := func(step func(*Node) error) {
		for _, n := range nodes {
			n.inode.mu.Lock()
			first = cmp.Or(first, step(n))
			n.inode.mu.Unlock()
		}
	}
	if len(nodes) > 1 {
		each(func(n *Node) error { return n.save(true) })
	}
	each(func(n *Node) error { return n.finish(wait) })
	return first
}

// The methods below need inode.mu.

// retarget gives a file the destination that its path now calls for, and its draft the matching location.
func (n *Node) retarget() error {
	d := n.draft
	n.names.mu.Lock()
	version, marker := n.version, n.marker
	if version == n.targeted && n.to != nil {
		n.names.mu.Unlock()
		return nil
	}
	a := n.address()
	var location *draft.Location
	if n.stays {
		location = n.locationIn(n.parent, n.name, n.holds)
	}
	n.names.mu.Unlock()

	to, err := n.config.destinationOf(a)
	if err != nil && (to.Epoch == 0 || !vfs.IsFull(err)) { // a full queue is still the right one
		return err
	}
	if d.HasRow() && version != n.targeted {
		if err := n.config.Drafts.Retarget(d, &to); err != nil {
			return err
		}
		n.stale = true
	}
	n.to, n.targeted, d.Location, d.Marker = &to, version, location, marker
	return nil
}

// save saves a node as it is now, or deletes the row of one that needs none.
func (n *Node) save(wait bool) error {
	needed, err := n.prepareRow()
	if needed {
		// If a message could reach the disk while the row still said held, a power cut would leave both.
		err = n.config.Drafts.Save(n.draft, n.to, false, wait || n.stale)
	}
	n.stale = n.stale && err != nil
	return err
}

// prepareRow readies a file's draft to be saved, or deletes the row of a node that needs none.
func (n *Node) prepareRow() (needed bool, _ error) {
	drafts, d := n.config.Drafts, n.draft
	n.names.mu.Lock()
	if d != nil {
		n.review()
	}
	// An unfinished file that has lost its name could neither be put back nor published.
	removed, attr, since := n.removed || n.displaced && n.holds.Unfinished, n.attr, n.rest.since.UnixMilli()
	n.names.mu.Unlock()
	n.keep()
	switch {
	case n.folder && removed:
		return false, drafts.DeleteFolder(n.serial)
	case d == nil:
		return false, nil
	case removed:
		return false, drafts.Unsave(d)
	}
	if err := drafts.CheckOpen(); err != nil {
		return false, err
	}
	if err := n.retarget(); err != nil {
		return false, err
	}
	if d.Location == nil && d.Size() == 0 {
		return false, drafts.Unsave(d)
	}
	if d.Location != nil && d.Saved() && since-d.Location.Since > sinceTolerance.Milliseconds() {
		_ = drafts.SaveAttr(d, attr, since) // without it, a restart only ends the rest sooner
	}
	err := d.PrepareHeld(attr, since)
	return err == nil, err
}

// finish saves a node. It then publishes a closed file that does not stay, or discards one that is removed.
func (n *Node) finish(wait bool) error {
	for {
		err := n.save(wait)
		d := n.draft
		if d == nil {
			return err
		}
		n.names.mu.Lock()
		if producer.IsGone(err) || n.inode.writers == 0 && n.displaced && n.holds.Unfinished {
			n.remove()
		}
		open, removed, moved := n.awaitsClose(), n.removed, n.version != n.targeted
		// A file that cannot be saved is better published than lost, unless the journal would contradict that.
		ready := !removed && !open && !moved && !n.stale && n.to != nil && !n.stays
		switch {
		case ready:
			if d.Size() > 0 {
				n.sent = d.Sent(n.to)
			}
			n.names.lingering.add(n)
		case !removed && !open && n.state() != Held: // it rests, or has to be tried again
			n.names.resting.add(n)
			n.inode.rested = true
		}
		if ready || removed && !open {
			n.inode.leave(n)
		}
		n.names.mu.Unlock()
		switch {
		case open:
			return err
		case removed:
			n.draft, n.to = nil, nil
			n.keep()
			if producer.IsGone(err) {
				err = draft.DroppedError(d, err)
			}
			return errors.Join(err, n.config.Drafts.Discard(d))
		case ready:
			return n.send()
		case !moved || err != nil:
			d.CloseFile()
			n.to = nil
			n.keep()
			return err
		}
	}
}

// send publishes a file whose name has begun to linger.
func (n *Node) send() error {
	d, to, sent := n.draft, n.to, n.sent
	n.draft, n.to = nil, nil
	n.keep() // first, so that a successor leaves the draft to Recover, which looks for its message
	empty := d.Size() == 0
	err := publish(n.config.Drafts, d, to)
	if !empty && sent != nil && sent.Queue != to.Queue { // it has failed over
		n.names.mu.Lock()
		n.sent = &producer.Sent{ID: sent.ID, Queue: to.Queue, Epoch: to.Epoch, After: sent.After}
		n.names.mu.Unlock()
		n.keep()
	}
	return err
}

// publish makes a message of a file's draft, or postpones that. It is no error that a saved one has to wait for room.
func publish(drafts *draft.Store, d *draft.Draft, to *producer.Destination) error {
	if d.Size() == 0 {
		return drafts.Discard(d)
	}
	done, err := false, drafts.CheckOpen()
	if err == nil {
		done, err = drafts.Publish(d, to)
	}
	if done {
		return err
	}
	if vfs.IsFull(err) && d.Saved() {
		err = nil
	}
	drafts.Postpone(d, to, false)
	return err
}
