package inbox

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
)

// MaxNodes is how many folders and unpublished files all inboxes together may have.
const MaxNodes = 100_000

// Attr is what chmod, chown and utimes set.
type Attr = draft.Attr

func setModTime(a *Attr, t time.Time) { a.Seconds, a.Nanos = t.Unix(), uint32(t.Nanosecond()) }

// A Node is a file or folder of an inbox, or the inbox itself.
type Node struct {
	config *Config
	names  *nameTable
	inode  *inode
	folder bool
	serial uint64 // what the journal knows it by; 0 for an inbox
	ino    uint64
	inbox  *ID // set for an inbox itself

	// Guarded by names.mu. A node that has lost its name still remembers it.
	parent    *Node
	name      string
	children  map[string]*Node
	lingering map[string]*Node
	attr      Attr
	size      int64
	holds     draft.Holds
	stays     bool // it is held, or has yet to rest, as review has last found
	rest      rest
	marker    uint64    // the serial of the marker that released it
	version   int       // counts the changes to its path, holds and stays
	opens     int       // those of the inode's opens that were made by this name
	displaced bool      // it has lost its name, so nothing can hold it any more
	removed   bool      // it will make no message
	expires   time.Time // set once it has been published
	writer    uint32    // the thread that last opened it to write, or set its times
	// sent is its message or, until a new file is written to, that of the name which it has taken over.
	sent *producer.Sent

	// Guarded by inode.mu.
	draft    *draft.Draft          // nil for a folder, and once the file is published or removed and closed
	to       *producer.Destination // nil until it is needed
	targeted int                   // the version that to and the draft's location reflect
	stale    bool                  // the journal may durably have it under another path or hold
	appends  map[uint64]uint64     // the request of each open's last append, which a successor must not repeat
}

// nameTable is what the nodes of all inboxes share, since a rename can move one between any two.
type nameTable struct {
	mu        sync.Mutex // also guards the names in each node
	count     int        // of the nodes that are listed in a folder
	lingering lingerList
	resting   restSchedule
	kept      *handover.Table[uint64, fileState]
}

func newNameTable(c *Config) *nameTable {
	return &nameTable{lingering: newLingerList(c.Now), resting: newRestSchedule(), kept: fileStates.In(c.Handover)}
}

func (t *nameTable) locked(do func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return do()
}

// put sets a key of a map that may be nil.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// newSerial returns a number that is positive even if signed.
func newSerial() uint64 { return rand.Uint64()>>1 | 1<<62 }

// newNode returns a node that has no name and no bytes yet.
func (n *Node) newNode(folder bool, attr Attr) *Node {
	setModTime(&attr, n.config.Now())
	serial := newSerial()
	return &Node{config: n.config, names: n.names, inode: &inode{id: serial}, folder: folder, serial: serial, ino: serial, attr: attr}
}

func (n *Node) IsFolder() bool { return n.folder }

// Ino is a number that lasts through renames, and that a file passes on when its name is written anew.
func (n *Node) Ino() uint64 { return n.ino }

// Info is the answer to a stat.
type Info struct {
	Attr
	Size  int64
	Links int
}

// Stat describes a node to a thread, which may be 0 for any.
//
// Only its writer sees the time of a published name. To others it looks too old to be
// the file that they are about to send, which rsync or cp -u would otherwise skip.
func (n *Node) Stat(thread uint32) Info {
	n.names.mu.Lock()
	info, writer, gone := Info{n.attr, n.size, max(n.inode.links, 1)}, n.writer, n.published() || n.sent != nil
	n.names.mu.Unlock()
	if gone && !sameProcess(thread, writer) {
		shown := time.Unix(0, 0)
		if info.Seconds == 0 { // reproducible builds give every file that time
			shown = time.Unix(-1, 0)
		}
		setModTime(&info.Attr, shown)
	}
	return info
}

// Topic returns the topic in whose inbox a node lies now.
func (n *Node) Topic() string {
	n.names.mu.Lock()
	defer n.names.mu.Unlock()
	return n.root().inbox.Queue.Topic
}

// Path returns where a node lies, or last lay, from the top of the mount.
func (n *Node) Path() string {
	n.names.mu.Lock()
	defer n.names.mu.Unlock()
	return n.address().path()
}

// The methods below need names.mu.

func (n *Node) published() bool { return !n.expires.IsZero() }

func (n *Node) linked() bool { return n.parent != nil && n.parent.children[n.name] == n }

func (n *Node) lingers() bool { return n.parent != nil && n.parent.lingering[n.name] == n }

// awaitsClose reports whether an open keeps a file as it is.
// Readers do not delay one that has been replaced, or its successor would overtake it. They go on in its message.
func (n *Node) awaitsClose() bool {
	return n.inode.writers > 0 || n.inode.opens > 0 && (!n.displaced || n.removed)
}

// addOpen counts an open, which a Handle has to release.
func (n *Node) addOpen(writes bool) {
	n.opens++
	if n.inode.opens++; writes {
		n.inode.writers++
	}
}

// root returns the inbox that a node lies in.
func (n *Node) root() *Node {
	for n.parent != nil {
		n = n.parent
	}
	return n
}

// find returns what has a name in a folder, or nil.
func (n *Node) find(name string) *Node {
	if child := n.children[name]; child != nil {
		return child
	}
	n.names.lingering.expire()
	return n.lingering[name]
}

// link gives a node a name, which must be free.
func (n *Node) link(parent *Node, name string) {
	n.parent, n.name = parent, name
	n.version++
	n.inode.links++
	if n.published() {
		put(&parent.lingering, name, n)
		return
	}
	put(&parent.children, name, n)
	n.names.count++
}

func (n *Node) unlink() {
	n.names.resting.remove(n)
	switch {
	case n.linked():
		delete(n.parent.children, n.name)
		n.names.count--
	case n.lingers():
		delete(n.parent.lingering, n.name)
	default:
		return
	}
	n.inode.links--
}

// remove takes a node's name, and with it the message that it would have made.
func (n *Node) remove() {
	n.unlink()
	n.removed = true
}

// displace frees a node's name. A file that waits only for its close, or for the end of its rest, is still published.
func (n *Node) displace() {
	n.unlink()
	n.removed = n.removed || n.folder || n.held() || n.holds.Unfinished && n.inode.writers == 0
	n.displaced = true
}

// address is where a node lies: its inbox, and its path below that.
type address struct {
	inbox *ID
	key   string
}

func (n *Node) address() address {
	if n.parent == nil {
		return address{inbox: n.inbox}
	}
	return n.parent.address().below(n.name)
}

func (a address) below(name string) address {
	if a.key != "" {
		name = a.key + "/" + name
	}
	return address{a.inbox, name}
}

func (a address) path() string { return a.inbox.path() + "/" + a.key }

// subtree returns a node and all that is listed below it, parents first.
func (n *Node) subtree() []*Node {
	nodes := []*Node{n}
	for i := 0; i < len(nodes); i++ {
		nodes = slices.AppendSeq(nodes, maps.Values(nodes[i].children))
	}
	return nodes
}
