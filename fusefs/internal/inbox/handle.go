package inbox

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
)

var (
	errPublished  = backend.Errorf(backend.ErrNotFound, "the file has become a message, and has left the inbox")
	errStalePages = &NameError{syscall.ESTALE, "the file was changed through another open while this one had it mapped, and the mapping would undo that",
		"write a mapped file through one open only; the file is held, so remove it or write it again"}
)

// A Handle is one open of a file in an inbox. Its methods may run concurrently,
// and each runs to its end whatever becomes of its context.
type Handle struct {
	file   *Node
	writes bool
	// truncatesLate is for an open like Samba's, which never asks for O_TRUNC and truncates the file next instead.
	truncatesLate bool
	// remakes is for an open of a closed file that has released nothing. If it changes nothing either, it is a touch.
	remakes bool

	// opener is the thread that has made the open, or 0 if that is unknown.
	opener uint32

	// changers has the process of each other thread that has changed the file through this open. It is guarded by the inode's mu.
	changers map[uint32]uint32

	// Guarded by the inode's mu. Each open has its own pages in the kernel, which miss the changes that others make.
	hasRead bool
	current uint64 // the inode's changes at the first read, and those made through this open since
}

// writeFlags are those of which an open that only reads has none.
const writeFlags = os.O_WRONLY | os.O_RDWR | os.O_TRUNC

func newHandle(n *Node, flags int) *Handle {
	const likeSamba = os.O_RDWR | syscall.O_NONBLOCK
	return &Handle{file: n, writes: flags&writeFlags != 0, truncatesLate: flags&likeSamba == likeSamba}
}

// File returns the file that is open, which need not be the one that Open was called on.
func (h *Handle) File() *Node { return h.file }

// Message says where to read the file's bytes if it has been published. ReadAt does not have those.
func (h *Handle) Message() *producer.Sent {
	n := h.file
	n.inode.mu.Lock() // which its send holds
	defer n.inode.mu.Unlock()
	sent, _ := h.shown()
	if p := &n.inode.progress; sent != nil && h.writes && p.Follows && !p.Seen {
		p.Seen = true
		n.keep()
	}
	return sent
}

// shown returns the message that stands for the file's bytes, or nil, and its size.
func (h *Handle) shown() (*producer.Sent, int64) {
	h.file.names.mu.Lock()
	defer h.file.names.mu.Unlock()
	return h.file.sent, h.file.size
}

// ReadAt reads as from a file, but its end is (0, nil).
func (h *Handle) ReadAt(_ context.Context, p []byte, off int64) (int, error) {
	n := h.file
	n.inode.mu.Lock()
	defer n.inode.mu.Unlock()
	if n.draft == nil {
		if n.Stat(0).Size == 0 {
			return 0, nil
		}
		return 0, errPublished
	}
	if !h.hasRead {
		h.hasRead, h.current = true, n.inode.changes
	}
	count, err := n.draft.ReadAt(p, off)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return count, err
}

// change needs the inode's mu.
func (h *Handle) change(e edit) error {
	h.current++
	return h.file.inode.change(h.file, e)
}

// Write appends.
func (h *Handle) Write(ctx context.Context, p []byte) error {
	n, i, call := h.file, h.file.inode, handover.CallOf(ctx)
	i.mu.Lock()
	defer i.mu.Unlock()
	if n.draft == nil {
		return h.change(edit{})
	}
	// The last process may have appended to some of the links only.
	done := func(n *Node) bool { return call.Request != 0 && n.appends[call.Handle] == call.Request }
	end := n.draft.Size()
	if done(n) {
		end -= int64(len(p))
	}
	e := i.writing(p, end)
	write := e.apply
	e.apply = func(n *Node) error {
		if done(n) {
			return nil
		}
		if call.Request != 0 {
			put(&n.appends, call.Handle, call.Request)
		}
		return write(n)
	}
	return h.change(e)
}

// WriteAt writes at an offset. After a refused write, a new file is removed and makes no message.
func (h *Handle) WriteAt(p []byte, off int64) error {
	i := h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := h.applySize(); err != nil {
		return err
	}
	return h.change(i.writing(p, off))
}

// applySize carries out a Truncate that has been put off, now that a write shows it to be that of a new file.
func (h *Handle) applySize() error {
	i := h.file.inode
	if !i.progress.Sized {
		return nil
	}
	_, size := h.shown()
	return h.change(i.truncating(size))
}

// WritePages is WriteAt for what the kernel writes back from a shared mapping.
func (h *Handle) WritePages(p []byte, off int64) error {
	n, i := h.file, h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	if err := h.applySize(); err != nil {
		return err
	}
	switch _, size := h.shown(); {
	case i.progress.Follows && n.draft != nil && n.draft.Size() == 0 && int64(len(p)) < size: // the other pages are in the message
		i.fail(errContinues)
	case h.hasRead && h.current != i.changes && i.err == nil:
		i.rested, i.progress.Changed = true, true
		i.fail(errStalePages)
	}
	cutOff := i.progress.CutOff && i.progress.Changed || h.mapperDied()
	e := i.writing(p, off)
	note := e.note
	e.note = func(pr *progress, size int64) {
		note(pr, size)
		pr.Mapped, pr.CutOff = true, cutOff
	}
	return h.change(e)
}

// mapperDied is for a mapping that has outlasted the close, and is written back when its process ends.
// If the closer and the opener have both gone, a child has the mapping, and nobody can tell how that ends.
func (h *Handle) mapperDied() bool {
	c, closer := h.file.config, h.file.inode.progress.Closer
	return closer != 0 && (c.Died(closer) || c.ProcessOf(closer) == 0 && c.ProcessOf(h.opener) == 0)
}

