package group

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/layout"
)

// Consumption tells which messages every subscriber of a topic has acknowledged. It is for a store that this process writes.
type Consumption struct {
	service *Service

	// rewindMu is shared by all that can make a message unacknowledged again: a new subscription, and a move.
	rewindMu sync.RWMutex

	mu      sync.Mutex
	changed map[string]bool
}

// Consumed is how far all of a topic's subscribers have got in one queue.
type Consumed struct {
	backend.QueueInfo
	// Before is the first offset that some group has not durably acknowledged, and Holder is such a group.
	// A message that a group's tags skip counts as acknowledged. But if all skip it, it has to stay, and has no Holder.
	Before layout.QueueOffset
	Holder string
	// Ahead is what all have acknowledged past that.
	Ahead Offsets
}

// Offsets is a set of a queue's offsets, which does not change.
type Offsets struct{ set spanSet }

// OffsetsIn returns those of some gaps.
func OffsetsIn(gaps []backend.Gap) (o Offsets) {
	for _, g := range gaps {
		o.set.add(span(g))
	}
	return o
}

// Minus returns the offsets that another set lacks.
func (o Offsets) Minus(other Offsets) (rest Offsets) {
	for _, s := range o.set.minus(&other.set) {
		rest.set.add(s)
	}
	return rest
}

// Within returns the offsets that another set has too.
func (o Offsets) Within(other Offsets) Offsets { return o.Minus(o.Minus(other)) }

// Count returns how many offsets there are.
func (o Offsets) Count() int64 { return o.set.count }

// Spans returns the offsets as spans of a queue.
func (o Offsets) Spans(q backend.QueueInfo) (spans []backend.Span) {
	for _, s := range o.set.spans {
		spans = append(spans, backend.Span{Queue: q.Queue, Epoch: q.Epoch, From: s.From, To: s.To})
	}
	return spans
}

// Note has the next TakeChanged name a topic.
func (c *Consumption) Note(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	put(&c.changed, topic, true)
}

// TakeChanged lists the topics of which more may have been consumed since the last call.
func (c *Consumption) TakeChanged() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	topics := slices.Sorted(maps.Keys(c.changed))
	c.changed = nil
	return topics
}

// Hold keeps all that is acknowledged so, until release is called.
func (c *Consumption) Hold() (release func()) {
	c.rewindMu.Lock()
	return c.rewindMu.Unlock
}

// rewinding is for work that may make a topic's messages unacknowledged, or acknowledge some.
func (c *Consumption) rewinding(topic string) (done func()) {
	c.rewindMu.RLock()
	return func() {
		c.rewindMu.RUnlock()
		c.Note(topic)
	}
}

// Of describes each queue of those topics that have a subscriber.
// It costs a look at the name of every subscription, however few the topics are.
func (c *Consumption) Of(ctx context.Context, topics []string) (map[string][]Consumed, error) {
	subscribers, err := c.subscribers(ctx, topics)
	if err != nil {
		return nil, err
	}
	all := map[string][]Consumed{}
	for _, topic := range topics {
		consumed, err := c.of(ctx, topic, subscribers[topic])
		if err == nil {
			all[topic] = consumed
		} else if !errors.Is(err, backend.ErrNotFound) {
			return nil, err
		}
	}
	return all, nil
}

// subscribers asks the back end, as a subscription is loaded only once it is used.
func (c *Consumption) subscribers(ctx context.Context, topics []string) (map[string][]string, error) {
	byTopic := map[string][]string{}
	for _, topic := range topics {
		byTopic[topic] = nil
	}
	groups, err := c.service.backend.Groups(ctx)
	for _, group := range groups {
		theirs, err := c.service.backend.GroupTopics(ctx, group)
		if err != nil && !errors.Is(err, backend.ErrNotFound) {
			return nil, err
		}
		for _, topic := range theirs {
			if others, wanted := byTopic[topic]; wanted {
				byTopic[topic] = append(others, group)
			}
		}
	}
	return byTopic, err
}

