package backend

import (
	"context"

	"mqfs/backend/render"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// Capabilities holds all that differs between back ends. Code asks for the one thing
// that it needs, not for the kind of back end. A nil field is not offered.
type Capabilities struct {
	// Files shows the store's own files.
	Files Files
	// Records reads records again by their place in the log.
	Records Records
	// Extents sizes a queue without reading it.
	Extents Extents
	// Losses grows whenever messages are deleted or dropped by a repair. Unlike Deletions, it outlasts the process.
	Losses func() int64
	// RecentKeys returns the distinct keys, as stored, of live messages among the newest Index entries.
	RecentKeys func(ctx context.Context, entries int) ([]string, error)
	// Purge deletes all of a queue's messages. Its offsets carry on.
	// Without it messages can only be deleted with their topic, and DeleteTopic takes one that has some.
	Purge func(ctx context.Context, q Queue) error
	// Policies tells each topic's own policy, and Deleter changes that and deletes single messages.
	Policies Policies
	Deleter  Deleter
	// BeforeExpiry has settle called between choosing messages and deleting them, where the store chooses: in expiry,
	// Purge and RemoveFile. Its error puts that off.
	// settle may append and sync, but not delete.
	BeforeExpiry func(settle func() error)
	// MakeRoom frees what is dead or due on a full disk, or waits a little for that. It reports whether to call it again.
	// An append calls it by itself, unless its context is Hurried.
	MakeRoom func(ctx context.Context) bool
	// Upgrade durably raises the format's version, before something is saved that an older mqfs must not ignore.
	Upgrade func() error
	// Status describes the store and its disk.
	Status func() Status
	// Disk is the cheaper Status.Disk.
	Disk func() Disk
	// Servers says how each name server and broker last answered. It makes no request.
	Servers func() []Server
	// OnChange has changed called whenever a topic's queues may have changed, until stop is called.
	// The topic "" means any. changed must be quick, as producers wait for it.
	OnChange func(changed func(topic string)) (stop func())
	// Glance is a cheaper Queues, for polling where there is no OnChange. It may lack the newest messages.
	Glance func(ctx context.Context, topic string) ([]QueueInfo, error)
	// Leases coordinates with the other consumers of a group.
	Leases Leases
	// Consumers reaches those of them that are RocketMQ's own clients.
	Consumers Consumers
	// Timer returns the properties with which a queue's broker holds a message back for at least that long.
	// It fails with ErrNoTimer, or with ErrInvalid past the broker's limit. Without it, the mount has to keep such messages itself.
	Timer func(ctx context.Context, q Queue, d Delay) (layout.Properties, error)
	// Unkeyed, if set, returns why a queue takes no message without a key, or nil if it does.
	Unkeyed func(ctx context.Context, q Queue) error
	// Manages, if set, fails with ErrOtherCluster if this mount may not change the topics and groups on a broker.
	Manages func(ctx context.Context, broker string) error
	// State is where the mount keeps what RocketMQ has no place for. Only a read-only cluster lacks it.
	State *State

	// BrokerQueues means that queues belong to named brokers and share no log, so only time orders their messages.
	BrokerQueues bool
	// Networked means that calls cross a network: each is slow, and a send can be stored after its sender has died.
	Networked bool
	// SoleWriter means that nothing changes except through this back end, so its answers may be cached.
	SoleWriter bool
}

type hurriedKey struct{}

// Hurried marks the context of an append that must not wait for room, as a deletion may be waiting for its caller.
func Hurried(ctx context.Context) context.Context { return context.WithValue(ctx, hurriedKey{}, true) }

// IsHurried reports whether a context has that mark.
func IsHurried(ctx context.Context) bool { return ctx.Value(hurriedKey{}) != nil }

// FS is a disk. Programs leave it nil, for the real one; mqfs's tests pass one that can crash.
type FS = vfs.FS

// State is a directory for the mount's journals.
type State struct {
	Dir string
	FS  FS
	// Spare is FS, but may use up a reserve when the disk is full. Writes through it must be small.
	Spare FS
}

// Files shows the files that a store is made of.
type Files interface {
	// Files lists a directory of the store, oldest first, leaving out files with nothing live.
	// The segment being written is always listed.
	Files(ctx context.Context, dir Dir) ([]FileInfo, error)
	// File returns the one of Files that has a name, or ErrNotFound.
	File(ctx context.Context, dir Dir, name string) (FileInfo, error)
	// ReadFile fills the batch with the live records of a log or Index file, from
	// a position (FileInfo.From at first), with Read's rules for the end and for
	// damage. A queue file is read with Read.
	ReadFile(ctx context.Context, kind FileKind, name string, from int64, into *Batch) (next int64, err error)
	// RemoveFile deletes the oldest segment or queue file; any other is ErrNotOldest.
	RemoveFile(ctx context.Context, dir Dir, name string) error
	// SavedCheckpoint returns what the store's checkpoint file holds.
	SavedCheckpoint(ctx context.Context) (layout.Checkpoint, error)
}

// Records reaches records that were read earlier.
type Records interface {
	// Live returns how many of these records come before the first deleted one.
	Live(ctx context.Context, records []layout.LogOffset) (int, error)
	// ReadPart fills dst from a position within a record, unchecked. A deleted one is ErrGone.
	ReadPart(ctx context.Context, record layout.LogOffset, from int, dst []byte) error
}

// A Text is a queue's messages in one form. Its positions count from an arbitrary origin, and hold while the store is open.
// Only those of render.Lines are sure to hold through a deletion at the queue's front as well. A new Gap moves all that follow it.
type Text struct {
	Queue Queue
	Epoch Epoch // if not 0, another epoch is ErrGone
	Form  render.Form
}

// Extents maps between a queue's offsets and byte positions, at a cost that does not grow with the queue.
// Except in render.Lines, a call may first have to measure messages that were stored without that.
type Extents interface {
	// Position returns where a message starts or, for the queue's next offset, where the text ends. A deleted one is ErrGone.
	Position(ctx context.Context, t Text, offset layout.QueueOffset) (int64, error)
	// Locate returns a message that starts at or shortly before a position, and where it starts. A deleted one is ErrGone.
	Locate(ctx context.Context, t Text, position int64) (offset layout.QueueOffset, start int64, err error)
	// Floor returns a log offset before which all of a queue's deleted messages lay, and none of its others.
	Floor(ctx context.Context, q Queue, epoch Epoch) (layout.LogOffset, error)
}

// CheckManages calls Manages, if it is set.
func (c *Capabilities) CheckManages(ctx context.Context, broker string) error {
	if c.Manages == nil {
		return nil
	}
	return c.Manages(ctx, broker)
}
