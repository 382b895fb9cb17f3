package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// maxMatches bounds the memory of one search.
const maxMatches = 1 << 20

// errEnough ends a search early.
var errEnough = errors.New("enough has been found")

// match is a message that has a key.
type match struct {
	stored int64
	broker string
	id     layout.ID
}

func matchOf(broker string, r layout.Record) match { return match{r.Stored(), broker, r.ID()} }

func (a match) compare(b match) int {
	return cmp.Or(cmp.Compare(a.stored, b.stored), cmp.Compare(a.broker, b.broker), cmp.Compare(a.id.Offset, b.id.Offset))
}

// search is one query by key, and what the brokers have given for it so far.
type search struct {
	query   backend.KeyQuery
	after   match // only later ones are wanted
	anyOne  bool  // the first match ends the search
	starts  logStarts
	scanned atomic.Int64 // messages read from queues, where the Index could not tell

	mu      sync.Mutex
	matches map[match]struct{}
	partial error
}

// Find returns all the matches after an id, oldest first. If there are more that
// the brokers will not give, it returns the rest together with backend.ErrPartial.
func (f *Finder) Find(ctx context.Context, query backend.KeyQuery, after *layout.ID) ([]layout.ID, error) {
	s := &search{query: query}
	if after != nil {
		broker, items, err := f.fetch(ctx, *after)
		if len(items) == 0 {
			return nil, cmp.Or(err, backend.Errorf(backend.ErrGone, "the last match that was read has expired; open the file again"))
		}
		s.after = matchOf(broker, items[0].Record)
	}
	if err := f.run(ctx, s); err != nil {
		return nil, err
	}
	ids := make([]layout.ID, len(s.matches))
	for i, m := range slices.SortedFunc(maps.Keys(s.matches), match.compare) {
		ids[i] = m.id
	}
	return ids, s.partial
}

// HasKey reports whether any message matches. An id in one topic is what a sender looks for before
// it sends again, so there a message that waits in a broker's timer counts too.
func (f *Finder) HasKey(ctx context.Context, query backend.KeyQuery) (bool, error) {
	s := &search{query: query, anyOne: true}
	err := f.run(ctx, s)
	if len(s.matches) > 0 {
		return true, nil
	}
	if err = cmp.Or(err, s.partial); err != nil || !query.Unique || query.Topic == "" {
		return false, err
	}
	return f.timerTook(ctx, query)
}