func (c *Consumption) of(ctx context.Context, topic string, groups []string) (all []Consumed, _ error) {
	infos, err := c.service.backend.Queues(ctx, topic)
	if err != nil {
		return nil, err
	}
	var common []Offsets
	var histories []tagHistory
	for _, group := range groups {
		sets, history, err := c.acknowledged(ctx, subID{group, topic}, infos)
		if errors.Is(err, backend.ErrNotFound) { // it has just ended
			continue
		} else if err != nil {
			return nil, err
		}
		if histories = append(histories, history); common == nil {
			common, all = sets, make([]Consumed, len(infos))
		}
		for i, set := range sets {
			if common[i] = common[i].Within(set); all[i].Holder == "" || set.prefix() < all[i].Before {
				all[i].Holder, all[i].Before = group, set.prefix()
			}
		}
	}
	for i := range all {
		if common[i], err = c.withoutUntaken(ctx, common[i], infos[i], histories); err != nil {
			return nil, err
		}
		if common[i].prefix() < all[i].Before {
			all[i].Holder, all[i].Before = "", common[i].prefix()
		}
		common[i].set.remove(span{0, all[i].Before})
		all[i].QueueInfo, all[i].Ahead = infos[i], common[i]
	}
	return all, nil
}

// withoutUntaken takes out of a set the messages that none of some subscriptions has taken.
func (c *Consumption) withoutUntaken(ctx context.Context, done Offsets, q backend.QueueInfo, histories []tagHistory) (Offsets, error) {
	if done.Count() == 0 || slices.ContainsFunc(histories, func(h tagHistory) bool { return len(h) == 0 }) {
		return done, nil
	}
	deleted := OffsetsIn(c.service.backend.Capabilities().Policies.Gaps(q.Queue))
	deleted.set.add(span{0, q.First})
	untaken := done.Minus(deleted)
	for _, h := range histories {
		if spans := untaken.set.spans; len(spans) > 0 {
			taken, err := h.taken(ctx, c.service.subs.sieve, q, span{spans[0].From, spans[len(spans)-1].To})
			if err != nil {
				return Offsets{}, err
			}
			untaken = untaken.Minus(taken)
		}
	}
	return done.Minus(untaken), nil
}

// prefix returns the first offset that the set lacks.
func (o Offsets) prefix() layout.QueueOffset {
	if !o.set.has(0) {
		return 0
	}
	return o.set.spans[0].To
}

// acknowledged returns a set for each queue, which also has the offsets of the deleted messages.
// An offset counts only once it is saved: after a crash, the group would otherwise be told that it had lost messages.
func (c *Consumption) acknowledged(ctx context.Context, id subID, infos []backend.QueueInfo) (sets []Offsets, history tagHistory, err error) {
	sub, err := c.service.Subscription(ctx, id.group, id.topic)
	if err != nil {
		return nil, nil, err
	}
	p, sets := sub.progress, make([]Offsets, len(infos))
	err = sub.permit.exclusively(ctx, func() error {
		return p.withListed(ctx, func([]backend.QueueInfo) error {
			history = p.history
			for i, info := range infos {
				q := p.queues[info.Queue]
				if q == nil || info.Epoch != p.epoch {
					return p.errEnded()
				}
				sets[i] = p.doneWith(q, info)
			}
			return nil
		})
	})
	return sets, history, err
}

// doneWith returns what a subscription will not need of a queue.
func (p *progress) doneWith(q *queue, info backend.QueueInfo) (done Offsets) {
	saved := q.offset
	if p.unsaved[q] {
		saved = min(saved, q.committed)
	}
	done.set.add(span{0, min(max(saved, info.First), info.Next)})
	ahead := slices.Concat(q.acked.inside(span{0, info.Next}), q.skipped.inside(span{0, info.Next}))
	slices.SortFunc(ahead, func(a, b span) int { return cmp.Compare(a.From, b.From) }) // so that each is added at the end
	for _, s := range ahead {
		done.set.add(s)
	}
	return done
}
