// Package group runs consumer groups over any back end.
//
// A subscription is one group's progress through one topic. For each queue that is the back end's offset,
// the acknowledged ranges beyond it, and the attempts made at each message. Ranges and attempts are rows of
// a journal, as are retry delays. Claims last only as long as the mount, so a restart makes their messages pending again.
//
// Terms:
//   - A message is pending if it is not acknowledged, claimed, held by a feed or skipped for its tag.
//   - A claim reserves a message for one worker, until a timeout. Each claim is an attempt.
//   - A feed reads a subscription as one stream of bytes, and acknowledges what has been read past.
//   - A retry queue offers some of the group's dead letters as further messages of the subscription.
//   - A committer keeps subscriptions and the back end's offsets in step. It is local, leased or read-only.
//   - A permit is the part of a committer that belongs to one subscription.
//
// Lock order: Consumption.rewindMu; then local.saveMu, lease.mu or readOnly.mu; then registry.mu, Feed.mu, progress.mu; then worklist.mu or listings.mu.
package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/internal/periodic"
	"mqfs/layout"
)

const stepEvery = 250 * time.Millisecond

// Service runs the consumer groups of one back end. Its methods may run concurrently.
type Service struct {
	Consumption *Consumption

	backend   backend.Backend
	now       func() time.Time
	journal   *ackJournal
	subs      *registry
	committer committer

	lettersDeleted func(group string) // may be nil

	stop context.CancelFunc
	loop sync.WaitGroup
}

// Open starts the groups of a back end. Unless there is a handover, messages that were claimed when it last stopped are pending again.
func Open(ctx context.Context, b backend.Backend, o Options) (_ *Service, err error) {
	o = o.withDefaults()
	writable := b.ReadOnly() == nil
	s := &Service{backend: b, now: o.Now, journal: &ackJournal{rowTable: noTable{}}}
	s.Consumption = &Consumption{service: s}
	var rows map[subID][]row
	if writable {
		if s.journal, rows, err = openJournal(o); err != nil {
			return nil, err
		}
	}
	s.subs = &registry{
		backend: b, table: s.journal, options: o, messages: newMessageReader(b, o), listings: newListings(o.Handover),
		sieve: newSieve(b), unloaded: rows, inherited: inheritances(o.Handover), consumption: s.Consumption,
	}

	switch leases := b.Capabilities().Leases; {
	case leases != nil: // if read-only, it follows the offsets and never needs a lease
		s.committer = &leased{leases: leases, journal: s.journal, subs: s.subs}
	case writable:
		if s.committer, err = openLocal(ctx, b, s.journal, s.subs); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot restore the groups: %w", err), s.journal.Close())
		}
	default:
		s.committer = &readOnly{local: local{backend: b, journal: s.journal, subs: s.subs}}
	}

	s.loadInherited(ctx, o.Report)
	if err := s.Step(ctx); err != nil {
		o.Report("groups", err)
	}
	running, stop := context.WithCancel(context.Background())
	s.stop = stop
	if writable && !o.Manual {
		s.loop.Go(func() { s.stepUntil(running.Done(), o) })
	}
	return s, nil
}

// Close saves what has been acknowledged. No other call may be under way.
func (s *Service) Close() error { return s.close(false) }

// Suspend is Close that keeps the leases which are in use, for a successor.
func (s *Service) Suspend() error { return s.close(true) }

func (s *Service) close(suspend bool) error {
	s.stop()
	s.loop.Wait()
	return errors.Join(s.committer.close(context.Background(), suspend), s.journal.Close())
}

// Step ends the claims that have timed out, writes dead letters, and makes all acknowledgements so far durable.
func (s *Service) Step(ctx context.Context) error { return s.committer.step(ctx) }

func (s *Service) stepUntil(done <-chan struct{}, o Options) {
	periodic.Loop{Every: stepEvery, Activity: o.Activity}.Run(done, func() error { return s.committer.startStep(context.Background()) }, func(err error) {
		if !errors.Is(err, backend.ErrClosed) {
			o.Report("groups", err)
		}
	})
}

// Subscription finds a group's subscription to a topic, or returns backend.ErrNotFound.
// Over a read-only back end it is a snapshot, so ask again for each use.
func (s *Service) Subscription(ctx context.Context, group, topic string) (*Subscription, error) {
	return s.subs.find(ctx, subID{group, topic}, s.committer)
}

