package group

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/layout"
)

// maxAhead is how many messages a group may acknowledge beyond those that it has not.
const maxAhead = 1_000_000

// freshFor is how long an answer is trusted when others may change it.
const freshFor = 100 * time.Millisecond

func fresh(read, now time.Time) bool { return now.Sub(read).Abs() < freshFor }

// progress is the state of one subscription: its queues, claims and feeds. They share a lock, because a message
// passes between them in one step. Its methods need mu, except locked, withQueues and those that say they take it.
type progress struct {
	id           subID
	epoch        backend.Epoch
	source       backend.Reader // tells which messages exist
	networked    bool           // asking it is slow
	table        rowTable
	ahead        *atomic.Int64 // the whole group's acknowledgements beyond its offsets
	now          func() time.Time
	report       func(error)
	listings     *listings
	letterSource *letterSource
	keptAcks     *handover.Table[rowOwner, ackState]
	keptIDs      *handover.Table[rowOwner, uint64]

	// The committer sets these two when it loads the subscription.
	schedule func() // asks for a step
	timeAcks bool   // rows are to have their At

	mu          sync.Mutex
	ended       bool
	queues      map[backend.Queue]*queue
	retryQueues []*queue // those of queues that hold dead letters, in order
	sifter      sifter
	history     tagHistory
	unsaved     map[*queue]bool
	lost        int64 // messages that were deleted before they were acknowledged
	returns     int64 // how often messages have become pending again
	claims      claimTable
	feeds       feedSet
}

func (p *progress) addQueue(name backend.Queue, offset layout.QueueOffset) *queue {
	owner := rowOwner{p.id.group, p.id.topic, p.epoch, name.Broker, name.ID}
	q := &queue{name: name, offset: offset, queueRows: queueRows{table: p.table, kept: p.keptAcks, owner: owner, committed: offset}}
	put(&p.queues, name, q)
	return q
}

func (p *progress) errEnded() error {
	return backend.Errorf(backend.ErrNotFound, "the group %s no longer subscribes to %s", p.id.group, p.id.topic)
}

// locked runs work under mu, after the claims that are due have expired. It fails if the subscription has ended.
func (p *progress) locked(work func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ended {
		return p.errEnded()
	}
	p.claims.expire()
	return work()
}

// withQueues is locked with each of the topic's queues up to date.
func (p *progress) withQueues(ctx context.Context, work func([]backend.QueueInfo) error) error {
	return p.locked(func() error {
		infos, err := p.source.Queues(ctx, p.id.topic)
		if err != nil {
			return err
		}
		for _, info := range infos {
			if _, err := p.update(info); err != nil {
				return err
			}
		}
		return work(infos)
	})
}

// withListed is withQueues for a listing. The queues end where the tags have been applied, and the retry queues follow.
func (p *progress) withListed(ctx context.Context, work func([]backend.QueueInfo) error) error {
	return p.withQueues(ctx, func(infos []backend.QueueInfo) error {
		listed, err := p.listed(ctx, infos)
		if err != nil {
			return err
		}
		return work(listed)
	})
}

func (p *progress) listed(ctx context.Context, infos []backend.QueueInfo) ([]backend.QueueInfo, error) {
	infos, err := p.sifter.siftListing(ctx, p.queues, infos)
	if err != nil {
		return nil, err
	}
	return retries{p}.after(ctx, infos)
}

// queueOf brings a message's queue up to date, and returns it with its next offset.
// A networked back end is not asked about a message that it had a moment ago.
func (p *progress) queueOf(ctx context.Context, m Ref) (*queue, layout.QueueOffset, error) {
	if m.IsLetter() {
		return retries{p}.queueOf(ctx, m.Queue)
	}
	if p.networked {
		if q := p.queues[m.Queue]; q != nil && m.Offset < q.end && fresh(q.endSeen, p.now()) {
			return q, q.end, nil
		}
	}
	info, err := p.source.Queue(ctx, m.Queue)
	if err != nil {
		return nil, 0, err
	}
	q, err := p.update(info)
	return q, info.Next, err
}

// update moves a queue past the messages that have been deleted. info must have been read under mu.
func (p *progress) update(info backend.QueueInfo) (*queue, error) {
	if info.Epoch != p.epoch || info.Topic != p.id.topic {
		return nil, p.errEnded()
	}
	q := p.queues[info.Queue]
	if q == nil {
		q = p.addQueue(info.Queue, 0)
	}
	if p.networked {
		q.end, q.endSeen = info.Next, p.now()
	}
	p.skipDeleted(q, info)
	return q, nil
}

func (p *progress) skipDeleted(q *queue, info backend.QueueInfo) {
	if deleted := (span{q.offset, info.First}); deleted.len() > 0 {
		lost := deleted.len() - q.acked.countInside(deleted) - q.skipped.countInside(deleted)
		if info.Compacted { // later messages have replaced them
			lost = 0
		}
		// After a loss, saving waits for a real acknowledgement, so that until then a restart finds the loss too.
		if p.lost += lost; lost == 0 {
			p.markUnsaved(q)
		}
		p.skipTo(q, info.First)
	}
	p.skipGaps(q, info)
}

// skipTo moves a queue on to an offset, and ends the claims before it. It asks for no save.
func (p *progress) skipTo(q *queue, to layout.QueueOffset) {
	for offset, c := range q.claims {
		if offset < to {
			p.claims.remove(c)
		}
	}
	p.ahead.Add(q.markAcked(span{q.offset, to}))
}

