package group

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// The handover's tables have what the journal lacks: claims, and the acknowledgements since the last save.
var (
	claimStates = handover.Define[claimKey, claimState]("claims")
	ackStates   = handover.Define[rowOwner, ackState]("acknowledgements")
	// queueIDs tells a queue from the one that a move of the group has put in its place.
	queueIDs = handover.Define[rowOwner, uint64]("queue ids")
)

type claimKey struct {
	Owner  rowOwner
	Offset layout.QueueOffset
}

type claimState struct {
	Name  string    // "" while it waits for its next attempt
	Since time.Time // the deadline follows from this, by the successor's policy
}

type ackState struct {
	Base  layout.QueueOffset // as in a row
	Spans []span
}

// inheritance is what the last process left of one subscription.
type inheritance struct {
	claims map[claimKey]claimState
	acks   map[rowOwner]ackState
}

func inheritances(log *handover.Log) map[subID]inheritance {
	all := map[subID]inheritance{}
	for key, c := range claimStates.In(log).All() {
		left := all[key.Owner.subscription()]
		put(&left.claims, key, c)
		all[key.Owner.subscription()] = left
	}
	for owner, a := range ackStates.In(log).All() {
		left := all[owner.subscription()]
		put(&left.acks, owner, a)
		all[owner.subscription()] = left
	}
	return all
}

func (o rowOwner) subscription() subID { return subID{o.Group, o.Topic} }

func (i inheritance) discard(log *handover.Log) {
	for key := range i.claims {
		claimStates.In(log).Delete(key)
	}
	for owner := range i.acks {
		ackStates.In(log).Delete(owner)
	}
}

// applyTo adds the inheritance, which may be empty, to a new progress, after the journal's rows, and discards the part that is void.
func (i inheritance) applyTo(p *progress, log *handover.Log) {
	queueOf := func(owner rowOwner) *queue {
		if q := p.queues[owner.queue()]; q != nil && q.owner == owner {
			return q
		}
		return nil
	}
	for owner, a := range i.acks {
		if q := queueOf(owner); q != nil && a.Base <= q.committed {
			acked := spanSet{spans: a.Spans}
			p.acknowledge(q, acked.inside(span{0, q.end})...)
			delete(i.acks, owner)
		}
	}
	p.resumeDelays() // the journal's are proof against a step of the clock, so they go before the claims
	oldestFirst := func(a, b claimKey) int { return i.claims[a].Since.Compare(i.claims[b].Since) }
	for _, key := range slices.SortedFunc(maps.Keys(i.claims), oldestFirst) {
		if q, saved := queueOf(key.Owner), i.claims[key]; q != nil && key.Offset < q.end && q.isPending(key.Offset) {
			c := p.claims.add(q, key.Offset)
			if p.claims.rename(c, saved.Name); saved.Name == "" {
				p.claims.delay(c, saved.Since)
			} else {
				p.claims.work(c, saved.Since)
			}
			delete(i.claims, key)
		}
	}
	i.discard(log)
}

// loadInherited loads the subscriptions that the last process was changing, and takes the right to go on with that.
// One whose brokers are down is loaded at its next use.
func (s *Service) loadInherited(ctx context.Context, report func(path string, err error)) {
	for _, id := range slices.SortedFunc(maps.Keys(s.subs.inherited), subID.compare) {
		sub, err := s.Subscription(ctx, id.group, id.topic)
		if err == nil {
			err = sub.PrepareMove(ctx)
		}
		if err != nil && !errors.Is(err, backend.ErrNotFound) {
			report(id.path(), err)
		}
	}
}

// keepAcks records the acknowledgements that have not been saved.
func (q *queueRows) keepAcks() {
	if q.unsaved.count == 0 {
		q.kept.Delete(q.owner)
	} else {
		q.kept.Put(q.owner, ackState{q.committed, slices.Clone(q.unsaved.spans)})
	}
}

// idOf returns a queue's row in queueIDs, which is never 0, and adds it if need be.
func (p *progress) idOf(q *queue) uint64 {
	id, ok := p.keptIDs.Get(q.owner)
	if !ok {
		id = rand.Uint64() | 1
		p.keptIDs.Put(q.owner, id)
	}
	return id
}

// keep records a claim that has been put in a list, or renamed. That one is exhausted follows from the journal.
func (t *claimTable) keep(c *claim) {
	switch c.list {
	case nil:
	case &t.exhausted:
		t.kept.Delete(c.key())
	default:
		t.kept.Put(c.key(), claimState{c.name, c.since})
	}
}

func (c *claim) key() claimKey { return claimKey{c.queue.owner, c.offset} }

// feedState is a Feed between two reads. The messages that it holds are all of one queue.
type feedState struct {
	Start, Given, BatchSize int64
	SeeksBack               bool
	NextQueue               int
	Queue                   backend.Queue
	QueueID                 uint64
	Offsets                 []layout.QueueOffset
	Ends                    []int64
	Attempts                []int
}

var (
	feedStates = handover.DefineSlot[feedState]("feeds")
	// feedLimits has the queues as they were at the first read of a feed that does not follow.
	feedLimits = handover.DefineSlot[[]backend.QueueInfo]("feed limits")
)

// keep records the feed before a read's bytes go out. It needs mu.
func (f *Feed) keep() {
	if !f.kept.InUse() {
		return
	}
	s := feedState{
		Start: f.start, Given: f.given, BatchSize: f.batchSize, SeeksBack: f.seeksBack, NextQueue: f.nextQueue, QueueID: f.queueID,
		Offsets: make([]layout.QueueOffset, len(f.held)), Ends: make([]int64, len(f.held)), Attempts: make([]int, len(f.held)),
	}
	for i, h := range f.held {
		s.Queue, s.Offsets[i], s.Ends[i], s.Attempts[i] = h.queue.name, h.offset, h.end, h.attempts
	}
	f.kept.Put(s)
}

// resume takes back the messages that the feed held in the last process. Their text is read again if it is needed.
func (f *Feed) resume(s feedState) {
	f.start, f.textAt, f.given, f.batchSize, f.seeksBack = s.Start, s.Start, s.Given, s.BatchSize, s.SeeksBack
	if f.queues, _ = f.limits.Get(); f.queues != nil {
		f.nextQueue = s.NextQueue
	}
	p := f.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	f.begun, f.resumed = true, true
	p.feeds.reading++
	// A message that is no longer pending keeps its place in the stream, and acknowledging it does nothing.
	q, gone := p.queues[s.Queue], &queue{name: s.Queue, dropped: true}
	f.queueID = s.QueueID
	same := q != nil && p.idOf(q) == s.QueueID
	for i, offset := range s.Offsets {
		h := heldMessage{queue: gone, offset: offset, end: s.Ends[i]}
		if i < len(s.Attempts) {
			h.attempts = s.Attempts[i]
		}
		if same && q.isPending(offset) && (q.letters == nil || offset < q.end) {
			h.queue = q
			q.notPending.add(one(offset))
		}
		f.held = append(f.held, h)
	}
}
