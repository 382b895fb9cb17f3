package clients

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/remoting/remotingtest"
	"mqfs/layout"
)

func heartbeatAt(t *testing.T, ago time.Duration, kind, client string) layout.Record {
	body := fmt.Appendf(nil, `{"heartbeatType":%q,"clientId":%q,"group":"g"}`, kind, client)
	r, err := layout.ParseRecord(layout.AppendRecord(nil, layout.Header{Stored: time.Now().Add(-ago).UnixMilli()}, heartbeatTopic, nil, body))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAProxysClientStaysUntilItLeavesOrLapses(t *testing.T) {
	p := &Proxies{Queues: func(context.Context, string) ([]backend.QueueInfo, error) { return nil, backend.ErrDenied }}
	p.note(heartbeatAt(t, 2*lapse, "REGISTER", "killed"))
	p.note(heartbeatAt(t, 0, "UNREGISTER", "left"))
	p.note(heartbeatAt(t, time.Second, "REGISTER", "left")) // from another broker's queue
	p.note(heartbeatAt(t, 0, "REGISTER", "online"))
	if all, complete := p.clientsOf(t.Context(), "g"); len(all) != 1 || all[0].ID != "online" || complete {
		t.Error(all, complete)
	}
	if all, _ := p.clientsOf(t.Context(), "other"); len(all) > 0 {
		t.Error(all)
	}
}

func TestAClientThatHangsIsAskedOnceAndFailsNothingElse(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	s.With(func() { s.Masters["a"].Consumer = "hung" })
	s.On(remoting.GetConsumerRunningInfo, func(string, remotingtest.Request) {})
	f := &Finder{Brokers: clustertest.Connect(t, s.NameServers()...).Brokers}
	for range 2 {
		if all, err := f.Describe(t.Context(), []string{"a", "b"}, "g", "t"); err != nil || len(all) != 1 || all[0].Unknown != "it did not answer in time" {
			t.Fatal(all, err)
		}
	}
	if asked := s.Requests(remoting.GetConsumerRunningInfo); len(asked) != 1 {
		t.Error(asked)
	}
}

func TestClientsThatHangKeepFewOfABrokersThreads(t *testing.T) {
	s := clustertest.NewCluster(t, false)
	f := &Finder{Brokers: clustertest.Connect(t, s.NameServers()...).Brokers}
	for i := range askWidth {
		ctx, giveUp := context.WithCancel(t.Context())
		s.On(remoting.GetConsumerRunningInfo, func(string, remotingtest.Request) { giveUp() })
		f.ask(ctx, "a", fmt.Sprint("group-", i), "t", new(backend.Client))
	}
	if f.slotsOf("a").TryAcquire(1) || !f.slotsOf("b").TryAcquire(askWidth) {
		t.Error("the slots that are taken are not those of the broker that still waits")
	}
}

func TestAClientsQueuesAreReadInEitherSpelling(t *testing.T) {
	body := `{"mqTable":{{"brokerName":"a","queueId":1,"topic":"t"}:{"cachedMsgCount":2},
		"{\"brokerName\":\"a\",\"queueId\":0,\"topic\":\"t\"}":{"cachedMsgCount":3},
		{"brokerName":"a","queueId":2,"topic":"t"}:{"cachedMsgCount":5,"droped":true},
		{"brokerName":"a","queueId":0,"topic":"u"}:{"cachedMsgCount":7}}}`
	var got backend.Client
	err := parseRunningInfo("a", "t", remoting.Command{Body: []byte(body)}, &got)
	want := backend.Client{Mode: backend.ModePull, InFlight: 5, Queues: []backend.Queue{{Topic: "t", Broker: "a"}, {Topic: "t", Broker: "a", ID: 1}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Error(got, err)
	}
}
