package read

import (
	"cmp"
	"context"
	"errors"

	"mqfs/backend"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// A broker answers pulls of a compacted topic from copies of its records, which it thins out and keeps past the log's expiry.
// All else, such as a queue's bounds and the Index, goes by the log.

// absentTag is one that no message is expected to have.
const absentTag = "mqfs-absent-tag"

// isCompacted reports whether a broker compacts a topic.
func (qs *Queues) isCompacted(ctx context.Context, r *route.Route, broker string) (bool, error) {
	if settings, err := qs.Dispatch.Settings.GetStale(ctx, broker); err != nil || !settings.Version5 {
		return false, err
	}
	compacted, known, err := qs.Compaction.Applies(ctx, r, broker)
	if known || err != nil {
		return compacted, err
	}
	// Whoever may pull can still tell, as only a compacted queue ignores a filter.
	key := r.On(broker)
	if seen := qs.filtering.Get(key); seen != filterUntried {
		return seen == filterIgnored, nil
	}
	for _, q := range r.QueuesOn(broker) {
		first, end, err := qs.pullBounds(ctx, q)
		if err != nil {
			return false, err
		} else if first == end {
			continue
		}
		got, err := qs.Puller.pull(ctx, q, first, 1, absentTag)
		if unreadable(err) {
			continue
		} else if err != nil {
			return false, err
		}
		if len(got.items) > 0 && string(got.items[0].Properties().Tag()) != absentTag {
			qs.filtering.Set(key, filterIgnored)
			return true, nil
		}
		qs.filtering.Set(key, filterObeyed)
		break
	}
	return false, nil
}

// filtering is what a broker was seen to do with the filter of a pull.
type filtering uint8

const (
	filterUntried filtering = iota
	filterObeyed
	filterIgnored
)

// OutlivesLog reports whether a topic is compacted, and has messages from before the start of a broker's log.
func (qs *Queues) OutlivesLog(ctx context.Context, topic string) (bool, error) {
	r, err := qs.Routes.Get(ctx, topic)
	if err != nil {
		return false, err
	}
	for _, q := range r.Queues {
		if compacted, err := qs.isCompacted(ctx, r, q.Broker); err != nil {
			return false, err
		} else if !compacted {
			continue
		}
		first, end, err := qs.pullBounds(ctx, q)
		if err != nil {
			return false, err
		}
		if inLog, err := qs.askOffset(ctx, remoting.GetMinOffset, q); errors.Is(err, backend.ErrDenied) {
			return false, nil
		} else if err != nil || first < min(inLog, end) {
			return err == nil, err
		}
	}
	return false, nil
}

// readCompacted is Read for offsets within a compacted queue's end. Only a reply tells where the next pull starts, so they go one by one.
func (r *Reader) readCompacted(ctx context.Context, q backend.Queue, from, to layout.QueueOffset, into *backend.Batch) (layout.QueueOffset, error) {
	next := from
	for size := 0; next < to && size < into.Capacity(); {
		got, err := r.Puller.pull(ctx, q, next, int(min(to-next, maxPullSize)), remoting.EveryTag)
		if got.next == next {
			if next > from {
				break // the next call returns the error
			}
			return from, cmp.Or(err, missing(q, from))
		}
		for _, item := range got.items {
			if item.QueueOffset() < to {
				// The broker has put the copy's place in its own file there, with which the id would name another message.
				item.SetLogOffset(layout.LogOffset(-1 - item.QueueOffset()))
				into.Items = append(into.Items, item)
			}
		}
		next, size = min(got.next, to), size+got.size
	}
	return next, nil
}
