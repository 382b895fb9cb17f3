package lookup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"mqfs/backend"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

const (
	// halfReader is the group as which a broker checks on transactions. It copies those that are still open before it passes them.
	halfReader = "CID_RMQ_SYS_TRANS"

	propCancels  = "TIMER_DEL_UNIQKEY" // of a record that only takes another out of the timer
	propPopGroup = "ORIGIN_GROUP"
)

// journey is what the copies of a message on its way to one topic have in common.
type journey struct {
	broker, bound string
	id            string
	born          int64
}

// stop is one of those copies.
type stop struct {
	match
	queue   backend.Queue
	offset  layout.QueueOffset
	reader  string // the group whose offset tells whether it still waits, if any
	arrived bool   // it waits no more
}

// trail finds the last copies of the messages that a broker holds back or retries. A broker never changes a record,
// but writes another when its message moves on. So a message waits where its last copy is, unless that topic's reader has passed it.
type trail struct {
	*Finder
	search  *search
	offsets concurrent.Once[readerOf, layout.QueueOffset]

	mu     sync.Mutex
	last   map[journey]stop
	denied error // for one of the topics
}

type readerOf struct {
	group string
	queue backend.Queue
}

// addWaiting adds to a search of every topic the messages that wait in a timer, a delay level, a transaction or a retry.
func (f *Finder) addWaiting(ctx context.Context, s *search) error {
	known, err := f.Brokers.List(ctx)
	if err != nil {
		return err
	}
	retries, err := f.Routes.RetryTopics(ctx)
	if err != nil {
		return err
	}
	t, names := &trail{Finder: f, search: s, last: map[journey]stop{}}, known.Names()
	err = concurrent.FanOut(ctx, len(names), func(ctx context.Context, i int) error { return t.follow(ctx, names[i], retries) })
	if err == nil && s.foundNothing() { // a user may well be kept from these topics, and must still find what is in the others
		return t.denied
	}
	return err
}

