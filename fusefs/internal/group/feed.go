package group

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/budget"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

const (
	// A reader that comes back within quickRead is copying rather than working, and is handed more at a time.
	quickRead    = 10 * time.Millisecond
	maxBatchSize = 4096
	// largeBatch is more bytes than a feed's batch holds for anything but a large message.
	largeBatch = 2 << 20
	// splitRead is a size below which the kernel never cuts one read into several.
	splitRead = 4096
)

// Feed reads a subscription as one stream. It holds the messages that it has handed
// out until a read starts at or past their end, which acknowledges them, or until Close.
type Feed struct {
	progress    *progress
	permit      permit
	messages    *messageReader
	deadLetters *deadLetterWriter
	format      Format
	follow      bool
	kept        handover.Slot[feedState]
	limits      handover.Slot[[]backend.QueueInfo]

	mu        sync.Mutex
	closed    bool
	start     int64       // where the held messages begin in the stream
	text      []byte      // all of their text, unless memory has run short
	textAt    int64       // where that begins
	long      budget.Text // stands in for text while a long message is all that is held
	given     int64       // how far reads have reached
	lastRead  time.Time
	batchSize int64 // how many messages to take at a time
	seeksBack bool  // as a shell does after each line
	resumed   bool  // the next read may repeat one that the last process did not answer
	queues    []backend.QueueInfo
	nextQueue int
	queueID   uint64    // that of the held messages' queue, for a successor
	stalled   time.Time // when some queue could not be read, if so at the last try
	deletions uint64    // the back end's count when the held messages were last checked
	batch     backend.Batch
	account   budget.Account

	// These change under both mu and progress.mu.
	begun bool // it counts in feedSet.reading
	held  []heldMessage
}

type heldMessage struct {
	queue    *queue
	offset   layout.QueueOffset
	end      int64 // in the stream
	attempts int   // as its text has them
}

func (h heldMessage) ref() Ref { return Ref{h.queue.name, h.offset} }

// Feed starts a stream of what is pending. It ends with the messages that exist at its first read, unless it follows.
// The back end must be writable.
func (sub *Subscription) Feed(ctx context.Context, format Format, follow bool) *Feed {
	f := &Feed{
		progress: sub.progress, permit: sub.permit, messages: sub.messageReader, deadLetters: sub.deadLetters,
		format: format, follow: follow, batchSize: 1,
		kept: feedStates.Of(ctx), limits: feedLimits.Of(ctx),
	}
	if s, ok := f.kept.Get(); ok {
		f.resume(s)
		_ = sub.PrepareMove(ctx) // it takes the lease again, or else the next read does
	}
	return f
}

// ReadAt acknowledges the messages that end at or before off, and reads on from there. The end is (0, nil).
// A feed that follows waits instead, until ctx is done. off must lie within what is held and has been read.
func (f *Feed) ReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	return f.read(ctx, dst, off, true)
}

// TryReadAt is ReadAt that returns ErrEmpty in place of waiting.
func (f *Feed) TryReadAt(ctx context.Context, dst []byte, off int64) (int, error) {
	return f.read(ctx, dst, off, false)
}

func (f *Feed) read(ctx context.Context, dst []byte, off int64, mayWait bool) (int, error) {
	for {
		var n int
		var wait func() error
		err := withPermit(ctx, f.permit, func() (err error) {
			n, wait, err = f.try(ctx, dst, off, mayWait)
			return err
		})
		if wait == nil {
			return n, err
		}
		if err := wait(); err != nil {
			return 0, err
		}
	}
}