// run searches each broker of each topic that the query covers.
func (f *Finder) run(ctx context.Context, s *search) (err error) {
	s.matches = make(map[match]struct{})
	topics := []string{s.query.Topic}
	if s.query.Topic == "" {
		if topics, err = f.Routes.Topics(ctx); err != nil {
			return err
		}
	}
	var dispatched concurrent.Once[string, struct{}] // by broker
	await := func(ctx context.Context, broker string) (struct{}, error) {
		return struct{}{}, f.Dispatch.Await(ctx, broker)
	}
	err = concurrent.FanOut(ctx, len(topics), func(ctx context.Context, i int) error {
		r, err := f.Routes.Get(ctx, topics[i])
		if s.query.Topic == "" && errors.Is(err, backend.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return concurrent.FanOut(ctx, len(r.Brokers), func(inner context.Context, i int) error {
			if _, err := dispatched.Do(ctx, r.Brokers[i], await); err != nil {
				return err
			}
			return f.searchBroker(inner, s, r.InfosOn(r.Brokers[i]))
		})
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// collect adds to a search those of a broker's messages that match and are live.
func (f *Finder) collect(ctx context.Context, s *search, broker string, items []backend.Item) error {
	for _, item := range items {
		m := matchOf(broker, item.Record)
		if !s.query.Matches(item.Record) || m.compare(s.after) <= 0 {
			continue
		}
		if live, err := f.isLive(ctx, &s.starts, broker, item.Record); err != nil {
			return err
		} else if !live {
			continue
		}
		f.Hosts.Note(broker, item.StoreHost())
		s.mu.Lock()
		s.matches[m] = struct{}{}
		full := len(s.matches) > maxMatches
		s.mu.Unlock()
		if full {
			s.markPartial(fmt.Errorf("more than %d messages match", maxMatches))
		}
		if full || s.anyOne {
			return errEnough
		}
	}
	return nil
}

func (s *search) markPartial(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partial = backend.Errorf(backend.ErrPartial, "some matches are missing: %w; filter the topic's messages under json/ instead", cause)
}

const (
	// A reply has no limit on its size but the count of records, so pages start small, and then aim for pageBytes.
	firstPageSize = 4
	pageBytes     = 8 << 20
	// indexResolution is how many milliseconds before its message's time an Index entry's may be.
	indexResolution = 1000
	// maxScanned is how many messages one search may read from queues.
	maxScanned = 250_000
)

// searchBroker looks for the keys among one broker's queues of a topic.
func (f *Finder) searchBroker(ctx context.Context, s *search, queues []backend.QueueInfo) error {
	broker := queues[0].Broker
	settings, err := f.Settings.Get(ctx, broker)
	if err != nil {
		return err
	}
	if settings.Index.Kind == brokers.IndexOff {
		return backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up, as the Index of %s is off (%s)", broker, settings.Index.OffBy)
	}
	if err := f.Queues.AwaitAcked(ctx, queues); err != nil {
		return err
	}
	for _, key := range s.query.Keys {
		if err := f.searchIndex(ctx, s, queues, key, settings.MaxKeyMatches); err != nil {
			return err
		}
	}
	return nil
}

// searchIndex pages back through a key's entries. A broker gives the newest up to a time, so each page ends at the time
// of the oldest so far. Where that gets no further, one second holds more than a page, and is read from the queues.
func (f *Finder) searchIndex(ctx context.Context, s *search, queues []backend.QueueInfo, key string, maxPage int) error {
	q := queues[0].Queue
	begin, end := max(0, s.after.stored-indexResolution), int64(math.MaxInt64)
	oldest := layout.LogOffset(math.MaxInt64)
	for count, largest := min(firstPageSize, maxPage), 1; end >= begin; {
		items, err := f.queryIndex(ctx, q.Broker, backend.KeyQuery{Topic: q.Topic, Unique: s.query.Unique}, key, count, begin, end)
		if err != nil {
			return err
		}
		if err := f.collect(ctx, s, q.Broker, items); err != nil || len(items) < count {
			return err
		}
		advanced := false
		for _, item := range items {
			largest = max(largest, int(item.Size()))
			if item.LogOffset() < oldest {
				oldest, end, advanced = item.LogOffset(), min(end, item.Stored()), true
			}
		}
		asked := count
		if count = min(max(pageBytes/largest, 2), maxPage); advanced || count > asked {
			continue
		}
		if err := f.scanQueues(ctx, s, queues, end-indexResolution+1, end+1); err != nil {
			return err
		}
		end -= indexResolution
	}
	return nil
}

// queryIndex returns the newest candidates for one key of a query, from between two times.
func (f *Finder) queryIndex(ctx context.Context, broker string, query backend.KeyQuery, key string, count int, begin, end int64) ([]backend.Item, error) {
	kind := "K"
	if query.Unique {
		kind = "U"
	}
	request := remoting.Request(remoting.QueryMessage, "topic", query.Topic, "key", key, "indexType", kind,
		"maxNum", remoting.Decimal(count), "beginTimestamp", remoting.Decimal(begin), "endTimestamp", remoting.Decimal(end))
	reply, err := f.Brokers.Read(ctx, broker, request, remoting.QueryNotFound)
	if err != nil {
		return nil, err
	}
	return f.Puller.Decode(broker, reply.Body, count)
}

// scanQueues reads the messages stored between two times, the second excluded.
func (f *Finder) scanQueues(ctx context.Context, s *search, queues []backend.QueueInfo, begin, end int64) (err error) {
	var batch backend.Batch
	for _, info := range queues {
		span := backend.Span{Queue: info.Queue, Epoch: info.Epoch}
		if span.From, err = f.Queues.OffsetAt(ctx, info.Queue, time.UnixMilli(max(begin, s.after.stored))); err != nil {
			return err
		}
		if span.To, err = f.Queues.OffsetAt(ctx, info.Queue, time.UnixMilli(end)); err != nil {
			return err
		}
		if s.scanned.Add(int64(max(0, span.To-span.From))) > maxScanned {
			s.markPartial(fmt.Errorf("more messages of %s had the key in one second than %s will list, and over %d would have to be read to find them",
				info.Topic, info.Broker, maxScanned))
			return nil
		}
		for span.From < span.To {
			next, err := f.Reader.Read(ctx, span, &batch)
			if errors.Is(err, backend.ErrGone) || err == nil && next == span.From {
				s.markPartial(fmt.Errorf("%s/%s lost messages during the search", info.Topic, info.Name()))
				break
			} else if err != nil {
				return err
			}
			if err := f.collect(ctx, s, info.Broker, batch.Items); err != nil {
				return err
			}
			span.From = next
		}
	}
	return nil
}
