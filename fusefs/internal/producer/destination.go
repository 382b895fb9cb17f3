package producer

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	// IDLength is the length of a message's id, which is that of RocketMQ's own UNIQ_KEY.
	IDLength = 32
	// MaxProperties is the most bytes of properties that leave room for an id.
	MaxProperties = layout.MaxProperties - IDSize
	// IDSize is what an id adds to the properties, with both separators.
	IDSize = len(layout.PropUniqueKey) + IDLength + 2
	// maxRoundRobin bounds the topics whose next queue is remembered, since nothing reports the deleted ones.
	maxRoundRobin = 100_000
	// avoidFor is how long a writer keeps away from a broker that has refused it.
	avoidFor = 30 * time.Second
)

// Target says where a writer wants its messages to go.
type Target struct {
	Path  string // for reports
	Topic string
	Epoch backend.Epoch // if not 0, another epoch is ErrGone
	// Queue may be nil. Then Key picks the queue or, without a key, each open takes the topic's next queue in turn.
	Queue    *backend.Queue
	Key, Tag string // as typed
	// Unordered means that no order depends on the key's queue, so that the messages may fail over to another.
	Unordered bool
	// Delay, if set, is when the messages are to join the topic. Only a writer of lines heeds it.
	Delay *backend.Delay
}

// Metadata is what a message carries besides its body.
type Metadata struct {
	Properties layout.Properties
	Born       int64 // Unix milliseconds; 0 means when it is sent
}

// Destination is one queue of one epoch of a topic, and the metadata of the messages sent there.
type Destination struct {
	Path       string // for reports
	Queue      backend.Queue
	QueueIndex int // among the topic's queues, unless the Target named the queue
	Epoch      backend.Epoch
	Metadata
	// MaxBody leaves room for an id, so that whether a line fits does not depend on where writes and closes cut it.
	MaxBody     int64
	MayFailOver bool

	receipt *Receipt
	hurried bool
	// refusedBy keeps a message from going round brokers that pass the probe and then refuse it.
	refusedBy map[string]time.Time
}

// Hurry keeps a destination's messages from waiting for room on a full disk, until done is called.
func (to *Destination) Hurry() (done func()) {
	to.hurried = true
	return func() { to.hurried = false }
}

func (p *Producer) contextFor(to *Destination) context.Context {
	if to.hurried {
		return backend.Hurried(p.ctx)
	}
	return p.ctx
}

// Message returns the message with a body and, unless it is empty, an id. The id comes
// first among the properties, so that a UNIQ_KEY in the metadata still counts.
func (to *Destination) Message(body []byte, id string) backend.Message {
	m := backend.Message{Body: body, Properties: to.Properties, Born: to.Born}
	if id != "" {
		m.Properties = append(layout.Properties(nil).With(layout.PropUniqueKey, id), to.Properties...)
	}
	return m
}

// SetMetadata gives a destination its metadata, and the MaxBody that follows from it.
func (p *Producer) SetMetadata(to *Destination, m Metadata) {
	to.Metadata, to.MaxBody = m, p.MaxBody(to.Queue.Topic, len(m.Properties)+IDSize)
}

// Resolve picks a target's queue, and refuses what a write to it would refuse.
// If only the Probe fails, the destination comes with the error. Otherwise its Epoch is then 0.
func (p *Producer) Resolve(ctx context.Context, t Target) (to Destination, err error) {
	key := layout.AppendEscapedKey(nil, []byte(t.Key))
	properties := layout.Properties(nil).
		Append([]byte(layout.PropKeys), key).
		Append([]byte(layout.PropTags), layout.AppendEscapedText(nil, []byte(t.Tag)))
	if len(properties) > MaxProperties {
		return to, backend.Errorf(backend.ErrTooLarge, "the key and tag take %d bytes, past the limit of %d; use shorter ones", len(properties), MaxProperties)
	}
	info, index, err := p.pickQueue(ctx, t, key)
	if err != nil {
		return to, err
	}
	if t.Epoch != 0 && t.Epoch != info.Epoch {
		return to, deletedError(t.Topic)
	}
	to = Destination{Path: t.Path, Queue: info.Queue, QueueIndex: index, Epoch: info.Epoch}
	to.MayFailOver = t.Queue == nil && (t.Key == "" || t.Unordered)
	p.SetMetadata(&to, Metadata{Properties: properties})
	err = p.Probe(&to)
	return to, err
}

