package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/scan"
)

// lagsTimeout is when Lags stops asking, so that a monitor with a time limit gets most of an answer.
const lagsTimeout = 3 * time.Second

// Lag is how far a subscription is behind.
type Lag struct {
	Group, Topic string
	Lag          int64 // messages not yet acknowledged
	Retries      int64 // of those, how many are in a broker's retry topics
	Unsorted     int64 // of those, how many may be from the group's other topics
	Lost         int64 // messages that were deleted before they were acknowledged
	// RetriesErr is why some retries could not be counted. Lag and Retries may then be too low.
	RetriesErr error
}

// An effort is how much may be read to count a lag. The zero value is as much as it takes.
type effort struct{ until time.Time }

func (e effort) limited() bool { return !e.until.IsZero() }

// reading returns the context for reading messages. It has no deadline, which would replace a request's own, and make a broker seem hung.
func (e effort) reading(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if !e.limited() {
		return ctx, cancel
	}
	timer := time.AfterFunc(time.Until(e.until), cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// Lag says how far the subscription is behind. It fails rather than give too low a figure.
func (sub *Subscription) Lag(ctx context.Context) (Lag, error) {
	lag, err := sub.lag(ctx, effort{})
	if err == nil && lag.RetriesErr != nil {
		err = fmt.Errorf("the lag is %d or more, as the group's retries cannot be counted: %w", lag.Lag, lag.RetriesErr)
	}
	return lag, err
}

func (sub *Subscription) lag(ctx context.Context, e effort) (Lag, error) {
	p := sub.progress
	lag := Lag{Group: p.id.group, Topic: p.id.topic}
	var tags sifter
	unsifted, compacted := map[backend.Queue][]span{}, map[backend.QueueInfo][]span{}
	err := p.withQueues(ctx, func(infos []backend.QueueInfo) error {
		infos, err := retries{p}.after(ctx, infos)
		for _, info := range infos {
			q := p.queues[info.Queue]
			known := span{q.offset, info.Next}
			if info.Compacted && !p.sifter.applies(q) {
				compacted[info] = slices.Collect(q.acked.gaps(known))
				continue
			} else if p.sifter.applies(q) {
				known.To = min(max(q.sifted, q.offset), info.Next)
				unsifted[q.name] = slices.Collect(q.acked.gaps(span{max(known.To, q.offset), info.Next}))
			}
			lag.Lag += max(known.len()-q.acked.count+q.acked.countInside(span{known.To, math.MaxInt64})-q.skipped.count, 0)
		}
		lag.Lost, tags = p.lost, p.sifter
		return err
	})
	reading, cancel := e.reading(ctx)
	defer cancel()
	for q, spans := range unsifted { // without the lock, as the first count of a long backlog takes a while
		n, failure := tags.count(reading, q, spans)
		lag.Lag, err = lag.Lag+n, cmp.Or(err, failure)
	}
	for info, spans := range compacted {
		n, failure := e.countCompacted(ctx, p.source, info, spans)
		lag.Lag, err = lag.Lag+n, cmp.Or(err, failure)
	}
	if err != nil {
		return lag, err
	}
	return lag.withRetries(ctx, sub.retryTopics, e)
}

// countCompacted counts the messages in some spans of a compacted queue. If they are too many to read, it counts their offsets.
// So does a limited effort, as compaction soon outdates whatever is read.
func (e effort) countCompacted(ctx context.Context, b backend.Reader, info backend.QueueInfo, spans []span) (all int64, _ error) {
	for _, s := range spans {
		if e.limited() {
			all += s.len()
			continue
		}
		info.Next = s.To
		n, err := scan.Count(ctx, b, info, s.From)
		if errors.Is(err, backend.ErrLimit) {
			n = s.len()
		} else if err != nil {
			return 0, err
		}
		all += n
	}
	return all, nil
}

func (lag Lag) withRetries(ctx context.Context, topics retryTopics, e effort) (Lag, error) {
	r, err := topics.backlog(ctx, subID{lag.Group, lag.Topic}, e)
	lag.Lag, lag.Retries, lag.Unsorted = lag.Lag+r.count, r.count, r.unsorted
	if errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrDenied) {
		lag.RetriesErr, err = err, nil
	}
	return lag, err
}

// Lags describes every subscription, in order of group and topic. In a compacted topic, a lag is an upper bound.
// With an error, which says why some are missing, it returns the others.
func (s *Service) Lags(ctx context.Context) (all []Lag, failure error) {
	groups, failure := s.backend.Groups(ctx)
	note := func(err error) {
		if !errors.Is(err, backend.ErrNotFound) {
			failure = cmp.Or(failure, err)
		}
	}
	late := func(done int) error {
		return cmp.Or(failure, fmt.Errorf("only %d of %d groups were read within %v", done, len(groups), lagsTimeout))
	}
	asked := topicAnswers{}
	deadline, e := s.now().Add(lagsTimeout), effort{time.Now().Add(lagsTimeout)}
	for done, group := range groups {
		topics, err := s.backend.GroupTopics(ctx, group)
		note(err)
		for _, topic := range topics {
			if s.now().After(deadline) {
				return all, late(done)
			}
			switch lag, err := s.lag(ctx, subID{group, topic}, asked, e); {
			case err == nil:
				all = append(all, lag)
			case errors.Is(err, context.Canceled) && ctx.Err() == nil:
				return all, late(done)
			default:
				note(err)
			}
		}
	}
	return all, failure
}

// lag does not load an idle subscription over a network: each topic is then asked about once, however many groups it has.
func (s *Service) lag(ctx context.Context, id subID, asked topicAnswers, e effort) (Lag, error) {
	if s.backend.Capabilities().Networked && !s.subs.has(id) {
		saved, err := s.backend.Subscription(ctx, id.group, id.topic)
		if err != nil {
			return Lag{}, err
		}
		if len(s.subs.options.PolicyOf(id.group, id.topic, saved.Epoch).Tags) == 0 {
			lag, err := asked.lagByOffsets(ctx, s.backend, id, saved)
			if err != nil {
				return lag, err
			}
			return lag.withRetries(ctx, retryTopics{s.backend, s.subs.sieve}, e)
		}
	}
	sub, err := s.Subscription(ctx, id.group, id.topic)
	if err != nil {
		return Lag{}, err
	}
	return sub.lag(ctx, e)
}

// topicAnswers holds what Queues has returned for each topic, during one call of Lags.
type topicAnswers map[string]struct {
	infos []backend.QueueInfo
	err   error
}

// lagByOffsets is for a subscription of which only the back end knows anything.
func (a topicAnswers) lagByOffsets(ctx context.Context, b backend.Backend, id subID, saved backend.Subscription) (Lag, error) {
	lag := Lag{Group: id.group, Topic: id.topic}
	queues, asked := a[id.topic]
	if !asked {
		queues.infos, queues.err = b.Queues(ctx, id.topic)
		a[id.topic] = queues
	}
	for _, info := range queues.infos {
		offset := saved.Offsets[info.Queue]
		if lag.Lag += (span{max(offset, info.First), info.Next}).len(); !info.Compacted { // whose first messages have been replaced, not lost
			lag.Lost += int64(max(info.First-offset, 0))
		}
	}
	return lag, queues.err
}
