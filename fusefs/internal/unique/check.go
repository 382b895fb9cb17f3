package unique

import (
	"context"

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
	fresh map[runs.Key]int // the positions of the new keys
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
	c.now, c.start, c.fresh, c.Duplicates = now.Steady.UnixMilli(), *c.read(), make(map[runs.Key]int, len(msgs)), nil
	since := t.since(now)
	for i, m := range msgs {
		key := waiting.FirstKey(m.Properties, c.waits)
		if len(key) == 0 {
			continue
		}
		digest := digestOf(key)
		at, err := t.keys.get(digest)
		if err != nil {
			return err
		}
		if _, inBatch := c.fresh[digest]; inBatch || at > since {
			c.Duplicates = append(c.Duplicates, i)
		} else {
			c.fresh[digest] = i
		}
	}
	return nil
}

// End says that the batch's first done messages have been dealt with, of which so many were stored.
func (c *Check) End(ctx context.Context, done, stored int) {
	t := c.topic
	defer t.turn.Unlock()
	t.dropped.Add(int64(done - stored))
	_ = t.locked(func() error {
		for digest, i := range c.fresh {
			if i < done {
				t.keys.put(digest, c.now)
			}
		}
		// If nothing else has come, these messages need not be read.
		queues, err := t.queues(ctx, c.waits)
		end, read := endOf(queues), c.read()
		if err == nil && stored > 0 && end.Epoch == c.start.Epoch && read.total() >= c.start.total() && end.total() == c.start.total()+layout.QueueOffset(stored) {
			*read, t.moved = end, true
		}
		return nil
	})
}
