// Package read reads a cluster's queues, from a replica if the master is down.
//
// A Puller makes one pull. Queues finds each queue's bounds: its first offset, and the one past its last.
// A Reader fills a batch with parallel pulls within those. Dispatch waits for a broker to show what it has stored.
package read

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

const (
	// defaultPullSize is how many messages a broker gives to one pull unless it has been told otherwise.
	defaultPullSize = 32
	maxPullSize     = 4096
	// growthDelay is how many reads keep to a broker's cap on a pull before one tries for more.
	growthDelay = 64
)

// Reader fills batches from queues.
type Reader struct {
	Routes *route.Table
	Queues *Queues
	Puller *Puller
	Hosts  *brokers.Hosts

	stats cache.LRU[source, pullStats]
}

// source is a queue as seen through a filter of tags.
type source struct {
	backend.Queue
	tags string
}

// pullStats is how a source has been answering pulls. It lets a read plan many at once.
type pullStats struct {
	pullSize       int     // how many offsets one pull covers
	bytesPerOffset float64 // 0 until known
	growIn         int     // reads left before pullSize may grow
}

// chunk is the offsets of a read that one goroutine pulls.
type chunk struct {
	from, to   layout.QueueOffset
	pullResult     // of all its pulls so far
	capped     int // the most offsets covered by a pull that fell short
	err        error
}

// Read fills the batch from the start of the span and returns the offset to go on from.
func (r *Reader) Read(ctx context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	clear(into.Items) // they would keep the last replies alive
	into.Items = into.Items[:0]
	topic, q, err := r.Routes.Resolve(ctx, span.Queue, span.Epoch)
	if err != nil || span.From >= span.To {
		return span.From, err
	}
	b, err := r.Queues.boundsAround(ctx, q, topic.Epoch, span.From)
	switch {
	case err != nil:
		return span.From, err
	case span.From >= b.end:
		return span.From, nil
	case b.compacted:
		return r.readCompacted(ctx, q, span.From, min(span.To, b.end), into)
	case span.From < b.first:
		return span.From, expired(q, span.From)
	}

	src, limit := source{q, tagFilter(q.Topic, span.Tags)}, into.Capacity()
	chunks := r.stats.Get(src).plan(span.From, min(span.To, b.end), limit)
	var room atomic.Int64
	room.Store(int64(limit))
	var wg sync.WaitGroup
	for i := 1; i < len(chunks); i++ {
		wg.Go(func() { r.pullChunk(ctx, src, &chunks[i], &room) })
	}
	r.pullChunk(ctx, src, &chunks[0], &room)
	wg.Wait()
	r.stats.Update(src, func(s pullStats) pullStats { return s.after(chunks) })

	head := &chunks[0]
	if head.end > 0 {
		r.Queues.note(backend.QueueInfo{Queue: q, Epoch: topic.Epoch, First: head.first, Next: head.end})
	}
	if head.next == span.From {
		return span.From, cmp.Or(head.err, missing(q, span.From))
	}
	if len(head.items) > 0 {
		r.Hosts.Note(q.Broker, head.items[0].StoreHost())
	}
	return gather(chunks, limit, into), nil
}

// plan cuts the start of some offsets into chunks that should take one pull each, and limit bytes together.
func (s pullStats) plan(from, to layout.QueueOffset, limit int) []chunk {
	size := layout.QueueOffset(cmp.Or(s.pullSize, defaultPullSize))
	want := size
	if s.bytesPerOffset > 0 {
		want = layout.QueueOffset(max(1, min(float64(limit)/s.bytesPerOffset, float64(concurrent.Width*size))))
	}
	if want > size {
		want -= want % size // a short pull costs the broker nearly as much as a full one
	}
	to = min(to, from+want)
	chunks := make([]chunk, 0, (to-from+size-1)/size)
	for ; from < to; from += size {
		chunks = append(chunks, chunk{from: from, to: min(to, from+size), pullResult: pullResult{next: from}})
	}
	return chunks
}

// after returns the statistics as they are after a read of these chunks.
func (s pullStats) after(chunks []chunk) pullStats {
	var size, covered, capped int
	for i := range chunks {
		size, covered, capped = size+chunks[i].size, covered+int(chunks[i].next-chunks[i].from), max(capped, chunks[i].capped)
	}
	if covered == 0 {
		return s
	}
	s.bytesPerOffset = float64(size+1) / float64(covered)
	s.pullSize = cmp.Or(s.pullSize, defaultPullSize)
	switch {
	case capped > 0:
		s.pullSize, s.growIn = capped, growthDelay
	case s.growIn > 0:
		s.growIn--
	case len(chunks) > 1:
		s.pullSize = min(2*s.pullSize, maxPullSize)
	}
	return s
}

// pullChunk pulls a chunk to its end. After its first pull it goes on only while the read has room.
func (r *Reader) pullChunk(ctx context.Context, src source, c *chunk, room *atomic.Int64) {
	for {
		from := c.next
		got, err := r.Puller.pull(ctx, src.Queue, from, int(c.to-from), src.tags)
		if src.tags == remoting.EveryTag && len(got.items) > 0 && got.items[0].QueueOffset() > from {
			// Expiry in the middle of a pull leaves a gap.
			if first, _, err := r.Queues.askBounds(ctx, src.Queue); err != nil || first > from {
				c.err = cmp.Or(err, expired(src.Queue, from))
				return
			}
		}
		for len(got.items) > 0 && got.items[len(got.items)-1].QueueOffset() >= c.to { // a filter or an inner batch may overshoot
			got.items = got.items[:len(got.items)-1]
		}
		if len(c.items) > 0 {
			got.items = append(c.items, got.items...)
		}
		left := room.Add(-int64(got.size))
		got.size, got.next = c.size+got.size, min(got.next, c.to)
		c.pullResult, c.err = got, err
		if err != nil || c.next == c.to || c.next == from {
			return
		}
		if c.capped = max(c.capped, int(c.next-from)); left <= 0 {
			return
		}
	}
}

// gather puts chunks into a batch, as far as they join up, and returns the offset to go on from.
// It takes up to twice the limit rather than throw away what has crossed the network.
func gather(chunks []chunk, limit int, into *backend.Batch) (next layout.QueueOffset) {
	size := 0
	for i := range chunks {
		c := &chunks[i]
		into.Items = slices.Grow(into.Items, len(c.items))
		for _, item := range c.items {
			if size += int(item.Size()); size > 2*limit && len(into.Items) > 0 {
				return item.QueueOffset()
			}
			into.Items = append(into.Items, item)
		}
		if next = c.next; next < c.to {
			break
		}
	}
	return next
}
