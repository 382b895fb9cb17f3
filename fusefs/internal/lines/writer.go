// Package lines makes a message of each line that is written to a file, as plain text or as JSON Lines.
//
// Whole lines are sent before the write returns. What follows the last newline is the tail. It is kept
// as a draft, which each close saves and the last close publishes.
package lines

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
)

var errReleased = fmt.Errorf("the writer has been released: %w", fs.ErrClosed)

// Config is what writers need. It must not change once one is open.
type Config struct {
	Producer *producer.Producer
	Drafts   *draft.Store
	Timer    Timer
	// Async means that a close does not wait for the disk.
	Async bool
	// Report is told of failures that no caller can receive.
	Report func(path string, err error)
	// Notice is told of what a write asked for and did not get, though it succeeded.
	Notice func(path, cause, remedy string)
}

// A Timer holds messages back.
type Timer interface {
	// Delay returns the destination of a message that is to reach another after a delay. An age counts from now.
	Delay(ctx context.Context, to producer.Destination, d backend.Delay) (producer.Destination, error)
}

// Writer is one open of a file that takes lines. Its methods may run
// concurrently, and each runs to its end whatever becomes of its context.
type Writer struct {
	config   *Config
	producer *producer.Producer
	drafts   *draft.Store
	// unfinished says whether a line has begun. It is atomic, so that asking never waits for the disk.
	unfinished atomic.Bool

	mu       sync.Mutex
	format   format
	to       producer.Destination
	delay    *backend.Delay        // of every line, or nil
	final    *producer.Destination // if plain lines are delayed, where they are bound for; to is then where they wait
	tail     *draft.Draft          // the unfinished line, which may be empty
	unsynced bool                  // lines were stored since this writer last waited for the disk
	err      error                 // why all further writes are refused

	// These are for a successor.
	kept      handover.Slot[state]
	receipt   *producer.Receipt
	lastWrite uint64
	spent     []*draft.Draft // tails that have become messages since the state was last kept
}

// format is how a Writer's lines become messages. Its methods run under the Writer's mu.
type format interface {
	// write sends whole, which is empty or ends in a newline, and adds rest to the tail. The first line may
	// continue the tail. If there is no line to send, it probes the queue, as a shell ignores an error at close.
	write(w *Writer, whole, rest []byte) error
	// seal makes the tail the body of a message and returns where that goes, or nil if
	// the line is no message as it stands. last means that nothing can be added to it.
	seal(w *Writer, last bool) (*producer.Destination, error)
}

// Open returns a writer of plain lines, unless a write to the target would be refused now.
func (c *Config) Open(ctx context.Context, t producer.Target) (*Writer, error) {
	return c.open(ctx, t, plainFormat{})
}

func (c *Config) open(ctx context.Context, t producer.Target, f format) (*Writer, error) {
	if err := c.Drafts.CheckOpen(); err != nil {
		return nil, err
	}
	if err := c.Producer.AddWriter(); err != nil {
		return nil, err
	}
	w := &Writer{config: c, producer: c.Producer, drafts: c.Drafts, format: f, delay: t.Delay, kept: states.Of(ctx), receipt: producer.NewReceipt(ctx)}
	if s, ok := w.kept.Get(); ok {
		w.resume(s)
		return w, nil
	}
	if err := w.resolve(ctx, t); err != nil {
		c.Producer.RemoveWriter()
		return nil, err
	}
	w.tail = c.Drafts.New()
	w.keep()
	return w, nil
}

func (w *Writer) resolve(ctx context.Context, t producer.Target) (err error) {
	_, plain := w.format.(plainFormat)
	if w.to, err = w.producer.Resolve(ctx, t); err == nil && plain && t.Key == "" {
		err = w.producer.CheckUnkeyed(&w.to)
	}
	if err != nil || w.delay == nil {
		return err
	}
	waits, err := w.config.Timer.Delay(ctx, w.to, *w.delay)
	if plain {
		w.to, w.final = waits, new(w.to)
	}
	return err
}

// renewDelay has the age of delayed plain lines count from this write.
func (w *Writer) renewDelay(ctx context.Context) error {
	if w.final == nil {
		return nil
	}
	waits, err := w.config.Timer.Delay(ctx, *w.final, *w.delay)
	if err == nil {
		w.to = waits
	}
	return err
}

