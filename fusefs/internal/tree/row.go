package tree

import (
	"context"
	"syscall"
	"time"

	"mqfs/fusefs/internal/view"
)

// Types of row, with their permissions in a writable tree. Every file claims
// to be writable, or rm would ask about each one.
const (
	modeDir  = syscall.S_IFDIR | 0o700
	modeFile = syscall.S_IFREG | 0o600
	modeLink = syscall.S_IFLNK | 0o777
)

// How long the kernel may cache a name.
const (
	cacheFixed = time.Hour
	// CacheBrief is the longest for a name that can be removed.
	CacheBrief = time.Second
)

// Kind is the name of a row. Descriptors carry it from one process to the next, so it must not change.
type Kind string

const (
	kindRoot  Kind = "root"
	kindJSON  Kind = "json"
	kindTopic Kind = "topic"
	kindGone  Kind = "gone" // of an open file that did not outlast the last process
)

type table map[Kind]*row

// each calls do for every row, also those that replace another below json/.
func (t table) each(do func(*row)) {
	for _, r := range t {
		if do(r); r.inJSON != nil {
			do(r.inJSON)
		}
	}
}

// A row describes one kind of name. What it has no function for is refused.
type row struct {
	mode uint32
	// exclusive gives each open a kernel inode of its own.
	exclusive bool
	// cache is how long the kernel may trust a name of this row without asking.
	cache time.Duration
	// hint tells someone who tried to write or create here what to do instead.
	hint string
	// In a shared mount, mkdir and remove are the owner's unless these open them to the members.
	membersMkdir, membersRemove bool
	// ownerWrites keeps the members from writing the file.
	ownerWrites bool
	// produces lets a member who may write to a topic, but not read it, reach the name. New works it out.
	produces bool
	// showsOwn lets such a member read and list it too, as the row shows them only what is theirs.
	showsOwn bool
	// screened means that the file, though it lies in one topic, may show a member less than it shows the owner.
	screened bool
	// steady means that a stat of the name, or a lookup in it, answers alike before and after a message is published.
	steady bool
	// grows names the file that raises inotify events as it grows: one of this row, or one in a directory of this row.
	grows string
	// consumes means that reading the file acknowledges messages, and may wait without end.
	consumes bool
	// ofEpoch means that an open file knows its messages only by offset, and must not go on in a later topic of the same name.
	ofEpoch bool
	// unsized means that a file of messages has no size until it has been read, in any mount.
	unsized bool
	// alwaysNew gives a snapshot the time of its open, even if its text has not changed.
	alwaysNew bool
	// inJSON replaces the row below json/.
	inJSON *row
	// alsoIn is a directory of the root in which the kernel may have cached the same name.
	alsoIn string
	target string // of a link

	// A directory has fixed children, which may be unlisted, and others of the kind each that come and go.
	fixed, unlisted []Child
	each            Kind
	list            func(ctx context.Context, dir *Node) ([]Child, error)
	// lookup completes n, a new node of the kind each, or returns backend.ErrNotFound.
	lookup func(ctx context.Context, dir, n *Node) error
	// create makes and opens the file n, a new node of the kind each.
	create func(ctx context.Context, call Call, dir, n *Node) (File, error)
	mkdir  func(ctx context.Context, call Call, dir *Node, name string) error
	// receive durably takes the body of a message that is moved into the directory.
	receive func(ctx context.Context, who Caller, dir *Node, name string, body []byte) error

	// remove is rm or rmdir of the row's own name, and rename moves that name.
	remove func(ctx context.Context, who Caller, n *Node) error
	rename func(ctx context.Context, call Call, n, toDir *Node, name string) error
	// link gives the file n a second name, in a directory of this row.
	link    func(ctx context.Context, who Caller, n, dir *Node, name string) error
	setAttr func(ctx context.Context, who Caller, n *Node, change AttrChange) error
	// stat corrects the attributes that follow from the row and the descriptor. Its caller has no Role.
	stat func(ctx context.Context, who Caller, n *Node, a Attr) Attr
	// listed returns when a directory's listing last changed. It is asked only for a stat, and not at each lookup.
	listed func(ctx context.Context, dir *Node) (time.Time, error)
	// generation tells a fixed name's file from the earlier ones that had the name.
	generation func(ctx context.Context, s Scope) (int64, error)
	// exists is asked before an open that only reads, if the lookup left the node Unverified.
	exists func(ctx context.Context, n *Node) error

	// A file has read or write or both, if it reads and writes different things. Otherwise it has open.
	read  func(ctx context.Context, n *Node) (Content, error)
	write func(ctx context.Context, n *Node) (Writer, error)
	open  func(ctx context.Context, call Call, n *Node) (File, error)

	// selects takes the place of read for a file of many messages. It reads nothing.
	selects func(n *Node) (view.Selection, view.Rendering, error)
	// view is the read that follows from selects.
	view func(ctx context.Context, who Caller, n *Node) (Content, error)
	// measure returns the content by which to size a file that is not open. It may take long.
	measure func(ctx context.Context, who Caller, n *Node) (Content, error)

	// path gives the present path of a directory that can be renamed.
	path func(n *Node) string
	// restore finds the live object behind n, which is called name in dir.
	restore func(dir *Node, name string, n *Node) (found bool)
}

// A Child is a name in a directory.
type Child struct {
	Name string
	kind Kind
	ino  uint64 // see Place.OwnIno
}

// fixed returns children whose kinds are their names after a prefix.
func fixed(prefix Kind, names ...string) []Child {
	var children []Child
	for _, name := range names {
		children = append(children, Child{Name: name, kind: prefix + Kind(name)})
	}
	return children
}

// ignore is the remove of a name that always stays. It succeeds, so that rm -r gets past it.
func ignore(context.Context, Caller, *Node) error { return nil }
