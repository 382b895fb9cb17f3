package events

import (
	"context"
	"maps"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/session"
	"mqfs/fusefs/internal/tree"
	"mqfs/layout"
)

const (
	// passEvery is the least time between two looks at what has changed. Changes within it are merged.
	passEvery = 50 * time.Millisecond
	// A topic that gains bulkGrowth messages between two passes is written in bulk. Its names are far behind anyway,
	// so the pass tells of only one in each listing, and leaves the processors to the writer.
	bulkGrowth = 1000
)

// run sleeps until there is news, so an idle mount costs nothing.
func (s *Service) run() {
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.wake:
		}
		began := time.Now()
		if s.pass(); s.ctx.Err() != nil {
			return
		}
		toldUntil.In(s.Handover).Put(true, began.Add(-passEvery)) // a followed store shows messages a little late
		sleep(s.ctx, passEvery-time.Since(began))
	}
}

// pass raises all growth, and then only so many names that the next pass is not held up.
func (s *Service) pass() {
	dirty, growth := s.takeDirty(), 0
	for _, t := range dirty {
		growth += s.look(t)
	}
	s.Raiser.Flush(s.ctx)
	s.tellNames(max(namesPerPass, growth/eventsPerName)) // where growth alone exceeds the limit, names get as many events
	for _, t := range dirty {
		t.bulk = false
	}
	if !s.turns.empty() {
		signal(s.wake)
	}
}

func sleep(ctx context.Context, d time.Duration) (awake bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (s *Service) takeDirty() []*topic {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allDirty {
		// In a store that we write, that was a deletion. It can only let more names into a full listing.
		sole := s.Backend.Capabilities().SoleWriter
		for _, t := range s.topics {
			if !sole || len(t.listings) > 0 {
				s.dirty[t] = true
			}
		}
	}
	dirty := slices.Collect(maps.Keys(s.dirty))
	clear(s.dirty)
	s.allDirty = false
	return dirty
}

// look raises a topic's growth, and lines its listings up for a turn. It returns how many nodes have grown.
func (s *Service) look(t *topic) (growth int) {
	growing, listings := s.sortNodes(t)
	if len(growing) > 0 || !s.Backend.Capabilities().Networked {
		infos, err := s.Backend.Queues(s.ctx, t.name)
		t.alarm.set(retryTime(err), func() { s.changed(t.name) })
		grown, total := t.grown(infos)
		t.bulk = total >= bulkGrowth
		for _, n := range growing {
			if len(grown) > 0 && n.Epoch == infos[0].Epoch && (!n.OneQueue || grown[n.Queue]) {
				s.raiseGrowth(n)
				growth++
			}
		}
	}
	for _, l := range listings {
		s.turns.add(l, t.bulk)
	}
	return growth
}

// sortNodes returns a topic's nodes by their kind of news, and frees what none of them needs any more.
func (s *Service) sortNodes(t *topic) (growing []*session.Node, listings []*listing) {
	dirs := map[subscription][]*session.Node{}
	s.mu.Lock()
	for n := range t.nodes {
		if key := subscriptionOf(n); n.News() == tree.Arrivals {
			dirs[key] = append(dirs[key], n)
		} else {
			growing = append(growing, n)
		}
	}
	var unused []*listing
	for key, l := range t.listings {
		if l == nil {
			continue
		}
		if l.dirs = dirs[key]; len(l.dirs) > 0 {
			listings = append(listings, l)
		} else {
			unused = append(unused, l)
			delete(t.listings, key)
		}
	}
	if len(t.nodes)+len(t.listings) == 0 && s.topics[t.name] == t {
		delete(s.topics, t.name)
	}
	s.mu.Unlock()
	for _, l := range unused {
		l.close()
	}
	return growing, listings
}

// grown returns the queues that have grown since the last call, and by how many messages in all if that is known.
func (t *topic) grown(infos []backend.QueueInfo) (grown map[backend.Queue]bool, total layout.QueueOffset) {
	if len(infos) == 0 {
		return nil, 0
	}
	grown, known := map[backend.Queue]bool{}, t.ends != nil
	if !known {
		t.ends = map[backend.Queue]layout.QueueOffset{}
	}
	for _, info := range infos {
		added := info.Next - t.ends[info.Queue]
		if known && added != 0 || !known && !info.LastStored.Before(t.since) {
			grown[info.Queue] = true
		}
		if known {
			total += added
		}
		if added != 0 { // so an empty queue takes no memory
			t.ends[info.Queue] = info.Next
		}
	}
	return grown, total
}

// raiseGrowth raises IN_MODIFY on a file, or on the file in a directory.
func (s *Service) raiseGrowth(n *session.Node) {
	if n.IsDir() {
		s.Raiser.Add(s.ctx, Event{Dir: n, Name: n.GrowingChild()})
	} else if dir := s.Nodes.Parent(n); !s.has(dir) || sharedChild(s.Nodes, dir) != n { // or the directory's event covers it
		s.Raiser.Add(s.ctx, Event{File: n, wanted: func() bool { return s.has(n) }})
	}
}

// sharedChild returns the node of a directory's growing file, unless each open of that has its own.
func sharedChild(nodes *session.Nodes, dir *session.Node) *session.Node {
	if n := nodes.Find(session.Entry{Parent: dir.ID, Name: dir.GrowingChild()}); n != nil && !n.Exclusive() {
		return n
	}
	return nil
}
