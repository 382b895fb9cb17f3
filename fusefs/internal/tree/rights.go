package tree

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/rights"
	"mqfs/layout"
)

// This file is the part of Policy that goes by a topic's group and mode. A row need say nothing about them:
// in a topic, reading needs r and a change needs w, and in a subscription everything needs r.

const remedyRights = "ask the mount's owner, who sets a topic's rights with chgrp and chmod"

// access returns what a caller may do now.
func (p Policy) access(who Caller) rights.Access {
	if !p.Shared || who.Role == RoleOwner {
		return rights.Access{}
	}
	return p.Rights.For(rights.User{UID: who.UID, Groups: who.Groups})
}

// permit says why the rights of a node's topic do not allow an operation.
func permit(a rights.Access, n *Node, op Operation) error {
	if a.Unlimited() {
		return nil
	}
	topic := n.Topic()
	switch {
	case topic == "":
		return nil // what spans topics is screened instead
	case n.Group != "" && rights.Carries(topic) && !a.ReadsAll():
		return refusal.New(syscall.EACCES, fmt.Sprintf("user %d may not read every topic, and %s may hold messages of any", a.UID(), topic),
			"read topics/"+topic+"/messages, which leaves the others out")
	case n.Group != "":
	case op > OpRead && a.Writes(topic):
		return nil
	case op > OpRead:
		return denied(a, "write to", topic)
	case n.row.produces && (op == OpPass || n.row.showsOwn || n.WriteOnly()) && a.Writes(topic):
		return nil
	}
	if !a.Reads(topic) {
		return denied(a, "read", topic)
	}
	return nil
}

// permitMkdir is for a subscription, whose topic is in its name and not in its directory.
func permitMkdir(a rights.Access, dir *Node, name string) error {
	if dir.Group == "" || dir.Topic() != "" {
		return nil
	}
	n := dir.child(dir.row.each, name)
	n.Queue.Topic = name
	return permit(a, n, OpConsume)
}

func denied(a rights.Access, verb, topic string) error {
	if a.Err() != nil {
		return refusal.New(syscall.EACCES, "the topics' rights cannot be read, so no member may use any", "tell the mount's owner; status says more")
	}
	if verb != "read" && strings.HasPrefix(topic, layout.DeadLetterPrefix) {
		return refusal.New(syscall.EACCES, fmt.Sprintf("user %d may not write to every topic, and %s may hold messages of any", a.UID(), topic), remedyRights)
	}
	if !a.Reads(topic) && !a.Writes(topic) {
		verb = "read or write to"
	}
	return refusal.New(syscall.EACCES, fmt.Sprintf("user %d may not %s the topic %s", a.UID(), verb, topic), remedyRights)
}

// markProducing sets produces on the rows that take a member's messages, and on the directories that lead to those.
func (t table) markProducing() {
	leads := func(c Child) bool { return t[c.kind] != nil && t[c.kind].produces }
	for changed := true; changed; {
		changed = false
		t.each(func(r *row) {
			if !r.produces && (r.write != nil && !r.ownerWrites || r.showsOwn || slices.ContainsFunc(slices.Concat(r.fixed, r.unlisted, []Child{{kind: r.each}}), leads)) {
				r.produces, changed = true, true
			}
		})
	}
}

// Cacheable reports whether the kernel may find a name in a directory again without asking, whoever wants it.
//
// Every path from outside a shared mount thus meets Authorize at the root, and again at each step below a topic.
// Otherwise a caller could stat or watch what another had looked up. A file that only takes lines has nothing to show.
func (p Policy) Cacheable(dir, n *Node) bool {
	return !p.Shared || dir.Kind != kindRoot && (dir.Topic() == "" || n.WriteOnly())
}

// Permits answers access(2) and chdir, whose mask has some of the bits rwx.
func (p Policy) Permits(who Caller, n *Node, mask uint32) bool {
	if p.Authorize(who, n, OpPass) != nil {
		return false
	}
	a := p.access(who)
	return (mask&0o4 == 0 || permit(a, n, OpRead) == nil) && (mask&0o2 == 0 || permit(a, n, OpWrite) == nil)
}

// spans reports whether a node may show messages of several topics.
func (n *Node) spans() bool {
	topic := n.Topic()
	return topic == "" || rights.Carries(topic) || n.row.screened
}

// viewerOf returns the Place.Viewer that a node has for a caller.
func viewerOf(a rights.Access, n *Node) uint64 {
	hasContent := n.Measures() || n.row.read != nil && !n.row.steady
	if a.Unlimited() || !hasContent || !n.spans() && a.Reads(n.Topic()) {
		return 0
	}
	return a.Viewer()
}

// dedicate makes a new node the caller's own, if it shows them less than it shows others.
// The opens of one node share its content, size and pages, and /proc lets anyone who has held a node open it again.
func (n *Node) dedicate(a rights.Access) {
	n.Viewer = viewerOf(a, n)
	if !a.Unlimited() {
		n.access.Store(&a)
	}
}

var errOthersView = backend.Errorf(backend.ErrGone, "the file was looked up with other rights than the caller has now")

// admit readies a node that the kernel has named for a caller, unless it would show them more or less than it should.
func (n *Node) admit(a rights.Access) error {
	if viewerOf(a, n) != n.Viewer {
		return errOthersView
	}
	if n.Viewer != 0 {
		n.access.Store(&a)
	}
	return nil
}

// listedBy returns a directory for one listing. The node itself is everyone's, as it may be a working directory.
func (n *Node) listedBy(a rights.Access) *Node {
	own := n.rows.node(n.Descriptor)
	own.item.Store(n.item.Load())
	own.access.Store(&a)
	return own
}

// viewer returns the access by which a file's content, a lookup or a listing is to be made.
func (n *Node) viewer() rights.Access {
	if a := n.access.Load(); a != nil {
		return *a
	}
	if n.Viewer != 0 { // it is the last process's, and nobody has been admitted to it
		return rights.None
	}
	return rights.Access{}
}

// screen returns the back end from which a node takes its messages.
func (n *Node) screen(b backend.Reader) backend.Reader {
	if !n.spans() {
		return b
	}
	return n.viewer().Screen(b)
}

// AuthorizeStat says why a caller cannot learn the size and time of what a node shows. It is not for one that is open.
func (p Policy) AuthorizeStat(uid, gid, pid uint32, n *Node) error {
	if !p.Shared || !n.Measures() && n.row.listed == nil || n.Viewer == 0 && !p.Rights.InUse() {
		return nil
	}
	a := p.access(p.Identify(uid, gid, pid))
	if err := permit(a, n, OpRead); err != nil {
		return err
	}
	return n.admit(a)
}

// AuthorizeBytes says why what has just been read cannot go to the caller who opened the file. An open file of one topic
// goes on after a chmod, as on a disk. One that spans topics must not, or it would show those that are made later.
func (p Policy) AuthorizeBytes(opener Caller, n *Node) error {
	if !p.Shared || !n.Selects() && !n.Consumes() || !n.spans() || viewerOf(p.access(opener), n) == n.Viewer {
		return nil
	}
	return backend.Errorf(backend.ErrGone, "the topics that user %d may read have changed since the file was opened", opener.UID)
}
