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
	forceWord     = "force"
	remedyForce   = "to have the brokers move the group while its consumers run, start the line with force, as in: echo force 2h > offset"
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
	kind   moveKind
	forced bool      // even while RocketMQ's own consumers are online
	time   time.Time // stands for the start or the end too
	to     group.Ref
}

func moveWords(line string) []string {
	return strings.Fields(strings.TrimPrefix(line, byteOrderMark))
}

// cutForce returns the words of a line's position, and whether forceWord comes before them.
func cutForce(line string) (words []string, forced bool) {
	if words = moveWords(line); len(words) > 0 && strings.EqualFold(words[0], forceWord) {
		return words[1:], true
	}
	return words, false
}

func parseMove(topic, line string, now time.Time) (move, error) {
	words, forced := cutForce(line)
	m, ok := parsePosition(topic, words, now)
	if m.forced = forced; !ok || forced && m.kind == moveNowhere {
		return move{}, fmt.Errorf("%.80q is not a position", strings.TrimSpace(line))
	}
	return m, nil
}

func parsePosition(topic string, words []string, now time.Time) (move, bool) {
	text := strings.Join(words, " ")
	switch {
	case text == "":
		return move{}, true
	case strings.EqualFold(text, "start"):
		return move{kind: moveToStart, time: time.Unix(0, 0)}, true
	case strings.EqualFold(text, "end"):
		return move{kind: moveToEnd, time: now.AddDate(1, 0, 0)}, true
	}
	if at, err := view.ParseTime(text, now); err == nil {
		return move{kind: moveToTime, time: at}, true
	}
	if len(words) == 2 {
		q, ok := parseQueueName(topic, words[0])
		if offset, err := strconv.ParseUint(words[1], 10, 63); ok && err == nil {
			return move{kind: moveQueue, to: group.Ref{Queue: q, Offset: layout.QueueOffset(offset)}}, true
		}
	}
	return move{}, false
}

// startOfNumber matches how an offset's line or a time can begin.
var startOfNumber = regexp.MustCompile(`^[0-9]+$|^@([0-9]+[.,]?)?$|^[0-9]{4}-[-0-9 t#:.,+]*(ut?|gm?)?$`)

// mayBecomeMove reports whether more text could complete a line.
func mayBecomeMove(line string) bool {
	words, _ := cutForce(line)
	lower := strings.ToLower(strings.Join(words, " "))
	return mayBeForced(line) && len(moveWords(line)) < 2 || startOfNumber.MatchString(lower) ||
		strings.HasPrefix("start", lower) || strings.HasPrefix("end", lower)
}

// mayBeForced reports whether a line starts with forceWord, or more text could make it.
func mayBeForced(line string) bool {
	words, forced := cutForce(line)
	return forced || strings.HasPrefix(byteOrderMark, line) || strings.HasPrefix(forceWord, strings.ToLower(strings.Join(words, " ")))
}

// whenOnline gives a refusal another remedy if its cause is RocketMQ's own consumers.
func whenOnline(err error, remedy string) error {
	if errors.Is(err, backend.ErrConsumersOnline) {
		return refusal.New(syscall.EBUSY, err.Error(), remedy)
	}
	return err
}

// A plan is what some lines ask for.
type plan struct {
	backend.Position
	forced bool
}

// offsetWriter checks each line at its write, where a shell hears errors, and moves
// the group at close. So a bad line anywhere leaves the group where it was.
// Only a broker can say whether a forced move works, so that is made at its write.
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
	if err := sub.PrepareMove(ctx); !errors.Is(err, backend.ErrConsumersOnline) { // for which it takes the text to tell
		return w, err
	}
	return w, nil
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
	to := plan{Position: backend.Position{Offsets: w.to}}
	for piece := range bytes.Lines(p) {
		if len(w.tail)+len(piece) > maxOffsetLine {
			return w.bad(fmt.Errorf("it is longer than %d bytes", maxOffsetLine))
		}
		w.tail, w.applied = append(w.tail, piece...), w.applied && len(bytes.TrimSpace(piece)) == 0
		if !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		if err := w.takeTail(ctx, &to); err != nil {
			return err
		}
		w.lines, w.tail, w.applied = w.lines+1, w.tail[:0], false
	}
	if err := w.checkTail(ctx); err != nil || !to.forced {
		return err
	}
	return w.move(ctx, to)
}

