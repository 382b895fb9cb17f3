package session

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/tree"
)

var (
	nodeStates   = handover.Define[uint64, nodeState]("nodes")
	lookupCounts = handover.Define[uint64, uint64]("lookups") // a node that has no row has had one
	handleStates = handover.DefineSlot[HandleDescriptor]("handles")
	lockStates   = handover.Define[uint64, []Lock]("locks") // by st_ino
	// generations has one row, the number of processes that have served the mount.
	generations = handover.Define[bool, uint64]("generations")
)

// generationShift gives each process ids of its own, since the kernel may still use some that could not be restored.
const generationShift = 40

type nodeState struct {
	Ino   uint64
	Entry Entry
	Tree  *tree.Descriptor // the node's own, which never changes; a copy would double its memory
	// Unbound means that a lookup of its entry must not give this node.
	Unbound bool
}

// DropUnfinished forgets the handles whose open or release is among the requests that will be served again.
// The kernel has never had the former. The drafts of the latter are published as after any crash.
func DropUnfinished(log *handover.Log, requests, released map[uint64]bool) {
	handles := handleStates.In(log).All()
	log.KeepSlots(func(id uint64) bool {
		h, ok := handles[id]
		return ok && !requests[h.OpenedBy] && !released[id]
	})
}

// Inherit restores the nodes, handles and locks of the last process. It tells report of each handle that it cannot.
func (s *Session) Inherit(ctx context.Context, t *tree.Tree, report func(path string, err error)) {
	saved := nodeStates.In(s.log).All()
	s.Nodes.inherit(t, saved)
	handles := s.kept.All()
	for _, id := range slices.Sorted(maps.Keys(handles)) {
		d := handles[id]
		ctx := s.Call(ctx, id, 0)
		h := &Handle{HandleDescriptor: d, Node: s.Nodes.Get(d.NodeID)}
		var f tree.File
		if h.Node == nil {
			h.Node = &Node{Node: t.Gone(d.Path), ID: d.NodeID, Ino: d.Ino}
			h.Lost = backend.ErrGone
		} else if h.Node.IsDir() {
			h.Listing.Store(new(t.ResumeList(ctx, h.Node.Node)))
			h.Listed.Store(true)
		} else {
			f, h.Lost = t.Reopen(ctx, tree.Call{Caller: d.Caller, Flags: d.Flags}, h.Node.Node)
		}
		if h.Lost != nil {
			f, h.Lost = tree.File{}, backend.Errorf(backend.ErrGone, "the mount's new worker could not open this file again: %v", h.Lost)
			report(h.Node.Path, h.Lost)
		}
		s.add(ctx, h, f)
		h.Node.Inflated.Store(h.Inflates())
	}
	s.Locks.inherit(func(l Lock) bool { return s.handles[l.Handle] != nil })
}

func (t *Nodes) inherit(names *tree.Tree, saved map[uint64]nodeState) {
	counts := t.counts.All()
	var restore func(id uint64) *Node
	restore = func(id uint64) *Node { // a rename can put a node in a younger directory, which has to come first
		state, ok := saved[id]
		if delete(saved, id); !ok {
			return t.byID[id]
		}
		var in *tree.Node
		dir := restore(state.Entry.Parent)
		if dir != nil { // an open file outlasts the folder that it was opened in
			in = dir.Node
		}
		found := names.Restore(in, state.Entry.Name, *state.Tree)
		if found == nil { // the kernel gets ESTALE for it, and looks the name up again
			t.kept.Delete(id)
			t.counts.Delete(id)
			return nil
		}
		n := &Node{Node: found, ID: id, Ino: state.Ino, entry: state.Entry, lookups: 1}
		if count, ok := counts[id]; ok {
			n.lookups = count
		}
		t.byID[id] = n
		if dir == nil {
			return n
		}
		dir.children++
		if rival := t.latest[n.entry]; !state.Unbound && (rival == nil || rival.ID < id) {
			t.latest[n.entry] = n
		}
		return n
	}
	for id := range maps.Clone(saved) {
		restore(id)
	}
}

// keep records a node. It needs mu.
func (t *Nodes) keep(n *Node) {
	t.kept.Put(n.ID, nodeState{n.Ino, n.entry, &n.Descriptor, t.latest[n.entry] != n})
}

// Known returns the nodes that the kernel holds, those with the longest paths first.
func (t *Nodes) Known() (nodes []*Node) {
	t.mu.Lock()
	for _, n := range t.byID {
		if n.lookups > 0 {
			nodes = append(nodes, n)
		}
	}
	t.mu.Unlock()
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(len(b.Path), len(a.Path)) })
	return nodes
}

func (t *Locks) inherit(held func(Lock) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ino, locks := range t.kept.All() {
		t.replace(ino, slices.DeleteFunc(slices.Clone(locks), func(l Lock) bool { return !held(l) }))
	}
}
