package lookup

import (
	"math/rand/v2"
	"testing"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/read"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/send"
	"mqfs/layout"
)

var modelQuery = backend.KeyQuery{Topic: "t", Keys: []string{"k"}}

func newFinder(t *testing.T) (*clustertest.Broker, *Finder) {
	m := clustertest.NewBroker(t)
	routes := clustertest.Connect(t, m.Address)
	client := routes.Brokers
	f := &Finder{Brokers: client, Routes: routes, Hosts: &brokers.Hosts{Brokers: client}, Settings: &brokers.SettingsCache{Call: client.CallAny}}
	f.Puller = &read.Puller{Brokers: client, Traffic: new(backend.Traffic)}
	f.Dispatch = &read.Dispatch{Brokers: client, Settings: f.Settings}
	f.Queues = &read.Queues{Brokers: client, Routes: routes, Puller: f.Puller, Dispatch: f.Dispatch, Acked: new(send.Acked), Compaction: &route.Compaction{Brokers: client}}
	f.Reader = &read.Reader{Routes: routes, Queues: f.Queues, Puller: f.Puller, Hosts: f.Hosts}
	return m, f
}

func offsetsIn(ids []layout.ID) (offsets []int) {
	for _, id := range ids {
		offsets = append(offsets, int(id.Offset))
	}
	return offsets
}

func TestFindGivesEveryMatchPastTheCap(t *testing.T) {
	for seed, keyCap := range []int{1, 10, clustertest.KeyCap} {
		m, c := newFinder(t)
		rng, stored := rand.New(rand.NewPCG(uint64(seed), 0)), int64(5000)
		for range 12 {
			gap := []int64{1, 10, 300, 2000}[rng.IntN(4)]
			for range rng.IntN(3*keyCap + 5) {
				stored += rng.Int64N(gap)
				m.Put(stored, []string{"k", "k", "other"}[rng.IntN(3)], 10)
			}
		}
		m.With(func() { m.KeyCap, m.First, m.Behind = keyCap, 3, 4 })
		ids, err := c.Find(t.Context(), modelQuery, nil)
		clustertest.WantError(t, err, nil)
		want := m.OffsetsOf("k")
		clustertest.WantOffsets(t, offsetsIn(ids), want)
		for _, i := range []int{len(ids) / 2, len(ids) - 1} {
			rest, err := c.Find(t.Context(), modelQuery, &ids[i])
			clustertest.WantError(t, err, nil)
			clustertest.WantOffsets(t, offsetsIn(rest), want[i+1:])
		}
	}
}

func TestFindSaysWhenItFallsShort(t *testing.T) {
	m, c := newFinder(t)
	for range 100 {
		m.Put(5000, "k", 10)
	}
	s := &search{query: modelQuery}
	s.scanned.Store(maxScanned)
	clustertest.WantError(t, c.run(t.Context(), s), nil)
	if clustertest.WantError(t, s.partial, backend.ErrPartial); len(s.matches) != clustertest.KeyCap {
		t.Errorf("%d matches", len(s.matches))
	}
}

func TestGetLeavesOutWhatIsNotALiveMessage(t *testing.T) {
	m, c := newFinder(t)
	for range 3 {
		m.Put(5000, "k", 10)
	}
	m.With(func() { m.First = 1 })
	ids := []layout.ID{{Host: clustertest.Host}, {Host: clustertest.Host, Offset: 1}, {Host: clustertest.Host, Offset: 9}, {Offset: 2}}
	var batch backend.Batch
	if n, err := c.Get(t.Context(), ids, &batch); n != 4 || err != nil || len(batch.Items) != 2 || batch.Items[0].LogOffset() != 1 {
		t.Fatalf("got %d messages from %d ids, and %v", len(batch.Items), n, err)
	}
	m.With(func() {
		m.Interfere = func(request remoting.Command, reply *remoting.Command) {
			if request.Code == remoting.ViewMessageByID {
				*reply = remoting.Command{Code: remoting.SystemError, Remark: "AclException"}
			}
		}
	})
	_, err := c.Get(t.Context(), ids, &batch)
	clustertest.WantError(t, err, backend.ErrDenied)
}
