package follower

import (
	"cmp"
	"strings"

	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

func stampTopics(dir *storedir.Dir) storedir.Stamps {
	return dir.Stamp(storedir.CatalogFile, storedir.TopicsFile)
}

// takeInventory keeps the last good list of topics, since a broker rewrites that file in place.
func takeInventory(files *storedir.Files, last *inventory.Inventory) (*inventory.Inventory, error) {
	inv, err := inventory.Take(files)
	if err == nil && inv.Listed == nil && last != nil {
		inv.Listed = last.Listed
	}
	return inv, err
}

// learnTopics adds the topics and queues that are new, if the files that list them have changed or force is set.
func (t *tailer) learnTopics(force bool) error {
	stamps := stampTopics(t.files.Dir)
	if t.stamps.Unchanged(stamps) && !force {
		return nil
	}
	inv, err := takeInventory(t.files, t.inv)
	if err != nil {
		return err
	}
	rows := inv.Topics()
	if !t.onlyGrew(inv, rows) {
		return errReload
	}
	t.stamps = stamps
	t.adopt(inv, rows)
	return nil
}

func (t *tailer) onlyGrew(inv *inventory.Inventory, rows map[string]catalog.Topic) bool {
	for name, old := range t.rows {
		if now := rows[name]; now.Epoch != old.Epoch || now.Since != old.Since || now.Queues < old.Queues {
			return false
		}
	}
	for name := range t.inv.QueueDirs {
		if inv.QueueDirs[name] == 0 {
			return false
		}
	}
	for name := range inv.QueueDirs {
		if t.inv.QueueDirs[name] == 0 && t.passedLightQueue(name) {
			return false
		}
	}
	for name := range t.skipped {
		if !rows[name].Deleted() {
			return false
		}
	}
	// The first queue file and the first segment give the sizes of files.
	firstFiles := len(t.inv.QueueDirs) == 0 && len(inv.QueueDirs) > 0 || len(t.inv.Segments) == 0 && len(inv.Segments) > 0
	newLayout := t.cache == nil && inv.Layout != t.inv.Layout
	return !newLayout && inv.Start() == t.inv.Start() && !inv.Catalog.HasNewDeletions(t.inv.Catalog) && !firstFiles
}

// passedLightQueue reports whether a light queue's files list records that were read before the table had that queue.
// That happens to one that is made during a load.
func (t *tailer) passedLightQueue(name string) bool {
	if t.cache != nil || t.state.Topics[name] != nil || !strings.HasPrefix(name, layout.LightQueuePrefix) {
		return false
	}
	p, err := queuetable.NewTopic(t.files, name, 0, 0, 1).Queues[0].Measure(t.state.Start)
	return err != nil || !p.Empty() && p.Head < t.state.End
}

// adopt makes an inventory the current one, and adds its topics to the table.
func (t *tailer) adopt(inv *inventory.Inventory, rows map[string]catalog.Topic) {
	t.inv, t.rows = inv, rows
	t.deleted = queuetable.Deleted{Tombstones: inventory.Tombstones(rows), ListedUpTo: inv.ListedUpTo(false, 0)}
	if t.brokerRan && inv.HasTopicList() { // so a store with no queue files is no partial copy: its broker has deleted them all
		t.deleted.ListedUpTo = storedir.EndOfTime
	}
	var grown []string
	t.table.Update(func(s *queuetable.State) {
		for name, row := range rows {
			if topic := s.Topics[name]; topic != nil {
				topic.Policy = row.Policy
			}
			if topic := s.Topics[name]; topic != nil && len(topic.Queues) < row.Queues {
				topic.Grow(row.Queues)
				grown = append(grown, name)
			} else if topic == nil && !row.Deleted() {
				t.addTopic(name, row)
			}
		}
	})
	for _, name := range grown {
		t.table.Wake(name)
	}
}

// addUnlisted adds a topic that only the log tells of.
func (t *tailer) addUnlisted(name string) *queuetable.Topic {
	t.addTopic(name, catalog.Topic{Since: t.deleted.Tombstones[name]})
	return t.state.Topics[name]
}

func (t *tailer) addTopic(name string, row catalog.Topic) {
	files := t.files
	if t.cache != nil {
		files = cmp.Or(t.cache.Files(), files)
	}
	if row.Epoch == 0 {
		row.Epoch = brokerEpoch(t.files.Memo, name)
	}
	t.state.Topics[name] = queuetable.NewTopic(files, name, row.Epoch, row.Since, max(row.Queues, 1))
	t.state.Topics[name].Repairs, t.state.Topics[name].Policy = row.Repairs, row.Policy
}