// try reads, or returns what to wait for without the locks.
func (f *Feed) try(ctx context.Context, dst []byte, off int64, mayWait bool) (n int, wait func() error, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.closed:
		return 0, nil, fs.ErrClosed
	case off < f.start:
		return 0, nil, backend.Errorf(backend.ErrInvalid, "the stream before byte %d has been acknowledged; to read it again, move the group's offset", f.start)
	case off > f.given:
		return 0, nil, backend.Errorf(backend.ErrInvalid, "the stream has been read up to byte %d, and cannot be skipped; to skip messages, move the group's offset", f.given)
	case len(dst) == 0:
		return 0, nil, nil
	}
	if len(dst) >= splitRead { // a short answer stops the rest of a split read, which would acknowledge this part
		dst = dst[:len(dst)-1]
	}
	f.seeksBack, f.resumed = f.seeksBack || off < f.given && !f.resumed, false
	defer f.keep()
	turn := budget.NewTurn(ctx)
	defer turn.End()
	defer f.updateAccount()
	f.batch.Admit = turn.Admit
	p := f.progress
	err = p.locked(func() error {
		if err := f.permit.use(); err != nil {
			return err
		}
		if !f.begun {
			f.begun = true
			p.feeds.reading++
		}
		f.acknowledgeTo(off)
		if err := f.withdrawDeleted(ctx, off); err != nil {
			return err
		}
		if err := f.restoreText(turn, off); err != nil || len(f.held) > 0 {
			return err
		}
		f.adjustBatchSize()
		err := f.fill(ctx, len(dst))
		if err == nil && len(f.held) == 0 && f.follow {
			if !mayWait {
				return ErrEmpty
			}
			wait = f.waiter(ctx, f.queues)
		}
		return err
	})
	if err != nil {
		return 0, nil, err
	}
	if f.long == nil {
		n = copy(dst, f.text[off-f.textAt:])
	} else if n, err = f.long.ReadAt(ctx, dst, off-f.start); err != nil {
		return 0, nil, err
	}
	f.given, f.lastRead = max(f.given, off+int64(n)), p.now()
	return n, wait, nil
}

// acknowledgeTo acknowledges what ends at or before a position.
func (f *Feed) acknowledgeTo(off int64) {
	n := 0
	for n < len(f.held) && f.held[n].end <= off {
		n++
	}
	if n > 0 {
		// Tags may leave a run for each message, and they are saved for a successor together.
		runs := map[*queue][]span{}
		eachRun(f.held[:n], func(q *queue, s span) { runs[q] = append(runs[q], s) })
		for q, spans := range runs {
			f.progress.acknowledge(q, spans...)
		}
		end := f.held[n-1].end
		if drop := min(end-f.textAt, int64(len(f.text))); drop > 0 {
			f.text, f.textAt = append(f.text[:0], f.text[drop:]...), f.textAt+drop
		}
		f.held, f.start = append(f.held[:0], f.held[n:]...), end
	}
}

// withdrawDeleted gives back the messages that the reader has not begun, from the first that has been deleted or moved past.
func (f *Feed) withdrawDeleted(ctx context.Context, off int64) error {
	if len(f.held) == 0 {
		return nil
	}
	p := f.progress
	if deletions := p.source.Deletions(); deletions != f.deletions && !p.networked {
		if _, _, err := p.queueOf(ctx, f.held[0].ref()); err != nil {
			return err
		}
		f.deletions = deletions
	}
	gone := func(h heldMessage) bool { return h.queue.dropped || h.queue.isAcked(h.offset) }
	if off == f.start && gone(f.held[0]) {
		f.releaseHeld()
	} else if last := slices.IndexFunc(f.held[1:], gone); last >= 0 {
		eachRun(f.held[last+1:], p.release)
		end := f.held[last].end
		f.held, f.given = f.held[:last+1], min(f.given, end)
		f.text = f.text[:min(max(end-f.textAt, 0), int64(len(f.text)))]
	}
	return nil
}

func (f *Feed) releaseHeld() {
	eachRun(f.held, f.progress.release)
	f.held, f.text, f.given = nil, nil, f.start
}

// eachRun calls do for each run of consecutive messages.
func eachRun(held []heldMessage, do func(*queue, span)) {
	for len(held) > 0 {
		n := 1
		for n < len(held) && held[n].queue == held[0].queue && held[n].offset == held[n-1].offset+1 {
			n++
		}
		do(held[0].queue, span{held[0].offset, held[n-1].offset + 1})
		held = held[n:]
	}
}

// adjustBatchSize keeps a reader that works on each message from hoarding those that others could do.
func (f *Feed) adjustBatchSize() {
	if f.progress.claims.policy.CountReads { // or the attempt could go to a message that has done no harm
		f.batchSize = 1
	} else if !f.seeksBack && f.given > 0 && f.progress.now().Sub(f.lastRead) < quickRead {
		f.batchSize = min(2*f.batchSize, maxBatchSize)
	} else if f.batchSize /= 4; f.seeksBack || f.batchSize == 0 {
		f.batchSize = 1
	}
}

