package ingest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"mqfs/engine"
)

var errReleased = fmt.Errorf("the writer has been released: %w", fs.ErrClosed)

// Writer makes a message of each line written to it. Its methods may run
// concurrently, and each runs to its end whatever becomes of its context.
type Writer struct {
	service *Service
	to      destination
	// unfinished mirrors tail, so that asking never waits for the disk.
	unfinished atomic.Bool

	mu       sync.Mutex
	tail     *draft // the unfinished line, which may be empty
	unsynced bool   // lines were stored since this writer last waited for the disk
	err      error  // why all further writes are refused
}

// OpenLines returns a writer of lines, unless a write to the target would be refused now.
func (s *Service) OpenLines(ctx context.Context, t Target) (*Writer, error) {
	if err := s.checkOpen(); err != nil {
		return nil, err
	}
	if err := s.admit(); err != nil {
		return nil, err
	}
	to, err := s.resolve(ctx, t)
	if err != nil {
		s.writers.Add(-1)
		return nil, err
	}
	return &Writer{service: s, to: to, tail: s.spool.newDraft()}, nil
}

// Write stores the lines that p completes, and keeps the rest for later.
// After an error the lines before the refused one are stored, and no later one ever is.
func (w *Writer) Write(_ context.Context, p []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	if err := w.service.checkOpen(); err != nil {
		return err
	}
	if err := w.write(p); err != nil {
		w.refuse(err)
		return err
	}
	w.unfinished.Store(w.tail.size > 0)
	return nil
}

func (w *Writer) write(p []byte) error {
	end := bytes.LastIndexByte(p, '\n') + 1
	var err error
	if end > 0 {
		err = w.store(p[:end])
	} else {
		// A shell cannot hear an error at close, so it has to come now.
		err = w.service.probe(&w.to)
	}
	if err != nil {
		return err
	}
	rest := p[end:]
	if w.tail.size+int64(len(rest)) > w.to.maxBody {
		return w.to.lineTooLong()
	}
	_, err = w.tail.WriteAt(rest, w.tail.size)
	return err
}

// store appends text, which ends in a newline and may start with the end of the unfinished line.
func (w *Writer) store(text []byte) error {
	s := w.service
	b := s.newBatch()
	defer b.release()
	if w.tail.size > 0 {
		ending, rest, _ := bytes.Cut(text, []byte{'\n'})
		if w.tail.size+int64(len(ending)) > w.to.maxBody {
			return w.to.lineTooLong()
		}
		if err := b.addDraft(&w.to, w.tail, ending); err != nil {
			return err
		}
		text = rest
	}
	for len(text) > 0 || len(b.messages) > 0 {
		var refusal error
		text, refusal = b.addLines(&w.to, text)
		n, err := b.send(&w.to)
		if n > 0 {
			w.unsynced = true
			w.endTail()
		}
		if err != nil {
			return err
		}
		if refusal != nil {
			return refusal
		}
	}
	return nil
}

// endTail starts a new line once the unfinished one has been stored.
func (w *Writer) endTail() {
	if w.tail.id == "" && w.tail.file == "" {
		w.tail.empty()
		return
	}
	w.service.retire(w.tail)
	w.tail = w.service.spool.newDraft()
}

// refuse drops the unfinished line, so that the stored lines stay a prefix of what was sent.
func (w *Writer) refuse(err error) {
	w.err = err
	if err := w.service.drop(w.tail); err != nil {
		w.service.options.Report(w.to.path, fmt.Errorf("a restart may yet publish the start of the refused line: %w", err))
	}
	w.tail = w.service.spool.newDraft()
	w.unfinished.Store(false)
}

// Flush is for each close. It saves the unfinished line and, unless the service
// is asynchronous, waits until all that was written is on disk. It repeats the error of a refused write.
func (w *Writer) Flush(context.Context) error { return w.flush(!w.service.options.Async) }

// Sync is Flush that always waits for the disk.
func (w *Writer) Sync(context.Context) error { return w.flush(true) }

func (w *Writer) flush(wait bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.persist(wait)
	if w.err != nil {
		return w.err
	}
	if isGone(err) {
		w.refuse(err)
	}
	return err
}

func (w *Writer) persist(wait bool) error {
	s := w.service
	// The lines go first: an unfinished line must not outlive those before it.
	if w.unsynced && wait {
		if err := s.backend.Sync(s.ctx); err != nil {
			return err
		}
		w.unsynced = false
	}
	if w.unsynced {
		s.backlog.add(chores{sync: true})
	}
	if w.tail.size == 0 {
		w.tail.freeMemory() // a writer may now stay idle for long
		return nil
	}
	if err := s.checkOpen(); err != nil {
		return err
	}
	return s.save(w.tail, &w.to, w.unsynced, wait)
}

// Unfinished reports whether Release would publish something.
func (w *Writer) Unfinished() bool { return w.unfinished.Load() }

// Release is for the last close: it publishes the unfinished line. If that fails,
// the error also goes to Options.Report, and Settle tries again unless the topic is gone.
func (w *Writer) Release(context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if errors.Is(w.err, errReleased) {
		return nil
	}
	s, d := w.service, w.tail
	defer func() {
		w.err, w.tail = errReleased, s.spool.newDraft()
		w.unfinished.Store(false)
		s.writers.Add(-1)
	}()
	switch {
	case d.size == 0:
		d.discard()
		return nil
	case s.closed.Load():
		d.closeFile()
		return engine.ErrClosed
	}
	err := s.publish(d, &w.to)
	switch {
	case err == nil:
		s.retire(d)
		return nil
	case isGone(err):
		err = droppedError(d, err)
		s.retire(d)
	default:
		err = errors.Join(postponedError(err), w.persist(!s.options.Async))
		d.closeFile()
		s.backlog.add(chores{stuck: []stuck{{draft: d, to: w.to, reported: true}}})
	}
	s.options.Report(w.to.path, err)
	return err
}
