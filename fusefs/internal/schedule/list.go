package schedule

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

// MaxListed is how many of a topic's waiting messages a listing has.
const MaxListed = 10_000

// A Message is one that waits.
type Message struct {
	Place
	Key  string // its first, as stored
	Due  time.Time
	Size int64 // of its body
}

// A Lister shows the messages that wait.
type Lister interface {
	// List returns a topic's soonest, in order. They have only their Place and Key.
	List(ctx context.Context, topic string) ([]Message, error)
	// Find returns backend.ErrNotFound unless a message waits there.
	Find(ctx context.Context, at Place) (Message, error)
}

func describe(r layout.Record) Message {
	at := Place{backend.Queue{Topic: string(r.Topic()), ID: r.QueueID()}, r.QueueOffset()}
	return Message{Place: at, Key: string(waiting.FirstKey(r.Properties(), true))}
}

// dueTime returns when a message is due by the time of day.
func dueTime(queue int32, key runs.Key, ahead time.Duration) time.Time {
	if queue == waiting.ByWallClock || dueOf(key) == never {
		ahead = 0
	}
	return time.UnixMilli(dueOf(key)).Add(ahead).Truncate(time.Millisecond)
}

func read(ctx context.Context, b backend.Reader, at Place, into *backend.Batch) (backend.Item, error) {
	_, err := b.Read(ctx, backend.Span{Queue: at.Queue, From: at.Offset, To: at.Offset + 1}, into)
	if errors.Is(err, backend.ErrGone) || err == nil && len(into.Items) == 0 {
		return backend.Item{}, backend.ErrNotFound
	} else if err != nil {
		return backend.Item{}, err
	}
	return into.Items[0], nil
}

// find describes a stored message, unless delivered says so. A damaged one is found, so that it can be cancelled.
func find(ctx context.Context, b backend.Reader, at Place, ahead time.Duration, delivered func(runs.Key) bool) (Message, error) {
	if at.Queue.ID >= waiting.Queues || !b.Capabilities().HoldsWaiting(at.Queue.Topic) {
		return Message{}, backend.ErrNotFound
	}
	batch := backend.Batch{SkipBodies: true}
	item, err := read(ctx, b, at, &batch)
	if _, damaged := errors.AsType[*backend.CorruptionError](err); damaged {
		return Message{Place: at, Size: render.Unreadable}, nil
	} else if err != nil {
		return Message{}, err
	}
	m, key := describe(item.Record), keyOfRecord(item.Record)
	if delivered(key) {
		return Message{}, backend.ErrNotFound
	}
	m.Due, m.Size = dueTime(at.Queue.ID, key, ahead), int64(max(batch.Skipped, len(item.StoredBody())))
	return m, nil
}

// Read returns a waiting message with the topic, queue and properties that it will have. Its id and offsets are those of its record.
func Read(ctx context.Context, b backend.Reader, topic string, at Place) (backend.Item, error) {
	item, err := read(ctx, b, at, new(backend.Batch))
	if err != nil {
		return item, err
	}
	due, _ := waiting.DueOf(item.Properties())
	header := item.Header()
	header.QueueID = due.Queue
	item.Record, err = layout.ParseRecord(layout.AppendRecord(nil, header, topic, waiting.Unwrap(nil, item.Properties()), item.StoredBody()))
	return item, err
}

// sorted returns a plan whose indexes are up to date. It needs mu.
func (s *Schedule) sorted(ctx context.Context, name string) (*plan, error) {
	p, err := s.planOf(ctx, name)
	if err != nil {
		return nil, err
	}
	return p, s.sort(ctx, p)
}

// count returns how many messages of a sorted plan wait, and forgets those that were deleted behind its back. It needs mu.
func (s *Schedule) count(ctx context.Context, p *plan) (n int64) {
	for i := range p.indexes {
		x := &p.indexes[i]
		if info, err := s.config.Backend.Queue(ctx, x.queue); err == nil {
			x.waiting.And(x.stored(info, s.can.Policies.Gaps(x.queue)))
		}
		n += int64(x.waiting.GetCardinality())
	}
	return n
}

// List implements Lister.
func (s *Schedule) List(ctx context.Context, topic string) (listed []Message, _ error) {
	p, picks, err := s.soonest(ctx, backend.WaitingTopic(topic))
	if errors.Is(err, runs.ErrDamaged) { // which has reset the indexes
		p, picks, err = s.soonest(ctx, backend.WaitingTopic(topic))
	}
	for len(picks) > 0 && err == nil {
		rest := picks
		err = readPicks(ctx, s.config.Backend, p, picks, &backend.Batch{SkipBodies: true}, func(_ pick, item *backend.Item) bool {
			if rest = rest[1:]; item != nil {
				listed = append(listed, describe(item.Record))
			}
			return true
		})
		if _, damaged := errors.AsType[*backend.CorruptionError](err); damaged {
			listed, rest, err = append(listed, Message{Place: p.placeOf(rest[0])}), rest[1:], nil
		}
		picks = rest
	}
	return listed, err
}

func (s *Schedule) soonest(ctx context.Context, name string) (*plan, []pick, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, err := s.sorted(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	s.count(ctx, p)
	picks, err := s.pick(p, clocksAt(s.config.Clock.Now()), math.MaxInt64, MaxListed)
	return p, picks, err
}

// Find implements Lister.
func (s *Schedule) Find(ctx context.Context, at Place) (Message, error) {
	return find(ctx, s.config.Backend, at, s.config.Clock.Now().Ahead, func(key runs.Key) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		p := s.plans[at.Queue.Topic]
		return p != nil && p.indexes[at.Queue.ID].delivered.has(key)
	})
}

// A Backlog is a topic's waiting messages.
type Backlog struct {
	Topic    string
	Messages int64
	Next     time.Time // when the soonest is due
}

// Backlog returns a topic's. Its Messages is 0 if nothing waits.
func (s *Schedule) Backlog(ctx context.Context, topic string) (Backlog, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := Backlog{Topic: topic}
	p, err := s.sorted(ctx, backend.WaitingTopic(topic))
	if errors.Is(err, backend.ErrNotFound) {
		return b, nil
	} else if err != nil {
		return b, err
	}
	b.Messages = s.count(ctx, p)
	err, ahead := s.advance(p), s.config.Clock.Now().Ahead
	for i := range p.indexes {
		if x := &p.indexes[i]; x.waiting != nil && x.next != noKey {
			if due := dueTime(int32(i), x.next, ahead); b.Next.IsZero() || due.Before(b.Next) {
				b.Next = due
			}
		}
	}
	return b, err
}

// Backlogs returns those of the topics in which messages wait, in name order.
func (s *Schedule) Backlogs(ctx context.Context) (all []Backlog) {
	s.mu.Lock()
	names := slices.Sorted(maps.Keys(s.plans))
	s.mu.Unlock()
	for _, name := range names {
		topic, _ := backend.OwnerOf(ctx, s.config.Backend, name) // Step reports what is wrong
		if b, _ := s.Backlog(ctx, topic); b.Messages > 0 {
			all = append(all, b)
		}
	}
	return all
}
