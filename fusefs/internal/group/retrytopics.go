package group

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// maxSorted is how many messages of a shared retry topic's queue are read over a network, to learn which topic each is from.
const maxSorted = 20_000

// retryTopics looks at the topics in which a broker keeps what a group's own consumers have failed. mqfs only counts those messages.
type retryTopics struct {
	backend backend.Backend
	sieve   *sieve
}

// A retryBacklog is what a subscription has in those topics. It lacks the messages that still wait out a delay.
type retryBacklog struct {
	count    int64
	unsorted int64 // of those, how many may be from the group's other topics
	firsts   []Ref // of each queue that has any
}

func (t retryTopics) backlog(ctx context.Context, id subID, e effort) (all retryBacklog, err error) {
	if strings.HasPrefix(id.topic, layout.RetryPrefix) {
		return all, nil
	}
	names := layout.RetryTopics(id.group, id.topic)
	if consumers := t.backend.Capabilities().Consumers; consumers != nil {
		names, err = consumers.RetryTopics(ctx, id.group, id.topic)
	}
	for i := 0; i < len(names) && err == nil; i++ {
		if err = t.add(ctx, id, names[i], e, &all); errors.Is(err, backend.ErrNotFound) {
			err = nil
		}
	}
	return all, err
}

func (t retryTopics) add(ctx context.Context, id subID, name string, e effort, to *retryBacklog) error {
	infos, err := OwnQueues(ctx, t.backend, name)
	if err != nil || !slices.ContainsFunc(infos, func(info backend.QueueInfo) bool { return info.First < info.Next }) {
		return err
	}
	// Without an offset the group's own retry topic is unread, but one that is named as for POP is another group's.
	own := name == layout.RetryPrefix+id.group
	saved, err := t.backend.Subscription(ctx, id.group, name)
	if err != nil && (!own || !errors.Is(err, backend.ErrNotFound)) {
		return err
	}
	reading, cancel := e.reading(ctx)
	defer cancel()
	for _, info := range infos {
		unread := span{max(saved.Offsets[info.Queue], info.First), info.Next}
		if unread.len() == 0 {
			continue
		}
		shared := false
		if own {
			if shared, err = t.hasOtherTopics(ctx, id); err != nil {
				return err
			}
		}
		first := true
		count := func(s span) bool {
			if to.count += s.len(); first {
				to.firsts, first = append(to.firsts, Ref{info.Queue, s.From}), false
			}
			return true
		}
		if !shared {
			count(unread)
			continue
		}
		sorted := unread
		if t.backend.Capabilities().Networked {
			sorted.To = min(sorted.To, sorted.From+maxSorted)
		}
		if err := t.sieve.each(reading, info.Queue, info.Epoch, originFilter(id), sorted, count); err != nil {
			return err
		}
		rest := unread.len() - sorted.len()
		to.count, to.unsorted = to.count+rest, to.unsorted+rest
	}
	return nil
}

func (t retryTopics) hasOtherTopics(ctx context.Context, id subID) (bool, error) {
	topics, err := t.backend.GroupTopics(ctx, id.group)
	return slices.ContainsFunc(topics, func(topic string) bool {
		return topic != id.topic && !strings.HasPrefix(topic, layout.RetryPrefix)
	}), err
}

// oldest returns when the retry that has waited longest joined its retry topic, or zero.
func (t retryTopics) oldest(ctx context.Context, id subID) (stored time.Time, _ error) {
	r, err := t.backlog(ctx, id, effort{})
	if err != nil {
		return stored, err
	}
	batch := backend.Batch{SkipBodies: true}
	for _, m := range r.firsts {
		_, err := t.backend.Read(ctx, backend.Span{Queue: m.Queue, From: m.Offset, To: m.Offset + 1}, &batch)
		if err != nil {
			return stored, err
		}
		for _, item := range batch.Items {
			if at := time.UnixMilli(item.Stored()); stored.IsZero() || at.Before(stored) {
				stored = at
			}
		}
	}
	return stored, nil
}