// UpdatePolicy asks Options.PolicyOf about a subscription again. The answer holds for its present claims too.
func (s *Service) UpdatePolicy(ctx context.Context, group, topic string) error {
	sub, err := s.Subscription(ctx, group, topic)
	if err != nil {
		return err
	}
	p := sub.progress
	defer s.Consumption.rewinding(topic)() // other tags may take what was skipped
	return p.locked(func() error {
		policy := s.subs.options.PolicyOf(group, topic, p.epoch)
		if err := p.noteTags(policy.Tags); err != nil {
			return err
		}
		p.setTags(policy.Tags)
		if p.claims.setPolicy(policy); sub.permit.use() == nil { // or taking the lease will
			p.claimExhausted()
		}
		for _, q := range p.queues {
			p.wake(q, span{}) // the next retry may be sooner
		}
		return nil
	})
}

// Exists returns backend.ErrNotFound unless there is such a group. It asks the back end only if the group is not in use.
func (s *Service) Exists(ctx context.Context, group string) error {
	return s.committer.hasGroup(ctx, group)
}

// Subscribe starts a group at the oldest message of a topic, unless it has subscribed already.
func (s *Service) Subscribe(ctx context.Context, group, topic string) error {
	if err := s.backend.ReadOnly(); err != nil {
		return err
	}
	defer s.Consumption.rewinding(topic)()
	return s.committer.create(ctx, subID{group, topic}, func() error {
		// Progress must not be undone, even that of a caller or mount that has only just subscribed.
		if _, err := s.Subscription(ctx, group, topic); !errors.Is(err, backend.ErrNotFound) {
			return err
		}
		queues, err := s.backend.Queues(ctx, topic)
		if err != nil {
			return err
		}
		start := backend.Subscription{Group: group, Topic: topic, Offsets: map[backend.Queue]layout.QueueOffset{}}
		for _, q := range queues {
			start.Epoch, start.Offsets[q.Queue] = q.Epoch, q.First
		}
		// The rows of an earlier subscription must not come back after a power cut.
		if err := s.journal.Sync(); err != nil {
			return err
		}
		if err := s.backend.Commit(ctx, []backend.Subscription{start}); err != nil {
			return err
		}
		if err := s.hideOldLetters(ctx, group, topic); err != nil {
			s.subs.options.Report(subID{group, topic}.path(), fmt.Errorf("dead/ may list the dead letters of an earlier subscription: %w", err))
		}
		return nil
	})
}

// hideOldLetters loads a new subscription only if its group has dead letters.
func (s *Service) hideOldLetters(ctx context.Context, group, topic string) error {
	if _, err := s.backend.QueueCount(ctx, layout.DeadLetterPrefix+group); errors.Is(err, backend.ErrNotFound) {
		return nil
	}
	sub, err := s.Subscription(ctx, group, topic)
	if err != nil {
		return err
	}
	return sub.Dead.startEmpty(ctx)
}

// Unsubscribe ends a subscription, whatever it has pending or claimed.
func (s *Service) Unsubscribe(ctx context.Context, group, topic string) error {
	defer s.Consumption.Note(topic) // the others may have acknowledged more
	return s.remove(ctx, subID{group, topic}, func() error { return s.backend.Unsubscribe(ctx, group, topic) })
}

// Delete deletes a group with its subscriptions. Its dead letters stay.
func (s *Service) Delete(ctx context.Context, group string) error {
	for sub := range s.subs.loaded(subID{group: group}) { // Consumption has loaded those that hold messages back
		defer s.Consumption.Note(sub.progress.id.topic)
	}
	return s.remove(ctx, subID{group: group}, func() error { return s.backend.DeleteGroup(ctx, group) })
}

// remove asks the back end to delete the subscriptions that match, and then deletes their rows.
// If a crash comes in between, the rows are found to be void when they are next loaded.
func (s *Service) remove(ctx context.Context, pattern subID, request func() error) error {
	return s.committer.delete(pattern, func() error {
		if err := request(); err != nil {
			return err
		}
		defer s.journal.needsScrub.Store(true)
		return s.subs.unloadAll(ctx, pattern)
	})
}

// OnLettersDeleted has ForgetTopic tell of each group whose topic of dead letters it is given. It must be called before that is.
func (s *Service) OnLettersDeleted(tell func(group string)) { s.lettersDeleted = tell }

// ForgetTopic frees what is kept of the subscriptions to a topic that has been deleted.
// Rows that it cannot delete are void, and the next start discards them.
func (s *Service) ForgetTopic(ctx context.Context, topic string) {
	for _, group := range s.subs.subscribers(topic) {
		_, _ = s.Subscription(ctx, group, topic) // it unloads one whose topic is gone
	}
	if group, ok := strings.CutPrefix(topic, layout.DeadLetterPrefix); ok {
		for _, sub := range slices.Collect(s.subs.loaded(subID{group: group})) {
			_, _ = sub.Dead.Count(ctx) // likewise, it drops the retry queues
		}
		if s.lettersDeleted != nil {
			s.lettersDeleted(group)
		}
	}
}
