package group

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/layout"
)

// A subID names a subscription. As a pattern, one without a topic matches all of its group.
type subID struct{ group, topic string }

func (id subID) path() string { return "groups/" + id.group + "/" + id.topic }

func (id subID) compare(other subID) int { return cmp.Compare(id.path(), other.path()) }

func (id subID) matches(pattern subID) bool {
	return id == pattern || pattern == subID{group: id.group}
}

// A registry builds subscriptions, and holds those that have been loaded.
type registry struct {
	backend     backend.Backend
	table       rowTable
	options     Options
	messages    messageReader // each subscription has a copy, with its epoch
	listings    *listings
	sieve       *sieve
	consumption *Consumption

	mu        sync.Mutex
	groups    map[string]loadedGroup
	unloaded  map[subID][]row       // the journal's rows of the subscriptions that have not been loaded
	inherited map[subID]inheritance // likewise, what the last process left
}

type loadedGroup struct {
	topics map[string]*Subscription
	ahead  *atomic.Int64 // acknowledgements beyond the offsets, in all of them
}

// stored is what the back end has of a subscription and its topic.
type stored struct {
	backend.Subscription
	queues []backend.QueueInfo
}

func (r *registry) read(ctx context.Context, id subID) (s stored, err error) {
	if s.Subscription, err = r.backend.Subscription(ctx, id.group, id.topic); err == nil {
		s.queues, err = r.backend.Queues(ctx, id.topic)
	}
	return s, err
}

// find returns a subscription that is up to date, and has the committer load it if need be.
func (r *registry) find(ctx context.Context, id subID, c committer) (*Subscription, error) {
	r.mu.Lock()
	sub := r.lookup(id)
	r.mu.Unlock()
	if sub != nil {
		if err := sub.permit.refresh(ctx); !errors.Is(err, backend.ErrNotFound) {
			return sub, err
		}
		if err := r.unload(ctx, sub); err != nil {
			return nil, err
		}
	}
	return c.load(ctx, id)
}

// load builds a subscription from what read returns, unless it is loaded already. If the back end lacks it,
// its rows are discarded. Both functions run under mu, and start also under the new progress's lock:
// it has to set the permit, and call recall, which applies the rows.
func (r *registry) load(id subID, read func() (stored, error), start func(sub *Subscription, recall func() error) error) (*Subscription, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if sub := r.lookup(id); sub != nil {
		return sub, nil
	}
	saved, err := read()
	if err != nil && !errors.Is(err, backend.ErrNotFound) {
		return nil, err
	}
	rows, left := r.unloaded[id], r.inherited[id]
	delete(r.unloaded, id)
	delete(r.inherited, id)
	if err != nil {
		left.discard(r.options.Handover)
		return nil, cmp.Or(deleteRows(r.table, rows...), err)
	}
	sub := r.add(id, saved)
	sub.progress.mu.Lock()
	defer sub.progress.mu.Unlock()
	return sub, start(sub, func() error {
		defer left.applyTo(sub.progress, r.options.Handover)
		return sub.progress.applyRows(rows)
	})
}

// add makes a subscription that stands at the back end's offsets. The caller holds mu.
func (r *registry) add(id subID, saved stored) *Subscription {
	group, ok := r.groups[id.group]
	if !ok {
		group = loadedGroup{map[string]*Subscription{}, new(atomic.Int64)}
		put(&r.groups, id.group, group)
	}
	b, o, messages := r.backend, &r.options, r.messages
	messages.epoch, messages.letters = saved.Epoch, &letterSource{topic: layout.DeadLetterPrefix + id.group}
	policy := o.PolicyOf(id.group, id.topic, saved.Epoch)
	p := &progress{
		id: id, epoch: saved.Epoch, source: b, networked: b.Capabilities().Networked, table: r.table, ahead: group.ahead,
		now: o.Now, report: func(err error) { o.Report(id.path(), err) }, schedule: func() {},
		listings: r.listings, keptAcks: ackStates.In(o.Handover), keptIDs: queueIDs.In(o.Handover),
		letterSource: messages.letters, sifter: sifter{r.sieve, saved.Epoch, tagFilter(policy.Tags)},
	}
	p.claims = claimTable{
		policy: policy, clock: clock{o.Now, o.Clocks}, kept: claimStates.In(o.Handover),
		wake: p.wake, schedule: func() { p.schedule() }, unsaved: p.markUnsaved, report: p.report,
	}
	for _, info := range saved.queues {
		p.addQueue(info.Queue, saved.Offsets[info.Queue]).end = info.Next
	}
	sub := &Subscription{
		messageReader: &messages, progress: p, deadLetters: &deadLetterWriter{b, p, &messages, o.LockTopic},
		readOnly: b.ReadOnly, consumption: r.consumption, retryTopics: retryTopics{b, r.sieve},
	}
	sub.Dead, group.topics[id.topic] = DeadList{b, sub}, sub
	return sub
}

func (r *registry) lookup(id subID) *Subscription { return r.groups[id.group].topics[id.topic] }

// has reports whether a subscription is loaded or has rows.
func (r *registry) has(id subID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.lookup(id) != nil || len(r.unloaded[id]) > 0
}

// loaded yields, under mu, the subscriptions that match a pattern.
func (r *registry) loaded(pattern subID) iter.Seq[*Subscription] {
	return func(yield func(*Subscription) bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for topic, sub := range r.groups[pattern.group].topics {
			if (subID{pattern.group, topic}).matches(pattern) && !yield(sub) {
				return
			}
		}
	}
}

// subscribers lists, in order, the groups whose subscription to a topic is loaded or has rows.
func (r *registry) subscribers(topic string) (groups []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, group := range r.groups {
		if group.topics[topic] != nil {
			groups = append(groups, name)
		}
	}
	for id := range r.unloaded {
		if id.topic == topic {
			groups = append(groups, id.group)
		}
	}
	slices.Sort(groups)
	return groups
}

// unload ends a subscription before it makes way for a successor, whose rows would have the same keys.
func (r *registry) unload(ctx context.Context, sub *Subscription) error {
	err := sub.permit.end(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if id := sub.progress.id; r.lookup(id) == sub { // or another has taken its place
		topics := r.groups[id.group].topics
		if delete(topics, id.topic); len(topics) == 0 {
			delete(r.groups, id.group)
		}
	}
	return err
}

func (r *registry) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.groups = nil
}

// unloadAll unloads the subscriptions that match, and deletes the rows of those that were never loaded.
func (r *registry) unloadAll(ctx context.Context, pattern subID) (err error) {
	for _, sub := range slices.Collect(r.loaded(pattern)) {
		err = errors.Join(err, r.unload(ctx, sub))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, left := range r.inherited {
		if id.matches(pattern) {
			delete(r.inherited, id)
			left.discard(r.options.Handover)
		}
	}
	for id, rows := range r.unloaded {
		if id.matches(pattern) {
			delete(r.unloaded, id)
			err = errors.Join(err, deleteRows(r.table, rows...))
		}
	}
	return err
}
