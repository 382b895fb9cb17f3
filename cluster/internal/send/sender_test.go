package send

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// batchEntryOverhead is a batch entry's size, magic, checksum, flag and two lengths.
const batchEntryOverhead = 22

func newSender(t *testing.T) (*clustertest.Cluster, *Sender) {
	s := clustertest.NewCluster(t, false)
	routes := clustertest.Connect(t, s.NameServers()...)
	return s, &Sender{
		Brokers: routes.Brokers, Routes: routes, Settings: &brokers.SettingsCache{Call: routes.Brokers.CallMaster},
		Compaction: &route.Compaction{Brokers: routes.Brokers}, Acked: new(Acked), Traffic: new(backend.Traffic),
	}
}

func TestSendIsRepeatedOnlyAfterACertainRefusal(t *testing.T) {
	for name, test := range map[string]struct {
		reply *remoting.Command // nil breaks the connection
		want  error
	}{
		"busy":            {&remoting.Command{Code: remoting.SystemBusy}, nil},
		"flow control":    {&remoting.Command{Code: remoting.FlowControl}, nil},
		"page cache busy": {&remoting.Command{Code: remoting.SystemError, Remark: "[PC_SYNCHRONIZED]broker busy"}, nil},
		"no reply":        {nil, backend.ErrUnknown},
		"not flushed":     {&remoting.Command{Code: remoting.FlushDiskTimeout}, backend.ErrUnknown},
		"no replica":      {&remoting.Command{Code: remoting.ReplicaNotAvailable}, backend.ErrUnknown},
		"slow replica":    {&remoting.Command{Code: remoting.FlushReplicaTimeout}, backend.ErrUnknown},
		"any failure":     {&remoting.Command{Code: remoting.SystemError, Remark: "UNKNOWN_ERROR"}, backend.ErrUnknown},
		"full disk":       {&remoting.Command{Code: remoting.ServiceNotAvailable}, backend.ErrUnavailable},
		"denied":          {&remoting.Command{Code: remoting.NoPermission}, backend.ErrDenied},
		"illegal":         {&remoting.Command{Code: remoting.MessageIllegal}, backend.ErrTooLarge},
		"timer off":       {&remoting.Command{Code: remoting.SystemError, Remark: "accurate timer message is not enabled, timerWheelEnable is false"}, backend.ErrNoTimer},
		"timer full":      {&remoting.Command{Code: remoting.SystemError, Remark: "timer message is under flow control, max num limit is 2"}, backend.ErrUnavailable},
		"timer's limit":   {&remoting.Command{Code: remoting.MessageIllegal, Remark: "timer message illegal"}, backend.ErrInvalid},
		"no key":          {&remoting.Command{Code: remoting.MessageIllegal, Remark: "Required message key is missing"}, backend.ErrInvalid},
		"no new file":     {&remoting.Command{Code: remoting.SystemError, Remark: "create mapped file failed, server is busy or broken."}, backend.ErrUnavailable},
		"few replicas":    {&remoting.Command{Code: remoting.SystemError, Remark: "in-sync replicas not enough"}, backend.ErrUnavailable},
		"light queues, 4": {&remoting.Command{Code: remoting.SystemError, Remark: "[LMQ_CONSUME_QUEUE_NUM_EXCEEDED]"}, backend.ErrLimit},
		"no queue, 4":     {&remoting.Command{Code: remoting.SystemError, Remark: "request queueId[9] is illegal"}, backend.ErrUnavailable},
		"no queue, 5":     {&remoting.Command{Code: remoting.InvalidParameter, Remark: "request queueId[9] is illegal"}, backend.ErrUnavailable},
		"moved queue":     {&remoting.Command{Code: notLeaderForQueue}, backend.ErrUnavailable},
		"a new code":      {&remoting.Command{Code: 9999}, backend.ErrUnknown},
		"no topic":        {&remoting.Command{Code: remoting.TopicNotExist}, backend.ErrNotFound},
	} {
		t.Run(name, func(t *testing.T) {
			s, c := newSender(t)
			s.On(remoting.SendMessage, func(_ string, r remotingtest.Request) {
				if s.Intercept = nil; test.reply == nil {
					_ = r.Conn.Close()
				} else {
					r.Reply(*test.reply)
				}
			})
			n, err := c.Append(t.Context(), clustertest.Queue, 0, make([]backend.Message, 1))
			clustertest.WantError(t, err, test.want)
			if (n == 1) != (err == nil) || len(s.Requests(remoting.SendMessage)) != 1+n || c.Acked.End(clustertest.Queue, 1) != layout.QueueOffset(11*n) {
				t.Errorf("%d stored, by %d requests, up to %d", n, len(s.Requests(remoting.SendMessage)), c.Acked.End(clustertest.Queue, 1))
			}
			if errors.Is(err, backend.ErrUnknown) && errors.Is(err, backend.ErrUnavailable) {
				t.Error("an unknown outcome passes for no change")
			}
		})
	}
}

