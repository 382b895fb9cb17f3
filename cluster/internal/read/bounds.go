package read

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// boundsTTL is how long reads pull within a queue's bounds without asking for them again.
const boundsTTL = time.Second

// bounds is where a queue stood at a time.
type bounds struct {
	epoch      backend.Epoch
	first, end layout.QueueOffset
	compacted  bool
	lastStored time.Time // zero if unknown
	at         time.Time
}

func boundsOf(info backend.QueueInfo) bounds {
	return bounds{info.Epoch, info.First, info.Next, info.Compacted, info.LastStored, time.Now()}
}

// note records where a queue stands, and whether it has lost messages since it was last seen.
func (qs *Queues) note(info backend.QueueInfo) {
	qs.bounds.Update(info.Queue, func(old bounds) bounds {
		if old.epoch == info.Epoch && info.First > old.first && !info.Compacted { // whose readers look for losses themselves
			qs.expiries.Add(1)
		}
		return boundsOf(info)
	})
}

// boundsAround returns a queue's bounds. It asks the broker unless recent ones hold the offset.
func (qs *Queues) boundsAround(ctx context.Context, q backend.Queue, epoch backend.Epoch, offset layout.QueueOffset) (bounds, error) {
	b := qs.bounds.Get(q)
	if b.epoch != epoch || offset >= b.end { // This may be the end, which must not come before an acknowledged message.
		if err := qs.Dispatch.Await(ctx, q.Broker); err != nil {
			return bounds{}, err
		}
	} else if offset >= b.first && time.Since(b.at) < boundsTTL {
		return b, nil
	}
	info, err := qs.Get(ctx, q)
	return boundsOf(info), err
}

// describeAll fills in where some queues of one topic and broker stand, with one request if it may.
func (qs *Queues) describeAll(ctx context.Context, infos []backend.QueueInfo) error {
	q := infos[0].Queue
	if time.Now().Before(qs.deniedUntil.Get(q.Topic)) {
		return qs.describeEach(ctx, infos)
	}
	reply, err := qs.Brokers.Read(ctx, q.Broker, remoting.Request(remoting.GetTopicStats, "topic", q.Topic))
	if reply.Denied() {
		return qs.describeEach(ctx, infos)
	} else if err != nil {
		return err
	}
	stats, err := parseStats(reply.Body)
	if err != nil {
		return remoting.BadReply(q.Broker, err)
	}
	for i := range infos {
		s, ok := stats[infos[i].ID]
		if !ok { // RocketMQ 4 leaves out the queues that can only be read
			if err := qs.describeEach(ctx, infos[i:i+1]); err != nil {
				return err
			}
			continue
		}
		infos[i].First, infos[i].Next = s.First, s.End
		if s.LastStored > 0 {
			infos[i].LastStored = time.UnixMilli(s.LastStored)
		}
		qs.note(infos[i])
	}
	return nil
}

// describeEach is describeAll by requests about single queues, whose cost does not grow with the topic.
func (qs *Queues) describeEach(ctx context.Context, infos []backend.QueueInfo) error {
	return concurrent.FanOut(ctx, len(infos), func(ctx context.Context, i int) (err error) {
		info, ask := &infos[i], qs.askBounds
		if info.Compacted {
			ask = qs.pullBounds
		}
		if info.First, info.Next, err = ask(ctx, info.Queue); err != nil {
			return err
		}
		switch old := qs.bounds.Get(info.Queue); {
		case info.First == info.Next:
		case old.epoch == info.Epoch && old.end == info.Next && !old.lastStored.IsZero():
			info.LastStored = old.lastStored
		default:
			if last, err := qs.Puller.MessageAt(ctx, info.Queue, info.Next-1); err == nil { // otherwise the time is unknown
				info.LastStored = time.UnixMilli(last.Stored())
			}
		}
		qs.note(*info)
		return nil
	})
}

// askBounds asks for a queue's bounds. A user who may subscribe to a topic,
// but not inspect it, gets them from RocketMQ 5 only in the reply to a pull.
func (qs *Queues) askBounds(ctx context.Context, q backend.Queue) (first, end layout.QueueOffset, err error) {
	if time.Now().After(qs.deniedUntil.Get(q.Topic)) {
		if first, err = qs.askOffset(ctx, remoting.GetMinOffset, q); err == nil {
			end, err = qs.askOffset(ctx, remoting.GetMaxOffset, q)
		}
		if !errors.Is(err, backend.ErrDenied) {
			return first, end, err
		}
		qs.deniedUntil.Set(q.Topic, time.Now().Add(deniedTTL))
	}
	if first, end, err = qs.pullBounds(ctx, q); err != nil {
		qs.deniedUntil.Set(q.Topic, time.Time{})
	}
	return first, end, err
}

// pullBounds takes a queue's bounds from the reply to a pull.
func (qs *Queues) pullBounds(ctx context.Context, q backend.Queue) (first, end layout.QueueOffset, _ error) {
	got, err := qs.Puller.pull(ctx, q, qs.bounds.Get(q).end, 1, remoting.EveryTag)
	if err != nil && !unreadable(err) {
		return 0, 0, err
	}
	return got.first, got.end, nil
}

// askOffset makes a request about a queue that is answered with an offset.
func (qs *Queues) askOffset(ctx context.Context, code int, q backend.Queue, fields ...string) (layout.QueueOffset, error) {
	reply, err := qs.Brokers.Read(ctx, q.Broker, remoting.QueueRequest(code, q, fields...))
	if err != nil {
		return 0, err
	}
	return reply.Offset(q.Broker, "offset")
}

type queueStats struct {
	First      layout.QueueOffset `json:"minOffset"`
	End        layout.QueueOffset `json:"maxOffset"`
	LastStored int64              `json:"lastUpdateTimestamp"`
}

// statsEntry matches one entry of a table whose keys are objects, which no JSON parser takes.
var statsEntry = regexp.MustCompile(`queueId\\?":(\d+)[^{}]*}"?:({[^{}]*})`)

func parseStats(body []byte) (map[int32]queueStats, error) {
	stats := make(map[int32]queueStats)
	for _, entry := range statsEntry.FindAllSubmatch(body, -1) {
		id, err := strconv.ParseInt(string(entry[1]), 10, 32)
		if err == nil {
			stats[int32(id)], err = remoting.ParseJSON[queueStats](entry[2])
		}
		if err != nil {
			return nil, err
		}
	}
	return stats, nil
}
