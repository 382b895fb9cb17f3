package lease

import (
	"context"
	"strings"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
)

var toFive = []backend.Change{{Queue: clustertest.Queue, To: 5}}

// newManager returns a mount's leases. The brokers get a group when it first commits.
func newManager(t *testing.T, s *clustertest.Cluster, clientID string) *Manager {
	routes := clustertest.Connect(t, s.NameServers()...)
	return &Manager{Config: Config{
		Brokers: routes.Brokers, Routes: routes, Consumers: &clients.Finder{Brokers: routes.Brokers}, ClientID: clientID,
		CopyGroup: func(_ context.Context, broker, group string) error {
			s.With(func() { s.Masters[broker].Groups[group] = struct{}{} })
			return nil
		},
		OffsetsChanged: func(string) {},
		TopicDeleted:   func(context.Context, string, backend.Epoch) bool { return false },
	}}
}

func renew(t *testing.T, l backend.Lease, kind error) error {
	t.Helper()
	_, err := l.Renew(t.Context())
	clustertest.WantError(t, err, kind)
	return err
}

func TestTheLastUserOfAMountUnlocks(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	here, other := newManager(t, s, "here"), newManager(t, s, "there").Lease("g", "t")
	leases := []backend.Lease{here.Lease("g", "t"), here.Lease("g", "t")}
	_ = renew(t, leases[0], nil)
	for _, l := range leases {
		if err := renew(t, other, backend.ErrTaken); !strings.Contains(err.Error(), `the mount "here"`) {
			t.Error(err)
		}
		l.Release(t.Context())
	}
	_ = renew(t, other, nil)
	if len(here.leases) > 0 {
		t.Error("the released lease is kept")
	}
}

func TestARefusalSaysWhenLocksLapseWhetherOrNotTheHolderIsListed(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	_ = renew(t, newManager(t, s, "here").Lease("g", "t"), nil)
	other := newManager(t, s, "there").Lease("g", "t")
	wantRefusal := func(holder string) {
		t.Helper()
		if said := renew(t, other, backend.ErrTaken).Error(); !strings.Contains(said, holder) || !strings.Contains(said, "lapse within a minute") {
			t.Error(said)
		}
	}
	wantRefusal(`the mount "here"`)
	s.On(remoting.GetProducerConnections, func(_ string, r remotingtest.Request) {
		r.Reply(remoting.Command{Code: remoting.ConsumerNotOnline})
	})
	wantRefusal("a client that is not connected")
}

func TestALeaseYieldsToAnOnlineConsumer(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	l := newManager(t, s, "here").Lease("g", "t")
	_ = renew(t, l, nil)
	s.With(func() { s.Masters["a"].Consumer = "java" })
	_ = renew(t, l, backend.ErrTaken)
	_, err := l.Advance(t.Context(), 1, toFive)
	clustertest.WantError(t, err, backend.ErrTaken)
}

func TestALeaseHoldsTheQueuesOfMastersThatAreUp(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	l := newManager(t, s, "here").Lease("g", "t")
	s.Servers["b"].Stop()
	if held, err := l.Renew(t.Context()); err != nil || len(held.Offsets) != 2 || len(held.Down) != 1 || held.Down["b"] == nil {
		t.Errorf("%+v, %v", held, err)
	}
	s.Servers["a"].Stop()
	_ = renew(t, l, backend.ErrUnavailable)
}

func TestAdvanceMovesOnlyFromTheExpectedOffset(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	l := newManager(t, s, "here").Lease("g", "t")
	for range 2 { // a repeat is accepted, as its reply may have been lost
		if done, err := l.Advance(t.Context(), 1, toFive); len(done) != 1 || err != nil {
			t.Fatal(done, err)
		}
	}
	_, err := l.Advance(t.Context(), 1, []backend.Change{{Queue: clustertest.Queue, From: 3, To: 9}})
	clustertest.WantError(t, err, backend.ErrUnavailable)
	_, err = l.Advance(t.Context(), 2, []backend.Change{{Queue: clustertest.Queue, From: 5, To: 9}})
	if clustertest.WantError(t, err, backend.ErrNotFound); s.Offsets("g") != "map[0:5] map[]" {
		t.Error(s.Offsets("g"))
	}
}

func TestAdvanceIsUndoneIfTheTopicWasDeletedMeanwhile(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	m := newManager(t, s, "here")
	m.TopicDeleted = func(context.Context, string, backend.Epoch) bool { return true }
	_, err := m.Lease("g", "t").Advance(t.Context(), 1, toFive)
	if clustertest.WantError(t, err, backend.ErrNotFound); s.Offsets("g") != "map[0:-1] map[]" {
		t.Error(s.Offsets("g"))
	}
}

func TestACommitThatIsIgnoredAfterAResetIsRepeatedAfterAPull(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	s.With(func() { s.Masters["a"].Groups["g"] = struct{}{} })
	s.On(remoting.UpdateConsumerOffset, func(_ string, r remotingtest.Request) {
		s.Intercept = nil
		r.Reply(remoting.Command{Remark: "Offset has been previously reset"})
	})
	_, err := newManager(t, s, "here").Lease("g", "t").Advance(t.Context(), 1, toFive)
	if pulls := s.Requests(remoting.PullMessage); err != nil || len(pulls) != 1 || pulls[0].Fields["consumerGroup"] != "g" || s.Offsets("g") != "map[0:5] map[]" {
		t.Error(s.Offsets("g"), pulls, err)
	}
}
