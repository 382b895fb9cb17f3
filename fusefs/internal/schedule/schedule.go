// Package schedule holds messages back until they are due, and then has each join its topic once.
//
// In a store a delayed message is a record of a hidden topic, backend.WaitingTopic. An index on disk sorts those by time.
// Delivery appends a copy with a waiting.Mark, and a journal says how far that has got and from where to look for later marks.
// The waiting record is deleted afterwards. On a cluster the broker's timer does all that.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/runs"
	"mqfs/fusefs/internal/steady"
	"mqfs/fusefs/internal/waiting"
	"mqfs/internal/periodic"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	// stateName is that of the directory of runs, and of the journal.
	stateName = "schedule"
	// defaultRecent is how many entries the indexes keep in memory together, at 24 bytes each.
	defaultRecent = 32 << 10
)

// Config is what a Schedule needs. The back end must offer a Deleter.
type Config struct {
	Backend  backend.Backend
	State    backend.State
	Clock    *steady.Clock
	Producer *producer.Producer
	// BeforeDrop is ingest's Settle, without which a restart could publish a deleted draft again.
	BeforeDrop func() error
	// Report is told of failures that no caller can receive.
	Report func(path string, err error)
	// Handover, if set, keeps the cancellations under way for a successor.
	Handover *handover.Log
	// Recent replaces defaultRecent, so that a test soon has runs.
	Recent int
	// Activity, if set, lets the background doze. It must be told of each request, and of each change in the back end.
	Activity *periodic.Activity
}

// A Schedule has the delayed messages of one writable store. Its methods may run concurrently, except Step with itself.
type Schedule struct {
	config Config
	can    *backend.Capabilities
	news   news
	making making

	cancellations *handover.Table[uint64, cancellation]

	mu        sync.Mutex // a deletion waits for it, so nothing is deleted under it
	manifest  *runs.Manifest[row]
	plans     map[string]*plan // by the names of their waiting topics
	ordered   []*plan          // the same, in an order that a seeded run repeats
	savedAt   time.Time        // on the steady clock
	cancelled []uint64         // the keys of cancellations, oldest first
	closed    bool

	stop  context.CancelFunc
	loops sync.WaitGroup
}

// A plan is one topic's delayed messages.
type plan struct {
	name    string // of the waiting topic
	epoch   backend.Epoch
	indexes [waiting.Queues]index

	armed   bool // the saved row says where to look for marks, so messages may be delivered
	unsaved bool
	unsure  bool // writes stopped during a delivery, so only the next start can tell how far that got
	failing bool // its last step has failed, and that has been reported

	held      map[Place]int // are being cancelled
	spent     bool          // some delivered records may still be stored
	delivered struct{ messages, bytes int64 }
}

// A Place is where a message waits.
type Place struct {
	Queue  backend.Queue
	Offset layout.QueueOffset
}

// Open finds out what the last run had delivered. It must come before any deletion.
func Open(ctx context.Context, c Config) (_ *Schedule, err error) {
	if c.Recent == 0 {
		c.Recent = defaultRecent
	}
	s := &Schedule{config: c, can: c.Backend.Capabilities(), plans: map[string]*plan{}, news: news{wake: make(chan struct{}, 1)}}
	s.cancellations = cancellations.In(c.Handover)
	s.manifest, err = runs.OpenManifest[row](c.State, stateName, func(err error) {
		c.Report(c.State.Dir, fmt.Errorf("%w, so a delayed message may be delivered again", err))
	})
	if err != nil {
		return nil, err
	}
	if err := s.recover(ctx); err != nil {
		return nil, errors.Join(err, s.manifest.Close())
	}
	s.stop = s.can.OnChange(s.news.note)
	return s, nil
}

// add needs mu.
func (s *Schedule) add(name string, epoch backend.Epoch) *plan {
	p := &plan{name: name, epoch: epoch, held: map[Place]int{}, spent: true}
	for id := range p.indexes {
		p.indexes[id].queue = backend.Queue{Topic: name, ID: int32(id)}
	}
	s.plans[name], s.ordered = p, append(s.ordered, p)
	return p
}

// planOf returns backend.ErrNotFound if there is no such waiting topic. It needs mu.
func (s *Schedule) planOf(ctx context.Context, name string) (*plan, error) {
	if s.closed {
		return nil, backend.ErrClosed
	}
	if p := s.plans[name]; p != nil {
		return p, nil
	}
	if !s.can.HoldsWaiting(name) {
		return nil, backend.ErrNotFound
	}
	info, err := s.config.Backend.QueueAt(ctx, name, 0)
	if err != nil {
		return nil, err
	}
	return s.add(name, info.Epoch), nil
}

// sort brings a plan's indexes up to date with its queues. It needs mu.
func (s *Schedule) sort(ctx context.Context, p *plan) (err error) {
	for range 2 {
		err = errors.Join(s.sortQueue(ctx, p, &p.indexes[0]), s.sortQueue(ctx, p, &p.indexes[1]))
		if !s.resetIfDamaged(p, err) {
			break
		}
	}
	return err
}

func (s *Schedule) sortQueue(ctx context.Context, p *plan, x *index) error {
	info, err := s.config.Backend.Queue(ctx, x.queue)
	if x.waiting == nil && err == nil {
		err = x.load(s.manifest.Dir)
	}
	for x.end < info.Next && err == nil {
		err = x.extend(ctx, s.config.Backend, info, s.config.Recent, func(err error) { s.report(ctx, p, err) })
		if err == nil && len(x.recent) >= s.config.Recent {
			err = s.file(ctx, p, x)
		}
	}
	return err
}

// file writes an index's recent entries to a run. On a full disk they stay in memory. It needs mu.
func (s *Schedule) file(ctx context.Context, p *plan, x *index) error {
	err := x.file(s.manifest.Dir)
	if err == nil {
		p.unsaved = true
		err = s.save(ctx, p)
	}
	return vfs.IgnoreShortage(err)
}

// resetIfDamaged has a plan's queues sorted anew if err says that a run is damaged. It needs mu.
func (s *Schedule) resetIfDamaged(p *plan, err error) bool {
	if !errors.Is(err, runs.ErrDamaged) || len(p.indexes[0].infos())+len(p.indexes[1].infos()) == 0 {
		return false
	}
	s.config.Report(s.config.State.Dir, fmt.Errorf("%w, so it is made again from the log", err))
	for i := range p.indexes {
		p.indexes[i].reset()
	}
	p.unsaved = true
	s.news.note(p.name)
	return true
}

func (s *Schedule) report(ctx context.Context, p *plan, err error) {
	topic, _ := backend.OwnerOf(ctx, s.config.Backend, p.name) // the report matters more than its path
	s.config.Report("topics/"+topic+"/scheduled", err)
}

// Close stops delivering, and saves how far that has got.
func (s *Schedule) Close() error {
	s.stop()
	s.loops.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	err := s.saveProgress(context.Background(), true)
	s.closed = true
	for _, p := range s.plans {
		p.close()
	}
	return errors.Join(vfs.IgnoreShortage(err), s.manifest.Close())
}

func (p *plan) close() {
	for i := range p.indexes {
		p.indexes[i].reset()
	}
}
