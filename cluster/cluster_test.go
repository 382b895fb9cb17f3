package cluster

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/layout"
)

func newCluster(t *testing.T) (*clustertest.Cluster, Options) {
	s := clustertest.NewCluster(t, false)
	return s, Options{NameServers: s.NameServers(), Writable: true, StateDir: t.TempDir()}
}

func open(t *testing.T, o Options) *Cluster {
	t.Helper()
	c, err := Open(t.Context(), o)
	clustertest.WantError(t, err, nil)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestOpenRefusesWhatCannotWork(t *testing.T) {
	s, options := newCluster(t)
	open(t, options)
	_, err := Open(t.Context(), options)
	clustertest.WantError(t, err, backend.ErrLocked)
	names := options.NameServers
	for _, o := range []Options{
		{}, {NameServers: []string{"127.0.0.1"}}, {NameServers: []string{":9876"}}, {NameServers: []string{"127.0.0.1:99999"}},
		{NameServers: names, Writable: true}, {NameServers: names, AccessKey: "user"}, {NameServers: names, Cluster: "other"},
	} {
		_, err = Open(t.Context(), o)
		clustertest.WantError(t, err, backend.ErrInvalid)
	}
	s.Servers["names-1"].Stop()
	s.Servers["names-2"].Stop()
	_, err = Open(t.Context(), Options{NameServers: names})
	if clustertest.WantError(t, err, backend.ErrUnavailable); !strings.Contains(err.Error(), names[0]) || !strings.Contains(err.Error(), names[1]) {
		t.Error(err)
	}
}

func TestOptionsHideTheSecret(t *testing.T) {
	o := Options{AccessKey: "user", SecretKey: "open-sesame"}
	shown := bytes.NewBufferString(fmt.Sprintf("%v %+v %#v %s", o, &o, o, o))
	slog.New(slog.NewJSONHandler(shown, nil)).Info("", "options", o)
	if strings.Contains(shown.String(), o.SecretKey) {
		t.Error(shown)
	}
}

func TestAReadOnlyClusterRefusesEveryChange(t *testing.T) {
	s, _ := newCluster(t)
	c, ctx := open(t, Options{NameServers: s.NameServers()}), t.Context()
	_, appended := c.Append(ctx, clustertest.Queue, 0, nil)
	_, scattered := c.Scatter(ctx, "t", 0, nil, nil)
	_, renewed := c.Capabilities().Leases.Lease("g", "t").Renew(ctx)
	for _, err := range []error{
		c.ReadOnly(), appended, scattered, renewed, c.EnsureTopic(ctx, "t", 9), c.DeleteTopic(ctx, "t"),
		c.EnsureGroup(ctx, "g"), c.Commit(ctx, nil), c.Unsubscribe(ctx, "g", "t"), c.DeleteGroup(ctx, "g"),
	} {
		clustertest.WantError(t, err, backend.ErrReadOnly)
	}
	if c.Capabilities().State != nil {
		t.Error("it has a state directory")
	}
}

func TestCapabilitiesAreBuiltOnce(t *testing.T) {
	_, options := newCluster(t)
	c := open(t, options)
	can := c.Capabilities()
	if can != c.Capabilities() || can.State.Dir != options.StateDir || len(can.Servers()) != 4 || !can.Networked || !can.BrokerQueues || can.SoleWriter {
		t.Errorf("%+v", can)
	}
}

func TestCloseGivesUpLeasesAndEpochsOutlastIt(t *testing.T) {
	s, options := newCluster(t)
	c, ctx := open(t, options), t.Context()
	clustertest.WantError(t, c.DeleteTopic(ctx, "t"), nil)
	clustertest.WantError(t, c.EnsureTopic(ctx, "t", 1), nil)
	held, err := c.Capabilities().Leases.Lease("g", "t").Renew(ctx)
	if err != nil || held.Epoch <= 1 || c.Deletions() == 0 {
		t.Fatalf("epoch %d, with %d deletions: %v", held.Epoch, c.Deletions(), err)
	}
	clustertest.WantError(t, c.Close(), nil)
	s.With(func() {
		if len(s.Masters["a"].Locks)+len(s.Masters["b"].Locks) > 0 {
			t.Error("locks were left on the brokers")
		}
	})
	if info, err := open(t, options).QueueAt(ctx, "t", 0); info.Epoch != held.Epoch {
		t.Errorf("after a restart the epoch is %d, not %d: %v", info.Epoch, held.Epoch, err)
	}
}

func TestSendsOutliveNameServers(t *testing.T) {
	s, options := newCluster(t)
	c := open(t, options)
	if n, err := c.QueueCount(t.Context(), "t"); n != 4 {
		t.Fatal(n, err)
	}
	s.Servers["names-1"].Stop()
	s.Servers["names-2"].Stop()
	_, err := c.routes.Refresh(t.Context(), "t")
	clustertest.WantError(t, err, nil)
	_, err = c.Append(t.Context(), clustertest.Queue, 0, make([]backend.Message, 1))
	clustertest.WantError(t, err, nil)
	_, err = c.QueueCount(t.Context(), "unknown")
	clustertest.WantError(t, err, backend.ErrUnavailable)
}

func TestOnlyWhatNeedsADeadBrokerFails(t *testing.T) {
	s, options := newCluster(t)
	c := open(t, options)
	s.Servers["a"].Stop()
	if info, err := c.QueueAt(t.Context(), "t", 0); err != nil || info.Queue != clustertest.Queue || info.Epoch == 0 {
		t.Errorf("the first queue is %v, %v", info, err)
	}
	_, err := c.Queue(t.Context(), clustertest.Queue)
	clustertest.WantError(t, err, backend.ErrUnavailable)
	_, err = c.HasKey(t.Context(), backend.KeyQuery{Topic: "t", Keys: []string{"k"}})
	clustertest.WantError(t, err, backend.ErrUnavailable)
}

func TestTrafficCountsWhatWasSent(t *testing.T) {
	const entryOverhead = 22
	_, options := newCluster(t)
	c := open(t, options)
	_, err := c.Append(t.Context(), clustertest.Queue, 0, []backend.Message{{Body: []byte("tea")}, {Body: []byte("cake")}})
	clustertest.WantError(t, err, nil)
	messages, bytes := c.Traffic().In.Totals()
	if _, sends, _ := c.Traffic().Syncs.Totals(); messages != 2 || bytes != 2*entryOverhead+7 || sends != 1 {
		t.Errorf("%d messages of %d bytes in %d sends", messages, bytes, sends)
	}
}

func TestTrafficCountsWhatWasRead(t *testing.T) {
	m := clustertest.NewBroker(t)
	c := open(t, Options{NameServers: []string{m.Address}})
	for range 5 {
		m.Put(1, "k", 100)
	}
	_, err := c.Read(t.Context(), backend.Span{Queue: clustertest.Queue, To: 9}, new(backend.Batch))
	clustertest.WantError(t, err, nil)
	if messages, bytes := c.Traffic().Out.Totals(); messages != 5 || bytes < 500 {
		t.Errorf("%d messages of %d bytes", messages, bytes)
	}
}

func TestDelayedMessagesAreSentSinglyAndWithOneDelay(t *testing.T) {
	s, options := newCluster(t)
	s.On(remoting.GetBrokerConfig, func(_ string, r remotingtest.Request) {
		r.Reply(remoting.Command{Version: remoting.Version5, Body: []byte("timerWheelEnable=true")})
	})
	c := open(t, options)
	delay, err := c.Capabilities().Timer(t.Context(), clustertest.Queue, backend.Delay{For: time.Minute})
	clustertest.WantError(t, err, nil)
	own := layout.Properties(nil).With(layout.PropTags, "x")
	delayed := backend.Message{Body: []byte("later"), Properties: slices.Concat(own.With("TIMER_OUT_MS", "5"), delay)}
	_, err = c.Append(t.Context(), clustertest.Queue, 0, []backend.Message{{}, delayed, delayed})
	clustertest.WantError(t, err, nil)
	var sent []string
	for _, request := range s.Requests(remoting.SendMessage) {
		sent = append(sent, request.Fields["i"])
	}
	if want := string(own.With("TIMER_DELAY_MS", "61000")); !slices.Equal(sent, []string{"", want, want}) {
		t.Errorf("the requests have the properties %q", sent)
	}
}
