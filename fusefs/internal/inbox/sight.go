package inbox

import (
	"slices"
	"strings"
	"syscall"
)

var errUnseen = &NameError{syscall.EACCES, "the file is another user's, in a topic that this one may not read", "ask the mount's owner"}

// Lookup finds a name in a folder, even one that lingers. Anyone can pass through a folder, as several may upload the same tree.
func (u User) Lookup(folder *Node, name string) (*Node, error) {
	if len(name) > maxName {
		return nil, errLongName
	}
	folder.names.mu.Lock()
	defer folder.names.mu.Unlock()
	if found := folder.find(name); found != nil && (found.folder || u.sees(found)) {
		return found, nil
	}
	return nil, errNoNode
}

// Child is a name in a folder's listing.
type Child struct {
	Name string
	Node *Node
}

// List returns a folder's folders and unpublished files, by name. It has another user's folder only if something in that shows.
func (u User) List(folder *Node) []Child {
	folder.names.mu.Lock()
	children := make([]Child, 0, len(folder.children))
	for name, child := range folder.children {
		if u.sees(child) || slices.ContainsFunc(child.subtree(), u.sees) {
			children = append(children, Child{name, child})
		}
	}
	folder.names.mu.Unlock()
	slices.SortFunc(children, func(a, b Child) int { return strings.Compare(a.Name, b.Name) })
	return children
}

// sees reports whether the user may know of a node, and read it. It needs names.mu.
// A published name also needs the topic of its message, since its folder may have been moved to another.
func (u User) sees(n *Node) bool {
	return u.Reads == nil || n.attr.UID == u.UID || u.readsIn(n) && (n.sent == nil || u.Reads(n.sent.Queue.Topic))
}

// readsIn reports whether the user may read the topic in whose inbox a node lies. It needs names.mu.
func (u User) readsIn(n *Node) bool { return u.Reads == nil || u.Reads(n.root().inbox.Queue.Topic) }
