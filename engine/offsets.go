package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"

	"mqfs/internal/brokerjson"
	"mqfs/internal/journal"
)

// The journal of offsets decides, and RocketMQ's consumerOffset.json is a copy a moment
// behind. Once a broker has saved that file, the file decides, until mqfs has taken it in.

func groupsFromRows(rows map[string]subscriptionRow) groupTable {
	t := groupTable{}
	for key, row := range rows {
		group, topic, subscribed := strings.Cut(key, "/")
		if _, ok := rows[group]; !ok {
			continue // a crash cut its group's deletion short
		}
		if t[group] == nil {
			t[group] = map[string]subscriptionRow{}
		}
		if subscribed {
			t[group][topic] = row
		}
	}
	return t
}

// takeBrokers replaces the subscriptions with a broker's.
func (t groupTable) takeBrokers(file *brokerjson.Offsets) {
	for group, rows := range t {
		if len(rows) > 0 { // one with none was never in the file
			delete(t, group)
		}
	}
	for s, offsets := range file.Table {
		if !nameable(s.Group) {
			continue
		}
		if t[s.Group] == nil {
			t[s.Group] = map[string]subscriptionRow{}
		}
		t[s.Group][s.Topic] = subscriptionRow{Offsets: offsets}
	}
}

// openGroups opens the journal, and brings it into line with the topics and with a broker's offsets.
func (s *Store) openGroups() (err error) {
	g := &s.groups
	_, err = s.disk.Stat(s.path(offsetsFile))
	fresh := errors.Is(err, fs.ErrNotExist)
	file, err := brokerjson.LoadOffsets(s.disk, s.path(configDir))
	if ignoreMissing(err) != nil {
		if fresh {
			return err // going on would write over every group's offsets
		}
		s.note("%v; going by %s instead", err, offsetsFile)
	}
	if g.journal, err = journal.Open[subscriptionRow](s.w.spare, s.path(offsetsFile)); err != nil {
		return err
	}
	if n := g.journal.Damaged(); n > 0 {
		s.note("%s has %d damaged lines: a group may get messages again", offsetsFile, n)
	}
	saved := maps.Collect(g.journal.All())
	g.byName = groupsFromRows(saved)
	if file != nil && (!file.Ours || fresh) {
		g.byName.takeBrokers(file)
	}
	wanted := map[string]subscriptionRow{}
	for group, rows := range g.byName {
		wanted[group] = subscriptionRow{}
		for topic, row := range rows {
			if !s.current(topic, row) {
				delete(rows, topic)
				continue
			}
			row.Epoch = s.epochOf(topic)
			rows[topic], wanted[subscriptionKey(group, topic)] = row, row
		}
	}
	s.w.export.offsetsStale.Store(file == nil && len(wanted) > 0 || file != nil && (!file.Ours || !reflect.DeepEqual(file.Table, s.offsetTable())))
	return errors.Join(rewriteRows(g.journal, saved, wanted), g.journal.Sync())
}

func rewriteRows(table *journal.Table[subscriptionRow], saved, wanted map[string]subscriptionRow) error {
	for _, key := range slices.Sorted(maps.Keys(saved)) {
		if _, keep := wanted[key]; !keep {
			if err := table.Delete(key); err != nil {
				return err
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if old, ok := saved[key]; !ok || !reflect.DeepEqual(old, wanted[key]) {
			if err := table.Put(key, wanted[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) offsetTable() map[brokerjson.Subscriber]map[int32]int64 {
	s.groups.mu.RLock()
	defer s.groups.mu.RUnlock()
	table := map[brokerjson.Subscriber]map[int32]int64{}
	for group, rows := range s.groups.byName {
		for topic, row := range rows {
			if s.current(topic, row) {
				table[brokerjson.Subscriber{Group: group, Topic: topic}] = s.liveOffsets(topic, row)
			}
		}
	}
	return table
}

// liveOffsets moves a group's offsets past deleted messages, which a broker would deliver while they are in the log.
func (s *Store) liveOffsets(topic string, row subscriptionRow) map[int32]int64 {
	offsets := make(map[int32]int64, len(row.Offsets))
	maps.Copy(offsets, row.Offsets)
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.topics[topic]; t != nil {
		for _, q := range t.queues {
			if first := int64(q.First); first > offsets[q.id] {
				offsets[q.id] = first
			}
		}
	}
	return offsets
}

func (s *Store) saveOffsets() error {
	g := &s.groups
	g.changing.Lock()
	deleted := g.deleted
	g.changing.Unlock()
	file := brokerjson.Offsets{Table: s.offsetTable()}
	if err := g.journal.Sync(); err != nil { // the copy must not run ahead of what it copies
		return s.fail(err)
	}
	if _, err := s.disk.Stat(s.path(configDir, brokerjson.OffsetsFile)); err == nil || len(file.Table) > 0 {
		for range 1 + min(len(deleted), 1) { // a second save clears the backup too
			if err := file.Save(s.disk, s.path(configDir), s.now()); err != nil {
				return err
			}
		}
	}
	if len(deleted) == 0 {
		return nil
	}
	if err := errors.Join(brokerjson.ForgetGroups(s.disk, s.path(configDir), deleted, s.now()), g.journal.Compact()); err != nil {
		return err
	}
	g.changing.Lock()
	defer g.changing.Unlock()
	g.deleted = g.deleted[len(deleted):]
	return nil
}

// followGroups reads the writer's offsets again if they have changed.
func (s *Store) followGroups() error {
	g := &s.groups
	g.changing.Lock()
	defer g.changing.Unlock()
	now := s.stamp(offsetsFile, configDir+"/"+brokerjson.OffsetsFile)
	if g.loaded.same(now) {
		return nil
	}
	rows, _, err := journal.Load[subscriptionRow](s.disk, s.path(offsetsFile))
	if ignoreMissing(err) != nil {
		return err
	}
	table, journaled := groupsFromRows(rows), err == nil
	switch file, err := brokerjson.LoadOffsets(s.disk, s.path(configDir)); {
	case err == nil && (!file.Ours || !journaled):
		table.takeBrokers(file)
	case ignoreMissing(err) == nil || journaled:
	case g.byName != nil: // a broker writes the file in place, so keep the last good parse
		return nil
	default:
		return fmt.Errorf("the groups cannot be shown: %w", err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byName, g.loaded = table, now
	return nil
}