// fill takes messages from the next queue that has any, up to about that many bytes.
// It goes past the queues of a broker that is down, and unless it follows, fails once the rest are done.
func (f *Feed) fill(ctx context.Context, size int) (err error) {
	if cap(f.text) > 4*max(size, 1<<20) {
		f.text = nil
	}
	// A record is seldom this many times as long as its text, and more would be read only to be dropped.
	const recordPerText = 32
	f.long, f.text, f.textAt, f.batch.Limit = nil, f.text[:0], f.start, min(recordPerText*size, 256<<10)
	var down error
	for wrapped := false; ; wrapped = true {
		for f.nextQueue < len(f.queues) {
			f.nextQueue++
			err := f.take(ctx, f.queues[f.nextQueue-1], size)
			if errors.Is(err, backend.ErrUnavailable) && !errors.Is(err, errNoLease) {
				down = err
			} else if err != nil || len(f.held) > 0 {
				return err
			}
		}
		if wrapped {
			if f.stalled = (time.Time{}); down != nil {
				f.stalled = time.Now()
			}
			if f.follow {
				return nil
			}
			return down
		}
		if f.nextQueue = 0; f.follow || f.queues == nil {
			if f.queues, err = f.progress.source.Queues(ctx, f.progress.id.topic); err == nil {
				f.queues, err = retries{f.progress}.after(ctx, f.queues)
			}
			if err != nil {
				return err
			}
			if !f.follow {
				f.limits.Put(f.queues)
			}
		}
	}
}

// UnreadableError names the pending message that a feed cannot get past.
type UnreadableError struct {
	Ref
	Cause error
}

func (e *UnreadableError) Error() string { return e.Cause.Error() }
func (e *UnreadableError) Unwrap() error { return e.Cause }

func unreadable(err error, m Ref) error {
	if _, damaged := errors.AsType[*backend.CorruptionError](err); damaged {
		return &UnreadableError{m, err}
	}
	return err
}

// Close makes the messages that were not read past pending again. That counts as no attempt, unless the policy counts reads.
func (f *Feed) Close() {
	if f.close() {
		f.deadLetters.writeAll(context.Background())
	}
}

func (f *Feed) close() (counted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.progress.mu.Lock()
	defer f.progress.mu.Unlock()
	if f.begun {
		f.progress.feeds.reading--
	}
	f.closed, f.begun = true, false
	if counted = len(f.held) > 0 && f.countRead(f.held[0]); counted {
		f.held = f.held[1:]
	}
	f.releaseHeld()
	f.account.Close()
	return counted
}

// countRead reports whether it has ended an attempt at a held message, as if that had been claimed and returned.
func (f *Feed) countRead(h heldMessage) bool {
	p, q := f.progress, h.queue
	if !p.claims.policy.CountReads || q.dropped || q.isAcked(h.offset) || f.permit.useQueue(q.name) != nil {
		return false
	}
	if err := q.countAttempt(h.offset); err != nil {
		p.report(err)
		return false
	}
	p.claims.expire() // so that the delays stay in order
	p.claims.endAttempt(p.claims.add(q, h.offset), deadletter.ReaderClosed, p.now())
	return true
}

// updateAccount reports the feed's memory to the budget at the end of a read.
func (f *Feed) updateAccount() {
	if f.batch.Memory() > largeBatch {
		f.batch = backend.Batch{} // the text has the same bytes
	}
	f.account.Update(f, cap(f.text)+f.batch.Memory())
}

// Shrink implements budget.Holder. It keeps the text that no read has reached.
func (f *Feed) Shrink(keep int) (held int, ok bool) {
	if !f.mu.TryLock() {
		return 0, false
	}
	defer f.mu.Unlock()
	f.batch = backend.Batch{}
	f.textAt, f.text = budget.Clip(f.textAt, f.text, f.given, keep)
	return len(f.text), true
}

// restoreText brings back the text at a position of the first held message, if Shrink has dropped it.
func (f *Feed) restoreText(ctx context.Context, off int64) error {
	switch {
	case len(f.held) == 0 || f.long != nil || off >= f.textAt && off < f.textAt+int64(len(f.text)):
		return nil
	case off == f.start: // the reader has begun none of them, so any will do
		f.releaseHeld()
		return nil
	}
	f.text = nil
	first := f.held[0].ref()
	text, err := f.messages.Read(ctx, first, f.format.after(f.held[0].attempts))
	if f.text, f.textAt = text, f.start; errors.Is(err, backend.ErrNotFound) {
		return backend.Errorf(backend.ErrGone, "message %d was erased while it was being read", first.Offset)
	}
	return unreadable(err, first)
}
