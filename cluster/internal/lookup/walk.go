package lookup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

const (
	// A reply has no limit on its size but the count of records, so pages start small, and then aim for pageBytes.
	firstPageSize = 4
	pageBytes     = 8 << 20
	// maxScanned is how many messages one search may read from queues.
	maxScanned = 250_000
)

// A visitor is given each record that has one of a search's keys, live or not, and perhaps more than once.
type visitor func(ctx context.Context, broker string, r layout.Record) error

// walk is the part of a search that covers one topic on one broker.
type walk struct {
	*Finder
	search        *search
	topic, broker string
	queues        []backend.QueueInfo // none if the topic has no route, which leaves only the Index
	visit         visitor
	since         int64 // if not 0, records from this store time on are wanted even if they are no longer in the queues

	settings brokers.Settings
	pageSize int
	largest  int // of the records so far
}

func (f *Finder) walk(s *search, topic, broker string, queues []backend.QueueInfo, visit visitor) *walk {
	return &walk{Finder: f, search: s, topic: topic, broker: broker, queues: queues, visit: visit, largest: 1}
}

// run passes over a topic that has gone, if the search is of every topic. Name servers can list one for long after its broker has deleted it.
func (w *walk) run(ctx context.Context) error {
	err := w.searchIndex(ctx)
	if w.search.query.Topic == "" && errors.Is(err, backend.ErrNotFound) {
		return nil
	}
	return err
}

func (w *walk) searchIndex(ctx context.Context) (err error) {
	if w.settings, err = w.Settings.Get(ctx, w.broker); err != nil {
		return err
	}
	w.pageSize = min(firstPageSize, w.settings.MaxKeyMatches)
	switch kind, err := w.indexKind(ctx); {
	case err != nil:
		return err
	case kind == brokers.IndexOff:
		return backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up, as the Index of %s is off (%s)", w.broker, w.settings.Index.OffBy)
	case kind == brokers.IndexInRocksDB:
		return w.searchRocksDB(ctx)
	}
	if err := w.Queues.AwaitAcked(ctx, w.queues); err != nil {
		return err
	}
	for _, key := range w.search.query.Keys {
		if err := w.searchFiles(ctx, key); err != nil {
			return err
		}
	}
	return nil
}

// query returns up to count candidates for a key from between two times, both included, in the order of the log.
func (w *walk) query(ctx context.Context, key string, unique bool, count int, begin, end int64) ([]backend.Item, error) {
	kind := "K"
	if unique {
		kind = "U"
	}
	request := remoting.Request(remoting.QueryMessage, "topic", w.topic, "key", key, "indexType", kind,
		"maxNum", remoting.Decimal(count), "beginTimestamp", remoting.Decimal(begin), "endTimestamp", remoting.Decimal(end))
	reply, err := w.Brokers.Read(ctx, w.broker, request, remoting.QueryNotFound)
	if err != nil {
		return nil, err
	}
	return w.Puller.Decode(w.broker, reply.Body, count)
}

// page visits a page of candidates and returns them. It is full if there may be more between those times.
func (w *walk) page(ctx context.Context, key string, begin, end int64) (items []backend.Item, full bool, err error) {
	for {
		asked := w.pageSize
		if items, err = w.query(ctx, key, w.search.query.Unique, asked, begin, end); err != nil {
			return nil, false, err
		}
		if err := w.visitAll(ctx, items); err != nil || recordsIn(items) < asked {
			return items, false, err
		}
		for _, item := range items {
			w.largest = max(w.largest, int(item.LogSize()))
		}
		if w.pageSize = min(max(pageBytes/w.largest, 2), w.settings.MaxKeyMatches); w.pageSize <= asked {
			return items, true, nil
		}
	}
}

// recordsIn counts the messages of a batch record as one.
func recordsIn(items []backend.Item) (n int) {
	for _, item := range items {
		if item.Holder == nil || item.QueueOffset() == item.Holder.QueueOffset() {
			n++
		}
	}
	return n
}

