package inbox

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
)

// fileState is a file that is open, is about to be saved or published, or lingers, for a successor.
// It overrides the file's row in the journal. All other nodes are whole in the journal.
type fileState struct {
	Inbox    ID
	Location draft.Location
	Ino      uint64
	Size     int64
	Marker   uint64
	Expires  time.Time

	Named, Displaced, Removed, Dirty bool

	Draft   *draft.Snapshot
	Failure *handover.Failure
	Appends map[uint64]uint64

	Progress progress
	Rested   bool
	Sent     *producer.Sent
	Writer   uint32
}

// failure returns why the file takes no more bytes, if it does not.
func (f fileState) failure() error {
	for _, err := range []*NameError{errContinues, errStalePages} {
		if f.Failure != nil && f.Failure.Text == err.Cause {
			return err
		}
	}
	return f.Failure.Err()
}

// untilSettled is the expiry of an inherited name. Its time starts anew afterwards, as its writer has only been paused.
var untilSettled = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// fileStates is by serial number.
var fileStates = handover.Define[uint64, fileState]("inbox files")

// DraftsInUse returns the bytes of the files that the last process had open.
func DraftsInUse(log *handover.Log) (drafts []draft.Snapshot) {
	for _, s := range fileStates.In(log).All() {
		if s.Draft != nil {
			drafts = append(drafts, *s.Draft)
		}
	}
	return drafts
}

// keep records a file as it is now. It needs inode.mu, and takes names.mu.
func (n *Node) keep() {
	if n.names.kept == nil || n.folder {
		return
	}
	var bytes *draft.Snapshot
	if n.draft != nil {
		bytes = new(n.draft.Snapshot(true))
		// A write may change the file before it is recorded, so a successor must not trust the checksum.
		bytes.CRC, bytes.Summed = 0, 0
	}
	n.names.mu.Lock()
	defer n.names.mu.Unlock()
	i, lingers := n.inode, n.lingers()
	// A successor that found only the row would miss the last change, or publish the file and forget its name.
	inFlux := n.draft != nil && !n.removed && (i.opens > 0 || !n.stays || !n.draft.Saved() || n.version != n.targeted)
	// A WriteFile that is served again would replace its resting file, and so publish it twice.
	_, receipt := n.appends[0]
	if n.opens == 0 && !lingers && !inFlux && (!receipt || n.state() != Resting) {
		n.names.kept.Delete(n.serial)
		return
	}
	n.names.kept.Put(n.serial, fileState{
		Inbox: *n.root().inbox, Location: *n.locationIn(n.parent, n.name, n.holds),
		Ino: n.ino, Size: n.size, Marker: n.marker, Expires: n.expires,
		Named: lingers || n.linked(), Displaced: n.displaced, Removed: n.removed, Dirty: i.dirty,
		Draft: bytes, Failure: handover.FailureOf(i.err), Appends: maps.Clone(n.appends),
		Progress: i.progress, Rested: i.rested, Sent: n.sent, Writer: n.writer,
	})
}

// lockAndKeep is keep for a node that may be nil, and for the other links to its file.
func (n *Node) lockAndKeep() {
	if n != nil && n.names.kept != nil {
		n.inode.mu.Lock()
		defer n.inode.mu.Unlock()
		for _, link := range n.inode.with(n) {
			link.keep()
		}
	}
}

// inherit puts back the files that the last process had open, or that still linger. Each counts as open until Settle.
func (s *Set) inherit(folders map[uint64]*Node, inodes map[uint64]*inode) {
	s.byIno = folders
	states := slices.Collect(maps.Values(s.names.kept.All()))
	slices.SortFunc(states, func(a, b fileState) int {
		return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.Location.Attr.Seconds, b.Location.Attr.Seconds),
			cmp.Compare(a.Location.Attr.Nanos, b.Location.Attr.Nanos))
	})
	for _, f := range states {
		at := f.Location
		n := s.restoredNode(at)
		n.ino, n.name, n.size, n.marker, n.expires, n.sent, n.writer = f.Ino, string(at.Name), f.Size, f.Marker, f.Expires, f.Sent, f.Writer
		n.displaced, n.removed, n.appends, n.version = f.Displaced, f.Removed, maps.Clone(f.Appends), 1
		if n.published() {
			n.expires = untilSettled
		}
		if f.Draft != nil {
			n.draft = s.config.Drafts.Resume(*f.Draft)
			n.stays = n.draft.Location != nil
		}
		// Links that differ are in the middle of a write, which will be served again.
		i := rejoin(inodes, n, func(other *Node) bool { return s.bySerial[other.serial] != nil || n.draft.Resembles(other.draft) })
		if n.addOpen(true); n.draft != nil {
			i.dirty, i.err, i.progress, i.rested = f.Dirty, f.failure(), f.Progress, f.Rested
		}
		if n.parent = folders[at.Parent]; n.parent == nil { // a folder can be removed once the file has left it
			n.parent, f.Named = s.Root(f.Inbox), f.Named && at.Parent == 0
		}
		if f.Named {
			if old := n.parent.children[n.name]; old != nil && !n.published() {
				old.displace() // a rename or a truncating open was replacing it
			}
			if n.link(n.parent, n.name); n.published() {
				s.names.lingering.files = append(s.names.lingering.files, n)
			}
		}
		s.inherited = append(s.inherited, n)
		put(&s.bySerial, n.serial, n)
	}
	for _, n := range s.inherited {
		put(&s.byIno, n.ino, n)
		// The last process may have got no further than the first of a file and its marker.
		if marker := n.parent.children[n.name+n.rules().Marker]; marker != nil && marker.serial == n.marker {
			marker.holds.Unpaired = false
		}
	}
}

// Serial names a file for Reopen.
func (n *Node) Serial() uint64 { return n.serial }

// Reopen goes on with an open of the last process. It must come before Settle.
func (s *Set) Reopen(serial uint64, flags int) (*Handle, error) {
	n, writes := s.bySerial[serial], flags&writeFlags != 0
	if n == nil {
		return nil, backend.Errorf(backend.ErrGone, "the file has left the inbox")
	}
	if writes {
		if err := s.config.Producer.AddWriter(); err != nil {
			n.failIfUnfinished(err)
			return nil, err
		}
	}
	s.names.mu.Lock()
	defer s.names.mu.Unlock()
	n.addOpen(writes)
	return newHandle(n, flags), nil
}

// failIfUnfinished keeps Settle from publishing the start of a file whose writer cannot go on.
func (n *Node) failIfUnfinished(err error) {
	n.inode.mu.Lock()
	defer n.inode.mu.Unlock()
	n.names.mu.Lock()
	held := n.held()
	n.names.mu.Unlock()
	if n.inode.dirty && !held {
		n.inode.fail(err)
	}
}

// Inherited finds a folder, or a file that the last process had open, by its Ino, or returns nil. It must come before Settle.
func (s *Set) Inherited(ino uint64) *Node { return s.byIno[ino] }

// Settle closes the inherited files that have not been reopened: their last close was under way.
func (s *Set) Settle() {
	for _, n := range s.inherited {
		s.names.mu.Lock()
		if n.expires.Equal(untilSettled) {
			n.expires = s.config.Now().Add(lingerFor)
		}
		s.names.mu.Unlock()
		_ = (&Handle{file: n, writes: true}).release(0) // a failure has been reported
	}
	s.inherited, s.bySerial, s.byIno = nil, nil, nil
}
