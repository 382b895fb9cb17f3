package deadletter

import (
	"testing"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func TestALetterIsFoundOnceAndOnlyFromItsMark(t *testing.T) {
	ctx := t.Context()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := engine.Open("/store", engine.Options{FS: memfs.New(), Manual: true, Configure: func(s *backend.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = 256<<10, 20_000, 64, 1024
	}})
	must(err)
	defer func() { must(store.Close()) }()
	first := func(topic string) backend.Item {
		var batch backend.Batch
		_, err := store.Read(ctx, backend.Span{Queue: backend.Queue{Topic: topic}, To: 1}, &batch)
		must(err)
		return batch.Items[0]
	}
	must(store.EnsureTopic(ctx, "t", 1))
	_, err = store.Append(ctx, backend.Queue{Topic: "t"}, 0, []backend.Message{{Body: []byte("job")}})
	must(err)
	item, topic := first("t"), NewTopic(store, "g")
	letter, err := LetterOf(item, "t", Cause{Rejected, 1})
	must(err)

	before, err := topic.NextMark(ctx, "")
	must(err)
	must(topic.Append(ctx, before, letter))
	after, err := topic.NextMark(ctx, "")
	must(err)
	if p := first("%DLQ%g").Properties(); string(p.Get(layout.PropRetryTopic)) != "t" || string(p.Get(layout.PropOriginID)) != item.ID().String() {
		t.Errorf("the letter has the properties %q", p)
	}
	otherTopic := before
	otherTopic.Epoch++
	topic = NewTopic(store, "g")
	for i, mark := range []Mark{after, otherTopic, before, before} {
		if _, found, err := topic.Find(ctx, mark, letter); err != nil || found != (i == 2) {
			t.Errorf("search %d: got %v and %v", i, found, err)
		}
	}
}
