// Package group lists, creates and deletes a cluster's consumer groups, and reads their offsets.
//
// A group subscribes to a topic if a broker has an offset of the group's in any of the topic's queues.
// Offsets change only under a lease, or by a broker's own reset. Given a cluster's name, only its brokers count.
package group

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/admin"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/lease"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// Service implements backend.Offsets and backend.Leases.
type Service struct {
	Brokers     *brokers.Client
	Routes      *route.Table
	Tables      *Tables
	Leases      *lease.Manager
	ErrReadOnly error // what every change gets, if any
}

// isSystem reports whether brokers make a group for their own use.
func isSystem(group string) bool {
	switch group {
	case "TOOLS_CONSUMER", "SCHEDULE_CONSUMER", "FILTERSRV_CONSUMER", "SELF_TEST_C_GROUP",
		"CID_ONS-HTTP-PROXY", "CID_ONSAPI_PERMISSION", "CID_ONSAPI_OWNER", "CID_ONSAPI_PULL":
		return true
	}
	return strings.HasPrefix(group, "CID_RMQ_SYS_")
}

// Groups lists the subscription groups of the brokers that are up, without RocketMQ's own.
func (s *Service) Groups(ctx context.Context) ([]string, error) {
	tables, err := s.Tables.reachable(ctx, groupsTable, time.Now())
	var names []string
	for _, t := range tables {
		names = slices.AppendSeq(names, maps.Keys(t.groups))
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), isSystem), err
}

// HasGroup returns nil as soon as any broker knows the group.
func (s *Service) HasGroup(ctx context.Context, group string) error { return s.Tables.has(ctx, group) }

// Lease returns a lease that holds nothing until it is renewed.
func (s *Service) Lease(group, topic string) backend.Lease { return s.Leases.Lease(group, topic) }

// Epoch identifies a topic, so that a new topic of the same name is not mistaken for it.
func (s *Service) Epoch(ctx context.Context, topic string) (backend.Epoch, error) {
	r, err := s.Routes.Get(ctx, topic)
	if err != nil {
		return 0, err
	}
	return r.Epoch, nil
}

// GroupTopics lists the topics in which a broker that is up has an offset of the group's, without the system topics.
func (s *Service) GroupTopics(ctx context.Context, group string) ([]string, error) {
	if err := s.HasGroup(ctx, group); err != nil {
		return nil, err
	}
	tables, err := s.Tables.reachable(ctx, offsetsTable, time.Time{})
	if err != nil {
		return nil, err
	}
	known, err := s.Brokers.List(ctx)
	if err != nil {
		return nil, err
	}
	topics, err := s.topicsIn(ctx, tables, group)
	return slices.DeleteFunc(topics, func(topic string) bool { return route.IsSystem(known, topic) }), err
}

// topicsIn lists a group's topics in tables of offsets. It leaves out deleted topics, whose offsets a 4.x broker keeps.
func (s *Service) topicsIn(ctx context.Context, tables []*table, group string) ([]string, error) {
	var topics []string
	for _, t := range tables {
		for topic := range t.groups[group] {
			r, err := s.Routes.Get(ctx, topic)
			if err == nil && slices.Contains(r.Brokers, t.broker) {
				topics = append(topics, topic)
			} else if err != nil && !errors.Is(err, backend.ErrNotFound) {
				return nil, err
			}
		}
	}
	slices.Sort(topics)
	return slices.Compact(topics), nil
}

// Subscription returns a group's offsets in a topic.
func (s *Service) Subscription(ctx context.Context, group, topic string) (backend.Subscription, error) {
	sub, _, err := s.Look(ctx, group, topic)
	return sub, err
}

// Look is Subscription, and also says which brokers' offsets are a replica's.
func (s *Service) Look(ctx context.Context, group, topic string) (backend.Subscription, map[string]bool, error) {
	r, err := s.Routes.Get(ctx, topic)
	if err == nil {
		err = s.HasGroup(ctx, group)
	}
	if err != nil {
		return backend.Subscription{}, nil, err
	}
	sub := backend.Subscription{Group: group, Topic: topic, Epoch: r.Epoch, Offsets: map[backend.Queue]layout.QueueOffset{}}
	own, err := s.Tables.own(ctx)
	if err != nil {
		return sub, nil, err
	}
	var incomplete error
	subscribes := false
	for _, since := range []time.Time{{}, time.Now()} { // cached tables, then new ones: another host may just have subscribed
		fromReplica := map[string]bool{}
		incomplete = nil
		for t := range s.Tables.from(ctx, offsetsTable, r.Brokers, since) {
			if errors.Is(t.err, backend.ErrUnavailable) && strings.HasPrefix(topic, layout.RetryPrefix) && !slices.Contains(own, t.broker) {
				continue // the retries in another cluster are not this group's
			} else if t.err != nil {
				return sub, fromReplica, t.err
			}
			for _, q := range r.QueuesOn(t.broker) {
				if offset, ok := t.groups[group][topic][q.ID]; ok {
					sub.Offsets[q], subscribes = offset, subscribes || slices.Contains(own, t.broker)
				}
			}
			fromReplica[t.broker], incomplete = t.fromReplica, cmp.Or(t.checkComplete(), incomplete)
		}
		if subscribes {
			return sub, fromReplica, nil
		}
	}
	return sub, nil, cmp.Or(incomplete, backend.Errorf(backend.ErrNotFound, "the group %q does not subscribe to %q", group, topic))
}