// visitAll visits those that match.
func (w *walk) visitAll(ctx context.Context, items []backend.Item) error {
	query := w.search.query
	query.Topic = w.topic
	for _, item := range items {
		if !query.MatchesItem(item) || matchOf(w.broker, item.Record).compare(w.search.after) <= 0 {
			continue
		}
		w.Hosts.Note(w.broker, item.StoreHost())
		visit := w.visit
		if item.LogOffset() < 0 {
			visit = w.visitOriginal
		}
		if err := visit(ctx, w.broker, item.Record); err != nil {
			return err
		}
	}
	return nil
}

// visitOriginal visits the record in the log of which a compacted queue has given a copy, as only that has an id.
func (w *walk) visitOriginal(ctx context.Context, broker string, copied layout.Record) error {
	unique := copied.Properties().Get(layout.PropUniqueKey) != nil
	items, err := w.query(ctx, indexKey(copied), unique, w.pageSize, copied.Stored()-indexResolution, copied.Stored())
	if err != nil {
		return err
	}
	for _, item := range items {
		if string(item.Topic()) == w.topic && item.QueueID() == copied.QueueID() && item.QueueOffset() == copied.QueueOffset() {
			return w.visit(ctx, broker, item.Record)
		}
	}
	w.search.markPartial(fmt.Errorf("%s is compacted, and the Index of %s does not list all its messages with the key", w.topic, broker))
	return nil
}

// eachSpan gives each queue's messages from between two store times, both included.
func (w *walk) eachSpan(ctx context.Context, begin, end int64, do func(context.Context, backend.Span) error) error {
	return concurrent.FanOut(ctx, len(w.queues), func(ctx context.Context, i int) (err error) {
		span := backend.Span{Queue: w.queues[i].Queue, Epoch: w.queues[i].Epoch}
		if span.From, err = w.Queues.OffsetAt(ctx, span.Queue, time.UnixMilli(max(begin, w.search.after.stored))); err != nil {
			return err
		}
		if span.To, err = w.Queues.OffsetAt(ctx, span.Queue, time.UnixMilli(end+1)); err != nil {
			return err
		}
		return do(ctx, span)
	})
}

// scanCrowded reads the queues between two store times, in which more messages have the key than the Index will list.
func (w *walk) scanCrowded(ctx context.Context, begin, end int64) error {
	why := fmt.Sprintf("more messages of %s have the key than %s will list", w.topic, w.broker)
	if len(w.queues) == 0 && w.since == 0 {
		w.search.markPartial(errors.New(why))
	}
	return w.eachSpan(ctx, begin, end, func(ctx context.Context, span backend.Span) error { return w.scan(ctx, span, why) })
}

// scan visits a span's matches, unless that would take the search past maxScanned.
func (w *walk) scan(ctx context.Context, span backend.Span, why string) error {
	if count := int64(span.To - span.From); count > 0 && w.search.scanned.Add(count) > maxScanned {
		w.search.scanned.Add(-count)
		w.search.markPartial(fmt.Errorf("%s, and over %d would have to be read to find them", why, maxScanned))
		return nil
	}
	for batch := new(backend.Batch); span.From < span.To; {
		if err := w.readOn(ctx, &span, batch); err != nil {
			return err
		}
	}
	return nil
}

// readOn visits the matches in a span's first batch, and moves the span's start past that.
func (w *walk) readOn(ctx context.Context, span *backend.Span, batch *backend.Batch) error {
	next, err := w.Reader.Read(ctx, *span, batch)
	if errors.Is(err, backend.ErrGone) || err == nil && next == span.From {
		w.search.markPartial(fmt.Errorf("%s/%s lost messages during the search", w.topic, span.Queue.Name()))
		next = span.To
	} else if err != nil {
		return err
	}
	span.From = next
	return w.visitAll(ctx, batch.Items)
}

// indexKey returns the first key under which an Index file has a record, or "".
func indexKey(r layout.Record) string {
	for key := range r.Properties().IndexKeys() {
		return string(key)
	}
	return ""
}
