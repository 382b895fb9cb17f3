package brokers_test

import (
	"net/netip"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
)

func connect(t *testing.T) (*clustertest.Cluster, *brokers.Client) {
	s := clustertest.NewCluster(t, true)
	return s, clustertest.Connect(t, s.NameServers()...).Brokers
}

func TestOnlyReadsFallBackOnAReplica(t *testing.T) {
	s, c := connect(t)
	s.Servers["a"].Stop()
	request := remoting.Request(remoting.GetTopicStats, "topic", "t")
	clustertest.WantError(t, c.TellMaster(t.Context(), "a", request), backend.ErrUnavailable)
	_, err := c.Read(t.Context(), "a", request)
	clustertest.WantError(t, err, nil)

	s.With(func() { s.Masters["a"].LacksTopic = true }) // a replica may only be behind
	_, err = c.Read(t.Context(), "a", request)
	clustertest.WantError(t, err, backend.ErrUnavailable)

	var failed []string
	for _, server := range c.Servers() {
		if server.Failure != nil {
			failed = append(failed, server.Role+" "+server.Name)
		}
	}
	if !slices.Equal(failed, []string{"master a"}) {
		t.Errorf("%q have failed", failed)
	}
}

func TestABrokerStaysKnownAfterTheNameServersDropIt(t *testing.T) {
	s, c := connect(t)
	s.On(remoting.GetClusterInfo, func(_ string, r remotingtest.Request) { r.Reply(remoting.Command{Body: []byte("{}")}) })
	if known, err := c.Refresh(t.Context()); !slices.Equal(known.Names(), []string{"a", "b"}) {
		t.Error(known, err)
	}
	clustertest.WantError(t, c.ReachMaster(t.Context(), "unknown"), backend.ErrUnavailable)
}

func TestAChangeNeedsOneNameServer(t *testing.T) {
	s, c := connect(t)
	request := remoting.Request(remoting.DeleteTopicInNameServer, "topic", "t")
	s.Servers["names-1"].Stop()
	clustertest.WantError(t, c.TellNameServers(t.Context(), request), nil)
	s.Servers["names-2"].Stop()
	clustertest.WantError(t, c.TellNameServers(t.Context(), request), backend.ErrUnavailable)
}

func TestSettingsAreAskedForOnceAndHaveDefaults(t *testing.T) {
	s, c := connect(t)
	settings := brokers.SettingsCache{Call: c.CallMaster}
	for range 2 {
		if got, err := settings.Get(t.Context(), "a"); got.MaxMessageSize != 65536 || len(s.Requests(remoting.GetBrokerConfig)) != 1 {
			t.Fatal(got, err)
		}
	}
	s.On(remoting.GetBrokerConfig, func(_ string, r remotingtest.Request) { r.Reply(remoting.Command{Code: remoting.NoPermission}) })
	if got, err := settings.GetStale(t.Context(), "b"); err != nil || got.MaxMessageSize != 0 || got.MaxKeyMatches != 64 || got.Index.Kind == brokers.IndexOff {
		t.Error(got, err)
	}
}

func TestAStoreHostLeadsToItsBrokers(t *testing.T) {
	s, c := connect(t)
	hosts, replica := brokers.Hosts{Brokers: c}, netip.MustParseAddrPort(s.Servers["replica-a"].Address)
	want := func(host netip.AddrPort, names ...string) {
		t.Helper()
		if got, err := hosts.Candidates(t.Context(), host); !slices.Equal(got, names) {
			t.Errorf("%v gives %v, %v; want %v", host, got, err, names)
		}
	}
	want(replica, "a")
	want(clustertest.Host, "a", "b")
	hosts.Note("b", clustertest.Host)
	hosts.Note("b", replica)
	want(clustertest.Host, "b")
	want(replica, "b", "a")
}
