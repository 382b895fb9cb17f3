package tree

import (
	"encoding/binary"
	"hash/fnv"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/rights"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

// A Scope is what a path says about the messages below it.
type Scope struct {
	Queue    backend.Queue
	OneQueue bool // without it, the path means the whole of Queue.Topic
	Epoch    backend.Epoch
	Group    string
	JSON     bool // below json/
}

// A Place is what a name stands for. A name whose place has changed needs a new node.
type Place struct {
	Kind Kind
	Scope
	Offset     layout.QueueOffset // of a message in a subscription
	Cause      deadletter.Cause   // what its JSON says of its attempts; the Reason is set only in dead/
	From, To   int64              // the bounds of one of the store's own files
	Generation int64
	// OwnIno is the inode number of a file that keeps it through renames. Others take theirs from the path.
	OwnIno uint64
	// Size and ModTime are what the lookup found, for a file that never changes.
	Size    int64
	ModTime time.Time // in UTC, so that places can be compared
	// Unverified means that the lookup could not tell whether anything is there.
	Unverified bool
	// Viewer is set for a file that shows its caller less than it shows the owner. See rights.Access.Viewer.
	Viewer uint64
}

// A Descriptor is a node as plain data. Its strings may hold any bytes, so an encoding must not assume UTF-8.
type Descriptor struct {
	Place
	Name string // as it was looked up
	Path string // likewise, from the root, whose own is ""
}

// A Node is a name in the tree.
type Node struct {
	Descriptor
	rows   table
	row    *row
	item   itemRef
	access atomic.Pointer[rights.Access] // see viewer
}

func (t table) node(d Descriptor) *Node {
	n := &Node{Descriptor: d, rows: t}
	n.setKind(d.Kind)
	return n
}

func (n *Node) setKind(kind Kind) {
	n.Kind, n.row = kind, n.rows[kind]
	if n.JSON && n.row != nil && n.row.inJSON != nil {
		n.row = n.row.inJSON
	}
}

// child returns a new node in a directory, with the directory's scope.
func (n *Node) child(kind Kind, name string) *Node {
	d := Descriptor{Place: Place{Kind: kind, Scope: n.Scope}, Name: name, Path: n.PathTo(name)}
	d.JSON = d.JSON || kind == kindJSON
	return n.rows.node(d)
}

// children lists names of the directory's kind each.
func (n *Node) children(names []string) []Child {
	children := make([]Child, len(names))
	for i, name := range names {
		children[i] = Child{Name: name, kind: n.row.each}
	}
	return children
}

// PathTo returns the path of a name in a directory.
func (n *Node) PathTo(name string) string {
	switch {
	case n.row.path != nil:
		return n.row.path(n) + "/" + name
	case n.Path == "":
		return name
	}
	return n.Path + "/" + name
}

// contentName tells what the node holds from what any other does.
func (n *Node) contentName() string {
	if n.Viewer == 0 {
		return n.Path
	}
	return n.Path + "\x00" + strconv.FormatUint(n.Viewer, 16)
}

// Same reports whether two lookups of one name have found the same file.
func (n *Node) Same(other *Node) bool {
	return n.Place == other.Place && n.item.Load() == other.item.Load()
}

// Inode returns st_ino, which is the same for a path at every lookup until its file is replaced.
// A file of messages that is sized exactly gets its own from Measure.
func (n *Node) Inode() uint64 { return n.inodeOf(n.Epoch, n.Generation) }

func (n *Node) inodeOf(epoch backend.Epoch, generation int64) uint64 {
	switch {
	case n.Kind == kindRoot:
		return 1
	case n.OwnIno != 0:
		return n.OwnIno
	}
	var version [16]byte
	if !n.IsDir() { // a listing of topics should not have to ask for each one's epoch
		binary.LittleEndian.PutUint64(version[:], uint64(epoch))
		binary.LittleEndian.PutUint64(version[8:], uint64(generation))
	}
	h := fnv.New64a()
	_, _ = h.Write([]byte(n.contentName())) // a hash never fails
	_, _ = h.Write(version[:])
	return max(h.Sum64()>>1, 2) // some programs hold it in a signed number
}

func (n *Node) IsDir() bool { return n.row.mode&syscall.S_IFMT == syscall.S_IFDIR }

// WriteOnly reports whether the file only takes writes, so that its opens have no content to keep apart.
func (n *Node) WriteOnly() bool { return n.row.write != nil && n.row.read == nil && !n.Selects() }

// Measures reports whether a stat may have to read the file.
func (n *Node) Measures() bool { return n.Selects() || n.row.measure != nil }

// Selects reports whether the file is made of many messages.
func (n *Node) Selects() bool { return n.row.selects != nil }

// Exclusive is the row's field. It also holds for screened messages, whose size is not known without reading.
func (n *Node) Exclusive() bool { return n.row.exclusive || n.Viewer != 0 && n.Selects() }

// These return the row's fields of the same names.
func (n *Node) Consumes() bool       { return n.row.consumes }
func (n *Node) Cache() time.Duration { return n.row.cache }
func (n *Node) AlsoIn() string       { return n.row.alsoIn }
func (n *Node) Target() string       { return n.row.target }
func (n *Node) Steady() bool         { return n.row.steady }

// GrowingChild returns the name in a directory whose Growth is news.
func (n *Node) GrowingChild() string { return n.row.grows }

// Topic returns the topic that the node lies in, or "".
func (n *Node) Topic() string {
	if item := n.item.Load(); item != nil {
		return item.Topic()
	}
	return n.Queue.Topic
}

// Shows reports whether a new message in a topic could change what the node lists or holds.
func (n *Node) Shows(topic string) bool {
	own := n.Topic()
	return own == topic || own == "" && !n.row.steady
}

// rendering returns how messages look in this scope, given how they look outside json/.
func (s Scope) rendering(plain view.Rendering) view.Rendering {
	if s.JSON {
		return view.JSON
	}
	return plain
}
