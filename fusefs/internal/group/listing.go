package group

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
)

// maxListingTimes is how many listings' times are remembered. A forgotten one counts as changed.
const maxListingTimes = 20_000

// listings follows the changes to what Pending, Claims and DeadList.List give.
// It lies outside the subscriptions, which a read-only service replaces all the time.
type listings struct {
	seed  maphash.Seed
	times *lru.Cache[listingID, listingTime]
	kept  *handover.Table[arrivalsKey, arrivalsState]

	mu      sync.Mutex // taken after progress.mu
	watched map[watchID]*Arrivals
}

type listingID struct {
	subID
	kind listingKind
}

type listingKind uint8

const (
	pendingListing listingKind = iota
	claimsListing
	deadListing
)

type listingTime struct {
	sum  uint64 // of the listing
	seen time.Time
}

func newListings(log *handover.Log) *listings {
	times, _ := lru.New[listingID, listingTime](maxListingTimes) // it fails only for a size below 1
	return &listings{seed: maphash.MakeSeed(), times: times, kept: arrivalsStates.In(log)}
}

// ListingTime returns when Pending or, with claims set, Claims was first seen to list what it does now.
func (sub *Subscription) ListingTime(ctx context.Context, claims bool) (seen time.Time, err error) {
	p, l := sub.progress, sub.progress.listings
	err = p.withListed(ctx, func(infos []backend.QueueInfo) error {
		// The count shows a message that has left and come back.
		sum, id := maphash.Comparable(l.seed, p.claims.changes), listingID{p.id, claimsListing}
		if !claims {
			sum, id.kind = maphash.Comparable(l.seed, p.returns), pendingListing
			for _, s := range new(lister).choose(p.queues, infos) {
				sum += maphash.Comparable(l.seed, [2]Ref{{s.queue.name, s.From}, {Offset: s.To}})
			}
		}
		seen = l.since(id, sum, p.now())
		return nil
	})
	return seen, err
}

// since returns when a listing was first seen to have a sum.
func (l *listings) since(id listingID, sum uint64, now time.Time) time.Time {
	last, known := l.times.Get(id)
	if !known || last.sum != sum {
		// Many programs compare whole milliseconds.
		last = listingTime{sum, time.UnixMilli(max(now.UnixMilli(), last.seen.UnixMilli()+1))}
		l.times.Add(id, last)
	}
	return last.seen
}

// changed tells the watchers of a subscription that its listing may have changed, and that a span may be back in it.
func (l *listings) changed(id subID, q backend.Queue, returned span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, lensed := range [...]bool{false, true} {
		if a := l.watched[watchID{id, lensed}]; a != nil {
			if set := a.told[q]; set != nil {
				set.remove(returned)
			}
			a.changed()
		}
	}
}