// EnsureGroup creates a subscription group on each master of one cluster that lacks it, and leaves the settings of the others alone.
// If one refuses, it takes the group back from the rest.
func (s *Service) EnsureGroup(ctx context.Context, group string) error {
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	if err := layout.CheckGroup(group); err != nil {
		return backend.Errorf(backend.ErrInvalid, "%q cannot name a group: %w", group, err)
	}
	known, err := s.Brokers.Refresh(ctx)
	if err == nil {
		_, err = admin.BrokersOf(known, s.Tables.Cluster) // which refuses to choose among several
	}
	if err != nil {
		return err
	}
	tables, err := s.Tables.fromMasters(ctx, groupsTable)
	lacking := slices.DeleteFunc(tables, func(t *table) bool {
		_, has := t.groups[group]
		return has
	})
	ctx = context.WithoutCancel(ctx)
	for i, t := range lacking {
		if err := s.Tables.create(ctx, t.broker, groupSettings{Name: group}); err != nil {
			for _, made := range lacking[:i] {
				offsets, unread := s.Tables.fromMaster(ctx, offsetsTable, made.broker) // an earlier group of the name may have left some
				err = errors.Join(err, s.Tables.remove(ctx, made.broker, group, unread == nil && len(offsets.groups[group]) == 0))
			}
			return err
		}
	}
	return err
}

// Commit stores offsets under a lease, queue by queue. A broker writes them to its disk some seconds later.
func (s *Service) Commit(ctx context.Context, subscriptions []backend.Subscription) error {
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	for _, sub := range subscriptions {
		err := s.HasGroup(ctx, sub.Group)
		if err == nil {
			err = s.replaceOffsets(ctx, sub)
		}
		if err != nil && !errors.Is(err, backend.ErrNotFound) {
			return err
		}
	}
	return nil
}

// Unsubscribe leaves the group without an offset in any of the topic's queues.
func (s *Service) Unsubscribe(ctx context.Context, group, topic string) error {
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	if err := s.HasGroup(ctx, group); err != nil {
		return err
	}
	if err := s.replaceOffsets(ctx, backend.Subscription{Group: group, Topic: topic}); !errors.Is(err, backend.ErrNotFound) {
		return err
	}
	return nil
}

// replaceOffsets changes nothing unless it can lock every queue. It leaves alone those in other clusters, where a group of that name may be someone else's.
func (s *Service) replaceOffsets(ctx context.Context, sub backend.Subscription) error {
	own, err := s.ownBrokersOf(ctx, sub.Topic)
	if err != nil {
		return err
	}
	l := s.Lease(sub.Group, sub.Topic)
	defer l.Release(ctx)
	held, err := renewAll(ctx, l)
	if err != nil || sub.Epoch != 0 && sub.Epoch != held.Epoch {
		return err
	}
	var changes []backend.Change
	for q, from := range held.Offsets {
		to, ok := sub.Offsets[q]
		if !ok {
			to = remoting.NoOffset
		}
		if slices.Contains(own, q.Broker) {
			changes = append(changes, backend.Change{Queue: q, From: from, To: to})
		}
	}
	_, err = l.Advance(ctx, held.Epoch, changes)
	return err
}

// ownBrokersOf returns a topic's brokers in the mount's cluster, and fails if it has only others.
func (s *Service) ownBrokersOf(ctx context.Context, topic string) (own []string, _ error) {
	r, err := s.Routes.Get(ctx, topic)
	if err != nil {
		return nil, err
	}
	for _, broker := range r.Brokers {
		if err = s.Tables.checkOwn(ctx, broker); err == nil {
			own = append(own, broker)
		}
	}
	if len(own) == 0 {
		return nil, err
	}
	return own, nil
}

// renewAll is Renew, but fails if any broker is down.
func renewAll(ctx context.Context, l backend.Lease) (backend.Holding, error) {
	held, err := l.Renew(ctx)
	for _, down := range held.Down {
		return held, down
	}
	return held, err
}

// DeleteGroup deletes a group and its offsets from every master of the cluster, unless one is down or someone consumes as the group.
func (s *Service) DeleteGroup(ctx context.Context, group string) error {
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	if isSystem(group) {
		return backend.Errorf(backend.ErrDenied, "the group %s is RocketMQ's own, and the brokers need it", group)
	}
	if err := s.HasGroup(ctx, group); err != nil {
		return err
	}
	tables, err := s.Tables.fromMasters(ctx, offsetsTable)
	if err != nil {
		return err
	}
	topics, err := s.topicsIn(ctx, tables, group)
	for i := 0; i < len(topics) && err == nil; i++ {
		l := s.Lease(group, topics[i])
		defer l.Release(ctx)
		_, err = renewAll(ctx, l)
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		err = s.Leases.Consumers.CheckNone(ctx, tables[i].broker, group, "")
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		err = s.Tables.remove(ctx, tables[i].broker, group, true)
	}
	return err
}