// ackRoom returns how many messages may be acknowledged from an offset on, or says why none may.
func (p *progress) ackRoom(q *queue, offset layout.QueueOffset) (int64, error) {
	if offset == q.offset || q.letters != nil {
		return math.MaxInt64, nil
	}
	if room := maxAhead - p.ahead.Load(); room > 0 {
		return room, nil
	}
	return 0, backend.Errorf(backend.ErrLimit, "the group %s has %d acknowledgements out of order, which is the limit; acknowledge its oldest messages first", p.id.group, maxAhead)
}

// acknowledge counts spans as acknowledged, and has the next step save that.
// Each call records all that is unsaved for a successor, so many spans must come in one.
func (p *progress) acknowledge(q *queue, spans ...span) {
	from, changed := q.offset, false
	for _, s := range spans {
		if q.dropped || s.len() == 0 {
			continue
		}
		changed = true
		if p.ahead.Add(q.markAcked(s)); q.kept != nil {
			q.unsaved.add(s)
		}
		if s.To > q.offset || q.letters != nil {
			if p.timeAcks {
				q.ackedAt = p.now()
			}
			for page := pageOf(s.From); page <= pageOf(s.To-1); page++ {
				put(&q.dirtyPages, page, true)
			}
		}
	}
	if !changed {
		return
	}
	if q.kept != nil {
		if p.sifter.applies(q) { // with the skipped ones between them, they are a single span
			q.unsaved.add(span{from, q.offset})
		}
		q.keepAcks()
	}
	p.listings.changed(p.id, q.name, span{}) // a full listing takes in others
	p.markUnsaved(q)
}

// skipMissing acknowledges the offsets of a span that a read passed over, or they would hold the group back for good.
func (p *progress) skipMissing(q *queue, s span, found []backend.Item) {
	var missing []span
	for _, item := range found {
		missing = slices.AppendSeq(missing, q.skipped.gaps(span{s.From, item.QueueOffset()}))
		s.From = item.QueueOffset() + 1
	}
	p.acknowledge(q, slices.AppendSeq(missing, q.skipped.gaps(s))...)
}

// finish acknowledges a claimed message.
func (p *progress) finish(c *claim) {
	p.acknowledge(c.queue, one(c.offset)) // first, so that a successor finds one of the two
	p.claims.remove(c)
}

// finishOr takes mu after work on a claim that ran without it. It finishes the claim, or if the work failed, calls undo.
func (p *progress) finishOr(c *claim, failure error, undo func()) {
	_ = p.locked(func() error { // if the subscription has ended, so has the claim
		switch {
		case !c.live():
		case failure == nil:
			p.finish(c)
		default:
			undo()
		}
		return nil
	})
}

// release makes a span that a feed held pending again.
func (p *progress) release(q *queue, s span) {
	if q.dropped {
		return
	}
	for rest := range q.acked.gaps(s) { // some may have been erased meanwhile
		q.release(rest)
		p.wake(q, rest)
	}
}

// wake tells all who wait that a span is pending again or, if it is empty, that they should look anew.
func (p *progress) wake(q *queue, returned span) {
	if returned.len() > 0 {
		p.returns++
	}
	p.feeds.wake()
	p.listings.changed(p.id, q.name, returned)
}

func (p *progress) markUnsaved(q *queue) {
	put(&p.unsaved, q, true)
	p.schedule()
}

// position is the subscription as the back end is to keep it.
func (p *progress) position(offset func(*queue) layout.QueueOffset) backend.Subscription {
	offsets := make(map[backend.Queue]layout.QueueOffset, len(p.queues))
	for name, q := range p.queues {
		if q.letters == nil {
			offsets[name] = offset(q)
		}
	}
	return backend.Subscription{Group: p.id.group, Topic: p.id.topic, Epoch: p.epoch, Offsets: offsets}
}

// idle reports whether there are no claims, no feeds being read and nothing to save.
func (p *progress) idle() bool {
	for _, q := range p.queues {
		if len(q.claims) > 0 {
			return false
		}
	}
	return p.feeds.reading+len(p.unsaved) == 0
}

// deleteRows takes a queue out of the journal. Unless the queue is then dropped, the next save puts its ranges back.
func (p *progress) deleteRows(q *queue) error {
	if len(q.pages) > 0 {
		p.markUnsaved(q)
	}
	return q.deleteAll()
}

// drop forgets a queue, and ends its claims.
func (p *progress) drop(q *queue) {
	for _, c := range q.claims {
		p.claims.remove(c)
	}
	q.dropped = true
	p.returns++ // a queue that takes its place may start earlier
	p.keptIDs.Delete(q.owner)
	p.ahead.Add(-q.ahead())
	delete(p.queues, q.name)
	delete(p.unsaved, q)
	p.wake(q, span{})
}

// restart replaces a queue by one that knows only its offset.
func (p *progress) restart(q *queue, offset layout.QueueOffset) error {
	if err := p.deleteRows(q); err != nil {
		return err
	}
	p.drop(q)
	p.addQueue(q.name, offset)
	return nil
}

// rollBack makes the claimed messages pending, and restarts each queue whose offset has moved and not been saved.
func (p *progress) rollBack() (err error) {
	for _, q := range slices.Collect(maps.Values(p.queues)) {
		for _, c := range q.claims {
			p.claims.release(c)
		}
		if p.unsaved[q] && q.offset != q.committed && q.letters == nil {
			err = errors.Join(err, p.restart(q, q.committed))
		}
	}
	p.feeds.wake()
	return err
}

// end deletes the subscription's rows, and makes all further work on it fail. It takes mu.
func (p *progress) end() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ended = true
	for _, q := range p.queues {
		err = errors.Join(err, q.deleteAll())
		p.drop(q)
	}
	return errors.Join(err, p.putHistory(nil))
}
