package fusefs

import (
	"sync"
	"time"

	"mqfs/fusefs/internal/isolated"
	"mqfs/fusefs/internal/loop"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
)

// beyondEnd is an offset past the end of any file.
const beyondEnd = 1 << 60

// kernelCache changes what the kernel remembers of names and sizes.
type kernelCache struct {
	loop.Notifier
	nodes   *session.Nodes
	pruning sync.WaitGroup
}

// inflate raises the kernel's size for a node, by caching a byte at beyondEnd.
//
// Even with direct I/O, sendfile and splice go through the page cache and stop at the size that the kernel holds for
// the inode. Python's shutil and BusyBox's cat would so copy nothing from a file of unknown size, and report success.
// While such a file is open, the kernel's size is therefore kept too large, until a short read corrects it.
// Programs are not told that size: stat reports our answer, and a seek from the end replaces it first.
func (k *kernelCache) inflate(n *session.Node) {
	n.Inflated.Store(k.Store(n.ID, beyondEnd, []byte{0}) == nil)
}

// keepInflated stops the answer to an fstat from undoing inflate, as the file may grow. The
// kernel passes on, but does not keep, attributes that were invalidated in flight.
func (k *kernelCache) keepInflated(n *session.Node) {
	if n.Inflated.Load() {
		_ = k.ExpireAttrs(n.ID) // fails only if the inode has gone
	}
}

// expireAttrs has the kernel ask again about a name in a directory of the root.
func (k *kernelCache) expireAttrs(dirName, name string) {
	if dir := k.nodes.Find(session.Entry{Parent: session.RootID, Name: dirName}); dir != nil {
		if n := k.nodes.Find(session.Entry{Parent: dir.ID, Name: name}); n != nil {
			_ = k.ExpireAttrs(n.ID) // fails only if the inode has gone
		}
	}
}

// forgetName has the kernel drop a name in a directory of the root. That needs a directory lock which a rename
// may hold while it waits for this very request, so the wait ends when the cached name would have anyway.
func (k *kernelCache) forgetName(dirName, name string) {
	dir := k.nodes.Find(session.Entry{Parent: session.RootID, Name: dirName})
	if dir == nil {
		return
	}
	select {
	case <-k.forgetNames(session.Entry{Parent: dir.ID, Name: name}):
	case <-time.After(tree.CacheBrief):
	}
}

// forgetNames returns a channel that is closed when the kernel has dropped the names.
func (k *kernelCache) forgetNames(entries ...session.Entry) <-chan struct{} {
	done := make(chan struct{})
	forget := func() {
		defer close(done)
		for _, e := range entries {
			_ = k.ForgetName(e.Parent, e.Name) // fails if the kernel has let go already
		}
	}
	if _, err := isolated.Go(forget, int(k.Notifier)); err != nil { // before Linux 5.9
		go forget()
	}
	return done
}

// prune keeps the node table small until the mount has ended. The kernel holds on to every name
// that it has looked up until it runs short of memory, and there is no end to keys and offsets.
func (k *kernelCache) prune(ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-k.nodes.Crowded:
			select {
			case <-k.forgetNames(k.nodes.Unused()...):
			case <-ended:
			}
		}
	}
}