func TestDLedgersRefusalsMayFollowAWrite(t *testing.T) {
	for _, remark := range []string{"in-sync replicas not enough", "[PC_SYNCHRONIZED]broker busy"} {
		s, c := newSender(t)
		c.Settings.Call = func(context.Context, string, remoting.Command) (remoting.Command, error) {
			return remoting.Command{Body: []byte("enableDLegerCommitLog=true\n")}, nil
		}
		s.On(remoting.SendMessage, func(_ string, r remotingtest.Request) {
			r.Reply(remoting.Command{Code: remoting.SystemError, Remark: remark})
		})
		_, err := c.Append(t.Context(), clustertest.Queue, 0, make([]backend.Message, 1))
		if clustertest.WantError(t, err, backend.ErrUnknown); len(s.Requests(remoting.SendMessage)) != 1 {
			t.Errorf("it was sent again after %q", remark)
		}
	}
}

func TestOnlyMessagesThatAnIndexCouldMissGainAnID(t *testing.T) {
	keyed := layout.Properties(nil).With(layout.PropKeys, "k")
	id := func(to target, p layout.Properties) string {
		return string(to.appendProperties(nil, p, false).Get(layout.PropUniqueKey))
	}
	if first := id(target{}, keyed); len(first) != 32 || first == id(target{}, keyed) {
		t.Errorf("a keyed message gets %q", first)
	}
	if id(target{}, nil) != "" || id(target{needsIDs: true}, nil) == "" || id(target{needsIDs: true}, keyed.With(layout.PropUniqueKey, "own")) != "own" {
		t.Error("another message has the wrong id")
	}
}

func TestBusyBrokerIsGivenUpOn(t *testing.T) {
	s, c := newSender(t)
	c.Brokers.Timeout = 500 * time.Millisecond
	s.On(remoting.SendMessage, func(_ string, r remotingtest.Request) { r.Reply(remoting.Command{Code: remoting.SystemBusy}) })
	_, err := c.Append(t.Context(), clustertest.Queue, 0, make([]backend.Message, 1))
	clustertest.WantError(t, err, backend.ErrUnavailable)
}

func TestBatchesEndWhereTheyMust(t *testing.T) {
	s, c := newSender(t)
	most := c.MaxBody("t", 0)
	delayed := layout.Properties(nil).With(layout.PropDelay, "2")
	msgs := []backend.Message{
		{}, {Properties: layout.Properties(nil).With(layout.PropTags, "x")},
		{Body: []byte("later"), Properties: delayed},
		{}, {Born: 5}, {Born: 5},
		{Born: 5, Body: make([]byte, most)},
		{Body: make([]byte, most+1)}, {},
	}
	n, err := c.Append(t.Context(), clustertest.Queue, 0, msgs)
	clustertest.WantError(t, err, backend.ErrTooLarge)
	var batches []string
	for _, request := range s.Requests(remoting.SendMessage) {
		batches = append(batches, request.Fields["m"])
	}
	if most != 65536 || n != 7 || !slices.Equal(batches, []string{"true", "false", "true", "true", "false"}) {
		t.Errorf("with a limit of %d, %d were stored by %v", most, n, batches)
	}
	_, err = c.Append(t.Context(), clustertest.Queue, 0, []backend.Message{{Properties: delayed}})
	clustertest.WantError(t, err, backend.ErrInvalid)
	long := layout.Properties(nil).With("p", strings.Repeat("x", layout.MaxProperties-10))
	if n, err = c.Append(t.Context(), clustertest.Queue, 0, []backend.Message{{}, {Properties: long}}); n != 1 || !errors.Is(err, backend.ErrTooLarge) {
		t.Errorf("long properties: %d, %v", n, err)
	}
}

func TestBatchShrinksToAnUnknownLimit(t *testing.T) {
	s, c := newSender(t)
	stored := 0
	s.On(remoting.SendMessage, func(_ string, r remotingtest.Request) {
		if len(r.Body) > 10*batchEntryOverhead {
			r.Reply(remoting.Command{Code: remoting.MessageIllegal})
			return
		}
		stored += len(r.Body) / batchEntryOverhead
		r.Reply(remoting.Command{})
	})
	n, err := c.Append(t.Context(), clustertest.Queue, 0, make([]backend.Message, 100))
	s.With(func() {
		if n != 100 || stored != 100 {
			t.Error(n, stored, err)
		}
	})
}

