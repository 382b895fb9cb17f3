package monitor

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"mqfs/fusefs/internal/rights"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/unique"
)

// topics lists those that users see, and reports whether there are others, in which delayed messages wait.
func (m *Monitor) topics(ctx context.Context) (seen []string, hasWaiting bool, _ error) {
	all, err := m.Backend.Topics(ctx)
	seen = slices.DeleteFunc(slices.Clone(all), m.Backend.Capabilities().HoldsWaiting)
	return seen, len(seen) < len(all), err
}

// collectProducing finds the delayed messages and the duplicates. It takes the former out of the store's counts, which it needs.
func (m *Monitor) collectProducing(ctx context.Context, st *state, a rights.Access) {
	if seen, hasWaiting, _ := m.topics(ctx); hasWaiting { // a store fails only once it is closed
		st.store.Topics, st.store.Queues, st.store.Messages = len(seen), 0, 0
		for _, topic := range seen {
			queues, _ := m.Backend.Queues(ctx, topic) // it may have been deleted since
			for _, q := range queues {
				st.store.Queues, st.store.Messages = st.store.Queues+1, st.store.Messages+q.Messages()
			}
		}
	}
	if m.Schedule == nil {
		return
	}
	st.scheduled = slices.DeleteFunc(m.Schedule.Backlogs(ctx), func(b schedule.Backlog) bool { return !a.Reads(b.Topic) })
	slices.SortStableFunc(st.scheduled, func(a, b schedule.Backlog) int { return a.Next.Compare(b.Next) })
	st.duplicates = slices.DeleteFunc(m.Unique.Counts(), func(c unique.Count) bool { return !a.Reads(c.Topic) })
}

func (st *state) reportProducing(r *report) {
	var scheduled, duplicates []line
	for _, b := range st.scheduled {
		scheduled = append(scheduled, line{"delayed", fmt.Sprintf("%s: %s, the next due %s", b.Topic, english.Plural(int(b.Messages), "message", ""), TimeText(b.Next))})
	}
	for _, c := range st.duplicates {
		duplicates = append(duplicates, line{"unique", fmt.Sprintf("%s: %s dropped", c.Topic, english.Plural(int(c.Dropped), "duplicate", ""))})
	}
	r.addList(section{lines: scheduled, label: "delayed", rest: MetricsName})
	r.addList(section{lines: duplicates, label: "unique", rest: MetricsName})
}

func (st *state) exposeProducing(e *exposition) {
	scheduled := st.scheduled[:min(len(st.scheduled), maxSeries)]
	e.family("scheduled_messages", "Delayed messages that wait to join a topic; absent if none.")
	for _, b := range scheduled {
		e.add(b.Messages, label{"topic", b.Topic})
	}
	e.family("scheduled_next_timestamp_seconds", "When the soonest of them is due, in Unix time.")
	for _, b := range scheduled {
		e.add(b.Next.Unix(), label{"topic", b.Topic})
	}
	e.family("duplicates_total", "Messages that a topic's unique-keys has dropped; absent if that is off.")
	for _, c := range st.duplicates[:min(len(st.duplicates), maxSeries)] {
		e.add(c.Dropped, label{"topic", c.Topic})
	}
}
