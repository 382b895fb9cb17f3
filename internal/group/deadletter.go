package group

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"mqfs/engine"
	"mqfs/layout"
)

const deadLetterPrefix = "%DLQ%"

// bury moves the messages whose attempts have run out to the group's dead letters. One that
// cannot be moved is reported and becomes pending again, so its next failure is another try.
func (sub *Subscription) bury(ctx context.Context) {
	s := sub.service
	var dying []*claim
	_ = sub.locked(func() error { // one that has ended has no claims
		for c := front(&sub.dying); c != nil; c = front(&sub.dying) {
			c.enlist(nil, time.Time{})
			dying = append(dying, c)
		}
		return nil
	})
	failures := make([]error, len(dying))
	for i, c := range dying {
		failures[i] = sub.copyDead(ctx, c.ref())
	}
	for i, c := range dying {
		err := failures[i]
		if err == nil {
			err = s.backend.Sync(ctx) // only the first has anything to wait for
		}
		sub.conclude(c, err, func() {
			s.options.Report(sub.path(), fmt.Errorf("message %d of queue %s has had its %d attempts, but stays pending, as it cannot go to %s%s: %w",
				c.offset, c.queue.name.Name(), s.options.MaxAttempts, deadLetterPrefix, sub.group, err))
			sub.rest(c, s.options.Now())
		})
	}
}

func (sub *Subscription) copyDead(ctx context.Context, m Ref) error {
	b, topic := sub.service.backend, deadLetterPrefix+sub.group
	if len(topic) > layout.MaxTopicName {
		return refuse(engine.ErrInvalid, "that is too long for a topic; use a group name of at most %d bytes", layout.MaxTopicName-len(deadLetterPrefix))
	}
	item, err := sub.item(ctx, m)
	if err != nil {
		return err
	}
	body, err := item.AppendBody(nil)
	if err != nil {
		return err
	}
	if err := b.EnsureTopic(ctx, topic, 1); err != nil {
		return err
	}
	// The message's own broker is known to be up.
	first, err := b.Queue(ctx, engine.Queue{Topic: topic, Broker: m.Queue.Broker})
	if errors.Is(err, engine.ErrNotFound) {
		first, err = b.QueueAt(ctx, topic, 0)
	}
	if err != nil {
		return err
	}
	_, err = b.Append(ctx, first.Queue, first.Epoch, []engine.Message{{Body: body, Properties: deadProperties(item.Record), Born: item.Born()}})
	return err
}

// deadProperties adds where a message came from, unless it says so already or has no room.
func deadProperties(r layout.Record) layout.Properties {
	var own layout.Properties
	for name, value := range r.Properties().All() {
		if string(name) != layout.PropChecksum {
			own = own.Append(name, value)
		}
	}
	all := slices.Clip(own)
	if own.Get(layout.PropRetryTopic) == nil {
		all = all.With(layout.PropRetryTopic, string(r.Topic()))
	}
	if own.Get(layout.PropOriginID) == nil {
		all = all.With(layout.PropOriginID, r.ID().String())
	}
	if len(all) > layout.MaxProperties {
		return own
	}
	return all
}
