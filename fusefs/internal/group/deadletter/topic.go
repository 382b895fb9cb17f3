// Package deadletter writes to a consumer group's dead-letter topic, as RocketMQ does.
//
// A dead letter and the acknowledgement of its message are two writes, and a crash can come between them.
// So the caller first saves a Mark, which says where the letter will go, and after a crash looks for it with Find.
package deadletter

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strconv"

	"mqfs/backend"
	"mqfs/layout"
)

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
	return &Topic{Name: layout.DeadLetterPrefix + group, backend: b, read: map[backend.Queue]*lettersRead{}}
}

// Queue returns the one that a mark is in.
func (t *Topic) Queue(m Mark) backend.Queue {
	return backend.Queue{Topic: t.Name, Broker: m.Broker, ID: m.Queue}
}

// NextMark says where the next letter will go. It prefers the message's own broker, which is known to be up.
func (t *Topic) NextMark(ctx context.Context, broker string) (Mark, error) {
	if len(t.Name) > layout.MaxTopicName {
		return Mark{}, backend.Errorf(backend.ErrInvalid, "that is too long for a topic; use a group name of at most %d bytes", layout.MaxTopicName-len(layout.DeadLetterPrefix))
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

// Append writes a dead letter where a mark says.
func (t *Topic) Append(ctx context.Context, mark Mark, letter backend.Message) error {
	_, err := t.backend.Append(ctx, t.Queue(mark), mark.Epoch, []backend.Message{letter})
	return err
}

// LetterOf returns the dead letter of a message that has died in a topic. The message may be an earlier letter.
// It adds where the message came from and why it died, as far as there is room.
func LetterOf(item backend.Item, topic string, cause Cause) (backend.Message, error) {
	old := slices.Clip(item.Properties())
	moved := old.Get(layout.PropRetryTopic) == nil || string(Origin(old)) != topic
	// Without room to name this topic as well, the letter must not pass for one of the first.
	crowded := moved && len(old.With(PropLastTopic, topic)) > layout.MaxProperties
	var all layout.Properties
	for name, value := range old.All() {
		switch name := string(name); {
		case name == layout.PropChecksum, name == PropReason, name == PropAttempts:
		case name == PropLastTopic && moved, name == layout.PropRetryTopic && crowded:
		default:
			all = all.Append([]byte(name), value)
		}
	}
	add := func(name, value string) {
		if more := slices.Clip(all).With(name, value); len(more) <= layout.MaxProperties {
			all = more
		}
	}
	if first := all.Get(layout.PropRetryTopic); first == nil {
		add(layout.PropRetryTopic, topic)
	} else if moved && string(first) != topic {
		add(PropLastTopic, topic)
	}
	if old.Get(layout.PropOriginID) == nil {
		add(layout.PropOriginID, item.ID().String())
	}
	add(PropReason, string(cause.Reason))
	add(PropAttempts, strconv.Itoa(cause.Attempts))
	body, err := item.AppendBody(nil)
	return backend.Message{Body: body, Properties: all, Born: item.Born()}, err
}

// Find looks for a dead letter where a mark says, and returns its offset.
// Each letter is found only once, as two messages may look alike.
func (t *Topic) Find(ctx context.Context, mark Mark, letter backend.Message) (at layout.QueueOffset, found bool, err error) {
	info, err := t.backend.Queue(ctx, t.Queue(mark))
	if errors.Is(err, backend.ErrNotFound) || err == nil && info.Epoch != mark.Epoch {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	read := t.read[info.Queue]
	if read == nil {
		read = &lettersRead{from: info.Next, offsets: map[fingerprint][]layout.QueueOffset{}}
		t.read[info.Queue] = read
	}
	if err := read.extend(ctx, t.backend, info, max(mark.From, info.First)); err != nil {
		return 0, false, err
	}
	key := fingerprintOf(letter.Body, letter.Properties)
	alike := read.offsets[key]
	slices.Sort(alike) // the later ones must be left for later marks
	i, _ := slices.BinarySearch(alike, mark.From)
	if i == len(alike) {
		return 0, false, nil
	}
	at, read.offsets[key] = alike[i], slices.Delete(slices.Clone(alike), i, i+1)
	return at, true, nil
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
