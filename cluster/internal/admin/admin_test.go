package admin

import (
	"fmt"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/cluster/internal/route"
)

func newTopics(t *testing.T) (*clustertest.Cluster, *Topics) {
	s := clustertest.NewCluster(t, true)
	routes := clustertest.Connect(t, s.NameServers()...)
	return s, &Topics{Brokers: routes.Brokers, Routes: routes, OffsetsChanged: func(string) {}, Log: routes.Log}
}

func TestGrowingKeepsATopicsSettingsAndEpoch(t *testing.T) {
	s, topics := newTopics(t)
	s.With(func() {
		s.Route["a"], s.Route["b"] = clustertest.Data("a", 1, 5, route.PermRead), clustertest.Data("b", 4, 4, 6)
	})
	clustertest.WantError(t, topics.EnsureTopic(t.Context(), "t", 3), nil)
	r := topics.Routes.Cached("t")
	if r.Data["a"] != clustertest.Data("a", 3, 5, route.PermRead) || r.Epoch != 1 || len(s.Requests(remoting.UpdateTopic)) != 1 {
		t.Errorf("%+v, after %v", r, s.Requests(remoting.UpdateTopic))
	}
}

func TestNothingChangesUnlessItAllCan(t *testing.T) {
	s, topics := newTopics(t)
	ctx := t.Context()
	clustertest.WantError(t, topics.EnsureTopic(ctx, "TBW102", 1), backend.ErrDenied)
	clustertest.WantError(t, topics.EnsureTopic(ctx, "no spaces", 1), backend.ErrInvalid)
	clustertest.WantError(t, topics.EnsureTopic(ctx, "new", 0), backend.ErrInvalid)
	clustertest.WantError(t, topics.EnsureTopic(ctx, "t", backend.MaxQueues+1), backend.ErrLimit)
	s.Servers["b"].Stop()
	clustertest.WantError(t, topics.EnsureTopic(ctx, "t", 3), backend.ErrUnavailable)
	clustertest.WantError(t, topics.DeleteTopic(ctx, "t"), backend.ErrUnavailable)
	if changes := append(s.Requests(remoting.UpdateTopic), s.Requests(remoting.DeleteTopicInBroker)...); len(changes) > 0 {
		t.Error(changes)
	}
}

func TestDeletionReachesReplicasAndClearsOffsets(t *testing.T) {
	s, topics := newTopics(t)
	s.With(func() { s.Masters["a"].Groups["g"], s.Masters["a"].Offsets["t@g"] = struct{}{}, map[int]int{0: 7} })
	if topics.Deleted(t.Context(), "t", 1) {
		t.Error("the topic counts as deleted already")
	}
	clustertest.WantError(t, topics.DeleteTopic(t.Context(), "t"), nil)
	if got, told := s.Offsets("g"), len(s.Requests(remoting.DeleteTopicInBroker)); got != "map[0:-1 1:-1] map[]" || told != 3 {
		t.Errorf("the offsets are %s, and %d servers were told", got, told)
	}
	clustertest.WantError(t, topics.EnsureTopic(t.Context(), "t", 1), nil)
	if !topics.Deleted(t.Context(), "t", 1) {
		t.Error("the new topic has the old epoch")
	}
}

func TestAFailureThatKeptTheTopicIsNotTakenForTheTimers(t *testing.T) {
	s, topics := newTopics(t)
	s.On(remoting.DeleteTopicInBroker, func(_ string, r remotingtest.Request) { r.Reply(remoting.Command{Code: remoting.SystemError}) })
	if err := topics.DeleteTopic(t.Context(), "t"); err == nil || len(s.Requests(remoting.DeleteTopicInNameServer)) > 0 {
		t.Errorf("the deletion went on: %v", err)
	}
}

func TestAnOldNameServerIsNotAskedToDeleteFromOneCluster(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	s.On(remoting.GetClusterInfo, func(_ string, r remotingtest.Request) {
		const listing = `{"brokerAddrTable":{"a":{"cluster":"c","brokerAddrs":{0:%q}},"b":{"cluster":"d","brokerAddrs":{0:%q}}}}`
		r.Reply(remoting.Command{Version: versionDeletesByCluster - 2, Body: fmt.Appendf(nil, listing, s.Servers["a"].Address, s.Servers["b"].Address)})
	})
	routes := clustertest.Connect(t, s.NameServers()...)
	topics := &Topics{Brokers: routes.Brokers, Routes: routes, Cluster: "c"}
	clustertest.WantError(t, topics.DeleteTopic(t.Context(), "t"), backend.ErrOtherCluster)
	if changes := s.Requests(remoting.DeleteTopicInBroker); len(changes) > 0 {
		t.Error(changes)
	}
}

func TestNewTopicsGoToOneCluster(t *testing.T) {
	known := brokers.Map{"b": {Cluster: "east"}, "a": {Cluster: "east"}, "c": {Cluster: "west"}}
	if got, err := BrokersOf(known, "east"); !slices.Equal(got, []string{"a", "b"}) {
		t.Error(got, err)
	}
	for _, cluster := range []string{"", "north"} {
		_, err := BrokersOf(known, cluster)
		clustertest.WantError(t, err, backend.ErrInvalid)
	}
}
