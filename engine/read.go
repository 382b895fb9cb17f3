package engine

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/backend/render"
	"mqfs/engine/internal/queuetable"
	"mqfs/layout"
)

// Topics lists the topics in name order.
func (s *Store) Topics(context.Context) (names []string, err error) {
	s.table.Read(func(state *queuetable.State) { names = slices.Collect(maps.Keys(state.Topics)) })
	slices.Sort(names)
	return names, nil
}

// Queues lists a topic's queues in order, as they all stood at one point of the log.
func (s *Store) Queues(_ context.Context, topic string) ([]QueueInfo, error) {
	return s.table.Queues(topic)
}

// QueueCount returns how many queues a topic has.
func (s *Store) QueueCount(_ context.Context, topic string) (n int, err error) {
	s.table.Read(func(state *queuetable.State) {
		var t *queuetable.Topic
		if t, err = state.Topic(topic); err == nil {
			n = len(t.Queues)
		}
	})
	return n, err
}

// QueueAt returns where the nth queue of a topic stands.
func (s *Store) QueueAt(ctx context.Context, topic string, n int) (QueueInfo, error) {
	return s.Queue(ctx, Queue{Topic: topic, ID: int32(max(min(n, MaxQueues), -1))})
}

// Queue returns where a queue stands.
func (s *Store) Queue(_ context.Context, name Queue) (QueueInfo, error) {
	v, err := s.table.View(name, 0)
	if err != nil {
		return QueueInfo{}, err
	}
	return v.Info(), nil
}

// Deletions returns a number that changes whenever messages have been deleted.
func (s *Store) Deletions() uint64 { return s.table.Deletions() }

// Wait returns once one of these queues has changed, or their topic has more or is gone.
func (s *Store) Wait(ctx context.Context, seen []QueueInfo) error { return s.table.Wait(ctx, seen) }

// Read fills the batch from the start of the span, and returns the offset to go on from.
// The end is reached when that is span.From.
func (s *Store) Read(ctx context.Context, span Span, into *Batch) (next layout.QueueOffset, err error) {
	return s.reader.Read(ctx, span, into)
}

// OffsetAt returns the first message stored at or after t, or the queue's next offset.
func (s *Store) OffsetAt(ctx context.Context, name Queue, t time.Time) (layout.QueueOffset, error) {
	return s.reader.OffsetAt(ctx, name, t)
}

// Extent sizes a queue's messages without reading them. A read-only store returns errors.ErrUnsupported.
func (s *Store) Extent(ctx context.Context, name Queue) (Extent, error) {
	w, err := s.role.writer()
	if err != nil {
		return Extent{}, errors.ErrUnsupported
	}
	return w.sizes.Extent(ctx, name)
}

// Locate returns a message that starts at or shortly before a position of the queue's Extent, and where it starts.
func (s *Store) Locate(ctx context.Context, name Queue, epoch Epoch, at int64) (layout.QueueOffset, int64, error) {
	w, err := s.role.writer()
	if err != nil {
		return 0, 0, errors.ErrUnsupported
	}
	return w.sizes.Locate(ctx, backend.Text{Queue: name, Epoch: epoch, Form: render.Lines}, at)
}

// Get fills the batch from the first n ids, leaving out those that name no live message.
func (s *Store) Get(_ context.Context, ids []layout.ID, into *Batch) (n int, err error) {
	return s.reader.Get(ids, into)
}

// Live returns how many of these records, which were read earlier, come before the first deleted one.
func (s *Store) Live(ctx context.Context, records []layout.LogOffset) (int, error) {
	return s.reader.Live(ctx, records)
}

// ReadPart fills dst from a position within a record that was read earlier. A deleted one is ErrGone.
func (s *Store) ReadPart(ctx context.Context, record layout.LogOffset, from int, dst []byte) error {
	return s.reader.ReadPart(ctx, record, from, dst)
}

// Find returns the next page of candidates for a query, oldest first. The caller must Get them and check each with query.Matches.
func (s *Store) Find(_ context.Context, query KeyQuery, after *layout.ID) ([]layout.ID, error) {
	return s.reader.Keys().Find(query, after)
}

// HasKey reports whether any message matches, or may match but is damaged.
func (s *Store) HasKey(_ context.Context, query KeyQuery) (bool, error) {
	return s.reader.Keys().Has(query)
}

// RecentKeys returns the distinct keys, as stored, of live messages among the newest Index entries.
func (s *Store) RecentKeys(_ context.Context, entries int) ([]string, error) {
	return s.reader.Keys().Recent(entries)
}

// Files lists a directory of the store, oldest first, leaving out files with nothing live.
func (s *Store) Files(_ context.Context, dir Dir) ([]FileInfo, error) {
	return s.reader.Files().List(dir)
}

// File returns the one of Files that has a name, or ErrNotFound.
func (s *Store) File(_ context.Context, dir Dir, name string) (FileInfo, error) {
	return s.reader.Files().Find(dir, name)
}

// ReadFile fills the batch with the live records of a log or Index file, and returns the position to go on from.
func (s *Store) ReadFile(_ context.Context, kind FileKind, name string, from int64, into *Batch) (next int64, err error) {
	return s.reader.Files().Read(kind, name, from, into)
}

// SavedCheckpoint returns what RocketMQ's checkpoint file holds.
func (s *Store) SavedCheckpoint(context.Context) (layout.Checkpoint, error) {
	return s.files.BrokerCheckpoint()
}

// Groups lists the consumer groups in name order.
func (s *Store) Groups(context.Context) ([]string, error) { return s.groups.Names() }

// GroupTopics lists the topics that a group subscribes to, in name order.
func (s *Store) GroupTopics(_ context.Context, group string) ([]string, error) {
	return s.groups.Topics(group)
}

// Subscription returns a group's offsets in a topic, or ErrNotFound. They may lie outside the queues' bounds.
func (s *Store) Subscription(_ context.Context, group, topic string) (Subscription, error) {
	return s.groups.Subscription(group, topic)
}