// checkTail refuses a line without its end as soon as it can, since a shell does not hear the error of a close.
func (w *offsetWriter) checkTail(ctx context.Context) error {
	switch tail := string(w.tail); {
	case !mayBecomeMove(tail) && !w.mayBecomeQueue(ctx):
		return w.takeTail(ctx, &plan{Position: backend.Position{Offsets: map[backend.Queue]layout.QueueOffset{}}})
	case mayBeForced(tail):
		return nil
	}
	return w.prepare(ctx, move{})
}

// prepare returns why the group could not make a move in some queues now.
func (w *offsetWriter) prepare(ctx context.Context, m move, queues ...backend.Queue) error {
	if m.forced {
		return nil // the move itself follows at once
	}
	return whenOnline(w.sub.PrepareMove(ctx, queues...), remedyForce)
}

// mayBecomeQueue reports whether the current line is the start of a queue's name that begins with its broker's.
func (w *offsetWriter) mayBecomeQueue(ctx context.Context) bool {
	words, _ := cutForce(string(w.tail))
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
func (w *offsetWriter) takeTail(ctx context.Context, to *plan) error {
	m, err := parseMove(w.topic, string(w.tail), time.Now())
	switch {
	case err != nil:
		return w.bad(err)
	case m.kind == moveNowhere || w.applied:
		return nil
	}
	to.forced, to.Time = to.forced || m.forced, m.time
	if m.kind == moveQueue {
		info, err := w.backend.Queue(ctx, m.to.Queue)
		switch {
		case errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrDenied):
			return err
		case err != nil:
			return w.bad(err)
		case m.to.Offset > info.Next:
			return w.bad(fmt.Errorf("queue %s ends at offset %d, before %d", info.Name(), info.Next, m.to.Offset))
		}
		if err := w.backend.Capabilities().CheckManages(ctx, info.Broker); err != nil {
			return err
		}
		to.Offsets[info.Queue] = max(m.to.Offset, info.First)
		return w.prepare(ctx, m, info.Queue)
	}
	queues, err := group.OwnQueues(ctx, w.backend, w.topic)
	for i := 0; i < len(queues) && err == nil; i++ {
		switch q := queues[i]; m.kind {
		case moveToStart:
			to.Offsets[q.Queue] = q.First
		case moveToEnd:
			to.Offsets[q.Queue] = q.Next
		default:
			to.Offsets[q.Queue], err = w.backend.OffsetAt(ctx, q.Queue, m.time)
		}
		if err == nil {
			err = w.prepare(ctx, m, queues[i].Queue)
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
	to := plan{Position: backend.Position{Offsets: maps.Clone(w.to)}}
	if err := w.takeTail(ctx, &to); err != nil || len(to.Offsets) == 0 {
		return err
	}
	defer w.keep()
	if w.err = w.move(ctx, to); w.err == nil {
		w.applied = len(moveWords(string(w.tail))) > 0
	}
	return w.err
}

func (w *offsetWriter) move(ctx context.Context, to plan) error {
	err := mayPlaceGroup(w.backend, w.opener, w.topic) // the policy may be newer than the open
	if err == nil && to.forced {
		err = w.sub.ForceMove(ctx, to.Position)
	} else if err == nil {
		err = whenOnline(w.sub.Move(ctx, to.Offsets), remedyForce)
	}
	if err == nil {
		clear(w.to)
	}
	return err
}

func (w *offsetWriter) Sync(ctx context.Context) error { return w.Flush(ctx) }
func (*offsetWriter) Release(context.Context) error    { return nil }
func (*offsetWriter) Abandon() string                  { return "" }
func (*offsetWriter) Unfinished() bool                 { return false }
