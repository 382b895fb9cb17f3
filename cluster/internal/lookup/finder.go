// Package lookup finds a cluster's messages by id and by key.
//
// A message is live while it is in its queue. Those of a deleted topic stay in the
// broker's log and Index until they expire, so each that is found has to be checked.
package lookup

import (
	"context"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/read"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// Finder looks messages up.
type Finder struct {
	Brokers  *brokers.Client
	Hosts    *brokers.Hosts
	Settings *brokers.SettingsCache
	Routes   *route.Table
	Puller   *read.Puller
	Dispatch *read.Dispatch
	Queues   *read.Queues
	Reader   *read.Reader

	kinds   cache.LRU[string, seenKind] // by broker
	covered cache.LRU[backend.Queue, coverage]
}

// Get fills the batch from the first n ids, leaving out those that name no live message.
// It fetches them in parallel rounds, each of as many as should fit in the batch, going by the sizes so far.
func (f *Finder) Get(ctx context.Context, ids []layout.ID, into *backend.Batch) (n int, err error) {
	clear(into.Items) // they would keep the last replies alive
	into.Items = into.Items[:0]
	tests, size := new(liveness), 0
	for round := 1; n < len(ids) && round > 0; round = min(concurrent.Width, (into.Capacity()-size)*n/(size+1)) {
		some := ids[n:min(n+round, len(ids))]
		found, errs := make([][]backend.Item, len(some)), make([]error, len(some))
		if err := concurrent.FanOut(ctx, len(some), func(ctx context.Context, i int) error {
			found[i], errs[i] = f.fetchLive(ctx, some[i], tests)
			return nil
		}); err != nil {
			return n, err
		}
		for i, items := range found {
			if errs[i] != nil && n == 0 {
				return 0, errs[i]
			} else if errs[i] != nil {
				return n, nil // the next call returns the error
			}
			for _, item := range items {
				size += int(item.Size())
			}
			into.Items, n = append(into.Items, items...), n+1
		}
	}
	return n, nil
}

func (f *Finder) fetchLive(ctx context.Context, id layout.ID, tests *liveness) ([]backend.Item, error) {
	broker, items, err := f.fetch(ctx, id)
	if len(items) == 0 {
		return nil, err
	}
	if ok, err := f.isLive(ctx, tests, broker, items[0].Record); !ok {
		return nil, err
	}
	return items, nil
}

// fetch returns the messages, live or not, of the record with an id: none, one, or an inner batch.
func (f *Finder) fetch(ctx context.Context, id layout.ID) (broker string, items []backend.Item, failure error) {
	candidates, failure := f.Hosts.Candidates(ctx, id.Host)
	request := remoting.Request(remoting.ViewMessageByID, "offset", remoting.Decimal(id.Offset))
	for _, broker := range candidates {
		reply, err := f.Brokers.Read(ctx, broker, request, remoting.SystemError) // which is how it says that there is nothing there
		if err != nil {
			failure = err
			continue
		}
		// A broker sends whatever lies at the offset, record or not.
		r, err := layout.ParseRecord(reply.Body)
		if err == nil && r.LogOffset() == id.Offset && (!id.Host.IsValid() || r.StoreHost() == id.Host) {
			f.Hosts.Note(broker, r.StoreHost())
			items, err = f.Puller.Decode(broker, r.Bytes(), 1)
			return broker, items, err
		}
	}
	return "", nil, failure
}

// liveness has the test for each queue's records. Each call has its own, so that it looks at a queue only once.
type liveness = concurrent.Once[backend.Queue, read.Liveness]

func (f *Finder) isLive(ctx context.Context, tests *liveness, broker string, r layout.Record) (bool, error) {
	q := backend.Queue{Topic: string(r.Topic()), Broker: broker, ID: r.QueueID()}
	if !r.SysFlag().Queued() || r.Held() { // in a topic that is never deleted, and may have no route
		return r.SysFlag().Queued(), nil
	}
	test, err := tests.Do(ctx, q, f.Queues.Liveness)
	if err != nil {
		return false, err
	}
	return test(ctx, r)
}
