package verify_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/engine/internal/verify"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

var a = storetest.A

func load(w *storetest.Rig) (*storetest.Rig, verify.Store) {
	r := w.On(w.FS)
	f := parttest.Get(follower.New(r.Files, r.Table, follower.Options{}))
	return r, verify.Store{Files: r.Files, State: r.Table.Unlocked(), Inventory: f.Inventory()}
}

func TestCheckNamesEachDamagedFile(t *testing.T) {
	w := storetest.New(t)
	w.Put(a, 20)
	parttest.Must(t, w.Checkpointer().Take())
	w.Damage(a, 3)
	path, at := w.View(a).Entries.Locate(12)
	w.Overwrite(path, at, make([]byte, 2*layout.EntrySize))

	var found []string
	_, s := load(w)
	messages, err := verify.Check(t.Context(), s, verify.Findings{
		Damage: func(d *backend.CorruptionError) { found = append(found, d.File) },
		Lost: func(q backend.Queue, from, to layout.QueueOffset) {
			found = append(found, fmt.Sprint("lost ", q.Topic, " ", from, to))
		},
		Progress: func(_, _ int64) {},
	})
	want := []string{"commitlog/" + layout.FileName(0), "lost a 3 4", w.Files.Relative(path)}
	if err != nil || messages != 19 || !slices.Equal(found, want) {
		t.Errorf("found %d messages and %q, want %q: %v", messages, found, want, err)
	}
}

func TestAMissingQueueFileOfABrokerIsNoted(t *testing.T) {
	w := storetest.New(t)
	w.Put(a, 25)
	parttest.Must(t, w.Checkpointer().Take())
	path, _ := w.View(a).Entries.Locate(10)
	parttest.Must(t, errors.Join(vfs.RemoveAll(w.FS, w.Files.Path(storedir.OwnDir)), w.FS.Remove(path)))
	r, s := load(w)
	parttest.Must(t, verify.NoteIncomplete(s, r.Reader().Keys()))
	if !r.Noted(w.Files.Relative(path) + " is missing") {
		t.Errorf("the notes are %q", r.Files.Notes())
	}
}
