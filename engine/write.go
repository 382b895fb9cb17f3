package engine

import (
	"cmp"
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/internal/vfs"
)

// write makes a change, unless the store is read-only.
func (s *Store) write(change func(*writer) error) error {
	w, err := s.role.writer()
	if err != nil {
		return err
	}
	defer s.table.Activity.Note()
	return change(w)
}

// MaxBody returns the longest body that a message of this topic with that many bytes of properties may have.
func (s *Store) MaxBody(topic string, properties int) int64 {
	return s.files.MaxBody(topic, properties)
}

// Append stores messages in order. The first n are stored and visible, and durable
// after Sync; if n is short, err says why. With no messages it only reports whether
// the queue could take one. An epoch other than 0 or the topic's is ErrGone.
// On a full disk it first frees what is dead, unless the store is Manual.
func (s *Store) Append(ctx context.Context, name Queue, epoch Epoch, msgs []Message) (n int, err error) {
	w, err := s.role.writer()
	if err != nil {
		return 0, err
	}
	return w.relief.append(ctx, func(done int) (int, error) { return w.appender.Append(name, epoch, msgs[done:], nil) })
}

// Scatter is Append for messages that go to several queues of a topic: msgs[i] to
// the queue numbered queues[i]. The log keeps them in order, and they share their writes.
func (s *Store) Scatter(ctx context.Context, topic string, epoch Epoch, msgs []Message, queues []int) (n int, err error) {
	if len(queues) != len(msgs) {
		return 0, backend.Errorf(ErrInvalid, "%d messages were given %d queues", len(msgs), len(queues))
	}
	last := Queue{Topic: topic}
	for _, id := range queues {
		if id < 0 || id >= MaxQueues {
			return 0, backend.Errorf(ErrNotFound, "the topic %q has no queue %d", topic, id)
		}
		last.ID = max(last.ID, int32(id))
	}
	w, err := s.role.writer()
	if err != nil {
		return 0, err
	}
	return w.relief.append(ctx, func(done int) (int, error) { return w.appender.Append(last, epoch, msgs[done:], queues[done:]) })
}

// Sync makes all that was appended so far durable. Concurrent callers share one sync.
// It runs to its end whatever the context, since a caller could not tell what an early return had kept.
func (s *Store) Sync(context.Context) error {
	if w, err := s.role.writer(); err == nil {
		return w.syncer.Sync()
	}
	return nil
}

// Checkpoint makes queues and Index durable, so that the next start has less to redo.
func (s *Store) Checkpoint() error { return s.write((*writer).checkpoint) }

// Clean deletes what the topics' policies let go, and the oldest segments while they are expired or the disk is too full.
func (s *Store) Clean() error {
	return s.write(func(w *writer) error {
		return cmp.Or(w.enforcer.Enforce(context.Background(), true), w.cleaner.Clean())
	})
}

// Free overwrites deleted messages, and frees their disk space in the log and the Index.
func (s *Store) Free() error {
	return s.write(func(w *writer) error {
		return cmp.Or(w.freer.all(), w.trimmer.Step(context.Background()))
	})
}

// EnsureTopic durably creates a topic, or grows it, to at least that many queues.
func (s *Store) EnsureTopic(_ context.Context, name string, queues int) error {
	return s.write(func(w *writer) error { return w.topics.Ensure(name, queues) })
}

// DeleteTopic durably deletes a topic that has no messages, and otherwise returns ErrNotEmpty.
func (s *Store) DeleteTopic(_ context.Context, name string) error {
	return s.write(func(w *writer) error {
		return w.deleter.DeleteTopic(name, func() error {
			return errors.Join(w.topics.Delete(name), vfs.IgnoreShortage(w.offsets.ForgetTopic(name)))
		})
	})
}

// Purge durably deletes all of a queue's messages. Its offsets carry on.
func (s *Store) Purge(ctx context.Context, name Queue) error {
	return s.write(func(w *writer) error { return w.deleter.Purge(ctx, name) })
}

// RemoveFile durably deletes the oldest segment or queue file. Any other is ErrNotOldest.
func (s *Store) RemoveFile(ctx context.Context, dir Dir, name string) error {
	return s.write(func(w *writer) error { return w.deleter.RemoveFile(ctx, dir, name) })
}

// EnsureGroup durably creates a group with no subscriptions.
func (s *Store) EnsureGroup(_ context.Context, group string) error {
	return s.write(func(w *writer) error { return w.offsets.EnsureGroup(group) })
}

// Commit durably creates or replaces subscriptions of groups that exist, each atomically.
// It passes over those whose group, topic or epoch is gone.
func (s *Store) Commit(_ context.Context, subscriptions []Subscription) error {
	return s.write(func(w *writer) error {
		// An offset that outlived its messages would hide the ones that took their place.
		if err := w.syncer.Sync(); err != nil {
			return err
		}
		return w.offsets.Commit(subscriptions)
	})
}

// Unsubscribe durably ends a subscription.
func (s *Store) Unsubscribe(_ context.Context, group, topic string) error {
	return s.write(func(w *writer) error { return w.offsets.Unsubscribe(group, topic) })
}

// DeleteGroup durably deletes a group with its subscriptions.
func (s *Store) DeleteGroup(_ context.Context, group string) error {
	return s.write(func(w *writer) error {
		defer w.exportSoon.raise()
		return w.offsets.DeleteGroup(group)
	})
}
