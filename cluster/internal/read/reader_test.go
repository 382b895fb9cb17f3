package read

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"sort"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/send"
	"mqfs/layout"
)

func newReader(t *testing.T) (*clustertest.Broker, *Reader) {
	m := clustertest.NewBroker(t)
	routes := clustertest.Connect(t, m.Address)
	client := routes.Brokers
	puller := &Puller{Brokers: client, Traffic: new(backend.Traffic)}
	dispatch := &Dispatch{Brokers: client, Settings: &brokers.SettingsCache{Call: client.CallAny}}
	queues := &Queues{Brokers: client, Routes: routes, Puller: puller, Dispatch: dispatch, Acked: new(send.Acked), Compaction: &route.Compaction{Brokers: client}}
	return m, &Reader{Routes: routes, Queues: queues, Puller: puller, Hosts: &brokers.Hosts{Brokers: client}}
}

// readOffsets reads to the end or an error.
func readOffsets(t *testing.T, c *Reader, from layout.QueueOffset, tags ...string) (offsets []int, err error) {
	span := backend.Span{Queue: clustertest.Queue, From: from, To: math.MaxInt64, Tags: tags}
	for batch := new(backend.Batch); ; {
		next, err := c.Read(t.Context(), span, batch)
		if err != nil || next == span.From {
			return offsets, err
		}
		size := 0
		for _, item := range batch.Items {
			offsets, size = append(offsets, int(item.QueueOffset())), size+int(item.Size())
		}
		if span.From = next; size > 2*batch.Capacity() && len(batch.Items) > 1 {
			t.Errorf("a batch has %d bytes", size)
		}
	}
}

func TestReadGivesEachMessageOnceWhateverTheirSizes(t *testing.T) {
	m, c := newReader(t)
	rng := rand.New(rand.NewPCG(1, 2))
	for range 12 {
		size := []int{0, 100, 3000, 40_000, 600_000}[rng.IntN(5)]
		for range 1 + rng.IntN(900_000/(size+700)) {
			m.Put(1, map[bool]string{true: "rare", false: "usual"}[rng.IntN(1500) == 0], size)
		}
	}
	for _, tag := range []string{"", "rare", "usual"} {
		got, err := readOffsets(t, c, 0, strings.Fields(tag)...)
		clustertest.WantError(t, err, nil)
		clustertest.WantOffsets(t, got, m.OffsetsOf(tag))
	}
}

func TestReadMakesFullPullsWithinTheQueue(t *testing.T) {
	m, c := newReader(t)
	for range 200 * defaultPullSize {
		m.Put(1, "k", 100)
	}
	m.With(func() { m.First, m.Behind = 1, 5 })
	_, err := readOffsets(t, c, 0)
	clustertest.WantError(t, err, backend.ErrGone)
	_, err = readOffsets(t, c, 1<<20)
	clustertest.WantError(t, err, nil)
	m.With(func() { m.Behind = 5 })
	got, err := readOffsets(t, c, 1)
	clustertest.WantError(t, err, nil)
	clustertest.WantOffsets(t, got, m.OffsetsOf(""))
	m.With(func() {
		if m.Pulls > 210 || m.Outside > 0 {
			t.Errorf("%d pulls, %d of them outside the queue", m.Pulls, m.Outside)
		}
		m.First = 100
	})
	before := c.Queues.Expiries()
	if _, err = readOffsets(t, c, 50); !errors.Is(err, backend.ErrGone) || c.Queues.Expiries() == before {
		t.Errorf("after expiry: %v, and %d deletions", err, c.Queues.Expiries()-before)
	}
}

func TestReadStopsAtABadReply(t *testing.T) {
	busy := 0
	for name, test := range map[string]struct {
		spoil func(*remoting.Command)
		read  int
		says  string
	}{
		"flow control": {func(r *remoting.Command) {
			if busy++; busy < 3 {
				*r = remoting.Command{Code: remoting.FlowControl}
			}
		}, 5, ""},
		"a closed replica": {func(r *remoting.Command) { *r = remoting.Command{Code: remoting.SystemBusy, Remark: "[REJECTREQUEST]"} }, 0, "slaveReadEnable"},
		"a denial":         {func(r *remoting.Command) { *r = remoting.Command{Code: remoting.NoPermission} }, 0, toolsGroup},
		"no offsets":       {func(r *remoting.Command) { r.Fields = nil }, 0, "cannot be understood"},
		"no progress":      {func(r *remoting.Command) { r.Fields["nextBeginOffset"] = "0" }, 0, "cannot be understood"},
		"nothing there":    {func(r *remoting.Command) { r.Code = remoting.PullNotFound }, 0, "lacks message 0"},
		"a cut record":     {func(r *remoting.Command) { r.Body = r.Body[:len(r.Body)-1] }, 4, "message 4 of"},
		"a flipped bit":    {func(r *remoting.Command) { r.Body[len(r.Body)-50] ^= 1 }, 4, "checksum"},
	} {
		t.Run(name, func(t *testing.T) {
			m, c := newReader(t)
			for range 5 {
				m.Put(1, "k", 100)
			}
			m.With(func() {
				m.Interfere = func(request remoting.Command, reply *remoting.Command) {
					if request.Code == remoting.PullMessage {
						test.spoil(reply)
					}
				}
			})
			got, err := readOffsets(t, c, 0)
			if len(got) != test.read || (err == nil) != (test.says == "") || err != nil && !strings.Contains(err.Error(), test.says) {
				t.Errorf("got %v and %v", got, err)
			}
		})
	}
}

