package engine

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/samples"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

func TestLightQueues(t *testing.T) {
	dir := samples.UnpackFiles(t, samples.LightQueues)
	before := fingerprint(t, dir)
	if report, err := Check(t.Context(), dir, Options{}); err != nil || !report.Sound() || report.Messages != 622 {
		t.Fatalf("check: %+v, %v", report, err)
	}
	_, err := Open(dir, Options{Access: Writable})
	_, repairErr := Repair(t.Context(), dir, Options{Access: Writable})
	for _, err := range []error{err, repairErr} {
		if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "light queues") {
			t.Errorf("writing it gives %v", err)
		}
	}
	if !reflect.DeepEqual(before, fingerprint(t, dir)) {
		t.Error("the store has changed")
	}

	file, err := os.OpenFile(filepath.Join(dir, storedir.QueueDir, "%LMQ%all/0", layout.FileName(0)), os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteAt([]byte{0x7f}, 3*layout.EntrySize+11)
	must(t, errors.Join(err, file.Close()))
	if report, err := Check(t.Context(), dir, Options{}); err != nil || report.DamageCount != 1 || !strings.Contains(report.Damage[0].File, "%LMQ%all") {
		t.Errorf("check of a bad entry: %+v, %v", report, err)
	}
}

func TestTopicMayBeNamedLikeALightQueue(t *testing.T) {
	f, q := newFixture(t), Queue{Topic: "%LMQ%mine"}
	want := f.put(q, 2)
	f.restart(f.removing(storedir.CatalogFile))
	must(t, f.Close())
	f.Store = openStore(t, testDir, f.options(Writable))
	f.expect(q, 0, want)
}

func TestCheckpointKeepsABrokersFields(t *testing.T) {
	f, fields := newFixture(t), []byte("master flushed, confirmed")
	f.restart(func() { f.overwrite(f.files.Path(storedir.CheckpointFile), layout.CheckpointTimesSize, fields) })
	f.put(qa, 1)
	must(t, f.Checkpoint())
	saved, err := vfs.ReadFile(f.fs, f.files.Path(storedir.CheckpointFile))
	if must(t, err); len(saved) != 4096 || !bytes.HasPrefix(saved[layout.CheckpointTimesSize:], fields) || layout.ParseCheckpoint(saved).Log != f.clock.UnixMilli() {
		t.Errorf("the file has %d bytes, and starts %q", len(saved), saved[:64])
	}
}

func TestTagEntriesOutlastRebuilds(t *testing.T) {
	for _, brokerMadeThem := range []bool{true, false} {
		f := newFixture(t)
		f.files.IndexTags = brokerMadeThem
		put := func() {
			f.put(qb, 3)
			_, err := f.Append(t.Context(), qb, 0, []Message{{Properties: layout.Properties(nil).With(layout.PropTags, "red")}})
			must(t, err)
			f.put(qb, 30)
		}
		put()
		must(t, f.Close())
		for _, lost := range []string{storedir.OwnDir, storedir.IndexDir} { // first it passes for a broker's store
			f.removing(lost)()
			f.Store = openStore(t, testDir, f.options(Writable))
			put()
			must(t, f.Close())
		}
		found, err := f.reader().files.Index.Find(keyindex.Query{Hashes: []int32{layout.KeyHash([]byte("b"), []byte("T#red"))}, To: storedir.EndOfTime})
		if must(t, err); brokerMadeThem && len(found) != 3 || !brokerMadeThem && len(found) != 0 {
			t.Errorf("a broker made them: %v, and the tag has %d entries", brokerMadeThem, len(found))
		}
		f.expectSound()
	}
}