// follow searches one broker.
func (t *trail) follow(ctx context.Context, broker string, retries []string) error {
	if err := t.awaitDispatch(ctx, t.search, broker); err != nil {
		return err
	}
	// Asked later, the offset could be past a copy whose successor the search has missed.
	if _, err := t.offsets.Do(ctx, readerOf{halfReader, backend.Queue{Topic: layout.HalfTopic, Broker: broker}}, t.askOffset); err != nil {
		return err
	}
	if err := t.searchAll(ctx, broker, slices.Concat(layout.HoldingTopics(), retries), nil); err != nil {
		return err
	}
	held := map[string]int64{} // since when, by the topic for which they are bound
	for j, last := range t.on(broker) {
		if since, ok := held[j.bound]; j.bound != last.queue.Topic && (!ok || last.stored < since) {
			held[j.bound] = last.stored
		}
	}
	if err := t.searchAll(ctx, broker, slices.Collect(maps.Keys(held)), held); err != nil {
		return err
	}
	for _, last := range t.on(broker) {
		waits, err := t.waits(ctx, last)
		if waits {
			err = t.search.add(last.match)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// searchAll notes the copies in some topics. It asks the Index about one that the broker does not list only if that is
// a holding topic, or if messages were bound for it, as those of a deleted topic must not seem to wait again.
func (t *trail) searchAll(ctx context.Context, broker string, topics []string, since map[string]int64) error {
	return concurrent.FanOut(ctx, len(topics), func(ctx context.Context, i int) error {
		topic := topics[i]
		queues, err := t.queuesOn(ctx, topic, broker)
		if err != nil || len(queues) == 0 && since == nil && !slices.Contains(layout.HoldingTopics(), topic) {
			return err
		}
		w := t.walk(t.search, topic, broker, queues, t.note)
		w.since = since[topic]
		if err = w.run(ctx); errors.Is(err, backend.ErrDenied) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.denied = fmt.Errorf("no message has that, unless it waits in %s, which cannot be searched: %w", topic, err)
			return nil
		}
		return err
	})
}

// queuesOn returns none if the name servers do not list the topic on that broker.
func (f *Finder) queuesOn(ctx context.Context, topic, broker string) ([]backend.QueueInfo, error) {
	r, err := f.Routes.Get(ctx, topic)
	if errors.Is(err, backend.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return r.InfosOn(broker), nil
}

// note is the visitor that keeps the last copy of each message.
func (t *trail) note(ctx context.Context, broker string, r layout.Record) error {
	p, topic := r.Properties(), string(r.Topic())
	j := journey{broker, topic, string(p.Get(layout.PropUniqueKey)), r.Born()}
	here := stop{match: matchOf(broker, r), queue: backend.Queue{Topic: topic, Broker: broker, ID: r.QueueID()}, offset: r.QueueOffset()}
	switch group, retry := strings.CutPrefix(topic, route.RetryPrefix); {
	case r.Held():
		if j.bound, here.arrived = string(p.Get(layout.PropRealTopic)), p.Get(propCancels) != nil; topic == layout.HalfTopic {
			here.reader = halfReader
		}
	case retry:
		if here.reader = group; p.Get(layout.PropRetryTopic) == nil { // POP has a topic for each that the group reads
			here.reader = string(p.Get(propPopGroup))
		}
		live, err := t.isLive(ctx, &t.search.liveness, broker, r)
		if here.arrived = !live; err != nil {
			return err
		}
	default: // it may have arrived since its topic was searched
		if here.arrived = true; !route.IsSystem(nil, topic) {
			if err := t.collector(t.search)(ctx, broker, r); err != nil {
				return err
			}
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if last, seen := t.last[j]; j.bound != "" && (!seen || last.id.Offset < here.id.Offset) {
		t.last[j] = here
	}
	if len(t.last) > maxMatches {
		return t.search.overflow()
	}
	return nil
}

// on returns the last copies so far on one broker.
func (t *trail) on(broker string) map[journey]stop {
	t.mu.Lock()
	defer t.mu.Unlock()
	own := maps.Clone(t.last)
	maps.DeleteFunc(own, func(j journey, _ stop) bool { return j.broker != broker })
	return own
}

func (t *trail) waits(ctx context.Context, last stop) (bool, error) {
	if last.arrived || last.reader == "" {
		return !last.arrived, nil
	}
	passed, err := t.offsets.Do(ctx, readerOf{last.reader, last.queue}, t.askOffset)
	return err == nil && passed <= last.offset, err
}

// askOffset gives 0 if the broker has no offset, or will not tell it.
func (t *trail) askOffset(ctx context.Context, of readerOf) (layout.QueueOffset, error) {
	reply, err := t.Brokers.CallAny(ctx, of.queue.Broker, remoting.QueueRequest(remoting.QueryConsumerOffset, of.queue, "consumerGroup", of.group))
	if err != nil || reply.Code != remoting.Success {
		return 0, err
	}
	return reply.Offset(of.queue.Broker, "offset")
}

// timerTook reports whether a broker's timer has taken a message for the query's topic, with one of its ids.
func (f *Finder) timerTook(ctx context.Context, s *search) (bool, error) {
	r, err := f.Routes.Get(ctx, s.query.Topic)
	if err != nil {
		return false, err
	}
	err = concurrent.FanOut(ctx, len(r.Brokers), func(ctx context.Context, i int) error {
		settings, err := f.Settings.Get(ctx, r.Brokers[i])
		if err != nil || !settings.Version5 {
			return err
		}
		queues, err := f.queuesOn(ctx, layout.TimerTopic, r.Brokers[i])
		if err != nil {
			return err
		}
		return f.walk(s, layout.TimerTopic, r.Brokers[i], queues, func(_ context.Context, _ string, held layout.Record) error {
			if string(held.Properties().Get(layout.PropRealTopic)) == r.Topic {
				return errEnough
			}
			return nil
		}).run(ctx)
	})
	if errors.Is(err, errEnough) {
		return true, nil
	} else if err == nil {
		err = s.partial
	}
	return false, err
}
