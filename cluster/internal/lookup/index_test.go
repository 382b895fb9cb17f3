package lookup

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clustertest"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// indexQuery is a request for a key, as a model of an Index sees it.
type indexQuery struct {
	backend.KeyQuery
	count      int
	begin, end int64
}

// useIndex has a broker answer queries by a model, and counts them.
func useIndex(m *clustertest.Broker, config remoting.Command, answer func(indexQuery) []layout.Record) (queries *int) {
	queries = new(int)
	m.Interfere = func(request remoting.Command, reply *remoting.Command) {
		number := func(field string) int64 {
			n, _ := strconv.ParseInt(request.Fields[field], 10, 64)
			return n
		}
		switch request.Code {
		case remoting.GetBrokerConfig:
			*reply = config
		case remoting.QueryMessage:
			*queries++
			key := backend.KeyQuery{Keys: []string{request.Fields["key"]}, Unique: request.Fields["indexType"] == "U"}
			q := indexQuery{key, int(number("maxNum")), number("beginTimestamp"), number("endTimestamp")}
			found := answer(q)
			found = found[:min(len(found), q.count)]
			slices.SortFunc(found, func(a, b layout.Record) int { return cmp.Compare(a.LogOffset(), b.LogOffset()) })
			*reply = remoting.Command{Code: remoting.QueryNotFound}
			for _, r := range found {
				reply.Code, reply.Body = remoting.Success, append(reply.Body, r.Bytes()...)
			}
		}
	}
	return queries
}

func TestFindGivesTheFirstEntryOfEachIndexFile(t *testing.T) {
	for seed := range uint64(30) {
		m, f := newFinder(t)
		rng, stored := rand.New(rand.NewPCG(seed, 0)), int64(1e9)
		var times []int64 // of the entries
		var header layout.IndexHeader
		for range 6 {
			stored += rng.Int64N(100_000)
			header = header.Successor()
			gap, others := []int64{1, 30, 400, 5000}[rng.IntN(4)], []int{0, 3, 3 * lookBack}[rng.IntN(3)]
			for n := range 1 + rng.IntN(200) + others {
				label := "k"
				if n > 0 && n <= others {
					label = "other"
				}
				m.Put(stored, label, 0)
				entry := header.Add(0, 0, stored, 0)
				times = append(times, header.FirstStored+1000*int64(entry.Seconds))
				if label == "k" || rng.IntN(100) == 0 {
					stored += rng.Int64N(gap + 1)
				}
			}
		}
		m.With(func() {
			useIndex(m, remoting.Command{}, func(q indexQuery) (found []layout.Record) {
				for i, r := range slices.Backward(m.Log) {
					if times[i] >= q.begin && times[i] <= q.end && q.Matches(r) {
						found = append(found, r)
					}
				}
				return found
			})
		})
		ids, err := f.Find(t.Context(), modelQuery, nil)
		clustertest.WantError(t, err, nil)
		clustertest.WantOffsets(t, offsetsIn(ids), m.OffsetsOf("k"))
	}
}

// inRocksDB answers as an Index in RocksDB does that has got as far as a message.
func inRocksDB(m *clustertest.Broker, written int) func(indexQuery) []layout.Record {
	const hour, week = 3600_000, 7 * 24 * 3600_000
	id := func(r layout.Record) string { return string(r.Properties().Get(layout.PropUniqueKey)) }
	return func(q indexQuery) (found []layout.Record) {
		if q.begin == 0 || q.end == math.MaxInt64 {
			q.end = time.Now().UnixMilli()
			q.begin = q.end - week
		}
		for _, r := range m.Log[:written] {
			if q.end-q.begin <= week && r.Stored() >= q.begin && r.Stored() <= q.end && id(r) != "" && q.Matches(r) {
				found = append(found, r)
			}
		}
		slices.SortFunc(found, func(a, b layout.Record) int {
			return cmp.Or(cmp.Compare(a.Stored()/hour, b.Stored()/hour), cmp.Compare(id(a), id(b)))
		})
		return found
	}
}