// Truncate cuts the file or pads it with zeros. A refusal is like that of a write.
func (h *Handle) Truncate(size int64) error {
	i := h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	if sent, shown := h.shown(); size > 0 && sent != nil && size == shown { // an uploader may do this last, or a new file first
		if h.file.draft != nil {
			i.progress.Sized = true
			h.file.keep()
		}
		return nil
	}
	if size == 0 && h.truncatesLate && !h.hasRead && !i.progress.Changed && i.err == nil {
		if err := i.each(publishBytes); err != nil {
			return err
		}
	}
	return h.change(i.truncating(size))
}

// publishBytes publishes what a resting file has, as replacing it would, and leaves it open and empty. It needs inode.mu.
func publishBytes(n *Node) error {
	n.names.mu.Lock()
	if n.state() != Resting || n.draft.Size() == 0 {
		n.names.mu.Unlock()
		return nil
	}
	old := n.newNode(false, n.attr)
	old.inode.join(old)
	old.parent, old.name, old.displaced, old.size, old.version = n.parent, n.name, true, n.size, 1
	old.draft, n.draft, n.to, n.size = n.draft, n.config.Drafts.New(), nil, 0
	n.names.mu.Unlock()
	n.keep() // a successor now finds a row that has lost its name
	return update(true, old)
}

// ChangedBy comes before a write or a truncation, while the thread that makes it waits.
func (h *Handle) ChangedBy(thread uint32) {
	if thread == h.opener {
		return
	}
	i := h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	if _, known := h.changers[thread]; !known {
		process := h.file.config.ProcessOf(thread)
		put(&h.changers, thread, process)
		h.changers[process] = process // as its first thread has that number
	}
}

// ClosedBy comes before a Flush, while the thread that closes the file waits.
func (h *Handle) ClosedBy(thread uint32) {
	c, i := h.file.config, h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	p := &i.progress
	if !h.writes || !p.Sized && (!p.atRisk() || !p.Changed) {
		return
	}
	process, opener := c.ProcessOf(thread), c.ProcessOf(h.opener)
	// A child that has only inherited the descriptor says nothing about the file, unless it may have written to a mapping.
	inherited := opener != 0 && process != opener && h.changers[process] == 0
	if !inherited {
		p.Closer = process // its thread may be gone by the end of a mapping
	}
	if p.Changed && (!inherited || p.Mappable && h.hasRead) {
		p.CutOff = p.CutOff || c.Died(thread)
	}
}

// Flush is for each close. It saves the file as it stands and, unless Async
// is set, waits for the disk. It repeats the error of a refused write.
func (h *Handle) Flush(context.Context) error {
	if !h.writes {
		return nil
	}
	return h.flush(true, !h.file.config.Async)
}

// Sync is for fsync, and always waits for the disk.
func (h *Handle) Sync(context.Context) error { return h.flush(false, true) }

func (h *Handle) flush(closes, wait bool) error {
	n, i := h.file, h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case i.err != nil:
		return i.err
	case n.draft == nil:
		return n.config.Producer.Sync()
	}
	i.dirty, i.progress.Closed = false, i.progress.Closed || closes
	err := i.each(func(n *Node) error { return n.save(wait) })
	if err == nil && closes && i.progress.Follows && i.progress.Gaps {
		return errContinues
	}
	return err
}

// Release ends an open, and must be called once. After the last one, a file that does not stay is published.
// A failure also goes to Config.Report.
func (h *Handle) Release(ctx context.Context) error {
	if h.writes {
		h.file.config.Producer.RemoveWriter()
	}
	return h.release(handover.CallOf(ctx).Handle)
}

func (h *Handle) release(open uint64) error {
	n, i := h.file, h.file.inode
	var changed []*Node
	var unfinished bool
	i.mu.Lock()
	n.names.mu.Lock()
	links := i.with(n)
	if h.writes {
		if i.writers--; i.writers == 0 {
			if h.remakes && !i.progress.Changed {
				changed = n.awaitNextFile()
			}
			unfinished = i.endWriting() && n.linked() && !n.held()
		}
	}
	n.opens--
	i.opens--
	for _, link := range links {
		if open != 0 {
			delete(link.appends, open)
		}
		if i.opens == 0 || i.writers == 0 && link.displaced {
			changed = append(changed, link.releasePair()...)
		}
	}
	n.names.mu.Unlock()
	i.mu.Unlock()
	err := update(false, changed...)
	if err != nil {
		n.config.Report(n.Path(), err)
	}
	if unfinished {
		n.config.Notice(n.Path(), "the file is held, as its writer has died, been refused or written only zeros, and parts of it may be missing",
			"write it again, remove it, or rename it to publish it as it is")
	}
	return err
}

// Abandon comes before the Release of an open whose owner has not closed it. If the file has been
// written since its last close, it sets the bytes aside and returns a sentence that says so.
func (h *Handle) Abandon() (note string) {
	n, i := h.file, h.file.inode
	i.mu.Lock()
	defer i.mu.Unlock()
	i.progress.CutOff = i.progress.CutOff || h.writes && i.progress.unfinished(true)
	if !h.writes || !i.dirty || n.draft == nil {
		return ""
	}
	if i.err == nil { // the writer of a refused file has been told
		note = n.draft.Abandon("file", n.Path())
	}
	i.err = backend.ErrClosed
	_ = i.each(func(n *Node) error {
		n.draft.CloseFile()
		n.draft = nil
		return nil
	})
	return note
}