func (p *Producer) pickQueue(ctx context.Context, t Target, key []byte) (info backend.QueueInfo, index int, err error) {
	if t.Queue != nil {
		info, err = p.backend.Queue(ctx, *t.Queue)
		return info, 0, err
	}
	count, err := p.backend.QueueCount(ctx, t.Topic)
	switch {
	case err != nil:
		return info, 0, err
	case count == 0:
		return info, 0, backend.Errorf(backend.ErrNotFound, "topic %s has no queue; make one with mkdir", t.Topic)
	case len(key) > 0:
		index = QueueOfKey(key, count)
	default:
		index = p.turns.next(t.Topic, count)
	}
	info, err = p.backend.QueueAt(ctx, t.Topic, index)
	return info, index, err
}

// QueueOfKey picks the queue of a stored key. The rule must never change:
// another would send a key's new messages to a different queue from its old ones.
func QueueOfKey(key []byte, queues int) int {
	hash := int64(layout.Hash(key))
	return int(max(hash, -hash) % int64(queues))
}

// Pin moves a destination to the queue of its topic that has an index, and keeps it there.
func (p *Producer) Pin(to *Destination, index int) error {
	info, err := p.backend.QueueAt(p.ctx, to.Queue.Topic, index)
	to.Queue, to.QueueIndex, to.MayFailOver = info.Queue, index, false
	return err
}

// CheckUnkeyed refuses a destination that takes no message without a key.
func (p *Producer) CheckUnkeyed(to *Destination) error {
	if unkeyed := p.backend.Capabilities().Unkeyed; unkeyed != nil {
		return unkeyed(p.ctx, to.Queue)
	}
	return nil
}

// Probe reports whether a destination could take a message now, if need be after failing over.
func (p *Producer) Probe(to *Destination) error {
	_, err := p.backend.Append(p.contextFor(to), to.Queue, to.Epoch, nil)
	if p.failOver(to, err) {
		return nil
	}
	return err
}

// failOver gives a destination another queue if it may have one, and its own broker has certainly stored nothing.
func (p *Producer) failOver(to *Destination, cause error) (moved bool) {
	if errors.Is(cause, backend.ErrUnknown) {
		to.MayFailOver = false // WasSent must search the queue that the message was sent to
	}
	if !to.MayFailOver || !errors.Is(cause, backend.ErrUnavailable) && !errors.Is(cause, backend.ErrDenied) {
		return false
	}
	count, _ := p.QueueCount(to.Queue.Topic) // the cause says enough
	if to.refusedBy == nil {
		to.refusedBy = map[string]time.Time{}
	}
	to.refusedBy[to.Queue.Broker] = time.Now()
	first := p.turns.next(to.Queue.Topic, max(count, 1))
	for i := range count {
		index := (first + i) % count
		info, err := p.backend.QueueAt(p.ctx, to.Queue.Topic, index)
		if err != nil || time.Since(to.refusedBy[info.Broker]) < avoidFor {
			continue
		}
		if _, err := p.backend.Append(p.ctx, info.Queue, to.Epoch, nil); err == nil {
			to.Queue, to.QueueIndex = info.Queue, index
			return true
		}
		to.refusedBy[info.Broker] = time.Now()
	}
	return false
}

// roundRobin hands out each topic's queues in turn.
type roundRobin struct {
	mu      sync.Mutex
	indexes *simplelru.LRU[string, int]
}

func (r *roundRobin) next(topic string, queues int) int {
	if queues == 1 {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	index, _ := r.indexes.Get(topic)
	r.indexes.Add(topic, index%queues+1)
	return index % queues
}
