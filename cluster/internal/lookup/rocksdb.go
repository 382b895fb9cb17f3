package lookup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/concurrent"
	"mqfs/layout"
)

// An Index in RocksDB differs from one in files. It gives the matches of each hour in the order of their UNIQ_KEY,
// and leaves out the messages that have none. It takes only a limited span of time, and is written some time after the queues.

const (
	// maxQueries bounds the queries for one key in one topic of a broker. The rest is read from the queues.
	maxQueries = 1024
	// probeStep is how many times further from a queue's end each probe lies than the last.
	probeStep = 32
	// kindTTL is how long it is trusted that a broker which hides its settings has that kind of Index.
	kindTTL = time.Minute
	// clockSlack is how far a broker's clock may be ahead of this machine's.
	clockSlack = time.Hour
)

// seenKind is the kind of Index that a broker has been seen to have.
type seenKind struct {
	kind brokers.IndexKind
	at   time.Time
}

// indexKind tells a hidden Index by looking up one of the topic's newest messages. If none has a key or id, the kind stays hidden.
func (w *walk) indexKind(ctx context.Context) (brokers.IndexKind, error) {
	kind := w.settings.Index.Kind
	if kind != brokers.IndexHidden || len(w.queues) == 0 {
		return kind, nil
	}
	if seen := w.kinds.Get(w.broker); time.Since(seen.at) < kindTTL {
		return seen.kind, nil
	}
	if err := w.Queues.Describe(ctx, w.queues); err != nil {
		return kind, err
	}
	for _, info := range w.queues {
		if info.First == info.Next {
			continue
		}
		r, err := w.Puller.MessageAt(ctx, info.Queue, info.Next-1)
		if err != nil || indexKey(r) == "" { // another may serve
			continue
		}
		if inFiles, err := w.filesHave(ctx, indexKey(r)); err != nil {
			return kind, err
		} else if inFiles {
			w.kinds.Set(w.broker, seenKind{brokers.IndexInFiles, time.Now()})
			return brokers.IndexInFiles, nil
		}
		indexed, err := w.isIndexed(ctx, r)
		if indexed {
			w.kinds.Set(w.broker, seenKind{brokers.IndexInRocksDB, time.Now()})
		}
		return brokers.IndexInRocksDB, err // or the message is too new for either, which that search allows for
	}
	return kind, nil
}

// searchRocksDB asks the Index for what it has, and reads from the queues what it lacks.
func (w *walk) searchRocksDB(ctx context.Context) error {
	if len(w.queues) > 0 {
		if err := w.Queues.Describe(ctx, w.queues); err != nil {
			return err
		}
	}
	covered := make([]coverage, len(w.queues))
	err := concurrent.FanOut(ctx, len(w.queues), func(ctx context.Context, i int) (err error) {
		info := w.queues[i]
		if info.First == info.Next {
			return nil
		}
		if covered[i], err = w.coverageOf(ctx, info); err != nil {
			return err
		}
		span := backend.Span{Queue: info.Queue, Epoch: info.Epoch, From: covered[i].end, To: info.Next}
		if after := w.search.after.stored; after > 0 && span.From < span.To {
			from, err := w.Queues.OffsetAt(ctx, info.Queue, time.UnixMilli(after))
			if span.From = max(span.From, from); err != nil {
				return err
			}
		}
		return w.scan(ctx, span, fmt.Sprintf("the RocksDB Index of %s lacks messages of %s, as it does all that have no UNIQ_KEY", w.broker, w.topic))
	})
	if err != nil {
		return err
	}
	begin, end, latest := int64(endOfTime), int64(0), time.Now().Add(clockSlack)
	if w.since > 0 {
		begin, end = w.since, latest.UnixMilli()
	}
	for i, c := range covered {
		if c.firstStored > 0 { // no earlier, as the entries of expired messages would make a full page seem short
			begin, end = min(begin, c.firstStored), max(end, cmp.Or(w.queues[i].LastStored, latest).UnixMilli())
		}
	}
	begin = max(begin, w.search.after.stored)
	for _, key := range w.search.query.Keys {
		if err := w.bisect(ctx, key, begin, end); err != nil {
			return err
		}
	}
	return nil
}

// coverage is how much of a queue a RocksDB Index has been seen to have.
type coverage struct {
	epoch       backend.Epoch
	first, end  layout.QueueOffset
	firstStored int64
}

// coverageOf looks up the first message of a queue, and then others from the end backwards until the Index has one.
// The Index is written in order, so it is taken to have all between those two.
func (w *walk) coverageOf(ctx context.Context, info backend.QueueInfo) (coverage, error) {
	c := w.covered.Get(info.Queue)
	if c.epoch != info.Epoch || c.first != info.First || c.end == c.first || c.end > info.Next {
		first, err := w.Puller.MessageAt(ctx, info.Queue, info.First)
		if err != nil {
			return c, err
		}
		c = coverage{info.Epoch, info.First, info.First, first.Stored()}
		if indexed, err := w.isIndexed(ctx, first); !indexed {
			return c, err
		}
		c.end++
	}
	for back := layout.QueueOffset(1); info.Next-back >= c.end; back *= probeStep {
		r, err := w.Puller.MessageAt(ctx, info.Queue, info.Next-back)
		if err != nil {
			return c, err
		}
		if indexed, err := w.isIndexed(ctx, r); err != nil {
			return c, err
		} else if indexed {
			c.end = info.Next - back + 1
		}
	}
	w.covered.Set(info.Queue, c)
	return c, nil
}

func (w *walk) isIndexed(ctx context.Context, r layout.Record) (bool, error) {
	id := r.Properties().Get(layout.PropUniqueKey)
	if id == nil {
		return false, nil
	}
	items, err := w.query(ctx, string(id), true, 1, r.Stored(), r.Stored())
	return len(items) > 0, err
}

// bisect visits a key's entries between two times, both included. It halves each span of time that fills a page.
func (w *walk) bisect(ctx context.Context, key string, begin, end int64) error {
	longest := cmp.Or(w.settings.Index.Span, 24*time.Hour).Milliseconds()
	var stops []int64 // where the spans ahead end, the nearest last
	for queries := 0; begin <= end; queries++ {
		if queries == maxQueries {
			return w.scanCrowded(ctx, begin, end)
		}
		if len(stops) == 0 {
			stops = append(stops, min(end, begin+longest))
		}
		stop := stops[len(stops)-1]
		items, full, err := w.page(ctx, key, begin, stop)
		if full && begin < stop {
			slices.SortFunc(items, func(a, b backend.Item) int { return cmp.Compare(a.Stored(), b.Stored()) })
			stops = append(stops, min(max(items[len(items)/2].Stored(), begin+1), stop)-1)
			continue
		} else if full {
			err = w.scanCrowded(ctx, begin, stop)
		}
		if err != nil {
			return err
		}
		begin, stops = stop+1, stops[:len(stops)-1]
	}
	return nil
}
