package group

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"mqfs/backend"
	"mqfs/layout"
)

// maxPeriods is how many changes of its tags a subscription remembers. What lies before them counts as not taken.
const maxPeriods = 64

// A tagPeriod is the messages that a subscription passed while it had some tags. It ends where the next begins.
type tagPeriod struct {
	Tags []string                     `json:"tags,omitzero"` // none means every message
	From map[int32]layout.QueueOffset `json:"from,omitzero"` // by queue; 0 for one that it lacks
}

// A tagHistory tells the messages before a subscription's offsets that it took from those that it skipped, which must not
// be deleted on its account. An empty one has taken all. Its slices and maps never change, so a copy needs no lock.
type tagHistory []tagPeriod

// with returns the history in which the tags hold from those offsets on.
func (h tagHistory) with(next tagPeriod) tagHistory {
	if len(h) == 0 {
		h = tagHistory{{}}
	}
	if last := h[len(h)-1]; slices.Equal(last.Tags, next.Tags) {
		return h.trimmed()
	}
	return append(slices.Clip(h), next).trimmed()
}

// movedTo returns the history after a move, from which on the present tags decide again.
func (h tagHistory) movedTo(changes []backend.Change) (moved tagHistory) {
	for _, period := range h {
		period.From = maps.Clone(period.From)
		for _, c := range changes {
			if c.To < period.From[c.Queue.ID] {
				period.From[c.Queue.ID] = c.To
			}
		}
		maps.DeleteFunc(period.From, func(_ int32, offset layout.QueueOffset) bool { return offset == 0 })
		moved = append(moved, period)
	}
	return moved.trimmed()
}

// trimmed leaves out the periods that have no messages, and the oldest if there are too many.
func (h tagHistory) trimmed() (rest tagHistory) {
	for i, period := range h {
		if i == len(h)-1 || !maps.Equal(period.From, h[i+1].From) {
			rest = append(rest, period)
		}
	}
	if len(rest) == 1 && len(rest[0].Tags)+len(rest[0].From) == 0 {
		return nil
	}
	return rest[max(len(rest)-maxPeriods, 0):]
}

func (h tagHistory) equal(other tagHistory) bool {
	return slices.EqualFunc(h, other, func(a, b tagPeriod) bool { return slices.Equal(a.Tags, b.Tags) && maps.Equal(a.From, b.From) })
}

// taken returns the messages of a span that the subscription takes, or took.
func (h tagHistory) taken(ctx context.Context, s *sieve, q backend.QueueInfo, within span) (taken Offsets, _ error) {
	for i, period := range h {
		part := span{period.From[q.ID], math.MaxInt64}
		if i+1 < len(h) {
			part.To = h[i+1].From[q.ID]
		}
		if part = part.within(within); len(period.Tags) == 0 {
			taken.set.add(part)
		} else if err := s.each(ctx, q.Queue, q.Epoch, tagFilter(period.Tags), part, func(passed span) bool {
			taken.set.add(passed)
			return true
		}); err != nil {
			return taken, err
		}
	}
	return taken, nil
}

// noteTags has to come before an offset moves under new tags. Only a back end that can delete for `keep` needs it.
func (p *progress) noteTags(tags []string) error {
	if p.source.Capabilities().Deleter == nil || len(p.history)+len(tags) == 0 {
		return nil
	}
	next := tagPeriod{Tags: tags}
	for name, q := range p.queues {
		if q.letters == nil && q.offset > 0 {
			put(&next.From, name.ID, q.offset)
		}
	}
	return p.putHistory(p.history.with(next))
}

// putHistory durably replaces the history.
func (p *progress) putHistory(h tagHistory) (err error) {
	if h.equal(p.history) {
		return nil
	}
	owner := rowOwner{Group: p.id.group, Topic: p.id.topic, Epoch: p.epoch, Queue: noQueue}
	if r := (row{rowOwner: owner, Tags: h}); len(h) == 0 {
		err = deleteRows(p.table, r)
	} else {
		err = p.table.Put(r.key(), r)
	}
	if err == nil {
		p.history, err = h, p.table.Sync()
	}
	if err != nil {
		return fmt.Errorf("cannot save the subscription's tags: %w", err)
	}
	return nil
}