// Write stores the lines that p completes, and keeps the rest for later.
// After an error the lines before the refused one are stored, and no later one ever is.
func (w *Writer) Write(ctx context.Context, p []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	request := handover.CallOf(ctx).Request
	if w.err != nil || request != 0 && request == w.lastWrite {
		return w.err
	}
	if err := w.drafts.CheckOpen(); err != nil {
		return err
	}
	if w.tail.HasRow() {
		defer w.drafts.Publishing()()
	}
	end := bytes.LastIndexByte(p, '\n') + 1
	queue, hadTail := w.to.Queue, w.Unfinished()
	err := w.receipt.Begin(request)
	if err == nil {
		err = w.renewDelay(ctx)
	}
	if err == nil {
		w.to.SetReceipt(w.receipt)
		err = w.format.write(w, p[:end], p[end:])
		w.to.SetReceipt(nil)
	}
	if err != nil {
		w.refuse(err)
		return err
	}
	if len(p) > 0 {
		w.unfinished.Store(end < len(p))
	}
	w.lastWrite = request
	// After whole plain lines, the receipt has all that a successor needs.
	if _, plain := w.format.(plainFormat); !plain || hadTail || w.Unfinished() || w.final != nil || w.to.Queue != queue {
		w.keep()
	}
	return nil
}

// end refuses all further writes with err. The caller has dealt with the tail.
func (w *Writer) end(err error) {
	w.err, w.tail = err, w.drafts.New()
	w.format = plainFormat{} // which drops what another format knew of the line
	w.unfinished.Store(false)
}

// refuse drops the unfinished line, so that the stored lines stay a prefix of what was sent.
func (w *Writer) refuse(err error) {
	if err := w.drafts.Discard(w.tail); err != nil {
		w.config.Report(w.to.Path, fmt.Errorf("a restart may yet publish the start of the refused line: %w", err))
	}
	w.end(err)
	w.keep()
}

// Flush is for each close. It saves the unfinished line and, unless Async
// is set, waits until all that was written is on disk. It repeats the error of a refused write.
func (w *Writer) Flush(context.Context) error { return w.flush(!w.config.Async) }

// Sync is Flush that always waits for the disk.
func (w *Writer) Sync(context.Context) error { return w.flush(true) }

func (w *Writer) flush(wait bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	to, err := w.format.seal(w, false)
	if err != nil {
		w.refuse(err)
	} else if len(w.spent) > 0 { // sealing has replaced the tail
		w.keep()
	}
	err = w.save(to, wait)
	if w.err != nil {
		return w.err
	}
	if producer.IsGone(err) {
		w.refuse(err)
	}
	return err
}

// save saves the tail if it has a destination. The lines go first: an unfinished line must not outlive those before it.
func (w *Writer) save(to *producer.Destination, wait bool) error {
	if wait {
		if err := w.syncLines(); err != nil {
			return err
		}
	} else if w.unsynced {
		w.drafts.SyncLater()
	}
	if to == nil {
		if w.tail.Size() == 0 {
			w.tail.Free() // a writer may now stay idle for long
		}
		return nil
	}
	if err := w.drafts.CheckOpen(); err != nil {
		return err
	}
	return w.drafts.Save(w.tail, to, w.unsynced, wait)
}

// syncLines waits until the lines that have been stored are on disk.
func (w *Writer) syncLines() (err error) {
	if w.unsynced {
		err = w.producer.Sync()
		w.unsynced = err != nil
	}
	return err
}

// Unfinished reports whether Release would publish something.
func (w *Writer) Unfinished() bool { return w.unfinished.Load() }

// Release is for the last close: it publishes the unfinished line. If that fails,
// the error also goes to Config.Report, and the draft is postponed unless the topic is gone.
func (w *Writer) Release(context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if errors.Is(w.err, errReleased) {
		return nil
	}
	defer w.producer.RemoveWriter()
	defer w.end(errReleased)
	defer w.retireSpent()
	to, err := w.format.seal(w, true)
	switch {
	case err != nil:
		w.refuse(err)
	case to == nil:
		w.tail.Free()
	case w.drafts.CheckOpen() != nil:
		w.tail.CloseFile()
		return backend.ErrClosed
	default:
		var done bool
		if done, err = w.drafts.Publish(w.tail, to); !done {
			err = errors.Join(draft.PostponedError(err), w.save(to, !w.config.Async))
			w.drafts.Postpone(w.tail, to, true)
		}
	}
	if err != nil {
		w.config.Report(w.to.Path, err)
	}
	return err
}

// Abandon comes before the Release of an open whose owner has not closed it.
// If it sets an unfinished line aside, it returns a sentence that says so.
func (w *Writer) Abandon() (note string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tail.Saved() || !w.Unfinished() {
		return ""
	}
	defer w.end(backend.ErrClosed)
	return w.tail.Abandon("line", w.to.Path)
}
