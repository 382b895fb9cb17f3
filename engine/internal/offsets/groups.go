// Package offsets keeps where consumer groups stand: for each group and topic, an offset in each queue.
//
// They are kept in a journal, with a row for each group and one for each subscription, so that a change costs
// the same at any size. RocketMQ's consumerOffset.json is a copy a moment behind. Once a broker has saved that
// file, it counts instead of the journal, until mqfs next opens the store to write.
package offsets

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"mqfs/backend"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/internal/journal"
	"mqfs/layout"
)

// row is a subscription. A group's own row is the zero value. Offsets is replaced, never changed.
type row struct {
	Epoch   backend.Epoch   `json:"epoch,omitzero"` // of the topic; 0 in a broker's offsets, which fit any
	Offsets map[int32]int64 `json:"offsets,omitzero"`
}

func rowKey(group, topic string) string { return group + "/" + topic }

// current reports whether the subscription is to the topic that has this epoch now, where 0 is none.
func (r row) current(epoch backend.Epoch) bool {
	return epoch != 0 && (r.Epoch == 0 || r.Epoch == epoch)
}

// byGroup gives each group's subscriptions by topic.
type byGroup map[string]map[string]row

func fromJournal(rows map[string]row) byGroup {
	groups := byGroup{}
	for key, r := range rows {
		group, topic, subscribed := strings.Cut(key, "/")
		if _, ok := rows[group]; !ok {
			continue // a crash cut its group's deletion short
		}
		if subscriptions := groups.ensure(group); subscribed {
			subscriptions[topic] = r
		}
	}
	return groups
}

func (g byGroup) ensure(group string) map[string]row {
	if g[group] == nil {
		g[group] = map[string]row{}
	}
	return g[group]
}

func (g byGroup) find(group string) (map[string]row, error) {
	if subscriptions, ok := g[group]; ok {
		return subscriptions, nil
	}
	return nil, backend.Errorf(backend.ErrNotFound, "there is no group %q", group)
}

// adopt replaces the subscriptions with a broker's. A group with none was never in the broker's file, so it stays.
func (g byGroup) adopt(file *brokerjson.Offsets) {
	maps.DeleteFunc(g, func(_ string, subscriptions map[string]row) bool { return len(subscriptions) > 0 })
	for s, offsets := range file.Table {
		if queuetable.ValidName(s.Group) {
			g.ensure(s.Group)[s.Topic] = row{Offsets: offsets}
		}
	}
}

// Groups answers questions about the groups. A Journal changes them, or Follow has them track another process.
type Groups struct {
	table   *queuetable.Table
	refresh func() error

	mu     sync.RWMutex
	byName byGroup
}

// Follow returns the groups of a store that another process writes. Each question sees that one's latest files.
func Follow(dir *storedir.Dir, table *queuetable.Table) *Groups {
	g := &Groups{table: table}
	var loadMu sync.Mutex
	var loaded storedir.Stamps
	g.refresh = func() error {
		loadMu.Lock()
		defer loadMu.Unlock()
		now := dir.Stamp(storedir.OffsetsFile, storedir.ConfigDir+"/"+brokerjson.OffsetsFile, storedir.ConfigDir+"/"+brokerjson.LightOffsetsFile)
		if loaded.Unchanged(now) {
			return nil
		}
		rows, _, err := journal.Load[row](dir.FS, dir.Path(storedir.OffsetsFile))
		if storedir.IgnoreMissing(err) != nil {
			return err
		}
		groups, journaled := fromJournal(rows), err == nil
		switch file, err := brokerjson.LoadAllOffsets(dir.FS, dir.Path(storedir.ConfigDir)); {
		case err == nil && (!file.Ours || !journaled):
			groups.adopt(file)
		case storedir.IgnoreMissing(err) == nil || journaled:
		case g.byName != nil: // a broker writes the file in place, so keep the last that could be parsed
			return nil
		default:
			return fmt.Errorf("the groups cannot be shown: %w", err)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.byName, loaded = groups, now
		return nil
	}
	return g
}

// Names lists the groups in name order.
func (g *Groups) Names() ([]string, error) {
	if err := g.refresh(); err != nil {
		return nil, err
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	return slices.Sorted(maps.Keys(g.byName)), nil
}

// Topics lists the topics that a group subscribes to, in name order.
func (g *Groups) Topics(group string) (names []string, err error) {
	if err := g.refresh(); err != nil {
		return nil, err
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	subscriptions, err := g.byName.find(group)
	for topic, r := range subscriptions {
		if r.current(g.table.Epoch(topic)) {
			names = append(names, topic)
		}
	}
	slices.Sort(names)
	return names, err
}

// Subscription returns a group's offsets in a topic, or ErrNotFound.
func (g *Groups) Subscription(group, topic string) (sub backend.Subscription, err error) {
	if err := g.refresh(); err != nil {
		return sub, err
	}
	g.mu.RLock()
	defer g.mu.RUnlock()
	r, ok := g.byName[group][topic]
	epoch := g.table.Epoch(topic)
	if !ok || !r.current(epoch) {
		return sub, backend.Errorf(backend.ErrNotFound, "the group %q does not subscribe to %q", group, topic)
	}
	sub = backend.Subscription{Group: group, Topic: topic, Epoch: epoch, Offsets: make(map[backend.Queue]layout.QueueOffset, len(r.Offsets))}
	for id, offset := range r.Offsets {
		sub.Offsets[backend.Queue{Topic: topic, ID: id}] = layout.QueueOffset(offset)
	}
	return sub, nil
}
