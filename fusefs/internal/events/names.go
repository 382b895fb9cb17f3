package events

import (
	"time"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/session"
)

// namesPerPass is how many new names a pass tells of, in all directories together. It uses up the limit on events.
const namesPerPass = maxEvents * int(passEvery/time.Millisecond) / 1000 / eventsPerName

// A listing is one subscription's pending/ or outbox/. It belongs to the pass, once it is in its topic's map.
type listing struct {
	*group.Arrivals
	topic   *topic
	dirs    []*session.Node // that show it; none once it is closed
	waiting bool            // for its turn
	alarm   alarm
}

// turns holds the listings that may have names to tell, each kind in the order of its coming.
type turns struct {
	fresh  []*listing // they had told all at their last turn
	behind []*listing
}

func (q *turns) add(l *listing, behind bool) {
	switch {
	case l.waiting:
	case behind:
		q.behind = append(q.behind, l)
	default:
		q.fresh = append(q.fresh, l)
	}
	l.waiting = true
}

func (q *turns) empty() bool { return len(q.fresh)+len(q.behind) == 0 }

func pop(line *[]*listing) *listing {
	l := (*line)[0]
	(*line)[0], *line, l.waiting = nil, (*line)[1:], false
	return l
}

// tellNames spends a pass's budget. Fresh listings go first and share it, so that no backlog holds up a single name.
// A part is kept for those that are behind, so that they move however much else arrives.
func (s *Service) tellNames(budget int) {
	q := &s.turns
	kept := min(len(q.behind), budget/2)
	for budget -= kept; budget > 0 && len(q.fresh) > 0; {
		share := budget / len(q.fresh)
		budget -= s.takeTurn(pop(&q.fresh), share)
	}
	budget = max(budget, 0) + kept
	for n := len(q.behind); budget > 0 && n > 0; n-- {
		budget -= s.takeTurn(pop(&q.behind), budget)
	}
}

// takeTurn tells at least one name if there is any. It returns what that has cost: a name counts in each directory.
func (s *Service) takeTurn(l *listing, share int) (spent int) {
	if len(l.dirs) == 0 {
		return 0
	}
	limit := max(1, share/len(l.dirs))
	if l.topic.bulk {
		limit = 1
	}
	more, due, err := l.Tell(s.ctx, limit, func(names []string) {
		for _, name := range names {
			for _, dir := range l.dirs {
				s.Raiser.Add(s.ctx, Event{Dir: dir, Name: name, Arrives: true})
			}
		}
		s.Raiser.Flush(s.ctx)
		spent = len(names) * len(l.dirs)
	})
	if more {
		s.turns.add(l, true)
	}
	l.alarm.set(earliest(due, retryTime(err)), func() { s.changed(l.topic.name) })
	return spent
}

func (l *listing) close() {
	l.alarm.stop()
	l.Close()
}
