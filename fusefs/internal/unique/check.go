package unique

import (
	"context"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/waiting"
	"mqfs/layout"
)

// A Check keeps a topic's other writers waiting, from finding a batch's duplicates until the rest is stored.
type Check struct {
	// Duplicates has their positions in the batch, in order.
	Duplicates []int

	topic *topic
	waits bool
	now   int64
	fresh []runs.Entry // the new keys, with their positions
	start position
}

// Check returns nil if the topic stores every message. Otherwise the caller has to End it.
func (f *Filter) Check(ctx context.Context, name string, msgs []backend.Message) (*Check, error) {
	name, waits, err := f.owner(ctx, name)
	if err != nil || f.window(name) == 0 {
		return nil, err
	}
	c := &Check{topic: f.topic(name), waits: waits}
	c.topic.turn.Lock()
	if err := c.topic.locked(func() error { return c.run(ctx, msgs) }); err != nil {
		c.topic.turn.Unlock()
		return nil, err
	}
	return c, nil
}

func (c *Check) read() *position {
	if c.waits {
		return &c.topic.Read[1]
	}
	return &c.topic.Read[0]
}

func (c *Check) run(ctx context.Context, msgs []backend.Message) error {
	t := c.topic
	if err := t.catchUp(ctx); err != nil {
		return err
	}
	if err := t.saveIfFull(ctx); err != nil {
		return err
	}
	now := t.filter.config.Clock.Now()
	c.now, c.start, c.Duplicates = now.Steady.UnixMilli(), *c.read(), nil
	var firsts table
	firsts.reserve(len(msgs))
	for i, m := range msgs {
		if key := waiting.FirstKey(m.Properties, c.waits); len(key) > 0 {
			digest := digestOf(key)
			if _, repeated := firsts.get(digest); repeated {
				c.Duplicates = append(c.Duplicates, i)
			} else {
				firsts.put(digest, int64(i))
			}
		}
	}
	// In the order of their digests, the lookups go through memory from one end to the other.
	c.fresh = firsts.sorted()
	since, fresh := t.since(now), c.fresh[:0]
	for _, e := range c.fresh {
		switch at, err := t.keys.get(e.Key); {
		case err != nil:
			return err
		case at > since:
			c.Duplicates = append(c.Duplicates, int(e.Value))
		default:
			fresh = append(fresh, e)
		}
	}
	c.fresh = fresh
	slices.Sort(c.Duplicates)
	return nil
}

// End says that the batch's first done messages have been dealt with, of which so many were stored.
func (c *Check) End(ctx context.Context, done, stored int) {
	t := c.topic
	defer t.turn.Unlock()
	t.dropped.Add(int64(done - stored))
	_ = t.locked(func() error {
		fresh := slices.DeleteFunc(c.fresh, func(e runs.Entry) bool { return e.Value >= int64(done) })
		for i := range fresh {
			fresh[i].Value = c.now
		}
		t.keys.recent.add(fresh)
		// If nothing else has come, these messages need not be read.
		queues, err := t.queues(ctx, c.waits)
		end, read := endOf(queues), c.read()
		if err == nil && stored > 0 && end.Epoch == c.start.Epoch && read.total() >= c.start.total() && end.total() == c.start.total()+layout.QueueOffset(stored) {
			*read, t.moved = end, true
		}
		return nil
	})
}