func TestAnInnerBatchIsUnwrapped(t *testing.T) {
	var body []byte
	for _, text := range []string{"tea", "", "cake"} {
		p := layout.Properties(nil).With(layout.PropTags, "is "+text)
		body = binary.BigEndian.AppendUint32(append(body, make([]byte, 16)...), uint32(len(text)))
		body = append(binary.BigEndian.AppendUint16(append(body, text...), uint16(len(p))), p...)
	}
	wrap := func(body []byte) []byte {
		return layout.AppendRecord(nil, layout.Header{QueueOffset: 7, SysFlag: 0xC0}, "t", layout.Properties(nil).With("INNER_NUM", "3"), body)
	}
	items, err := appendRecords(nil, "a", wrap(body))
	if err != nil || len(items) != 3 || items[2].QueueOffset() != 9 || string(items[2].StoredBody()) != "cake" || string(items[2].Properties().Tag()) != "is cake" {
		t.Fatalf("got %d messages and %v", len(items), err)
	}
	for cut := 1; cut < 30; cut++ {
		items, err := appendRecords(nil, "a", wrap(body[:len(body)-cut]))
		if _, damaged := errors.AsType[*backend.CorruptionError](err); len(items) > 0 || !damaged {
			t.Fatalf("%d bytes short: %d messages and %v", cut, len(items), err)
		}
	}
}

func TestOffsetAtIsExact(t *testing.T) {
	m, c := newReader(t)
	for i := range 300 {
		m.Put(int64(10+i/20*3), "k", 0)
	}
	m.With(func() { m.First = 25 })
	for millis := range int64(60) {
		got, err := c.Queues.OffsetAt(t.Context(), clustertest.Queue, time.UnixMilli(millis))
		if want := max(25, sort.Search(300, func(i int) bool { return m.Log[i].Stored() >= millis })); err != nil || int(got) != want {
			t.Fatalf("at %d: got %d, %v; want %d", millis, got, err, want)
		}
	}
}

func TestWaitEndsWithAChange(t *testing.T) {
	m, c := newReader(t)
	seen, err := c.Queues.List(t.Context(), "t")
	clustertest.WantError(t, err, nil)
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	clustertest.WantError(t, c.Queues.Wait(brief, seen), context.DeadlineExceeded)
	go m.Put(1, "k", 0)
	clustertest.WantError(t, c.Queues.Wait(t.Context(), seen), nil)
}

func TestABrokerWithATimerIsNotAskedForItsState(t *testing.T) {
	for _, timer := range []bool{false, true} {
		m, c := newReader(t)
		m.With(func() { m.Timer = timer })
		m.Put(1, "k", 1)
		if offsets, err := readOffsets(t, c, 0); len(offsets) != 1 || err != nil {
			t.Fatal(offsets, err)
		}
		m.With(func() {
			if (m.Reports == 0) != timer {
				t.Errorf("with the timer %t, it made %d reports", timer, m.Reports)
			}
		})
	}
}

func TestAQueueShowsWhatThisMountHasSent(t *testing.T) {
	m, c := newReader(t)
	for range 3 {
		m.Put(1, "k", 0)
	}
	m.With(func() {
		m.Behind = 3
		m.Interfere = func(remoting.Command, *remoting.Command) { m.Behind = max(0, m.Behind-1) }
	})
	wantEnd := func(acked, want layout.QueueOffset) {
		t.Helper()
		c.Queues.Acked.Move(clustertest.Queue, 1, 0, acked)
		if info, err := c.Queues.Get(t.Context(), clustertest.Queue); info.Next != want || err != nil {
			t.Fatalf("with %d acknowledged, the queue ends at %d: %v", acked, info.Next, err)
		}
	}
	wantEnd(3, 3)
	c.Queues.Brokers.Timeout = 0
	wantEnd(9, 3) // the master lacks them, so they are gone
	if end := c.Queues.Acked.End(clustertest.Queue, 1); end != 0 {
		t.Errorf("readers still wait for %d", end)
	}
}

func TestTopicStatsAreParsedAsBothVersionsWriteThem(t *testing.T) {
	const value = `{"lastUpdateTimestamp":1700000000000,"maxOffset":9,"minOffset":2}`
	for _, key := range []string{`{"brokerName":"a","queueId":3,"topic":"t"}`, `"{\"brokerName\":\"a\",\"queueId\":3,\"topic\":\"t\"}"`} {
		stats, err := parseStats([]byte(`{"offsetTable":{` + key + `:` + value + `}}`))
		if err != nil || len(stats) != 1 || stats[3] != (queueStats{2, 9, 1700000000000}) {
			t.Errorf("%s gives %v, %v", key, stats, err)
		}
	}
}
