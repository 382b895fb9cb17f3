package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"mqfs/backend"
	"mqfs/layout"
)

// local is the committer of a back end whose offsets nobody else changes. One commit saves all subscriptions.
type local struct {
	backend backend.Backend
	journal *ackJournal
	subs    *registry
	due     worklist // those with claims that can time out, or with something to save

	saveMu sync.Mutex // held while the back end's offsets change
}

// openLocal loads the subscriptions that have rows, and so deletes the rows that are void.
func openLocal(ctx context.Context, b backend.Backend, j *ackJournal, subs *registry) (*local, error) {
	c := &local{backend: b, journal: j, subs: subs}
	for _, id := range slices.SortedFunc(maps.Keys(subs.unloaded), subID.compare) {
		if _, err := c.load(ctx, id); errors.Is(err, backend.ErrNotFound) {
			j.needsScrub.Store(true)
		} else if err != nil {
			return nil, err
		}
	}
	return c, j.Sync()
}

// load reads under the registry's lock: the offsets are never read again, so it must not miss a deletion.
func (c *local) load(ctx context.Context, id subID) (*Subscription, error) {
	read := func() (stored, error) { return c.subs.read(ctx, id) }
	return c.subs.load(id, read, func(sub *Subscription, recall func() error) error {
		p := sub.progress
		sub.permit = localPermit{c.backend, p, &c.saveMu}
		p.schedule = func() {
			c.due.add(sub)
			c.subs.options.Activity.Note() // also when a step leaves claims that will time out
		}
		p.clampOffsets()
		if err := recall(); err != nil {
			return err
		}
		if len(p.retryQueues) > 0 { // the dead-letter topic may have been deleted just before a crash
			if _, err := (retries{p}).updateAll(ctx); err != nil {
				return err
			}
		}
		p.claimExhausted()
		return p.noteTags(p.sifter.filter.tags)
	})
}

func (c *local) hasGroup(ctx context.Context, group string) error {
	for range c.subs.loaded(subID{group: group}) {
		return nil
	}
	_, err := c.backend.GroupTopics(ctx, group)
	return err
}

func (c *local) create(_ context.Context, _ subID, work func() error) error {
	return whileLocked(&c.saveMu, work)
}

func (c *local) delete(_ subID, work func() error) error { return whileLocked(&c.saveMu, work) }

func (c *local) step(ctx context.Context) error {
	c.saveMu.Lock()
	defer c.saveMu.Unlock()
	var saves []*save
	for _, sub := range c.due.take() {
		sub.deadLetters.writeAll(ctx)
		if sv := prepareSave(sub.progress); sv != nil {
			saves = append(saves, sv)
		}
	}
	if err := c.save(ctx, saves); err != nil {
		for _, sv := range saves {
			sv.postpone(everyQueue)
		}
		return fmt.Errorf("cannot save acknowledgements: %w", err)
	}
	return c.journal.scrub()
}

func (c *local) startStep(ctx context.Context) error     { return c.step(ctx) }
func (c *local) close(ctx context.Context, _ bool) error { return c.step(ctx) }

// save syncs in the order that is safe in a power cut: the messages (which Commit does), the offsets, the ranges beyond them.
func (c *local) save(ctx context.Context, saves []*save) error {
	if len(saves) == 0 {
		return nil
	}
	positions := make([]backend.Subscription, len(saves))
	for i, sv := range saves {
		positions[i] = sv.position
	}
	if err := c.backend.Commit(ctx, positions); err != nil {
		return err
	}
	for _, sv := range saves {
		if err := sv.write(); err != nil {
			return err
		}
		c.subs.consumption.Note(sv.position.Topic)
	}
	return c.journal.Sync()
}

// A localPermit always has the right to change its subscription.
type localPermit struct {
	backend  backend.Backend
	progress *progress
	saveMu   *sync.Mutex
}

func (localPermit) use() error                   { return nil }
func (localPermit) useQueue(backend.Queue) error { return nil }

func (l localPermit) exclusively(_ context.Context, work func() error) error {
	return whileLocked(l.saveMu, work)
}

// commit makes all the changes or none.
func (l localPermit) commit(ctx context.Context, changes []backend.Change) ([]backend.Change, error) {
	next := l.progress.position(func(q *queue) layout.QueueOffset { return q.committed })
	for _, c := range changes {
		next.Offsets[c.Queue] = c.To
	}
	if err := l.backend.Commit(ctx, []backend.Subscription{next}); err != nil {
		return nil, err
	}
	return changes, nil
}

// refresh looks only for a deletion of the topic, as every other change comes through the Service.
func (l localPermit) refresh(ctx context.Context) error {
	first, err := l.backend.QueueAt(ctx, l.progress.id.topic, 0)
	if err == nil && first.Epoch != l.progress.epoch {
		return backend.ErrNotFound
	}
	return err
}

func (l localPermit) end(context.Context) error { return l.progress.end() }

func whileLocked(mu *sync.Mutex, work func() error) error {
	mu.Lock()
	defer mu.Unlock()
	return work()
}
