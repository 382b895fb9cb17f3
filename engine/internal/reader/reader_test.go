package reader_test

import (
	"errors"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/storetest"
	"mqfs/layout"
)

var a = storetest.A

func TestAReadStopsBeforeDamage(t *testing.T) {
	r := storetest.New(t)
	r.Put(a, 5)
	e := r.Damage(a, 3)
	var b backend.Batch
	if next, err := r.Reader().Read(t.Context(), backend.Span{Queue: a, To: 5}, &b); next != 3 || len(b.Items) != 3 || err != nil {
		t.Fatalf("read %d messages up to %d: %v", len(b.Items), next, err)
	}
	_, err := r.Reader().Read(t.Context(), backend.Span{Queue: a, From: 3, To: 5}, &b)
	if damage, ok := errors.AsType[*backend.CorruptionError](err); !ok || damage.Message != 3 || damage.LogOffset != e.LogOffset {
		t.Errorf("got %v", err)
	}
}

func TestBadEntriesAreFoundInTheLogAndWrittenBack(t *testing.T) {
	r := storetest.New(t)
	r.Put(a, 8)
	want := parttest.Get(r.View(a).Entry(4))
	path, at := r.View(a).Entries.Locate(3)
	r.Overwrite(path, at, make([]byte, 3*layout.EntrySize))
	r.Expect(a, 0, 8)
	if got := parttest.Get(r.View(a).Entries.Entry(4)); got != want || !r.Noted("had bad entries") {
		t.Errorf("the file has %+v, want %+v", got, want)
	}
}

func TestKeysAreFoundUntilDeleted(t *testing.T) {
	r := storetest.New(t)
	r.Put(a, 60)
	r.Put(storetest.B, 1)
	keys, query := r.Reader().Keys(), backend.KeyQuery{Topic: a.Topic, Keys: []string{storetest.Body(a, 42)}}
	var b backend.Batch
	parttest.Get(r.Reader().Get(parttest.Get(keys.Find(query, nil)), &b))
	if len(b.Items) != 1 || b.Items[0].QueueOffset() != 42 || !parttest.Get(keys.Has(query)) {
		t.Errorf("found %d messages", len(b.Items))
	}
	parttest.Must(t, r.Deleter().Purge(t.Context(), a))
	if recent := parttest.Get(keys.Recent(100)); parttest.Get(keys.Has(query)) || !slices.Equal(recent, []string{"b-0-0"}) {
		t.Errorf("after the purge, the keys are %q", recent)
	}
}
