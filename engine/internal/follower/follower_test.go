package follower_test

import (
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/follower"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

var a, b = storetest.A, storetest.B

func follow(w *storetest.Rig) (*storetest.Rig, *follower.Follower) {
	r := w.On(w.FS)
	return r, parttest.Get(follower.New(r.Files, r.Table, follower.Options{}))
}

func TestGrowthNeedsNoReloadAndADeletionDoes(t *testing.T) {
	w := storetest.New(t)
	w.Put(a, 5)
	r, f := follow(w)
	loads := r.Table.Deletions()
	w.Put(a, 60)
	w.Put(b, 2)
	parttest.Must(t, f.CatchUp())
	r.Expect(a, 0, 65)
	r.Expect(b, 0, 2)
	if r.Table.Deletions() != loads {
		t.Error("new messages made it load the store again")
	}
	parttest.Must(t, w.Deleter().Purge(t.Context(), a))
	parttest.Must(t, f.CatchUp())
	r.Expect(a, 65, 65)
	r.Expect(b, 0, 2)
}

func TestEntriesAreHeldUntilTheWriterHasWrittenThem(t *testing.T) {
	w := storetest.New(t)
	w.Put(a, 1)
	r, f := follow(w)
	w.FailOn(memfs.OpWrite, storedir.QueueDir, syscall.ENOSPC)
	w.Put(a, 3)
	for _, want := range []int{3, 0} {
		parttest.Must(t, f.CatchUp())
		r.Expect(a, 0, 4)
		if held := len(r.View(a).Unwritten.Entries); held != want {
			t.Errorf("%d entries are held, want %d", held, want)
		}
		w.FS.SetFault(nil)
		parttest.Must(t, w.Checkpointer().Take())
	}
}

// Recovery keeps such a topic, so a look at the crashed store has to show it too.
func TestATopicThatACrashedBrokerNeverListedShows(t *testing.T) {
	w := storetest.New(t)
	w.Put(a, 2)
	w.Put(b, 3)
	for _, name := range []string{storedir.OwnDir, storedir.QueueDir + "/b"} {
		parttest.Must(t, vfs.RemoveAll(w.FS, w.Files.Path(name)))
	}
	parttest.Must(t, vfs.MkdirAll(w.FS, w.Files.Path(storedir.ConfigDir)))
	parttest.Must(t, vfs.ReplaceFile(w.FS, w.Files.Path(storedir.TopicsFile), []byte(`{"topicConfigTable":{"a":{"readQueueNums":1}}}`)))
	if r, _ := follow(w); r.Table.Epoch(b.Topic) != 0 {
		t.Error("after a clean stop, the topic is one that the broker has deleted")
	}
	parttest.Must(t, vfs.ReplaceFile(w.FS, w.Files.Path(storedir.AbortFile), nil))
	r, f := follow(w)
	parttest.Must(t, f.CatchUp())
	r.Expect(b, 0, 3)
}

// The queues of other topics reach past its first record, so it was no new topic at the crash. Recovery drops all of it.
func TestATopicThatACrashedBrokerHadDeletedStaysDeleted(t *testing.T) {
	w := storetest.New(t)
	w.Put(b, 1)
	w.Put(a, 2)
	w.Put(b, 2)
	for _, name := range []string{storedir.OwnDir, storedir.QueueDir + "/b"} {
		parttest.Must(t, vfs.RemoveAll(w.FS, w.Files.Path(name)))
	}
	parttest.Must(t, vfs.MkdirAll(w.FS, w.Files.Path(storedir.ConfigDir)))
	parttest.Must(t, vfs.ReplaceFile(w.FS, w.Files.Path(storedir.TopicsFile), []byte(`{"topicConfigTable":{"a":{"readQueueNums":1}}}`)))
	parttest.Must(t, vfs.ReplaceFile(w.FS, w.Files.Path(storedir.AbortFile), nil))
	r, _ := follow(w)
	r.Expect(a, 0, 2)
	if r.Table.Epoch(b.Topic) != 0 {
		t.Error("its later records have brought the topic back")
	}
}

// The writer deletes at each point of a load in turn.
func TestFilesThatGoDuringALoadAreNotMissing(t *testing.T) {
	for call := 1; ; call++ {
		w := storetest.New(t)
		w.Put(a, 100)
		w.Put(b, 1)
		parttest.Must(t, w.Checkpointer().Take())
		calls := 0
		w.FS.SetFault(func(memfs.Op) error {
			if calls++; calls == call {
				w.FS.SetFault(nil)
				parttest.Must(t, w.Deleter().Purge(t.Context(), a))
			}
			return nil
		})
		r, f := follow(w)
		if w.FS.SetFault(nil); calls < call {
			return
		}
		if found, err := r.Reader().Keys().Has(backend.KeyQuery{Topic: b.Topic, Keys: []string{storetest.Body(b, 0)}}); !found {
			t.Fatalf("with a deletion at call %d, a key is not found: %v", call, err)
		}
		parttest.Must(t, f.CatchUp())
		r.Expect(a, 100, 100)
		r.Expect(b, 0, 1)
		if notes := r.Files.Notes(); len(notes) > 0 {
			t.Fatalf("a deletion at call %d left the notes %q", call, notes)
		}
	}
}
