package lookup

import (
	"context"
	"math"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

const (
	// indexResolution is how many milliseconds before its message's time an Index entry's may be.
	indexResolution = 1000
	// overlap is the part of a page, as in one of eight, that the next asks for again. That makes scanLate rare.
	overlap = 8
	// lookBack is how many messages of a queue scanLate reads where it cannot skip.
	lookBack = 1024

	endOfTime = math.MaxInt64
)

// searchFiles pages back through a key's entries in the Index files. A broker gives the newest up to a time, so each page ends
// near the oldest so far. Where that gets no further, one second holds more than a page, and is read from the queues.
func (w *walk) searchFiles(ctx context.Context, key string) error {
	begin := max(0, w.search.after.stored-indexResolution)
	oldest := layout.LogOffset(math.MaxInt64)
	for end, reached := int64(endOfTime), int64(endOfTime); end >= begin; { // all that is newer than reached has been visited
		items, full, err := w.page(ctx, key, begin, end)
		if err != nil {
			return err
		}
		if full && end == endOfTime { // RocksDB answers this first query too, but could not be paged like this
			if inFiles, err := w.filesHave(ctx, key); err != nil {
				return err
			} else if !inFiles {
				return w.searchRocksDB(ctx)
			}
			begin = max(begin, 1) // or it would ignore the end for ever, should the broker change over now
		}
		before := oldest
		for _, item := range slices.Backward(items) {
			if item.LogOffset() < oldest {
				if err := w.scanLate(ctx, item.Stored(), reached, end); err != nil {
					return err
				}
				oldest, reached = item.LogOffset(), min(reached, item.Stored())
			}
		}
		switch {
		case !full:
			return w.scanLate(ctx, w.search.after.stored, reached, end)
		case oldest < before:
			end = min(end, max(reached, items[len(items)/overlap].Stored()))
		default:
			if err := w.scanCrowded(ctx, reached-indexResolution+1, reached); err != nil {
				return err
			}
			reached -= indexResolution
			end = reached
		}
	}
	return nil
}

// filesHave looks for a key by a query of nearly all time, which only an Index in files answers.
func (w *walk) filesHave(ctx context.Context, key string) (bool, error) {
	items, err := w.query(ctx, key, false, 1, 1, endOfTime-1)
	return len(items) > 0, err
}

// scanLate finds what a page that ends at a time may have left out between two store times, the first being that of an entry.
//
// The first entry of an Index file has too late a time, by as long as the broker had indexed nothing before it. So a
// message was left out only if it is nearer to the page's end than to the last one indexed. Each that is read thus halves the rest.
func (w *walk) scanLate(ctx context.Context, indexed, upTo, end int64) error {
	earliestAfter := func(indexed int64) int64 { return indexed + max(indexResolution, (end-indexed)/2) }
	if end == endOfTime || earliestAfter(indexed) > upTo {
		return nil
	}
	return w.eachSpan(ctx, earliestAfter(indexed), upTo, func(ctx context.Context, span backend.Span) error {
		for batch := (backend.Batch{Limit: 4 << 10}); span.From < span.To; {
			if err := w.readOn(ctx, &span, &batch); err != nil {
				return err
			}
			if span.To-span.From <= lookBack {
				batch.Limit = 0
				continue
			}
			// Messages with no key or id tell nothing, and there may be any number of them.
			skipTo := span.To - lookBack
			if i := slices.IndexFunc(batch.Items, func(item backend.Item) bool { return indexKey(item.Record) != "" }); i >= 0 {
				var err error
				if skipTo, err = w.Queues.OffsetAt(ctx, span.Queue, time.UnixMilli(earliestAfter(batch.Items[i].Stored()))); err != nil {
					return err
				}
			}
			span.From = max(span.From, skipTo)
		}
		return nil
	})
}
