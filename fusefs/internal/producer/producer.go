// Package producer picks the queue for a writer's messages and sends them in batches.
//
// A Target is what a writer asks for. A Destination is the queue that it got. If a broker
// certainly stored nothing, a destination that may use any queue fails over to another broker.
package producer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/moby/locker"
	"golang.org/x/sync/semaphore"

	"mqfs/backend"
	"mqfs/fusefs/internal/unique"
	"mqfs/layout"
)

// MaxWriters is how many files may be open for writing at once.
const MaxWriters = 10_000

// Producer sends to one back end. Its methods may run concurrently.
type Producer struct {
	// Unique, if set, drops the messages that their topic's unique-keys does not let in. It must be set before the first send.
	Unique *unique.Filter

	backend backend.Backend
	// ctx is never cancelled. A program may repeat an interrupted write,
	// and never repeats a close, so both must run to their end.
	ctx     context.Context
	turns   roundRobin
	buffers *semaphore.Weighted // counts the bytes of large buffers in use
	writers atomic.Int64

	lockTopics bool // see Receipt
	topics     locker.Locker
}

// New returns a producer for a writable back end.
func New(ctx context.Context, b backend.Backend) *Producer {
	indexes, _ := simplelru.NewLRU[string, int](maxRoundRobin, nil) // it fails only for a size below 1
	return &Producer{backend: b, ctx: context.WithoutCancel(ctx), turns: roundRobin{indexes: indexes}, buffers: semaphore.NewWeighted(bufferBudget)}
}

// AddWriter counts one more open writer, unless there are MaxWriters.
func (p *Producer) AddWriter() error {
	if p.writers.Add(1) > MaxWriters {
		p.RemoveWriter()
		return backend.Errorf(backend.ErrLimit, "the limit of %d open writers has been reached; close some first", MaxWriters)
	}
	return nil
}

// RemoveWriter undoes an AddWriter that succeeded.
func (p *Producer) RemoveWriter() { p.writers.Add(-1) }

// Sync makes all that was sent so far durable.
func (p *Producer) Sync() error { return p.backend.Sync(p.ctx) }

// MaxBody returns the longest body that fits in a topic's message beside that many bytes of properties.
func (p *Producer) MaxBody(topic string, properties int) int64 {
	return p.backend.MaxBody(topic, properties)
}

func (p *Producer) QueueCount(topic string) (int, error) { return p.backend.QueueCount(p.ctx, topic) }

// QueueInfo returns the offsets of a destination's queue, unless its topic has been deleted.
func (p *Producer) QueueInfo(to *Destination) (backend.QueueInfo, error) {
	info, err := p.backend.Queue(p.ctx, to.Queue)
	if err == nil && info.Epoch != to.Epoch {
		err = deletedError(to.Queue.Topic)
	}
	return info, err
}

// IsDeleted reports whether the topic that had an epoch is certainly gone.
func (p *Producer) IsDeleted(topic string, epoch backend.Epoch) bool {
	info, err := p.backend.QueueAt(p.ctx, topic, 0)
	return IsGone(err) || err == nil && info.Epoch != epoch
}

// IsGone reports whether err means that a destination's topic has been deleted.
func IsGone(err error) bool {
	return errors.Is(err, backend.ErrGone) || errors.Is(err, backend.ErrNotFound)
}

func deletedError(topic string) error {
	return backend.Errorf(backend.ErrGone, "topic %s has been deleted since it was opened", topic)
}

// WasSent looks for the message with an id, through the Index or else in its queue from an offset on.
// It advances from past what it has searched in vain, so that the next call reads only what is new.
func (p *Producer) WasSent(to *Destination, id string, from *layout.QueueOffset) (bool, error) {
	info, err := p.QueueInfo(to)
	if err != nil {
		return false, err
	}
	if to.Properties.Get(layout.PropUniqueKey) == nil { // a JSON line's own UNIQ_KEY would hide the id from the Index
		query := backend.KeyQuery{Topic: to.Queue.Topic, Keys: []string{id}, Unique: true}
		if found, err := p.backend.HasKey(p.ctx, query); err == nil {
			return found, nil
		}
	}
	span := backend.Span{Queue: to.Queue, Epoch: to.Epoch, From: max(*from, info.First), To: info.Next}
	found, err := search(p.ctx, p.backend, &span, id, new(backend.Batch))
	if err != nil {
		// Not wrapped: that some messages are gone does not mean that the topic is.
		return false, fmt.Errorf("looking for its message: %v", err)
	}
	*from = span.From
	return found, nil
}
