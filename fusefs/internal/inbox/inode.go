package inbox

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"mqfs/backend"
)

// An inode is what the hard links to one file share. Nearly always it has one node.
// Each link has a draft of its own, since each becomes a message of its own, and a change goes to all of them.
type inode struct {
	id uint64 // the serial of its first node

	// Guarded by names.mu.
	links, opens, writers int

	mu       sync.Mutex
	files    []*Node // those that are neither published nor discarded; a change needs names.mu too
	progress progress
	changes  uint64 // counts those to its bytes
	dirty    bool   // changed since a close
	err      error  // why it takes no more bytes
	rested   bool   // it has been closed and left to rest, so it has bytes that must not go with a refused write
}

// The methods below need mu, and the first four names.mu as well.

func (i *inode) join(n *Node) { n.inode, i.files = i, append(i.files, n) }

func (i *inode) leave(n *Node) {
	i.files = slices.DeleteFunc(i.files, func(other *Node) bool { return other == n })
}

// endWriting is for the last close by a writer. It reports whether that has left the file unfinished.
func (i *inode) endWriting() (unfinished bool) {
	changed := i.progress.Changed
	unfinished = i.progress.end()
	for _, n := range i.files {
		if changed {
			n.names.resting.restart(n)
		}
		if n.holds.Unfinished != unfinished { // at once, since it decides whether replacing the file loses it
			n.holds.Unfinished, n.stale = unfinished, true // its close may have saved nothing
			n.version++
		}
	}
	i.err = nil // a file that is still there can be opened again
	return unfinished && changed
}

// accept is for a rename or a link, whose caller takes a closed file for whole. It reports whether that was in doubt.
func (i *inode) accept() bool {
	doubted := i.writers == 0 && i.progress.unfinished(false)
	if doubted {
		i.progress = progress{}
		for _, n := range i.files {
			n.holds.Unfinished = false
			n.version++
		}
	}
	return doubted
}

// with returns the unpublished files, and a node of the inode that need not be one of them.
func (i *inode) with(n *Node) []*Node {
	if slices.Contains(i.files, n) {
		return slices.Clone(i.files)
	}
	return append([]*Node{n}, i.files...)
}

// each calls do for every file that has a draft, and returns the first error.
func (i *inode) each(do func(*Node) error) (first error) {
	for _, n := range i.files {
		if n.draft != nil {
			first = cmp.Or(first, do(n))
		}
	}
	return first
}

// An edit is a change to a file's bytes.
type edit struct {
	// check refuses it before anything has changed.
	check func(*Node) error
	apply func(*Node) error
	// note tells the progress of a file that had that size.
	note func(p *progress, size int64)
}

// change edits the file that a node is a link to. After a refusal, that takes no more bytes until it has been closed.
func (i *inode) change(n *Node, e edit) error {
	switch {
	case i.err != nil:
		return i.err
	case n.draft == nil:
		return errPublished
	case n.config.Drafts.CheckOpen() != nil:
		return backend.ErrClosed
	}
	err := i.each(func(n *Node) error {
		if err := n.retarget(); err != nil {
			return err
		}
		return e.check(n)
	})
	if err == nil {
		i.changes++
		i.dirty = true
		i.progress.begin()
		e.note(&i.progress, n.draft.Size())
		err = i.each(e.apply)
	}
	if err != nil {
		i.fail(err)
		return err
	}
	i.rested = i.rested && n.draft.Size() > 0
	return i.each(func(n *Node) error {
		n.names.mu.Lock()
		n.size, n.sent = n.draft.Size(), nil
		n.names.resting.restart(n)
		setModTime(&n.attr, n.rest.since)
		n.names.mu.Unlock()
		n.keep()
		return nil
	})
}

// fail makes sure that a file which lacks some of its bytes is never published. It removes one that is new.
// One that had been resting goes on with that if it is as it was, and is otherwise held. A published name goes on lingering.
func (i *inode) fail(cause error) {
	i.err = cause
	_ = i.each(func(n *Node) error {
		n.names.mu.Lock()
		keep := i.rested && !n.removed || n.sent != nil
		if !keep {
			n.remove()
		} else if n.sent == nil {
			n.size = n.draft.Size()
			i.progress.refused()
		}
		n.names.mu.Unlock()
		n.keep()
		if keep {
			return nil
		}
		if err := n.config.Drafts.Unsave(n.draft); err != nil {
			n.config.Report(n.Path(), fmt.Errorf("a restart may yet bring back the start of the refused file: %w", err))
		}
		return nil
	})
}

// writing returns the edit that writes at an offset.
func (i *inode) writing(p []byte, off int64) edit {
	return edit{
		check: func(n *Node) error {
			if off > n.to.MaxBody-int64(len(p)) {
				return fileTooLarge(n.to.MaxBody)
			}
			if err := i.progress.checkWrite(off, n.draft.Size()); err != nil {
				return err
			}
			// A shell ignores an error at close, so it has to come now.
			return n.config.Producer.Probe(n.to)
		},
		apply: func(n *Node) error { return n.draft.WriteAt(p, off) },
		note:  func(pr *progress, size int64) { pr.wrote(p, off, size) },
	}
}

// truncating returns the edit that cuts a file or pads it with zeros.
func (i *inode) truncating(to int64) edit {
	return edit{
		check: func(n *Node) error {
			if to > n.to.MaxBody {
				return fileTooLarge(n.to.MaxBody)
			}
			return nil
		},
		apply: func(n *Node) error { return n.draft.Truncate(to) },
		note:  func(p *progress, size int64) { p.truncated(to, size) },
	}
}

func fileTooLarge(limit int64) error {
	return backend.Errorf(backend.ErrTooLarge, "the file is larger than the limit of %d bytes", limit)
}
