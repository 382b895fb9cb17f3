package inventory_test

import (
	"errors"
	"log/slog"
	"reflect"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/inventory"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func TestIdentify(t *testing.T) {
	for name, want := range map[string]struct {
		foreign, fresh bool
		err            error
	}{
		"lost+found":   {fresh: true},
		"consumequeue": {foreign: true},
		"photos":       {err: backend.ErrNotStore},
	} {
		disk := memfs.New()
		parttest.Must(t, vfs.MkdirAll(disk, "/store/"+name))
		row, fresh, err := inventory.Identify(parttest.Get(storedir.New(disk, "/store", nil, slog.New(slog.DiscardHandler))))
		if row.Foreign != want.foreign || fresh != want.fresh || !errors.Is(err, want.err) {
			t.Errorf("with %s/: foreign %t, fresh %t, %v", name, row.Foreign, fresh, err)
		}
	}
}

func TestABrokersListDecidesWhichTopicsThereAre(t *testing.T) {
	r := storetest.New(t)
	r.Put(storetest.A, 1)
	r.Put(storetest.B, 0)
	parttest.Must(t, r.Topics().Export())
	if inv := parttest.Get(inventory.Take(r.Files)); inv.BrokerWroteLast() || inv.Topics()["b"].Deleted() {
		t.Fatalf("before the broker: %+v", inv.Topics())
	}
	list := `{"topicConfigTable":{"a":{"readQueueNums":2,"writeQueueNums":2},"c":{"readQueueNums":4,"writeQueueNums":1}}}`
	parttest.Must(t, vfs.ReplaceFile(r.FS, r.Files.Path(storedir.TopicsFile), []byte(list)))
	inv := parttest.Get(inventory.Take(r.Files))
	rows := inv.Topics()
	if !inv.BrokerWroteLast() || rows["a"].Queues != 2 || rows["a"].Epoch == 0 || !reflect.DeepEqual(rows["c"], catalog.Topic{Queues: 4}) {
		t.Errorf("after it: %+v", rows)
	}
	if tombstones := inventory.Tombstones(rows); len(tombstones) != 1 || tombstones["b"] != storedir.EndOfTime {
		t.Errorf("the deleted topics are %v", tombstones)
	}
}

func TestTheFilesDecideTheSizes(t *testing.T) {
	r := storetest.New(t)
	r.Put(storetest.A, 1)
	asked := r.Files.Settings()
	asked.SegmentSize, asked.QueueFileSize = 8192, 400
	files := storedir.Open(r.Files.Dir, asked, nil)
	defer files.Close()
	parttest.Must(t, parttest.Get(inventory.Take(files)).AdoptSizes())
	if got := files.Settings(); got.SegmentSize != 4096 || got.QueueFileSize != 200 || !r.Noted("not the 8192 asked for") {
		t.Errorf("got %+v, with the notes %q", got, files.Notes())
	}
}
