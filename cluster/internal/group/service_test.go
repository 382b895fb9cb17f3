package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/lease"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/layout"
)

var subscription = backend.Subscription{Group: "g", Topic: "t", Offsets: map[backend.Queue]layout.QueueOffset{clustertest.Queue: 5}}

// newService returns a cluster in which the group g has the subscription.
func newService(t *testing.T) (*clustertest.Cluster, *Service) {
	s := clustertest.NewCluster(t, true)
	routes := clustertest.Connect(t, s.NameServers()...)
	tables := &Tables{Brokers: routes.Brokers}
	groups := &Service{Brokers: routes.Brokers, Routes: routes, Tables: tables, Leases: &lease.Manager{Config: lease.Config{
		Brokers: routes.Brokers, Routes: routes, Consumers: &clients.Finder{Brokers: routes.Brokers}, ClientID: "here", CopyGroup: tables.CopyGroup, OffsetsChanged: tables.OffsetsChanged,
		TopicDeleted: func(context.Context, string, backend.Epoch) bool { return false },
	}}}
	clustertest.WantError(t, groups.EnsureGroup(t.Context(), "g"), nil)
	clustertest.WantError(t, groups.Commit(t.Context(), []backend.Subscription{subscription}), nil)
	return s, groups
}

func TestAGroupSubscribesUnsubscribesAndGoes(t *testing.T) {
	_, groups := newService(t)
	ctx := t.Context()
	if names, err := groups.Groups(ctx); !slices.Equal(names, []string{"g"}) {
		t.Error(names, err)
	}
	if topics, err := groups.GroupTopics(ctx, "g"); !slices.Equal(topics, []string{"t"}) {
		t.Error(topics, err)
	}
	if sub, err := groups.Subscription(ctx, "g", "t"); !maps.Equal(sub.Offsets, subscription.Offsets) || sub.Epoch != 1 {
		t.Error(sub, err)
	}
	clustertest.WantError(t, groups.Unsubscribe(ctx, "g", "t"), nil)
	_, err := groups.Subscription(ctx, "g", "t")
	clustertest.WantError(t, err, backend.ErrNotFound)
	clustertest.WantError(t, groups.DeleteGroup(ctx, "g"), nil)
	clustertest.WantError(t, groups.HasGroup(ctx, "g"), backend.ErrNotFound)
}

func TestAGroupInUseIsNotDeleted(t *testing.T) {
	s, groups := newService(t)
	clustertest.WantError(t, groups.DeleteGroup(t.Context(), "TOOLS_CONSUMER"), backend.ErrDenied)
	s.With(func() { s.Masters["b"].Locks["g"] = "there" })
	clustertest.WantError(t, groups.DeleteGroup(t.Context(), "g"), backend.ErrTaken)
	if deletions := s.Requests(remoting.DeleteSubscriptionGroup); len(deletions) > 0 {
		t.Error(deletions)
	}
}

func TestAnotherHostsGroupIsSeenAtOnceAndSpreadsToEveryBroker(t *testing.T) {
	s, groups := newService(t)
	clustertest.WantError(t, groups.HasGroup(t.Context(), "new"), backend.ErrNotFound)
	s.With(func() { s.Masters["b"].Groups["new"] = struct{}{} })
	sub := subscription
	sub.Group = "new"
	clustertest.WantError(t, groups.Commit(t.Context(), []backend.Subscription{sub}), nil)
	if got, err := groups.Subscription(t.Context(), "new", "t"); !maps.Equal(got.Offsets, sub.Offsets) {
		t.Error(got, err)
	}
}

func TestAReplicaShowsOffsetsButProvesNoAbsence(t *testing.T) {
	s, groups := newService(t)
	ctx := t.Context()
	clustertest.WantError(t, groups.EnsureGroup(ctx, "idle"), nil)
	s.Servers["a"].Stop()
	if sub, fromReplica, err := groups.Look(ctx, "g", "t"); len(sub.Offsets) != 1 || !fromReplica["a"] || fromReplica["b"] {
		t.Error(sub, fromReplica, err)
	}
	_, err := groups.Subscription(ctx, "idle", "t")
	clustertest.WantError(t, err, backend.ErrUnavailable)
	clustertest.WantError(t, groups.EnsureGroup(ctx, "new"), backend.ErrUnavailable)

	s.Servers["replica-a"].Stop()
	if names, err := groups.Groups(ctx); err != nil || !slices.Equal(names, []string{"g", "idle"}) {
		t.Error(names, err)
	}
	clustertest.WantError(t, groups.HasGroup(ctx, "new"), backend.ErrUnavailable)
}

func TestAnInterruptIsNotTakenForAMissingGroup(t *testing.T) {
	s, groups := newService(t)
	ctx, cancel := context.WithCancel(t.Context())
	s.On(remoting.GetAllSubscriptionGroups, func(string, remotingtest.Request) { cancel() })
	clustertest.WantError(t, groups.HasGroup(ctx, "new"), context.Canceled)
}

func TestAGroupThatOneBrokerRefusesIsTakenBackFromTheOthers(t *testing.T) {
	s, groups := newService(t)
	long, asked := strings.Repeat("n", shortGroupName+1), 0
	s.With(func() {
		s.Intercept = func(_ string, r remotingtest.Request) bool {
			if r.Code != remoting.UpdateSubscriptionGroup {
				return false
			}
			if asked++; asked == 2 {
				r.Reply(remoting.Command{Code: remoting.InvalidParameter})
			}
			return asked == 2
		}
	})
	clustertest.WantError(t, groups.EnsureGroup(t.Context(), long), backend.ErrInvalid)
	clustertest.WantError(t, groups.HasGroup(t.Context(), long), backend.ErrNotFound)
}

func TestAGroupDoesNotSpreadToAnotherCluster(t *testing.T) {
	s, groups := newService(t)
	ctx := t.Context()
	s.With(func() { delete(s.Masters["b"].Groups, "g") })
	s.On(remoting.GetClusterInfo, func(_ string, r remotingtest.Request) {
		r.Reply(remoting.Command{Body: fmt.Appendf(nil, `{"brokerAddrTable":{"a":{"cluster":"A","brokerAddrs":{0:%q}},"b":{"cluster":"B","brokerAddrs":{0:%q}}}}`,
			s.Servers["a"].Address, s.Servers["b"].Address)})
	})
	_, err := groups.Brokers.Refresh(ctx)
	clustertest.WantError(t, err, nil)
	groups.Tables.Cluster = "A"
	l := groups.Lease("g", "t")
	defer l.Release(ctx)
	held, err := l.Renew(ctx)
	clustertest.WantError(t, err, nil)
	_, err = l.Advance(ctx, held.Epoch, []backend.Change{{Queue: backend.Queue{Topic: "t", Broker: "b"}, To: 9}})
	clustertest.WantError(t, err, backend.ErrOtherCluster)
}