func TestFindInRocksDB(t *testing.T) {
	const messages = 1500
	said := remoting.Command{Body: []byte("indexFileReadEnable=false\nindexRocksDBEnable=true\nmaxRocksDBIndexQueryDays=7\n")}
	for name, test := range map[string]struct {
		config          remoting.Command
		age             time.Duration
		withoutID, lags int
	}{
		"older than a query may span": {config: said, age: 20 * 24 * time.Hour},
		"the oldest have no id":       {config: said, age: time.Hour, withoutID: 10},
		"the newest are not in yet":   {config: said, age: time.Hour, lags: 100},
		"with hidden settings":        {config: remoting.Command{Code: remoting.NoPermission, Version: 513}, age: 20 * 24 * time.Hour, lags: 1},
		"with outdated settings":      {age: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			m, f := newFinder(t)
			var queries *int
			m.With(func() {
				rng, stored := rand.New(rand.NewPCG(1, 0)), time.Now().Add(-test.age).UnixMilli()
				for n := range messages {
					if n < 500 || n > 800 { // the others share a millisecond
						stored += rng.Int64N(test.age.Milliseconds() / messages)
					}
					label := []string{"k", "k", "other"}[n%3]
					p := layout.Properties(nil).With(layout.PropTags, label).With(layout.PropKeys, label)
					if n >= test.withoutID {
						p = p.With(layout.PropUniqueKey, fmt.Sprint(rng.Uint64()))
					}
					h := layout.Header{QueueOffset: layout.QueueOffset(n), LogOffset: layout.LogOffset(n), Stored: stored, StoreHost: clustertest.Host}
					r, _ := layout.ParseRecord(layout.AppendRecord(nil, h, "t", p, nil))
					m.Log = append(m.Log, r)
				}
				queries = useIndex(m, test.config, inRocksDB(m, messages-test.lags))
			})
			ids, err := f.Find(t.Context(), modelQuery, nil)
			clustertest.WantError(t, err, nil)
			want := m.OffsetsOf("k")
			clustertest.WantOffsets(t, offsetsIn(ids), want)
			m.With(func() {
				if *queries > len(want)/8 {
					t.Errorf("%d matches took %d queries", len(want), *queries)
				}
			})
			rest, err := f.Find(t.Context(), modelQuery, &ids[400])
			clustertest.WantError(t, err, nil)
			clustertest.WantOffsets(t, offsetsIn(rest), want[401:])

			s := &search{query: modelQuery}
			s.scanned.Store(maxScanned)
			clustertest.WantError(t, f.run(t.Context(), s), nil)
			clustertest.WantError(t, s.partial, backend.ErrPartial)
		})
	}
}

func TestHasKeyLooksInTheTimerAfterAPartialSearch(t *testing.T) {
	m, f := newFinder(t)
	m.Put(time.Now().UnixMilli(), "no id", 0)
	p := layout.Properties(nil).With(layout.PropUniqueKey, "draft").With(layout.PropRealTopic, "t")
	held := layout.AppendRecord(nil, layout.Header{Stored: time.Now().UnixMilli(), StoreHost: clustertest.Host}, layout.TimerTopic, p, nil)
	m.With(func() {
		m.Interfere = func(request remoting.Command, reply *remoting.Command) {
			switch topic := request.Fields["topic"]; {
			case request.Code == remoting.GetBrokerConfig:
				*reply = remoting.Command{Version: 513, Body: []byte("indexFileReadEnable=false\nindexRocksDBEnable=true\n")}
			case request.Code == remoting.GetTopicStats: // t has too many to read
				next := map[string]int{"t": maxScanned + 1, layout.TimerTopic: 1}[topic]
				reply.Body = fmt.Appendf(nil, `{"offsetTable":{{"brokerName":"a","queueId":0,"topic":%q}:{"maxOffset":%d,"minOffset":0}}}`, topic, next)
			case topic == layout.TimerTopic && (request.Code == remoting.PullMessage || request.Code == remoting.QueryMessage):
				reply.Code, reply.Body = remoting.Success, slices.Clone(held)
			}
		}
	})
	for id, want := range map[string]error{"draft": nil, "other": backend.ErrPartial} {
		found, err := f.HasKey(t.Context(), backend.KeyQuery{Topic: "t", Keys: []string{id}, Unique: true})
		if clustertest.WantError(t, err, want); found != (want == nil) {
			t.Error(id, found)
		}
	}
}
