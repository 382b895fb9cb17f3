// Package deadletter writes to a consumer group's dead-letter topic, as RocketMQ does.
//
// A dead letter and the acknowledgement of its message are two writes, and a crash can come between them.
// So the caller first saves a Mark, which says where the letter will go, and after a crash looks for it with Find.
package deadletter

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// Prefix comes before a group's name in the name of its dead-letter topic.
const Prefix = "%DLQ%"

// PropLastTopic names the topic that a dead letter came from, if its RETRY_TOPIC named another already. Rights go by both.
const PropLastTopic = "MQFS_LAST_TOPIC"

// Mark says where to look for a dead letter whose writing may have been cut short.
type Mark struct {
	Broker string             `json:"broker,omitzero"`
	Queue  int32              `json:"queue"`
	Epoch  backend.Epoch      `json:"epoch"`
	From   layout.QueueOffset `json:"from"` // where the queue ended before the letter
}

// Topic is a group's dead-letter topic. It remembers what Find has read, so it serves one batch
// of messages, whose calls of Find come before those of Append.
type Topic struct {
	Name    string
	backend backend.Backend
	read    map[backend.Queue]*lettersRead
}

// NewTopic does not create the topic; NextMark does.
func NewTopic(b backend.Backend, group string) *Topic {
	return &Topic{Name: Prefix + group, backend: b, read: map[backend.Queue]*lettersRead{}}
}

func (t *Topic) queue(m Mark) backend.Queue {
	return backend.Queue{Topic: t.Name, Broker: m.Broker, ID: m.Queue}
}

// NextMark says where the next letter will go. It prefers the message's own broker, which is known to be up.
func (t *Topic) NextMark(ctx context.Context, broker string) (Mark, error) {
	if len(t.Name) > layout.MaxTopicName {
		return Mark{}, backend.Errorf(backend.ErrInvalid, "that is too long for a topic; use a group name of at most %d bytes", layout.MaxTopicName-len(Prefix))
	}
	if err := t.backend.EnsureTopic(ctx, t.Name, 1); err != nil {
		return Mark{}, err
	}
	info, err := t.backend.Queue(ctx, backend.Queue{Topic: t.Name, Broker: broker})
	if errors.Is(err, backend.ErrNotFound) {
		if info, err = t.backend.QueueAt(ctx, t.Name, 0); err == nil {
			info, err = t.backend.Queue(ctx, info.Queue) // with its offsets
		}
	}
	return Mark{Broker: info.Broker, Queue: info.ID, Epoch: info.Epoch, From: info.Next}, err
}

// Append writes a message's dead letter where a mark says.
func (t *Topic) Append(ctx context.Context, mark Mark, item backend.Item) error {
	letter, err := letterOf(item)
	if err == nil {
		_, err = t.backend.Append(ctx, t.queue(mark), mark.Epoch, []backend.Message{letter})
	}
	return err
}

// letterOf adds where a message came from, unless it says so already or has no room.
func letterOf(item backend.Item) (backend.Message, error) {
	var own layout.Properties
	for name, value := range item.Properties().All() {
		if string(name) != layout.PropChecksum {
			own = own.Append(name, value)
		}
	}
	all := slices.Clip(own)
	if own.Get(layout.PropRetryTopic) == nil {
		all = all.With(layout.PropRetryTopic, string(item.Topic()))
	} else if !bytes.Equal(own.Get(layout.PropRetryTopic), item.Topic()) {
		all = all.With(PropLastTopic, string(item.Topic()))
	}
	if own.Get(layout.PropOriginID) == nil {
		all = all.With(layout.PropOriginID, item.ID().String())
	}
	if len(all) > layout.MaxProperties {
		all = own
	}
	body, err := item.AppendBody(nil)
	return backend.Message{Body: body, Properties: all, Born: item.Born()}, err
}

// Find reports whether a message's dead letter lies where a mark says.
// Each letter is found only once, as two messages may look alike.
func (t *Topic) Find(ctx context.Context, mark Mark, item backend.Item) (found bool, err error) {
	letter, err := letterOf(item)
	if err != nil {
		return false, err
	}
	info, err := t.backend.Queue(ctx, t.queue(mark))
	if errors.Is(err, backend.ErrNotFound) || err == nil && info.Epoch != mark.Epoch {
		return false, nil
	} else if err != nil {
		return false, err
	}
	read := t.read[info.Queue]
	if read == nil {
		read = &lettersRead{from: info.Next, offsets: map[fingerprint][]layout.QueueOffset{}}
		t.read[info.Queue] = read
	}
	if err := read.extend(ctx, t.backend, info, max(mark.From, info.First)); err != nil {
		return false, err
	}
	key := fingerprintOf(letter.Body, letter.Properties)
	i := slices.IndexFunc(read.offsets[key], func(offset layout.QueueOffset) bool { return offset >= mark.From })
	if i >= 0 {
		read.offsets[key] = slices.Delete(read.offsets[key], i, i+1)
	}
	return i >= 0, nil
}

// A fingerprint identifies a dead letter by what no broker changes.
type fingerprint struct {
	origin string
	body   [sha256.Size]byte
}

func fingerprintOf(body []byte, p layout.Properties) fingerprint {
	return fingerprint{string(p.Get(layout.PropOriginID)), sha256.Sum256(body)}
}

// lettersRead is what a queue holds from an offset on.
type lettersRead struct {
	from    layout.QueueOffset
	offsets map[fingerprint][]layout.QueueOffset
}

// extend reads back to an offset. A letter that cannot be read counts as absent, so that it is written again.
func (r *lettersRead) extend(ctx context.Context, b backend.Reader, info backend.QueueInfo, from layout.QueueOffset) error {
	var batch backend.Batch
	for span := (backend.Span{Queue: info.Queue, Epoch: info.Epoch, From: from, To: r.from}); span.From < span.To; {
		next, err := b.Read(ctx, span, &batch)
		if _, damaged := errors.AsType[*backend.CorruptionError](err); damaged {
			span.From++
			continue
		} else if err != nil {
			return err
		} else if next == span.From {
			break
		}
		for _, item := range batch.Items {
			if body, err := item.AppendBody(nil); err == nil {
				key := fingerprintOf(body, item.Properties())
				r.offsets[key] = append(r.offsets[key], item.QueueOffset())
			}
		}
		span.From = next
	}
	r.from = min(r.from, from)
	return nil
}
