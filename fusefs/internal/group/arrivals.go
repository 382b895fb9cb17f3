package group

import (
	"cmp"
	"context"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// A Lens shows a subscription's Pending in another way.
type Lens interface {
	// Hidden returns the listed messages that do not show.
	Hidden(ctx context.Context, sub *Subscription) ([]Ref, error)
	// Name returns the name under which one of the others does.
	Name(ctx context.Context, sub *Subscription, m Ref, l Label) string
}

// watchID allows a subscription two Arrivals: one with a lens, and one without.
type watchID struct {
	subID
	lensed bool
}

// Arrivals finds the names that enter one subscription's Pending. Only one goroutine may use it at a time.
type Arrivals struct {
	service *Service
	key     arrivalsKey
	lens    Lens // may be nil
	changed func()
	told    queueSets // the listed messages that are no news; guarded by listings.mu
}

type arrivalsKey struct {
	Group, Topic string
	Epoch        backend.Epoch
	Lensed       bool
}

func (k arrivalsKey) id() watchID { return watchID{subID{k.Group, k.Topic}, k.Lensed} }

type arrivalsState struct{ Told map[backend.Queue][]span }

var arrivalsStates = handover.Define[arrivalsKey, arrivalsState]("arrivals")

// WatchArrivals starts from what is listed now, or from where the last process was. It calls changed, which must be quick,
// whenever this service has changed the listing. New messages are for the caller to notice. The caller must call Close.
func (s *Service) WatchArrivals(ctx context.Context, group, topic string, epoch backend.Epoch, lens Lens, changed func()) *Arrivals {
	a := &Arrivals{service: s, key: arrivalsKey{group, topic, epoch, lens != nil}, lens: lens, changed: changed, told: queueSets{}}
	l := s.subs.listings
	saved, inherited := l.kept.Get(a.key)
	if !inherited {
		saved.Told = map[backend.Queue][]span{}
		_, listed, _, _ := a.list(ctx) // after a failure, everything will be news
		for _, s := range listed {
			saved.Told[s.queue.name] = append(saved.Told[s.queue.name], s.span)
		}
		l.kept.Put(a.key, saved)
	}
	for q, spans := range saved.Told {
		for _, s := range spans {
			a.told.of(q).add(s)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	put(&l.watched, a.key.id(), a)
	return a
}

// list also returns when the next returned message is due, or zero.
func (a *Arrivals) list(ctx context.Context) (sub *Subscription, listed []queueSpan, due time.Time, err error) {
	if sub, err = a.service.Subscription(ctx, a.key.Group, a.key.Topic); err != nil || sub.Epoch() != a.key.Epoch {
		return nil, nil, due, err
	}
	p := sub.progress
	err = p.withListed(ctx, func(infos []backend.QueueInfo) error {
		due = p.claims.nextRetry()
		listed = new(lister).choose(p.queues, infos)
		return nil
	})
	if err != nil || a.lens == nil {
		return sub, listed, due, err
	}
	hidden, err := a.lens.Hidden(ctx, sub)
	return sub, without(listed, hidden), due, err
}

func without(listed []queueSpan, hidden []Ref) (rest []queueSpan) {
	slices.SortFunc(hidden, func(a, b Ref) int { return cmp.Compare(a.Offset, b.Offset) }) // so that each is added at the end
	sets := queueSets{}
	for _, m := range hidden {
		sets.of(m.Queue).add(one(m.Offset))
	}
	for _, s := range listed {
		for gap := range sets.of(s.queue.name).gaps(s.span) {
			rest = append(rest, queueSpan{s.queue, gap})
		}
	}
	return rest
}

func (a *Arrivals) name(ctx context.Context, sub *Subscription, q backend.Queue, l Label) string {
	if a.lens == nil {
		return l.Name
	}
	return a.lens.Name(ctx, sub, Ref{q, l.Offset}, l)
}

// Tell calls tell with at most limit new names, and reports whether there are more.
// It also returns when a returned message is next due to be listed, or zero.
func (a *Arrivals) Tell(ctx context.Context, limit int, tell func(names []string)) (more bool, due time.Time, err error) {
	sub, listed, due, err := a.list(ctx)
	if err != nil {
		return false, due, err
	}
	news, more, state := a.takeNews(listed, int64(limit))
	var batch backend.Batch
	var names []string
	for _, s := range news {
		if err := sub.label(ctx, s, &batch, func(l Label) { names = append(names, a.name(ctx, sub, s.queue.name, l)) }); err != nil {
			a.untell(news)
			return false, due, err
		}
	}
	if tell(names); ctx.Err() == nil { // otherwise a successor tells them
		a.service.subs.listings.kept.Put(a.key, state)
	}
	return more, due, nil
}

func (a *Arrivals) untell(news []queueSpan) {
	l := a.service.subs.listings
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range news {
		a.told[s.queue.name].remove(s.span)
	}
}

// takeNews counts up to limit more of a listing as told, and forgets what has left it.
func (a *Arrivals) takeNews(listed []queueSpan, limit int64) (news []queueSpan, more bool, state arrivalsState) {
	l := a.service.subs.listings
	l.mu.Lock()
	defer l.mu.Unlock()
	old := a.told
	a.told, state.Told = queueSets{}, map[backend.Queue][]span{}
	for _, s := range listed {
		was, is := old.of(s.queue.name), a.told.of(s.queue.name)
		for _, known := range was.inside(s.span) {
			is.add(known)
		}
		for gap := range was.gaps(s.span) {
			news = append(news, queueSpan{s.queue, gap})
		}
	}
	// A queue with little news goes first, so that another's backlog does not hold it up.
	slices.SortStableFunc(news, func(x, y queueSpan) int { return int(x.len() - y.len()) })
	for i := range news {
		if limit == 0 {
			news, more = news[:i], true
			break
		}
		taken := min(news[i].len(), limit)
		more, limit = taken < news[i].len(), limit-taken
		news[i].To = news[i].From + layout.QueueOffset(taken)
		a.told[news[i].queue.name].add(news[i].span)
	}
	for name, set := range a.told {
		state.Told[name] = slices.Clone(set.spans)
	}
	return news, more, state
}

// Close ends the watch.
func (a *Arrivals) Close() {
	l, id := a.service.subs.listings, a.key.id()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watched[id] == a {
		delete(l.watched, id)
	}
	l.kept.Delete(a.key)
}