func TestPackingAllocatesNothing(t *testing.T) {
	to, buffer := target{queue: clustertest.Queue, limits: limitsOf(brokers.DefaultSettings, 0)}, new([]byte)
	msgs := slices.Repeat([]backend.Message{{Body: []byte("line"), Properties: layout.Properties(nil).With(layout.PropKeys, "x")}}, 1000)
	if allocations := testing.AllocsPerRun(5, func() {
		if request, err := to.pack(msgs, buffer); request.count != len(msgs) {
			t.Fatal(request.count, err)
		}
	}); allocations > 0 {
		t.Error(allocations)
	}
}

func TestClosedQueuesRefuseWrites(t *testing.T) {
	s, c := newSender(t)
	probe := func(broker string, id int32) error {
		_, err := c.Routes.Refresh(t.Context(), "t")
		clustertest.WantError(t, err, nil)
		_, err = c.Append(t.Context(), backend.Queue{Topic: "t", Broker: broker, ID: id}, 0, nil)
		return err
	}
	s.With(func() {
		s.Route["a"], s.Route["b"] = clustertest.Data("a", 2, 1, route.PermRead|route.PermWrite), clustertest.Data("b", 1, 2, route.PermRead)
	})
	clustertest.WantError(t, probe("a", 0), nil)
	clustertest.WantError(t, probe("a", 1), backend.ErrUnavailable)
	clustertest.WantError(t, probe("b", 0), backend.ErrUnavailable)
	clustertest.WantError(t, probe("b", 1), backend.ErrNotFound)
	s.With(func() { s.Route["a"] = clustertest.Data("a", 2, 2, route.PermRead) })
	clustertest.WantError(t, probe("a", 0), backend.ErrDenied)
}

func TestScatterOwnsUpToMessagesPastAFailure(t *testing.T) {
	s, c := newSender(t)
	s.On(remoting.SendMessage, func(broker string, r remotingtest.Request) {
		r.Reply(remoting.Command{Code: map[string]int{"a": remoting.Success, "b": remoting.ServiceNotAvailable}[broker]})
	})
	scatter := func(want int, kind error, queues ...int) {
		t.Helper()
		n, err := c.Scatter(t.Context(), "t", 0, make([]backend.Message, len(queues)), queues)
		if clustertest.WantError(t, err, kind); n != want {
			t.Errorf("%v: %d were stored, want %d", queues, n, want)
		}
	}
	scatter(3, nil, 0, 1, 0)
	scatter(2, backend.ErrUnavailable, 0, 1, 2)
	scatter(1, backend.ErrUnknown, 0, 2, 1)
	scatter(0, backend.ErrNotFound, 0, 4)
	s.Servers["b"].Stop()
	_, _ = c.Brokers.CallMaster(t.Context(), "b", remoting.Command{}) // finds that out
	scatter(1, backend.ErrUnavailable, 0, 2, 1)
}

func TestAckedEndGoesBackOnlyIfNoSendOverlapped(t *testing.T) {
	var acked Acked
	for _, step := range []struct{ before, end, want layout.QueueOffset }{
		{0, 20, 20},
		{0, 10, 20}, // the reply to an overlapping send
		{0, 30, 30},
		{30, 1, 1}, // another client has made the topic anew
	} {
		if acked.Move(clustertest.Queue, 1, step.before, step.end); acked.End(clustertest.Queue, 1) != step.want {
			t.Errorf("after %+v the end is %d", step, acked.End(clustertest.Queue, 1))
		}
	}
	if end := acked.End(clustertest.Queue, 2); end != 0 {
		t.Errorf("the next epoch starts at %d", end)
	}
}

func TestTheLimitOnAMessageIsTheLowestKnown(t *testing.T) {
	for _, test := range []struct{ broker, given, want int64 }{
		{0, 0, 4 << 20}, {0, 32 << 20, 32 << 20}, {100, 0, 100}, {100, 50, 50}, {100, 200, 100}, {64 << 20, 0, maxFrameBody},
	} {
		if got := limitsOf(brokers.Settings{MaxMessageSize: test.broker}, test.given).message; got != test.want {
			t.Errorf("%+v gives %d", test, got)
		}
	}
}
