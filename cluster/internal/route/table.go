package route

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/state"
	"mqfs/layout"
)

// Table keeps the route of each topic that has been used. It evicts none,
// because only the old route tells that a topic has been deleted, or that its broker is down.
type Table struct {
	Brokers *brokers.Client
	Epochs  *state.Dir
	Log     *slog.Logger

	flights singleflight.Group

	mu        sync.Mutex
	known     map[string]*Route
	deletions atomic.Uint64 // changes only under mu
}

// Deletions counts the epochs that have ended.
func (t *Table) Deletions() uint64 { return t.deletions.Load() }

// Cached returns a topic's last route however old it is, or nil.
func (t *Table) Cached(topic string) *Route {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.known[topic]
}

// Get is Refresh, unless the topic has a recent route.
func (t *Table) Get(ctx context.Context, topic string) (*Route, error) {
	if r := t.Cached(topic); r != nil && time.Since(r.fetched) < brokers.TTL {
		return r, nil
	}
	return t.Refresh(ctx, topic)
}

// InEpoch is Get, but fails with backend.ErrGone if that epoch of the topic has ended. 0 stands for any epoch.
func (t *Table) InEpoch(ctx context.Context, topic string, epoch backend.Epoch) (*Route, error) {
	r, err := t.Get(ctx, topic)
	if epoch != 0 && (err == nil && r.Epoch != epoch || errors.Is(err, backend.ErrNotFound)) {
		return nil, backend.Errorf(backend.ErrGone, "the topic %q has been deleted", topic)
	}
	return r, err
}

// Resolve is InEpoch for one queue, which must exist. It fills in an empty Broker if the topic is on only one.
func (t *Table) Resolve(ctx context.Context, q backend.Queue, epoch backend.Epoch) (*Route, backend.Queue, error) {
	r, err := t.InEpoch(ctx, q.Topic, epoch)
	if err != nil {
		return nil, q, err
	}
	if q.Broker == "" && len(r.Data) == 1 && len(r.Brokers) == 1 {
		q.Broker = r.Brokers[0]
	}
	if q.ID < 0 || q.ID >= r.Data[q.Broker].ReadQueues {
		return nil, q, backend.Errorf(backend.ErrNotFound, "the topic %q has no queue %s", q.Topic, q.Name())
	}
	return r, q, nil
}

// Refresh asks the name servers for a topic's route. While none answers, it returns the last one.
func (t *Table) Refresh(ctx context.Context, topic string) (*Route, error) {
	if !validName(topic) {
		return nil, NotFound(topic)
	}
	return concurrent.Share(ctx, &t.flights, topic, func(ctx context.Context) (*Route, error) {
		for {
			deletions := t.Deletions()
			data, err := t.fetch(ctx, topic)
			if err != nil {
				return nil, err
			}
			if r, outdated := t.store(topic, data, deletions); r != nil {
				return r, nil
			} else if !outdated {
				return nil, NotFound(topic)
			}
		}
	})
}

// fetch asks the name servers. They also drop a broker that is only down,
// so a broker leaves the route only when it confirms that it lacks the topic.
func (t *Table) fetch(ctx context.Context, topic string) (map[string]QueueData, error) {
	old := t.Cached(topic)
	answers, err := brokers.AskNameServers[struct {
		Data []QueueData `json:"queueDatas"`
	}](ctx, t.Brokers, remoting.Request(remoting.GetRoute, "topic", topic))
	if err != nil && old != nil {
		return old.Data, nil
	}
	data := map[string]QueueData{}
	for _, answer := range answers {
		for _, d := range answer.Data {
			if d.ReadQueues > backend.MaxQueues {
				return nil, backend.Errorf(backend.ErrLimit, "the topic %q has %d queues on one broker, past the limit of %d", topic, d.ReadQueues, backend.MaxQueues)
			}
			if d.ReadQueues >= data[d.Broker].ReadQueues {
				data[d.Broker] = d
			}
		}
	}
	if old != nil {
		for broker, d := range old.Data {
			if _, listed := data[broker]; !listed && !t.lacksTopic(ctx, broker, topic) {
				data[broker] = d
			}
		}
	}
	return data, err
}

// lacksTopic reports whether a broker that the name servers no longer list for a topic is certainly rid of it.
func (t *Table) lacksTopic(ctx context.Context, broker, topic string) bool {
	known, _ := t.Brokers.List(ctx) // an open cluster always has a list
	b, ok := known[broker]
	if !ok {
		return true // it has left the cluster
	}
	reply, err := t.Brokers.CallMaster(ctx, broker, remoting.Request(remoting.GetTopicStats, "topic", topic))
	if err == nil && reply.Denied() { // The broker is up. If the name servers know that, their answer can be trusted.
		return b.MasterListed()
	}
	return err == nil && reply.Code == remoting.TopicNotExist
}

// store keeps what was fetched, unless a deletion since then has outdated it. Empty data gives no route.
func (t *Table) store(topic string, data map[string]QueueData, deletions uint64) (r *Route, outdated bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.Deletions() != deletions:
		return nil, true
	case len(data) > 0:
		if t.known == nil {
			t.known = map[string]*Route{}
		}
		t.known[topic] = newRoute(topic, t.Epochs.Epoch(topic), data)
	case t.known[topic] != nil:
		if err := t.endEpochLocked(topic); err != nil {
			t.Log.Warn("the deletion of a topic could not be recorded", "topic", topic, "error", err)
		}
	}
	return t.known[topic], false
}

// EndEpoch records that a topic is certainly not there. The next of its name has a new epoch.
func (t *Table) EndEpoch(topic string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.endEpochLocked(topic)
}

func (t *Table) endEpochLocked(topic string) error {
	t.flights.Forget(topic)
	delete(t.known, topic)
	t.deletions.Add(1)
	return t.Epochs.NextEpoch(topic)
}

// listed returns the topics that any name server lists.
func (t *Table) listed(ctx context.Context) (map[string]bool, error) {
	lists, err := brokers.AskNameServers[struct {
		Topics []string `json:"topicList"`
	}](ctx, t.Brokers, remoting.Request(remoting.GetAllTopics))
	listed := map[string]bool{}
	for _, list := range lists {
		for _, topic := range list.Topics {
			listed[topic] = true
		}
	}
	return listed, err
}

// RetryTopics lists the groups' retry topics in name order.
func (t *Table) RetryTopics(ctx context.Context) ([]string, error) {
	listed, err := t.listed(ctx)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(listed)), func(topic string) bool { return !strings.HasPrefix(topic, layout.RetryPrefix) }), err
}

// Topics lists the topics in name order, without the system topics.
func (t *Table) Topics(ctx context.Context) ([]string, error) {
	listed, err := t.listed(ctx)
	if err != nil {
		return nil, err
	}
	known, err := t.Brokers.List(ctx)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	used := slices.Collect(maps.Keys(t.known))
	t.mu.Unlock()
	for _, topic := range used {
		if listed[topic] {
			continue
		}
		// Either it has been deleted, or its brokers are down.
		if _, err := t.Refresh(ctx, topic); err == nil {
			listed[topic] = true
		} else if !errors.Is(err, backend.ErrNotFound) {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(listed)), func(topic string) bool {
		return !validName(topic) || IsSystem(known, topic)
	}), nil
}
