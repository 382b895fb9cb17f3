package catalog_test

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestAChangeKeepsTheOtherFields(t *testing.T) {
	r := storetest.New(t)
	c := r.Catalog()
	parttest.Must(t, c.UpdateTopic("t", func(row *catalog.Topic) { row.Epoch, row.Since, row.Queues = 7, 100, 1 }))
	parttest.Must(t, c.UpdateTopic("t", func(row *catalog.Topic) { row.Queues = 3 }))
	parttest.Must(t, c.Commit(c.UpdateStore(func(row *catalog.Store) { row.Start = 4096 })))
	rows := parttest.Get(catalog.Load(r.Files.Dir))
	if !reflect.DeepEqual(rows.Topics["t"], catalog.Topic{Epoch: 7, Since: 100, Queues: 3}) || rows.Store.Start != 4096 || rows.Store.Settings.SegmentSize != 4096 {
		t.Errorf("got %+v and %+v", rows.Topics, rows.Store)
	}
}

func TestPruneKeepsWhatTheLogStillNeeds(t *testing.T) {
	r := storetest.New(t)
	c, queues := r.Catalog(), map[string]*queuetable.Queue{}
	for name, row := range map[string]catalog.Topic{"live": {Epoch: 1, Queues: 1}, "old": {Epoch: 1, Since: 99}, "recent": {Epoch: 1, Since: 100}, "again": {Epoch: 2, Queues: 1}} {
		queues[name] = queuetable.NewTopic(r.Files, name, 1, 0, 1).Queues[0]
		parttest.Must(t, errors.Join(c.UpdateTopic(name, func(saved *catalog.Topic) { *saved = row }), c.PutFloor(queues[name], 5, layout.Entry{Size: 100})))
	}
	parttest.Must(t, c.Commit(c.Prune(100)))
	rows := parttest.Get(catalog.Load(r.Files.Dir))
	if names := slices.Sorted(maps.Keys(rows.Topics)); !slices.Equal(names, []string{"again", "live", "recent"}) {
		t.Errorf("the topics left are %q", names)
	}
	for name, q := range queues {
		if kept := rows.Floor(q).Offset == 5; kept != (name == "live") {
			t.Errorf("the floor of %s: kept is %t", name, kept)
		}
	}
}

func TestAFailedSyncStopsWrites(t *testing.T) {
	r := storetest.New(t)
	c := r.Catalog()
	r.FailOn(memfs.OpSync, storedir.CatalogFile, syscall.EIO)
	parttest.Is(t, c.Commit(c.UpdateTopic("t", func(row *catalog.Topic) { row.Queues = 1 })), backend.ErrFailed)
	parttest.Is(t, r.Guard.Writable(), backend.ErrFailed)
}
