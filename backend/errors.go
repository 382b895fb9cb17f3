package backend

import (
	"errors"
	"fmt"

	"mqfs/layout"
)

// The errors that callers branch on. They come wrapped in a sentence that names the cause.
// A full disk is syscall.ENOSPC.
var (
	// ErrNotFound means that there is no such topic, queue, group, message or file.
	ErrNotFound = errors.New("not found")
	// ErrGone means that what was asked for has been deleted.
	ErrGone = errors.New("deleted")
	// ErrInvalid means that a name, setting or message breaks the rules.
	ErrInvalid = errors.New("invalid")
	// ErrTooLarge means that a message or its properties are past their limit.
	ErrTooLarge = errors.New("too large")
	// ErrLimit means that a limit on a number of things has been reached.
	ErrLimit = errors.New("limit reached")
	// ErrNotEmpty means that a topic still has messages.
	ErrNotEmpty = errors.New("not empty")
	// ErrNotOldest means that an older file has to be removed first.
	ErrNotOldest = errors.New("not the oldest")
	// ErrNoIndex means that keys cannot be looked up, as the Index is off, missing or of unknown shape.
	ErrNoIndex = errors.New("no index")
	// ErrReadOnly means that the store was opened for reading.
	ErrReadOnly = errors.New("read-only")
	// ErrFailed means that a write or sync failed, and that writes are refused until the store is opened again.
	ErrFailed = errors.New("writes have stopped")
	// ErrClosed means that the store has been closed.
	ErrClosed = errors.New("the store is closed")
	// ErrLocked means that another mqfs or a broker is writing the store.
	ErrLocked = errors.New("in use")
	// ErrNotStore means that a directory holds something other than a store.
	ErrNotStore = errors.New("not a store")
	// ErrUnsupported means that a store has a layout or format version that this build cannot read.
	ErrUnsupported = errors.New("unsupported layout")
)

// The errors that only a cluster has. Each comes wrapped, by Because, in a sentence that names the server.
var (
	// ErrUnavailable means that a server cannot be reached, or is too busy, and that nothing was changed.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnknown means that a message was sent, and may or may not have been stored.
	ErrUnknown = errors.New("the outcome is unknown")
	// ErrDenied means that the cluster does not allow this user, or anyone, to do that.
	ErrDenied = errors.New("denied")
	// ErrTaken means that another consumer has a group's queues.
	ErrTaken = errors.New("taken by another consumer")
	// ErrNoTimer means that a broker cannot hold a message back until a given time.
	ErrNoTimer = errors.New("no timer")
	// ErrOtherCluster means that something belongs to another of the name servers' clusters than the one that may be changed.
	ErrOtherCluster = errors.New("in another cluster")
	// ErrPartial means that more messages match than a broker will give.
	ErrPartial = errors.New("the answer is incomplete")
)

// CorruptionError reports bytes on disk that are not what was written.
type CorruptionError struct {
	File   string // relative to the store
	Offset int64  // within File
	Cause  error

	LogOffset layout.LogOffset // where the damage starts in the log, or the nearest place before it that is known
	// Queue and Message name the message that cannot be read, when it was reached through its queue.
	Queue   Queue
	Message layout.QueueOffset
}

func (e *CorruptionError) Error() string {
	where := fmt.Sprintf("%s is damaged at byte %d: %v", e.File, e.Offset, e.Cause)
	if e.Queue.Topic == "" {
		return where
	}
	return fmt.Sprintf("message %d of %s/%s cannot be read: %s", e.Message, e.Queue.Topic, e.Queue.Name(), where)
}

func (e *CorruptionError) Unwrap() error { return e.Cause }

// refusal is a sentence that errors.Is takes for one of the sentinels.
type refusal struct {
	kind error
	error
}

// Because returns an error that reads as cause and matches both it and kind.
func Because(kind, cause error) error { return refusal{kind, cause} }

// Errorf is Because with a cause made by fmt.Errorf.
func Errorf(kind error, format string, args ...any) error {
	return Because(kind, fmt.Errorf(format, args...))
}

func (r refusal) Unwrap() []error { return []error{r.kind, r.error} }
