package lookup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/cluster/internal/concurrent"
	"mqfs/layout"
)

// maxMatches bounds the memory of one search.
const maxMatches = 1 << 20

// errEnough ends a search early.
var errEnough = errors.New("enough has been found")

// match is a message that has a key.
type match struct {
	stored int64
	broker string
	id     layout.ID
}

func matchOf(broker string, r layout.Record) match { return match{r.Stored(), broker, r.ID()} }

func (a match) compare(b match) int {
	return cmp.Or(cmp.Compare(a.stored, b.stored), cmp.Compare(a.broker, b.broker), cmp.Compare(a.id.Offset, b.id.Offset))
}

// search is one query by key, and what the brokers have given for it so far.
type search struct {
	query      backend.KeyQuery
	after      match // only later ones are wanted
	anyOne     bool  // the first match ends the search
	everStored bool  // it need not be live
	liveness   liveness
	dispatched concurrent.Once[string, struct{}] // by broker
	scanned    atomic.Int64                      // messages read from queues, where the Index could not tell

	mu      sync.Mutex
	matches map[match]struct{}
	partial error
}

// Find returns all the matches after an id, oldest first. If there are more that
// the brokers will not give, it returns the rest together with backend.ErrPartial.
func (f *Finder) Find(ctx context.Context, query backend.KeyQuery, after *layout.ID) ([]layout.ID, error) {
	s := &search{query: query}
	if after != nil {
		broker, items, err := f.fetch(ctx, *after)
		if len(items) == 0 {
			return nil, cmp.Or(err, backend.Errorf(backend.ErrGone, "the last match that was read has expired; open the file again"))
		}
		s.after = matchOf(broker, items[0].Record)
	}
	if err := f.run(ctx, s); err != nil {
		return nil, err
	}
	ids := make([]layout.ID, len(s.matches))
	for i, m := range slices.SortedFunc(maps.Keys(s.matches), match.compare) {
		ids[i] = m.id
	}
	return ids, s.partial
}

// HasKey reports whether any message matches. An id in one topic is what a sender looks for before
// it sends again, so there a message counts too if it waits in a broker's timer, or compaction has replaced it.
func (f *Finder) HasKey(ctx context.Context, query backend.KeyQuery) (bool, error) {
	s := &search{query: query, anyOne: true, everStored: query.Unique && query.Topic != ""}
	err := f.run(ctx, s)
	if len(s.matches) > 0 {
		return true, nil
	}
	if err != nil || !s.everStored {
		return false, cmp.Or(err, s.partial)
	}
	s.scanned.Store(0) // the timer is searched in full even if the topic could not be
	return f.timerTook(ctx, s)
}

// run searches all that the query covers. An id stands for its oldest message, so a copy that waits matters only if there is no other.
func (f *Finder) run(ctx context.Context, s *search) (err error) {
	s.matches = make(map[match]struct{})
	topics := []string{s.query.Topic}
	if s.query.Topic == "" {
		if topics, err = f.Routes.Topics(ctx); err != nil {
			return err
		}
	}
	err = concurrent.FanOut(ctx, len(topics), func(inner context.Context, i int) error {
		r, err := f.Routes.Get(inner, topics[i])
		if s.query.Topic == "" && errors.Is(err, backend.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		return concurrent.FanOut(inner, len(r.Brokers), func(inner context.Context, i int) error {
			if err := f.awaitDispatch(ctx, s, r.Brokers[i]); err != nil { // which others share, so it must outlast inner
				return err
			}
			return f.walk(s, r.Topic, r.Brokers[i], r.InfosOn(r.Brokers[i]), f.collector(s)).run(inner)
		})
	})
	switch {
	case err != nil:
	case s.query.Topic != "":
		err = f.checkOutlived(ctx, s)
	case !s.query.Unique || len(s.matches) == 0:
		err = f.addWaiting(ctx, s)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (f *Finder) awaitDispatch(ctx context.Context, s *search, broker string) error {
	_, err := s.dispatched.Do(ctx, broker, func(ctx context.Context, broker string) (struct{}, error) {
		return struct{}{}, f.Dispatch.Await(ctx, broker)
	})
	return err
}

// checkOutlived keeps a key from seeming absent if its message may be one that only a compacted queue still has.
func (f *Finder) checkOutlived(ctx context.Context, s *search) error {
	if !s.foundNothing() || s.query.Unique {
		return nil
	}
	outlives, err := f.Queues.OutlivesLog(ctx, s.query.Topic)
	if outlives {
		s.markPartial(fmt.Errorf("%s is compacted, and its older messages have outlived the Index", s.query.Topic))
	}
	return err
}

// collector returns the visitor that adds live messages to a search.
func (f *Finder) collector(s *search) visitor {
	return func(ctx context.Context, broker string, r layout.Record) error {
		if !s.everStored {
			if live, err := f.isLive(ctx, &s.liveness, broker, r); !live {
				return err
			}
		}
		return s.add(matchOf(broker, r))
	}
}

func (s *search) add(m match) error {
	s.mu.Lock()
	s.matches[m] = struct{}{}
	full := len(s.matches) > maxMatches
	s.mu.Unlock()
	if full {
		return s.overflow()
	} else if s.anyOne {
		return errEnough
	}
	return nil
}

// overflow ends a search that has found too much.
func (s *search) overflow() error {
	s.markPartial(fmt.Errorf("more than %d messages match", maxMatches))
	return errEnough
}

// foundNothing reports, once the brokers have answered, whether the key would seem absent.
func (s *search) foundNothing() bool { return len(s.matches) == 0 && s.after == match{} }

func (s *search) markPartial(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partial = backend.Errorf(backend.ErrPartial, "matches may be missing: %w; filter the topic's messages under json/ instead", cause)
}
