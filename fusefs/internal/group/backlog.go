package group

import (
	"context"
	"errors"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// Backlog is the work that a subscription has in hand.
type Backlog struct {
	Group, Topic string
	Oldest       time.Duration // the age of the oldest pending message; 0 if there is none
	Pending      bool          // there is one
	Claims       int64
	DeadLetters  int64
}

// Backlog leaves out of Oldest the messages that are claimed, or wait for their next attempt.
func (sub *Subscription) Backlog(ctx context.Context) (Backlog, error) {
	p := sub.progress
	b := Backlog{Group: p.id.group, Topic: p.id.topic}
	var firsts []Ref
	err := p.withListed(ctx, func(infos []backend.QueueInfo) error {
		b.Claims = int64(len(p.claims.named))
		for _, info := range infos {
			if s := p.queues[info.Queue].firstPending(info.Next); s.len() > 0 {
				firsts = append(firsts, Ref{info.Queue, s.From})
			}
		}
		return nil
	})
	if err != nil {
		return b, err
	}
	b.Pending = len(firsts) > 0
	for _, m := range firsts {
		l, err := sub.Label(ctx, m)
		if err != nil && !errors.Is(err, backend.ErrNotFound) {
			return b, err
		}
		if !l.Stored.IsZero() {
			b.Oldest = max(b.Oldest, p.now().Sub(l.Stored))
		}
	}
	b.DeadLetters, err = sub.Dead.Count(ctx)
	return b, err
}

// A Survey describes every subscription, in order of group and topic.
type Survey struct {
	Lags []Lag
	Err  error // why some lags are missing
	// Backlogs cost more, and so have only the time that the lags leave. Those that cannot be read are missing too.
	Backlogs []Backlog
}

// Survey stops asking when Lags would.
func (s *Service) Survey(ctx context.Context) (all Survey) {
	limited, cancel := context.WithTimeout(ctx, lagsTimeout)
	defer cancel()
	all.Lags, all.Err = s.Lags(ctx)
	noLetters := map[string]bool{}
	for _, lag := range all.Lags {
		if limited.Err() != nil {
			break
		}
		if _, asked := noLetters[lag.Group]; !asked {
			_, err := s.backend.QueueCount(limited, layout.DeadLetterPrefix+lag.Group)
			noLetters[lag.Group] = errors.Is(err, backend.ErrNotFound)
		}
		if lag.Lag == lag.Retries && noLetters[lag.Group] { // so an idle one is not loaded
			all.Backlogs = append(all.Backlogs, Backlog{Group: lag.Group, Topic: lag.Topic})
		} else if sub, err := s.Subscription(limited, lag.Group, lag.Topic); err == nil {
			if b, err := sub.Backlog(limited); err == nil {
				all.Backlogs = append(all.Backlogs, b)
			}
		}
	}
	return all
}
