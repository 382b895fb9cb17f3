package backend

import (
	"context"
	"errors"
	"time"

	"mqfs/layout"
)

var (
	// ErrConsumersOnline comes with an ErrTaken whose cause is RocketMQ's own consumers, and not another mount.
	ErrConsumersOnline = errors.New("consumers are online")
	// ErrDeadAgain means that a broker has turned a resent dead letter into a new one.
	ErrDeadAgain = errors.New("a dead letter again")
)

// Consumers is offered by a back end whose groups may have RocketMQ's own clients as consumers. It needs no Lease.
type Consumers interface {
	// Clients describes those who consume as a group, and changes nothing. With an error it returns those that it found.
	Clients(ctx context.Context, group, topic string) ([]Client, error)
	// RetryTopics returns those of layout.RetryTopics that may hold messages for a group.
	RetryTopics(ctx context.Context, group, topic string) ([]string, error)
	// Reset has the brokers move a group and its online consumers. A failure may leave some queues moved.
	Reset(ctx context.Context, group, topic string, to Position) error
	// Resend puts a copy of a dead letter from a topic where that group's consumers, and no others, will get it.
	Resend(ctx context.Context, group, topic string, letter layout.Record, from Queue) error
}

// A Position is where to move a group. Some brokers take only a time, so it has one if the offsets follow from one.
type Position struct {
	Offsets map[Queue]layout.QueueOffset
	Time    time.Time
}

// A Mode is how a client gets its messages.
type Mode string

// The modes.
const (
	ModeUnknown Mode = "unknown"
	ModePull    Mode = "pull" // also what RocketMQ calls push
	ModePop     Mode = "pop"
	ModeMount   Mode = "mqfs"
)

// A Client is one consumer of a group.
type Client struct {
	ID, Address string // empty for a POP consumer of which only its requests are known
	Proxy       string // the address of the proxy that it is behind, if any
	Mode        Mode
	Broadcast   bool // it keeps offsets of its own, and the group's say nothing about it
	Orderly     bool
	// Unknown says why the rest is not known, or is empty.
	Unknown  string
	Queues   []Queue // in the topic; an ID of -1 stands for all of a broker's
	InFlight int64   // fetched from those, and not yet finished
}
