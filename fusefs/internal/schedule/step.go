package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/waiting"
	"mqfs/internal/periodic"
)

const (
	// shortestPause lets messages that fall due close together share an append.
	shortestPause = 10 * time.Millisecond
	// longestPause is how soon a step of the clock is noticed, and a failure is tried again.
	longestPause = 200 * time.Millisecond
	// idle is the pause while nothing waits. A delayed message ends it.
	idle = 24 * time.Hour

	saveEvery = time.Second
	dropEvery = 5 * time.Second
)

// news collects the waiting topics that have changed.
type news struct {
	wake chan struct{}

	mu     sync.Mutex
	topics map[string]bool
}

func (n *news) note(topic string) {
	if !backend.IsWaitingTopic(topic) {
		return
	}
	n.mu.Lock()
	if n.topics == nil {
		n.topics = map[string]bool{}
	}
	n.topics[topic] = true
	n.mu.Unlock()
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *news) take() (topics map[string]bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	topics, n.topics = n.topics, nil
	return topics
}

// Start calls Step and DropDelivered until Close. A deletion can take long, so they do not wait for each other.
func (s *Schedule) Start() {
	ctx, cancel := context.WithCancel(context.Background())
	unhook := s.stop
	s.stop = func() { unhook(); cancel() }
	s.loops.Go(func() { s.stepUntilDone(ctx) })
	s.loops.Go(func() {
		periodic.Loop{Every: dropEvery, Activity: s.config.Activity}.Run(ctx.Done(), func() error { return s.DropDelivered(context.WithoutCancel(ctx)) }, func(err error) { s.config.Report("topics", err) })
	})
}

func (s *Schedule) stepUntilDone(ctx context.Context) {
	wait := func(d time.Duration, wake chan struct{}) {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		case <-wake:
		}
	}
	for ctx.Err() == nil {
		if pause := s.Step(context.WithoutCancel(ctx)); pause > 0 {
			wait(shortestPause, nil)
			wait(pause-shortestPause, s.news.wake)
		}
	}
}

// clocks has the time for each queue of a waiting topic, in Unix milliseconds.
type clocks [waiting.Queues]int64

func clocksAt(m steady.Moment) clocks {
	return clocks{waiting.ByWallClock: m.Wall.UnixMilli(), waiting.BySteadyClock: m.Steady.UnixMilli()}
}

// dueIn returns how long it is until a plan's next message is due, which is at most idle.
func (p *plan) dueIn(now clocks) time.Duration {
	wait := idle.Milliseconds()
	for i := range p.indexes {
		if x := &p.indexes[i]; x.waiting != nil && x.next != noKey {
			wait = min(wait, max(dueOf(x.next)-now[i], 0), idle.Milliseconds()-1)
		}
	}
	return time.Duration(wait) * time.Millisecond
}

// Step delivers some of what is due, and returns how long to wait before the next. It reports its own failures.
func (s *Schedule) Step(ctx context.Context) (pause time.Duration) {
	moment := s.config.Clock.Now() // before the queues are looked at, so that nothing written earlier is overtaken
	now, failures := clocksAt(moment), map[*plan]error{}
	for _, p := range s.prepare(ctx, now, failures) {
		failures[p] = s.deliver(ctx, p, now)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	var upkeep error
	if moment.Steady.Sub(s.savedAt) >= saveEvery {
		s.savedAt, upkeep = moment.Steady, s.keepUp(ctx)
	}
	pause = idle
	for _, p := range s.ordered {
		err := failures[p]
		if p.unsaved {
			err = cmp.Or(err, upkeep)
		}
		if err != nil && !p.failing {
			s.report(ctx, p, fmt.Errorf("delayed messages are held up: %w", err))
		}
		switch p.failing = err != nil; {
		case p.failing:
			pause = min(pause, longestPause)
		case len(p.held) > 0:
			pause = min(pause, shortestPause)
		case p.dueIn(now) < idle || p.armed || p.unsaved:
			pause = min(pause, longestPause, p.dueIn(now))
		}
	}
	return pause
}

// prepare sorts the new messages, and returns the plans that have any due, armed.
func (s *Schedule) prepare(ctx context.Context, now clocks, failures map[*plan]error) (due []*plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed := s.news.take()
	for _, name := range slices.Sorted(maps.Keys(changed)) {
		_, _ = s.planOf(ctx, name) // it may have been deleted again
	}
	var unarmed []*plan
	for _, p := range s.ordered {
		if changed[p.name] || p.failing {
			failures[p] = s.sort(ctx, p)
		}
		switch {
		case failures[p] != nil || p.dueIn(now) > 0:
		case p.armed:
			due = append(due, p)
		default:
			p.armed, unarmed = true, append(unarmed, p)
		}
	}
	err := s.save(ctx, unarmed...)
	if err == nil {
		return append(due, unarmed...)
	}
	for _, p := range unarmed {
		p.armed, p.unsaved, failures[p] = false, true, err
	}
	return due
}

// keepUp bounds the memory, and what a restart has to read. It needs mu.
func (s *Schedule) keepUp(ctx context.Context) (err error) {
	var recent int
	var byAge bool
	for _, p := range s.ordered {
		for i := range p.indexes {
			x := &p.indexes[i]
			if x.waiting == nil {
				continue
			}
			byAge = byAge || i == waiting.BySteadyClock && x.next != noKey
			if recent+len(x.recent) > s.config.Recent || x.next == noKey && len(x.runs) > 0 {
				failure := s.file(ctx, p, x)
				if !s.resetIfDamaged(p, failure) {
					err = errors.Join(err, failure)
				}
			}
			recent += len(x.recent)
		}
	}
	if byAge {
		_, _ = s.config.Clock.Save() // the next step tries again, and only a reboot would miss it
	}
	return errors.Join(err, s.saveProgress(ctx, false))
}
