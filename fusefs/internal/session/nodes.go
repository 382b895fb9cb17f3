package session

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/tree"
)

const (
	// RootID is the id that FUSE gives the root.
	RootID = 1
	// pruneAbove is how many nodes the kernel may hold before it is asked to give some back.
	pruneAbove = 16 << 10
)

// An Entry is a name in the directory with that node id.
type Entry struct {
	Parent uint64
	Name   string
}

// A Node is one kernel inode.
type Node struct {
	*tree.Node
	ID, Ino uint64
	// Inflated means that the kernel holds a false size for it, until its last release.
	Inflated atomic.Bool

	// Guarded by the table's mu.
	entry    Entry // what the kernel calls it, which a rename changes
	lookups  uint64
	children int // the nodes whose entries lie in it
	opens    int
	released bool         // by its last opener, and not looked up since
	content  tree.Content // while open for reading
	streak   streak       // of the append in this directory
}

// Nodes holds the nodes that the kernel knows. Ids are never reused.
type Nodes struct {
	// Crowded is signalled when it is time to have the kernel forget the Unused ones.
	Crowded chan struct{}
	kept    *handover.Table[uint64, nodeState]
	counts  *handover.Table[uint64, uint64]

	mu     sync.Mutex
	byID   map[uint64]*Node
	latest map[Entry]*Node
	lastID uint64
}

func newNodes(root *tree.Node, log *handover.Log) *Nodes {
	return &Nodes{
		Crowded: make(chan struct{}, 1),
		kept:    nodeStates.In(log),
		counts:  lookupCounts.In(log),
		byID:    map[uint64]*Node{RootID: {Node: root, ID: RootID, Ino: root.Inode(), lookups: 1}},
		latest:  map[Entry]*Node{},
		lastID:  RootID,
	}
}

// Get returns nil for an unknown id.
func (t *Nodes) Get(id uint64) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// Find returns the node that a name was last bound to, or nil.
func (t *Nodes) Find(e Entry) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest[e]
}

// Parent returns a node's directory, or the node itself if it has none.
func (t *Nodes) Parent(n *Node) *Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return cmp.Or(t.byID[n.entry.Parent], n)
}

// Bind counts one lookup of what was found in a directory. It returns its node, and how long the kernel may keep the name.
// An exclusive file's node is reused once released, which saves the kernel a second lookup and a forget.
func (t *Nodes) Bind(dir *Node, found *tree.Node) (n *Node, cache time.Duration) {
	e := Entry{dir.ID, found.Name}
	t.mu.Lock()
	defer t.mu.Unlock()
	n = t.latest[e]
	if n == nil || !n.Same(found) || n.Exclusive() && !n.released {
		t.lastID++
		n = &Node{Node: found, ID: t.lastID, Ino: found.Inode(), entry: e}
		t.byID[n.ID], t.latest[e] = n, n
		dir.children++
		t.keep(n)
		if n.ID%(pruneAbove/2) == 0 && len(t.byID) > pruneAbove {
			select {
			case t.Crowded <- struct{}{}:
			default:
			}
		}
	} else {
		t.counts.Put(n.ID, n.lookups+1)
	}
	n.lookups++
	n.released = false
	if n.WriteOnly() {
		return n, dir.streak.cache(time.Now())
	}
	return n, n.Cache()
}

// Rebind counts one more lookup of a node, unless the table has dropped it.
func (t *Nodes) Rebind(n *Node) (ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ok = t.byID[n.ID] == n; ok {
		n.lookups++
		t.counts.Put(n.ID, n.lookups)
	}
	return ok
}

// Forget takes back lookups. With the last, it returns the node.
func (t *Nodes) Forget(id, lookups uint64) (forgotten *Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == RootID {
		return nil
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 || n.children > 0 {
		t.counts.Put(id, n.lookups)
	}
	if t.dropUnused(n); n.lookups > 0 {
		return nil
	}
	return n
}

// dropUnused keeps a forgotten directory while there is a node below it. A watch makes the kernel hold
// only its own node, and a later lookup has to lead to that same one.
func (t *Nodes) dropUnused(n *Node) {
	for n != nil && n.lookups == 0 && n.children == 0 {
		delete(t.byID, n.ID)
		if t.latest[n.entry] == n {
			delete(t.latest, n.entry)
		}
		t.kept.Delete(n.ID)
		t.counts.Delete(n.ID)
		if n = t.byID[n.entry.Parent]; n != nil {
			n.children--
		}
	}
}

// Unbind makes the next lookup of a name give a new node. The kernel takes a
// removed inode for dead, even if the name is still there.
func (t *Nodes) Unbind(e Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unbind(e)
}

func (t *Nodes) unbind(e Entry) {
	if n := t.latest[e]; n != nil {
		delete(t.latest, e)
		t.keep(n)
	}
}

// Move follows a rename. Only a directory keeps its node, as it may be someone's working directory.
func (t *Nodes) Move(from, to Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, oldDir, newDir := t.latest[from], t.byID[from.Parent], t.byID[to.Parent]
	t.unbind(to)
	if n == nil || oldDir == nil || newDir == nil {
		return
	}
	delete(t.latest, from)
	if n.entry = to; n.IsDir() {
		t.latest[to] = n
	}
	oldDir.children--
	newDir.children++
	t.keep(n)
}

// IsKnown reports whether the kernel holds a node.
func (t *Nodes) IsKnown(n *Node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.lookups > 0
}

// IsOwnOpen reports whether a node belongs to one open of its file, or did until it was closed.
func (t *Nodes) IsOwnOpen(n *Node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.Exclusive() && (n.opens > 0 || n.released)
}

// IsOpen reports whether a node has been opened, and not yet released by all.
func (t *Nodes) IsOpen(n *Node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.opens > 0
}

// open counts an open and returns the content to serve: c, unless that of an earlier open is shared.
func (t *Nodes) open(n *Node, c tree.Content) (served tree.Content, shared bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.opens++
	n.released = false
	if shared = n.content != nil; !shared {
		n.content = c
	}
	return n.content, shared
}

// release counts a close. After the last, it returns the content that was served.
func (t *Nodes) release(h *Handle) (ended tree.Content) {
	n := h.Node
	t.mu.Lock()
	defer t.mu.Unlock()
	if dir := t.byID[n.entry.Parent]; dir != nil && n.WriteOnly() && h.Writer != nil {
		dir.streak.closed(time.Now(), h.synced.Load())
	}
	if n.opens--; n.opens == 0 {
		ended, n.content, n.released = n.content, nil, true
		n.Inflated.Store(false)
	}
	return ended
}

// Content returns nil unless the node is open for reading.
func (t *Nodes) Content(n *Node) tree.Content {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.content
}

// Unused returns the names of the files that nobody has open.
func (t *Nodes) Unused() (entries []Entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.byID {
		if !n.IsDir() && n.opens == 0 {
			entries = append(entries, n.entry)
		}
	}
	return entries
}
