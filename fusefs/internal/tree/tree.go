// Package tree says which names a mount has, and what each of them does. It knows nothing of FUSE.
//
// The tree is a table of rows. A row describes one kind of name, such as a topic's append, with a
// function for each thing that can be done to it. A node is one name of that kind: a Descriptor, which
// is plain data, with the row that it names. A node's scope is the topic, queue or group that its path implies.
//
// An area is a type that builds the rows of one part of the tree, and is handed only what those need.
package tree

import (
	"cmp"
	"context"
	"maps"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/erase"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/monitor"
	"mqfs/fusefs/internal/outbox"
	"mqfs/fusefs/internal/rights"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/settings"
)

// What to tell someone whose call is refused.
const (
	hintWrite  = "to add messages, write to topics/<topic>/append or topics/<topic>/queues/<n>/append"
	hintDrop   = "to add messages, write lines to append here, or put whole files in inbox/"
	hintDelete = "to delete messages, remove ids/<offset id>, a queue's messages file or the oldest file in commitlog/"
	hintCopy   = "to copy messages, cat them into another topic's append; to rename a topic, copy it and rm -r the old one"
	hintReadme = "README at the top of the mount says what each name is for"
)

// Config is what the rows act on.
type Config struct {
	Backend   backend.Backend
	Ingest    *ingest.Service // not needed if the back end is read-only
	Eraser    *erase.Eraser   // nil if the back end cannot erase
	Scheduled schedule.Lister // nil if the back end has a timer of its own
	Groups    *group.Service
	Outboxes  *outbox.Service
	Settings  *settings.Store
	Rights    *rights.Store
	Monitor   *monitor.Monitor
	Owner     Owner
	Sizing    Sizing
	Readme    []byte
	Queues    int // of a new topic; 0 is 1
}

// Tree is the names of one mount. Its methods may run concurrently.
type Tree struct {
	Policy
	rows     table
	reader   backend.Reader
	writer   backend.Writer
	schedule *schedule.Schedule
	mounted  time.Time
}

// New builds the table of rows.
func New(c Config) *Tree {
	b, can := c.Backend, c.Backend.Capabilities()
	t := &Tree{Policy: Policy{c.Owner, c.Rights, b.ReadOnly()}, reader: b, writer: b, mounted: time.Now()}
	writes := cmp.Or(c.Ingest, new(ingest.Service)) // Authorize keeps a read-only tree from using its parts
	t.schedule = writes.Schedule
	extras, wipes := extras{c.Settings, c.Outboxes}, newWipes(c.Sizing.Handover)
	pending := newPending(b, c.Groups, wipes)
	deleter := &deleter{backend: b, ingest: c.Ingest, groups: c.Groups, extras: extras}

	messages := fixed("", "topics", "keys", "ids", "groups")
	root := append(fixed("", "README", "status", monitor.MetricsName, "errors", "json"), messages...)
	areas := []table{
		reportRows(c.Monitor, c.Readme),
		topics{b, writes.Lines, deleter, topicModes{t.Policy, b}, max(c.Queues, 1)}.rows(),
		ranges{b, c.Monitor.Errors, eraseByID(b, c.Eraser)}.rows(),
		labels{b, writes.Lines}.rows(),
		delays{b, writes.Lines, c.Scheduled, writes.Schedule, &deleter.removals}.rows(),
		inboxes{writes.Inboxes, t.Policy}.rows(t.ReadOnly != nil),
		groups{b, c.Groups, extras, wipes}.rows(),
		settingsDirs{b, c.Settings, settings.NewPolicies(can), c.Groups, writes.Inboxes, writes.Unique, c.Monitor.Errors}.rows(),
		pending.rows(),
		outboxes{pending, c.Outboxes, c.Owner}.rows(),
	}
	if can.Files != nil {
		areas = append(areas, storeFiles{b, can.Files, deleter}.rows())
		root = append(root, fixed("", "commitlog", "consumequeue", "index", "checkpoint")...)
	}
	t.rows = table{
		kindRoot: {mode: modeDir, steady: true, hint: "messages go in topics/; see README", fixed: root},
		kindGone: {mode: modeFile, steady: true},
		kindJSON: {mode: modeDir, steady: true, cache: cacheFixed, hint: "to add messages, write JSON Lines to json/topics/<topic>/append", fixed: messages},
	}
	for _, rows := range areas {
		maps.Copy(t.rows, rows)
	}
	t.rows.serveViews(b, c.Sizing)
	t.rows.markProducing()
	return t
}

func (t *Tree) Root() *Node { return t.rows.node(Descriptor{Place: Place{Kind: kindRoot}}) }

// Restore rebuilds a node from its descriptor, which may come from another tree over the same back end. It returns nil
// if the node has gone. The node is now called name in dir, which differs from the descriptor if it has been renamed.
// dir is nil if that has gone.
func (t *Tree) Restore(dir *Node, name string, d Descriptor) *Node {
	if n := t.rows.node(d); n.row != nil && (n.row.restore == nil || n.row.restore(dir, name, n)) {
		return n
	}
	return nil
}

// Reopen is Open for a file that the last process had open. It goes on whatever the topic's rights have become.
func (t *Tree) Reopen(ctx context.Context, call Call, n *Node) (File, error) {
	if n.row.ofEpoch {
		if err := n.checkEpoch(ctx, t.reader); err != nil {
			return File{}, err
		}
	}
	if err := t.byRole(call.Caller, n, n.openFor(call)); err != nil {
		return File{}, err
	}
	_ = n.admit(t.access(call.Caller)) // AuthorizeBytes refuses those that cannot go on
	return n.open(ctx, call)
}

// Gone returns a node that stands for one which Restore has not found.
func (t *Tree) Gone(path string) *Node {
	return t.rows.node(Descriptor{Place: Place{Kind: kindGone}, Path: path})
}

// Sync makes all that has been written durable.
func (t *Tree) Sync(ctx context.Context) error {
	if t.ReadOnly != nil {
		return nil
	}
	return t.writer.Sync(ctx)
}
