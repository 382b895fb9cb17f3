// Package admin creates, grows and deletes a cluster's topics.
package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

const registrationPoll = 20 * time.Millisecond

// Topics implements backend.Admin.
type Topics struct {
	Brokers        *brokers.Client
	Routes         *route.Table
	Settings       *brokers.SettingsCache // of the masters
	Cluster        string                 // the one whose topics are changed; empty means the only one that has the topic, or the only one of all
	OffsetsChanged func(broker string)    // called when a deletion may have changed groups' offsets
	ErrReadOnly    error                  // what every change gets, if any
	Log            *slog.Logger

	mu sync.Mutex // held while a topic is created, grown or deleted
}

// topicConfig is all that an update of a topic replaces. RocketMQ 5's attributes stay unless they are named.
type topicConfig struct {
	ReadQueues  int    `json:"readQueueNums"`
	WriteQueues int    `json:"writeQueueNums"`
	Perm        int    `json:"perm"`
	FilterType  string `json:"topicFilterType"`
	SysFlag     int    `json:"topicSysFlag"`
	Order       bool   `json:"order"`
}

func (c topicConfig) update(topic string) remoting.Command {
	return remoting.Request(remoting.UpdateTopic, "topic", topic, "defaultTopic", topic,
		"readQueueNums", strconv.Itoa(c.ReadQueues), "writeQueueNums", strconv.Itoa(c.WriteQueues), "perm", strconv.Itoa(c.Perm),
		"topicFilterType", c.FilterType, "topicSysFlag", strconv.Itoa(c.SysFlag), "order", strconv.FormatBool(c.Order))
}

// EnsureTopic gives a topic at least that many queues on each master of its cluster.
// It changes nothing unless all of them answer.
func (t *Topics) EnsureTopic(ctx context.Context, topic string, queues int) error {
	known, err := t.checkChange(ctx, topic)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r, err := t.Routes.Refresh(ctx, topic)
	cluster := t.Cluster
	switch bad := layout.CheckTopic(topic); {
	case err != nil && !errors.Is(err, backend.ErrNotFound):
		return err
	case r == nil && bad != nil:
		return backend.Errorf(backend.ErrInvalid, "%q cannot name a topic: %w", topic, bad)
	case r == nil && queues < 1:
		return backend.Errorf(backend.ErrInvalid, "a topic needs at least one queue")
	case queues > backend.MaxQueues:
		return backend.Errorf(backend.ErrLimit, "a topic may have at most %d queues on a broker", backend.MaxQueues)
	case r != nil:
		if cluster, err = t.clusterFor(known, r); err != nil {
			if hasQueues(r, slices.Collect(maps.Keys(r.Data)), queues) { // then no cluster needs a change
				return nil
			}
			return err
		}
	}
	targets, err := BrokersOf(known, cluster)
	if err != nil {
		return err
	}
	updates, isNew := map[string]remoting.Command{}, r == nil
	for _, broker := range targets {
		if r != nil && int(r.Data[broker].ReadQueues) >= queues {
			continue
		}
		config, found, err := t.configOn(ctx, broker, topic)
		if err != nil {
			return err
		}
		config.ReadQueues, config.WriteQueues = max(config.ReadQueues, queues), max(config.WriteQueues, queues)
		updates[broker], isNew = config.update(topic), isNew && !found
	}
	if isNew { // An earlier topic of the name may have been deleted without this mount seeing it.
		if err := t.Routes.EndEpoch(topic); err != nil {
			return err
		}
	}
	ctx = context.WithoutCancel(ctx) // an interrupt must not leave half a topic
	var all errgroup.Group
	for broker, update := range updates {
		all.Go(func() error { return t.Brokers.TellMaster(ctx, broker, update) })
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return t.awaitRoute(ctx, topic, targets, queues)
}

// checkChange refuses changes to a read-only cluster and to system topics, and returns the brokers.
func (t *Topics) checkChange(ctx context.Context, topic string) (brokers.Map, error) {
	if t.ErrReadOnly != nil {
		return nil, t.ErrReadOnly
	}
	known, err := t.Brokers.Refresh(ctx)
	if err == nil && route.IsSystem(known, topic) {
		err = backend.Errorf(backend.ErrDenied, "the brokers keep the topic name %q for themselves; use another", topic)
	}
	return known, err
}

// BrokersOf returns the brokers of a cluster in order. The name may be empty if the name servers list only one.
func BrokersOf(known brokers.Map, cluster string) ([]string, error) {
	clusters := map[string][]string{}
	for _, name := range known.Names() {
		clusters[known[name].Cluster] = append(clusters[known[name].Cluster], name)
	}
	switch names := slices.Sorted(maps.Keys(clusters)); {
	case len(names) == 0:
		return nil, backend.Errorf(backend.ErrUnavailable, "the name servers list no broker; see that one is running")
	case cluster == "" && len(names) > 1:
		return nil, backend.Errorf(backend.ErrInvalid, "the name servers list several clusters; say where topics and groups are made with --cluster, one of %q", names)
	case cluster == "":
		return clusters[names[0]], nil
	case clusters[cluster] == nil:
		return nil, backend.Errorf(backend.ErrInvalid, "the name servers list no cluster %q; give --cluster one of %q", cluster, names)
	}
	return clusters[cluster], nil
}

// configOn returns a topic's configuration on a broker, or that of a new topic without queues.
func (t *Topics) configOn(ctx context.Context, broker, topic string) (config topicConfig, found bool, err error) {
	// RocketMQ 4.9 gives the configuration only of all topics at once, so a cheaper question comes first.
	reply, err := t.Brokers.CallMaster(ctx, broker, remoting.Request(remoting.GetTopicStats, "topic", topic))
	switch {
	case err != nil || reply.Code == remoting.TopicNotExist:
		return topicConfig{Perm: route.PermRead | route.PermWrite, FilterType: "SINGLE_TAG"}, false, err
	case reply.Code != remoting.Success:
		return config, false, reply.Refusal(broker)
	}
	all, err := brokers.AskMaster[struct {
		Topics map[string]topicConfig `json:"topicConfigTable"`
	}](ctx, t.Brokers, broker, remoting.Request(remoting.GetAllTopicConfig))
	if config, found = all.Topics[topic]; err == nil && !found {
		err = fmt.Errorf("%s did not give the settings of the topic %q; change it with mqadmin", broker, topic)
	}
	return config, found, err
}

func hasQueues(r *route.Route, on []string, queues int) bool {
	return !slices.ContainsFunc(on, func(broker string) bool { return int(r.Data[broker].ReadQueues) < queues })
}

// awaitRoute returns once the name servers list that many queues on each of the brokers.
func (t *Topics) awaitRoute(ctx context.Context, topic string, targets []string, queues int) error {
	for deadline := time.Now().Add(t.Brokers.Timeout); ; time.Sleep(registrationPoll) {
		r, err := t.Routes.Refresh(ctx, topic)
		if err == nil && hasQueues(r, targets, queues) {
			return nil
		}
		if time.Now().After(deadline) {
			return backend.Errorf(backend.ErrUnavailable, "the brokers have the topic %q, but no name server lists it yet; look again in a minute", topic)
		}
	}
}
