package tree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/view"
	"mqfs/layout"
)

const (
	maxOffsetLine = 1024
	byteOrderMark = "\ufeff"
	remedyOffset  = "write start, end, a time such as 2026-12-25T10:00, @1798192800 or 15m, or lines of a queue and an offset such as 0 42"
)

func offsetText(ctx context.Context, sub *group.Subscription, _ *Node) ([]byte, error) {
	offsets, err := sub.Offsets(ctx)
	var lines []byte
	for _, o := range offsets {
		lines = fmt.Appendln(lines, o.Queue.Name(), o.Offset)
	}
	return lines, err
}

type moveKind uint8

const (
	moveNowhere moveKind = iota // a blank line
	moveToStart
	moveToEnd
	moveToTime
	moveQueue
)

// A move is one line written to offset.
type move struct {
	kind moveKind
	time time.Time
	to   group.Ref
}

func moveWords(line string) []string {
	return strings.Fields(strings.TrimPrefix(line, byteOrderMark))
}

func parseMove(topic, line string, now time.Time) (move, error) {
	words := moveWords(line)
	text := strings.Join(words, " ")
	switch {
	case text == "":
		return move{}, nil
	case strings.EqualFold(text, "start"):
		return move{kind: moveToStart}, nil
	case strings.EqualFold(text, "end"):
		return move{kind: moveToEnd}, nil
	}
	if at, err := view.ParseTime(text, now); err == nil {
		return move{kind: moveToTime, time: at}, nil
	}
	if len(words) == 2 {
		q, ok := parseQueueName(topic, words[0])
		if offset, err := strconv.ParseUint(words[1], 10, 63); ok && err == nil {
			return move{kind: moveQueue, to: group.Ref{Queue: q, Offset: layout.QueueOffset(offset)}}, nil
		}
	}
	return move{}, fmt.Errorf("%.80q is not a position", strings.TrimSpace(line))
}

// startOfNumber matches how an offset's line or a time can begin.
var startOfNumber = regexp.MustCompile(`^[0-9]+$|^@([0-9]+[.,]?)?$|^[0-9]{4}-[-0-9 t#:.,+]*(ut?|gm?)?$`)

// mayBecomeMove reports whether more text could complete a line.
func mayBecomeMove(line string) bool {
	lower := strings.ToLower(strings.Join(moveWords(line), " "))
	return strings.HasPrefix(byteOrderMark, line) || startOfNumber.MatchString(lower) ||
		strings.HasPrefix("start", lower) || strings.HasPrefix("end", lower)
}

// offsetWriter checks each line at its write, where a shell hears errors, and moves
// the group at close. So a bad line anywhere leaves the group where it was.
type offsetWriter struct {
	backend backend.Reader
	sub     *group.Subscription
	topic   string
	opener  Caller

	mu      sync.Mutex
	lines   int
	tail    []byte // a line without its end
	applied bool   // the tail, as it stands, has moved the group
	to      map[backend.Queue]layout.QueueOffset
	err     error
	// These are for a successor.
	kept      handover.Slot[offsetState]
	lastWrite uint64
}

// offsetState is an offsetWriter between two calls.
type offsetState struct {
	Lines     int
	Tail      []byte
	Applied   bool
	To        map[backend.Queue]layout.QueueOffset
	Refusal   *refusal.Error
	LastWrite uint64
}

var offsetStates = handover.DefineSlot[offsetState]("offsets")

func (w *offsetWriter) keep() {
	s := offsetState{Lines: w.lines, Tail: bytes.Clone(w.tail), Applied: w.applied, To: maps.Clone(w.to), LastWrite: w.lastWrite}
	if w.err != nil {
		s.Refusal = new(refusal.Explain(w.err))
	}
	w.kept.Put(s)
}

func (a groups) writeOffset(ctx context.Context, who Caller, sub *group.Subscription, n *Node) (Writer, error) {
	if err := mayPlaceGroup(a.backend, who, n.Queue.Topic); err != nil {
		return nil, err
	}
	w := &offsetWriter{
		backend: a.backend, sub: sub, topic: n.Queue.Topic, opener: who,
		to: map[backend.Queue]layout.QueueOffset{}, kept: offsetStates.Of(ctx),
	}
	if s, ok := w.kept.Get(); ok {
		w.lines, w.tail, w.applied, w.lastWrite = s.Lines, bytes.Clone(s.Tail), s.Applied, s.LastWrite
		if maps.Copy(w.to, s.To); s.Refusal != nil {
			w.err = s.Refusal
		}
	}
	return w, sub.PrepareMove(ctx)
}

