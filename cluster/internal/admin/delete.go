package admin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// versionDeletesByCluster is that of RocketMQ 4.9.4. An older name server drops a topic's route in every cluster.
const versionDeletesByCluster = 401

// DeleteTopic deletes a topic from one cluster, with whatever it holds. It does not begin unless all its masters can be
// reached, and the name servers come last, so that a deletion that fails can be repeated.
// If the name stays, because another cluster has such a topic too, the deletion ends with backend.ErrOtherCluster.
func (t *Topics) DeleteTopic(ctx context.Context, topic string) error {
	known, err := t.checkChange(ctx, topic)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r, err := t.Routes.Refresh(ctx, topic)
	if err != nil {
		return err
	}
	cluster, err := t.clusterFor(known, r)
	if err != nil {
		return err
	}
	own, others := maps.Clone(r.Data), slices.DeleteFunc(clustersOf(known, r), func(c string) bool { return c == cluster })
	maps.DeleteFunc(own, func(broker string, _ route.QueueData) bool { return known[broker].Cluster != cluster })
	switch {
	case len(own) == 0:
		return errElsewhere("the topic "+topic, others[0], t.Cluster)
	case len(others) > 0 && t.Brokers.HasNameServerBefore(ctx, versionDeletesByCluster):
		return backend.Errorf(backend.ErrOtherCluster, "%s has a topic %s too, whose route a name server before 4.9.4 would drop; upgrade the name servers first", others[0], topic)
	}
	for broker := range own {
		if err := t.Brokers.ReachMaster(ctx, broker); err != nil {
			return err
		}
	}
	ctx = context.WithoutCancel(ctx)
	var all errgroup.Group
	for broker, data := range own {
		all.Go(func() error { return t.deleteOn(ctx, known[broker], topic, data) })
	}
	if err := all.Wait(); err != nil {
		return err
	}
	err = t.Brokers.TellNameServers(ctx, remoting.Request(remoting.DeleteTopicInNameServer, "topic", topic, "clusterName", cluster))
	if err = errors.Join(err, t.Routes.EndEpoch(topic)); err != nil || len(others) == 0 {
		return err
	}
	return backend.Errorf(backend.ErrOtherCluster, "the topic %s has been deleted from %s; its directory stays, as %s has a topic of that name",
		topic, cluster, strings.Join(others, " and "))
}

// deleteOn deletes one broker's part of a topic.
func (t *Topics) deleteOn(ctx context.Context, b brokers.Broker, topic string, data route.QueueData) error {
	defer t.OffsetsChanged(data.Broker)
	groups, err := t.groupsOf(ctx, data.Broker, topic) // RocketMQ 5 forgets them with the topic
	if err != nil {
		return err
	}
	finished, err := t.deleteQueues(ctx, b, data.Broker, topic)
	if err == nil && !finished {
		err = t.deleteRetryTopics(ctx, b, data.Broker, topic, groups)
	}
	if err != nil {
		return err
	}
	return t.clearOffsets(ctx, topic, data)
}

// deleteQueues reports whether the broker has finished. One of RocketMQ 5 that was started without its timer deletes
// the topic, and then fails to update the timer's counts. The reply has no remark if the JVM gives that failure none.
func (t *Topics) deleteQueues(ctx context.Context, b brokers.Broker, broker, topic string) (finished bool, _ error) {
	request := remoting.Request(remoting.DeleteTopicInBroker, "topic", topic)
	reply, err := t.Brokers.CallMaster(ctx, broker, request)
	if err != nil {
		return false, err
	}
	if finished = reply.Code == remoting.Success; !finished {
		noTimer := reply.Code == remoting.SystemError && (reply.Remark == "" || strings.Contains(reply.Remark, "TimerMessageStore"))
		if !noTimer || !t.lacks(ctx, broker, topic) {
			return false, reply.Refusal(broker)
		}
	}
	// A replica that hears of it only from its master keeps the queues. Those of 4.9 refuse the request.
	t.Brokers.TellReplicas(ctx, b, request)
	return finished, nil
}

func (t *Topics) lacks(ctx context.Context, broker, topic string) bool {
	reply, err := t.Brokers.CallMaster(ctx, broker, remoting.Request(remoting.GetTopicStats, "topic", topic))
	return err == nil && reply.Code == remoting.TopicNotExist
}

// deleteRetryTopics does what a broker that has not finished would have done next: it deletes the retries of the topic's
// POP consumers, who would otherwise get them with the next topic of the name.
func (t *Topics) deleteRetryTopics(ctx context.Context, b brokers.Broker, broker, topic string, groups []string) error {
	settings, err := t.Settings.Get(ctx, broker)
	if err != nil || settings.KeepsRetryTopics {
		return err
	}
	for _, group := range groups {
		for _, retries := range layout.RetryTopics(group, topic)[1:] {
			if t.lacks(ctx, broker, retries) {
				continue
			}
			// The name may as well be that of the retries of a pull consumer's group.
			readers, err := t.groupsOf(ctx, broker, retries)
			if err == nil && !slices.Contains(readers, strings.TrimPrefix(retries, layout.RetryPrefix)) {
				_, err = t.deleteQueues(ctx, b, broker, retries)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// groupsOf lists the groups that have offsets in a topic on a broker.
func (t *Topics) groupsOf(ctx context.Context, broker, topic string) ([]string, error) {
	consumers, err := brokers.AskMaster[struct {
		Groups []string `json:"groupList"`
	}](ctx, t.Brokers, broker, remoting.Request(remoting.QueryTopicConsumers, "topic", topic))
	return consumers.Groups, err
}

// clearOffsets keeps the groups' offsets in a deleted topic from counting in the next of its name.
// RocketMQ 5 has dropped them already. 4.9 cannot, but takes a negative offset for none.
func (t *Topics) clearOffsets(ctx context.Context, topic string, data route.QueueData) error {
	groups, err := t.groupsOf(ctx, data.Broker, topic)
	for _, group := range groups {
		for id := range max(data.ReadQueues, data.WriteQueues) {
			err := t.Brokers.TellMaster(ctx, data.Broker, remoting.CommitRequest(group, backend.Queue{Topic: topic, ID: id}, remoting.NoOffset))
			if errors.Is(err, backend.ErrUnavailable) {
				return err
			} else if err != nil {
				if !errors.Is(err, backend.ErrNotFound) {
					t.Log.Warn("a group keeps its offsets in a deleted topic", "group", group, "topic", topic, "error", err)
				}
				break
			}
		}
	}
	return err
}

// Deleted reports whether that epoch of a topic has ended. It waits for a deletion that is under way.
func (t *Topics) Deleted(ctx context.Context, topic string, epoch backend.Epoch) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, err := t.Routes.InEpoch(ctx, topic, epoch)
	return errors.Is(err, backend.ErrGone) || errors.Is(err, backend.ErrNotFound)
}
