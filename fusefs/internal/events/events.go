// Package events tells inotify's watchers of new messages.
//
// Only a call through the mount raises an event, and nothing tells a FUSE daemon of a watch. But the kernel holds on
// to a watched node. So for each node that it holds and that could have news, a Raiser makes calls that change nothing.
package events

import (
	"context"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
	"mqfs/layout"
)

// toldUntil has one row: the time before which all growth has been told of.
var toldUntil = handover.Define[bool, time.Time]("events")

// Config is what a Service needs.
type Config struct {
	Backend  backend.Reader
	Groups   *group.Service
	Outboxes group.Lens
	Nodes    *session.Nodes
	Raiser   *Raiser
	Handover *handover.Log
	// Prune asks the kernel to let go of those of some nodes that nobody uses or watches.
	Prune func(nodes []uint64) error
}

// Service follows the topics of the nodes that may be watched. A nil Service raises nothing.
type Service struct {
	Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}
	added   chan struct{} // for the poller
	turns   turns         // belongs to the pass

	mu     sync.Mutex // no other lock is taken under it
	topics map[string]*topic
	dirty  map[*topic]bool
	// allDirty means that the back end has changed, and has not said which topic.
	allDirty bool
}

type topic struct {
	name  string
	nodes map[*session.Node]bool // guarded by mu
	// listings has nil for a watch that is being started. It is guarded by mu.
	listings map[subscription]*listing

	// These belong to the pass, once the topic is in the map.
	ends  map[backend.Queue]layout.QueueOffset // as far as growth has been told of; nil if that is not known
	since time.Time                            // without ends, messages from then on are news
	bulk  bool                                 // it is written in bulk, as far as this pass has seen
	alarm alarm
}

func emptyTopic(name string, since time.Time) *topic {
	return &topic{name: name, since: since.Truncate(time.Millisecond), nodes: map[*session.Node]bool{}, listings: map[subscription]*listing{}}
}

type subscription struct {
	group  string
	epoch  backend.Epoch
	outbox bool // its outbox/ is meant, and not its pending/
}

func subscriptionOf(n *session.Node) subscription {
	return subscription{n.Group, n.Epoch, n.IsOutbox()}
}

// Start follows the nodes that the kernel holds already, and those that are added.
func Start(c Config) *Service {
	s := &Service{Config: c, wake: make(chan struct{}, 1), added: make(chan struct{}, 1), topics: map[string]*topic{}, dirty: map[*topic]bool{}}
	s.ctx, s.stop = context.WithCancel(context.Background())
	can := c.Backend.Capabilities()
	since, inherited := toldUntil.In(c.Handover).Get(true)
	if !inherited {
		toldUntil.In(c.Handover).Put(true, time.Now())
	}
	var subscribed []*session.Node
	for _, n := range c.Nodes.Known() {
		if n.News() == tree.NoNews || c.Nodes.IsOwnOpen(n) {
			continue
		}
		if s.topics[n.Topic()] == nil {
			s.topics[n.Topic()] = emptyTopic(n.Topic(), since)
		}
		if s.topics[n.Topic()].nodes[n] = true; n.News() == tree.Arrivals {
			subscribed = append(subscribed, n)
		}
	}
	if can.OnChange != nil {
		context.AfterFunc(s.ctx, can.OnChange(s.changed))
	}
	s.running.Go(func() {
		for _, n := range subscribed {
			s.watchArrivals(n)
		}
		s.mu.Lock()
		for _, t := range s.topics {
			s.markDirty(t)
		}
		s.mu.Unlock()
		s.run()
	})
	if !can.SoleWriter {
		signal(s.added)
		s.running.Go(s.poll)
	}
	return s
}

// Stop raises no more events. A call that is under way needs the mount's answer, so the caller should still serve it.
func (s *Service) Stop() {
	if s != nil {
		s.stop()
		s.Raiser.Stop()
		s.running.Wait()
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Add takes a node that a program has looked up, and so may watch.
func (s *Service) Add(n *session.Node) {
	if s == nil || n.News() == tree.NoNews {
		return
	}
	name := n.Topic()
	s.mu.Lock()
	t := s.topics[name]
	if t == nil {
		s.mu.Unlock()
		fresh := s.newTopic(name)
		s.mu.Lock()
		if t = s.topics[name]; t == nil {
			t, s.topics[name] = fresh, fresh
			defer s.changed(name) // it may have since the look
		}
	}
	known := t.nodes[n]
	t.nodes[n] = true
	s.mu.Unlock()
	if !known {
		signal(s.added)
		if n.News() == tree.Arrivals {
			s.watchArrivals(n)
		}
	}
}

// newTopic does not ask a networked back end where the queues end, as that would slow every listing of topics.
func (s *Service) newTopic(name string) *topic {
	t := emptyTopic(name, time.Now())
	if !s.Backend.Capabilities().Networked {
		infos, _ := s.Backend.Queues(s.ctx, name) // a topic that has gone has no news
		t.grown(infos)
	}
	return t
}

func (s *Service) watchArrivals(n *session.Node) {
	name, key := n.Topic(), subscriptionOf(n)
	s.mu.Lock()
	t := s.topics[name]
	if t == nil {
		s.mu.Unlock()
		return
	}
	_, started := t.listings[key]
	if !started {
		t.listings[key] = nil
	}
	s.mu.Unlock()
	if started {
		return
	}
	var lens group.Lens
	if key.outbox {
		lens = s.Outboxes
	}
	a := s.Groups.WatchArrivals(s.ctx, key.group, name, key.epoch, lens, func() { s.changed(name) })
	s.mu.Lock()
	defer s.mu.Unlock()
	t.listings[key] = &listing{Arrivals: a, topic: t}
	s.markDirty(t)
}

// Remove takes a node that nobody can be watching.
func (s *Service) Remove(n *session.Node) {
	if s == nil || n.News() == tree.NoNews {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[n.Topic()]; t != nil && t.nodes[n] {
		if delete(t.nodes, n); len(t.nodes) == 0 || n.News() == tree.Arrivals {
			s.markDirty(t) // the pass frees it
		}
	}
}

// Opening takes a node that is about to be opened. One that each open has for itself is then watched by nobody,
// as a watch would have got another. No call may reach it any more, or that would replace the size that its open needs.
func (s *Service) Opening(n *session.Node) {
	if s != nil && n.Exclusive() && n.News() != tree.NoNews {
		s.Remove(n)
		s.Raiser.awaitCallOn(n)
	}
}

func (s *Service) has(n *session.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.topics[n.Topic()]
	return t != nil && t.nodes[n]
}

// changed takes the name of a topic that may have news, or "" for any.
func (s *Service) changed(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[name]; t != nil {
		s.markDirty(t)
	} else if name == "" && len(s.topics) > 0 {
		s.allDirty = true
		signal(s.wake)
	}
}

// markDirty needs mu.
func (s *Service) markDirty(t *topic) {
	if !s.dirty[t] {
		s.dirty[t] = true
		signal(s.wake)
	}
}
