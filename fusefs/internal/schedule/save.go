package schedule

import (
	"context"
	"errors"
	"slices"

	"mqfs/backend"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/scan"
	"mqfs/fusefs/internal/waiting"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// row is a plan as the journal holds it. docs/format.md describes the fields.
type row struct {
	Epoch  backend.Epoch            `json:"epoch"`
	Queues [waiting.Queues]queueRow `json:"queues"`
	// Ends is where the topic's own queues ended. Deliveries that the row lacks lie past there. Without it there are none.
	Ends []layout.QueueOffset `json:"ends,omitempty"`
}

type queueRow struct {
	Delivered progress           `json:"delivered,omitempty"`
	Runs      []runs.Info        `json:"runs,omitempty"`
	Filed     layout.QueueOffset `json:"filed,omitzero"`
}

// Listed implements runs.Row.
func (r row) Listed() []runs.Info { return slices.Concat(r.Queues[0].Runs, r.Queues[1].Runs) }

// ownQueues returns those of the topic that a plan delivers to.
func (s *Schedule) ownQueues(ctx context.Context, p *plan) ([]backend.QueueInfo, error) {
	topic, err := backend.OwnerOf(ctx, s.config.Backend, p.name)
	if err != nil {
		return nil, err
	}
	return s.config.Backend.Queues(ctx, topic)
}

// save makes plans durable. The log goes first, or a row could speak of messages that a power cut then takes. It needs mu.
func (s *Schedule) save(ctx context.Context, plans ...*plan) error {
	rows := map[string]*row{}
	for _, p := range plans {
		if p.unsure {
			continue
		}
		r := &row{Epoch: p.epoch}
		for i := range p.indexes {
			x := &p.indexes[i]
			r.Queues[i] = queueRow{x.delivered, x.infos(), x.filed}
		}
		if rows[p.name] = r; p.armed {
			queues, _ := s.ownQueues(ctx, p) // a topic that is gone will start at 0 if it is made again
			r.Ends = make([]layout.QueueOffset, max(len(queues), 1))
			for i, q := range queues {
				r.Ends[i] = q.Next
			}
		}
	}
	if len(rows) == 0 {
		return nil
	}
	if err := s.config.Backend.Sync(ctx); err != nil {
		return err
	}
	if err := s.manifest.Save(rows); err != nil {
		return err
	}
	for _, p := range plans {
		p.unsaved = false
	}
	return nil
}

// saveProgress saves the plans that have changed. It also disarms the idle ones, or with last all,
// since a start after a crash reads what an armed one's topic has gained. It needs mu.
func (s *Schedule) saveProgress(ctx context.Context, last bool) error {
	var plans []*plan
	for _, p := range s.ordered {
		if p.armed || p.unsaved {
			p.armed, p.unsaved = p.armed && p.unsaved && !last, true
			plans = append(plans, p)
		}
	}
	return s.save(ctx, plans...)
}

// Settle makes all deliveries so far durable, unless the disk is too full. It has to come between
// choosing messages and deleting them, or a restart could miss a mark and deliver its message again.
func (s *Schedule) Settle() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	return vfs.IgnoreShortage(s.save(context.Background(), slices.DeleteFunc(slices.Clone(s.ordered), func(p *plan) bool { return !p.unsaved })...))
}

// recover makes a plan of each waiting topic, and forgets the rows of those that are gone.
func (s *Schedule) recover(ctx context.Context) error {
	topics, err := s.config.Backend.Topics(ctx)
	for _, name := range topics {
		if err == nil && backend.IsWaitingTopic(name) {
			err = s.adopt(ctx, name)
		}
	}
	if err != nil {
		return err
	}
	obsolete := map[string]*row{}
	for name, r := range s.manifest.All() {
		if p := s.plans[name]; p == nil || p.epoch != r.Epoch {
			obsolete[name] = nil
		} else if err := s.restore(ctx, p, r); err != nil {
			return err
		}
	}
	if len(obsolete) > 0 {
		err = vfs.IgnoreShortage(s.manifest.Save(obsolete))
	}
	_ = s.saveProgress(ctx, true) // a store that cannot be written can still be read, and Settle tries again
	return err
}

// adopt makes the plan of a topic that has the name of a waiting one. A store that has lost its catalog has to be told so again.
func (s *Schedule) adopt(ctx context.Context, name string) error {
	b := s.config.Backend
	queues, err := b.Queues(ctx, name)
	ours := s.can.HoldsWaiting(name)
	for i := 0; i < len(queues) && err == nil && !ours; i++ {
		span := backend.Span{Queue: queues[i].Queue, Epoch: queues[i].Epoch, From: queues[i].First, To: queues[i].Next}
		err = scan.Span(ctx, b, &span, func(item backend.Item) bool {
			_, ours = waiting.DueOf(item.Properties())
			return false
		}, nil)
		if ours {
			err = errors.Join(b.EnsureTopic(ctx, name, waiting.Queues), s.can.Deleter.SetPolicy(ctx, name, 0, func(p *backend.Policy) { p.Retention = backend.Forever }))
		}
	}
	if ours && err == nil {
		s.add(name, queues[0].Epoch)
		s.news.note(name)
	}
	return err
}

// restore gives a plan its row, and the deliveries that came after that.
func (s *Schedule) restore(ctx context.Context, p *plan, r row) error {
	for i, saved := range r.Queues {
		x := &p.indexes[i]
		info, err := s.config.Backend.Queue(ctx, x.queue)
		if err != nil {
			return err
		}
		if x.delivered = saved.Delivered.upTo(info.Next); saved.Filed <= info.Next {
			x.saved, x.filed = saved.Runs, saved.Filed
		}
		p.unsaved = p.unsaved || x.filed != saved.Filed || !slices.Equal(x.delivered, saved.Delivered)
	}
	if len(r.Ends) == 0 {
		return nil
	}
	p.unsaved = true
	queues, err := s.ownQueues(ctx, p)
	if errors.Is(err, backend.ErrNotFound) {
		return nil
	}
	for i := 0; i < len(queues) && err == nil; i++ {
		span := backend.Span{Queue: queues[i].Queue, Epoch: queues[i].Epoch, From: queues[i].First, To: queues[i].Next}
		if i < len(r.Ends) {
			span.From = max(span.From, r.Ends[i])
		}
		err = scan.Span(ctx, s.config.Backend, &span, func(item backend.Item) bool {
			if m, ok := waiting.MarkOf(item.Properties()); ok && m.Epoch == p.epoch {
				p.noteDelivered(m)
			}
			return true
		}, nil)
	}
	return err
}

func (p *plan) noteDelivered(m waiting.Mark) {
	x := &p.indexes[m.Queue]
	x.delivered = x.delivered.with(reach{m.End, keyOf(m.Due, m.Offset)})
}