func (w *offsetWriter) WriteAt(ctx context.Context, p []byte, _ int64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if request := handover.CallOf(ctx).Request; w.err == nil && (request == 0 || request != w.lastWrite) {
		w.err, w.lastWrite = w.write(ctx, p), request
		w.keep()
	}
	return w.err
}

func (w *offsetWriter) write(ctx context.Context, p []byte) error {
	for piece := range bytes.Lines(p) {
		if len(w.tail)+len(piece) > maxOffsetLine {
			return w.bad(fmt.Errorf("it is longer than %d bytes", maxOffsetLine))
		}
		w.tail, w.applied = append(w.tail, piece...), w.applied && len(bytes.TrimSpace(piece)) == 0
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		if err := w.takeTail(ctx, w.to); err != nil {
			return err
		}
		w.lines, w.tail, w.applied = w.lines+1, w.tail[:0], false
	}
	if mayBecomeMove(string(w.tail)) || w.mayBecomeQueue(ctx) {
		return nil
	}
	return w.takeTail(ctx, map[backend.Queue]layout.QueueOffset{})
}

// mayBecomeQueue reports whether the current line is the start of a queue's name that begins with its broker's.
func (w *offsetWriter) mayBecomeQueue(ctx context.Context) bool {
	words := moveWords(string(w.tail))
	if !w.backend.Capabilities().BrokerQueues || len(words) != 1 {
		return false
	}
	queues, _ := w.backend.Queues(ctx, w.topic) // without them, the line is judged as it stands
	return slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return strings.HasPrefix(q.Name(), words[0]) })
}

func (w *offsetWriter) bad(cause error) error {
	return refusal.New(syscall.EINVAL, fmt.Sprintf("line %d: %v", w.lines+1, cause), remedyOffset)
}

// takeTail adds the offsets that the current line asks for.
func (w *offsetWriter) takeTail(ctx context.Context, to map[backend.Queue]layout.QueueOffset) error {
	m, err := parseMove(w.topic, string(w.tail), time.Now())
	switch {
	case err != nil:
		return w.bad(err)
	case m.kind == moveNowhere || w.applied:
		return nil
	case m.kind == moveQueue:
		info, err := w.backend.Queue(ctx, m.to.Queue)
		switch {
		case errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrDenied):
			return err
		case err != nil:
			return w.bad(err)
		case m.to.Offset > info.Next:
			return w.bad(fmt.Errorf("queue %s ends at offset %d, before %d", info.Name(), info.Next, m.to.Offset))
		}
		to[info.Queue] = m.to.Offset
		return w.sub.PrepareMove(ctx, info.Queue)
	}
	queues, err := w.backend.Queues(ctx, w.topic)
	for i := 0; i < len(queues) && err == nil; i++ {
		switch q := queues[i]; m.kind {
		case moveToStart:
			to[q.Queue] = q.First
		case moveToEnd:
			to[q.Queue] = q.Next
		default:
			to[q.Queue], err = w.backend.OffsetAt(ctx, q.Queue, m.time)
		}
		if err == nil {
			err = w.sub.PrepareMove(ctx, queues[i].Queue)
		}
	}
	return err
}

// Flush moves the group. More may follow, as any close of a copy of the descriptor comes here.
func (w *offsetWriter) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err != nil {
		return w.err
	}
	to := maps.Clone(w.to)
	if err := w.takeTail(ctx, to); err != nil || len(to) == 0 {
		return err
	}
	defer w.keep()
	if w.err = mayPlaceGroup(w.backend, w.opener, w.topic); w.err != nil { // the policy may be newer than the open
		return w.err
	}
	if w.err = w.sub.Move(ctx, to); w.err == nil {
		clear(w.to)
		w.applied = len(moveWords(string(w.tail))) > 0
	}
	return w.err
}

func (w *offsetWriter) Sync(ctx context.Context) error { return w.Flush(ctx) }
func (*offsetWriter) Release(context.Context) error    { return nil }
func (*offsetWriter) Abandon() string                  { return "" }
func (*offsetWriter) Unfinished() bool                 { return false }
