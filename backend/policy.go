package backend

import (
	"context"
	"time"

	"mqfs/layout"
)

// Forever is the Retention of a topic whose messages never expire.
const Forever time.Duration = -1

// Policy says which of a topic's messages are deleted or dropped unasked. The zero Policy leaves that to the store's Settings.
type Policy struct {
	// Retention is the age at which a message goes, or Forever. Unless it is 0, the store's expiry and forced cleaning spare the topic.
	Retention time.Duration `json:"retention,omitzero"`
	// MaxBytes is how much of the log the topic's records may take before the oldest go; 0 is no limit.
	MaxBytes int64 `json:"max_bytes,omitzero"`
	// DropAcknowledged asks the mount to drop what every subscribed group has acknowledged. The store only remembers it.
	DropAcknowledged bool `json:"drop_acknowledged,omitzero"`
	// UniqueKeys asks the mount to drop a message whose first key was stored within that time. The store only remembers it.
	UniqueKeys time.Duration `json:"unique_keys,omitzero"`
}

// Deletes reports whether the policy has a say in when stored messages go.
func (p Policy) Deletes() bool { return p.Retention != 0 || p.MaxBytes != 0 || p.DropAcknowledged }

// A Gap is deleted messages that follow a live one of their queue. They are From up to, but not including, To.
type Gap struct {
	From layout.QueueOffset `json:"from"`
	To   layout.QueueOffset `json:"to"`
}

// Policies tells what holds for single topics and queues. Its methods take no lock that waits for the disk.
type Policies interface {
	// Policy returns a topic's, which is zero if there is no such topic.
	Policy(topic string) Policy
	// Gaps returns a queue's gaps in order. They may touch. Read passes over them.
	Gaps(q Queue) []Gap
}

// Deleter deletes chosen messages. Each change is durable when it returns, and the space comes back in the background.
type Deleter interface {
	// SetPolicy changes a topic's policy. An epoch other than 0 or the topic's is ErrGone.
	SetPolicy(ctx context.Context, topic string, epoch Epoch, change func(*Policy)) error
	// Drop deletes the messages of these spans, ignoring their Tags. It passes over what is gone already.
	// At a queue's front that moves First. Elsewhere it leaves a gap, which costs a read of the messages.
	Drop(ctx context.Context, spans []Span) error
	// Erase deletes one message, and soon overwrites its bytes wherever the store has them. It returns ErrNotFound if there is none.
	Erase(ctx context.Context, id layout.ID) error
}

// Space describes the disk space of deleted messages.
type Space struct {
	// Dead is about how many bytes of the log they still take.
	Dead int64
	// Most is the queue that has left the most of that, if it is known.
	Most Queue
	// NoHoles means that the file system cannot free part of a file, so that space comes back only with whole segments.
	NoHoles bool
	// Oldest is the queue whose oldest message keeps the log's first segment, if there is one.
	Oldest Queue
}
