package backend

import (
	"errors"
	"time"

	"mqfs/internal/vfs"
)

// The errors that only a cluster has. Each comes wrapped, by engine.Because, in a sentence that names the server.
var (
	// ErrUnavailable means that a server cannot be reached, or is too busy, and that nothing was changed.
	ErrUnavailable = errors.New("unavailable")
	// ErrUnknown means that a message was sent, and may or may not have been stored.
	ErrUnknown = errors.New("the outcome is unknown")
	// ErrDenied means that the cluster does not allow this user, or anyone, to do that.
	ErrDenied = errors.New("denied")
	// ErrTaken means that another consumer has a group's queues.
	ErrTaken = errors.New("taken by another consumer")
	// ErrPartial means that more messages match than a broker will give.
	ErrPartial = errors.New("the answer is incomplete")
)

// Stateful is a back end with a place for what RocketMQ has none for. Every writable one is.
type Stateful interface {
	// StateDir returns that directory. Writes through spare may use up a reserve when the disk is full, so they must be small.
	StateDir() (dir string, plain, spare vfs.FS)
}

// Remote is what a cluster adds to a Backend.
type Remote interface {
	// Servers says how each name server and broker last answered. It makes no request.
	Servers() []Server
}

// Server is a name server or a broker.
type Server struct {
	Role     string // "name server", "master" or "replica"
	Name     string // a broker's
	Address  string
	Answered time.Time // zero if it never has
	Failure  error     // of the last request, if the server did not answer that
}
