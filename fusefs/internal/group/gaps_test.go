package group

import (
	"testing"

	"mqfs/backend"
)

func (r *rig) erase(m Ref) {
	must(r.t, r.store.Capabilities().Deleter.Drop(ctx, []backend.Span{{Queue: m.Queue, From: m.Offset, To: m.Offset + 1}}))
}

func TestAFeedWithdrawsWhatIsErasedFromItsBatch(t *testing.T) {
	r := newRig(t, "g", 1)
	r.add(0, 8)
	feed := r.Feed(ctx, lines, false)
	var text []byte
	read := func(size int) int {
		dst := make([]byte, size)
		n, err := feed.ReadAt(ctx, dst, int64(len(text)))
		must(t, err)
		text = append(text, dst[:n]...)
		return n
	}
	read(100)
	read(100)
	read(100)
	text = text[:len("0-0\n0-1\n0-2\n0")] // it holds 3 to 6, and its reader seeks back into the first
	r.erase(at(0, 5))
	read(3)
	r.expectPending("0-6", "0-7")
	for read(100) > 0 {
	}
	feed.Close()
	if want := "0-0\n0-1\n0-2\n0-3\n0-4\n0-6\n0-7\n"; string(text) != want || r.lag() != 0 {
		t.Errorf("read %q, and %d are left", text, r.lag())
	}
}

// eraseOdd erases the odd offsets before one.
func (r *rig) eraseOdd(before int) {
	var spans []backend.Span
	for offset := 1; offset < before; offset += 2 {
		m := at(0, offset)
		spans = append(spans, backend.Span{Queue: m.Queue, From: m.Offset, To: m.Offset + 1})
	}
	must(r.t, r.store.Capabilities().Deleter.Drop(ctx, spans))
}

func TestManyGapsAreAcknowledgedAtOnce(t *testing.T) {
	r := newRig(t, "g", 1)
	r.add(0, 101)
	r.eraseOdd(101)
	changes := 0
	r.progress.schedule = func() { changes++ }
	if lag := r.lag(); lag != 51 || changes != 1 {
		t.Errorf("the lag is %d, after %d changes", lag, changes)
	}
}

func TestDeletedMessagesOfOtherTagsAreNotAhead(t *testing.T) {
	r := newRig(t, "g", 1)
	r.addTagged(0, 0, "a", "b", "a", "b", "a")
	r.setTags("a")
	r.expectPending("0-0", "0-2", "0-4")
	r.eraseOdd(5)
	if lag := r.lag(); lag != 3 || r.progress.ahead.Load() != 0 {
		t.Errorf("the lag is %d, with %d ahead", lag, r.progress.ahead.Load())
	}
	if r.setTags(); r.lag() != 3 {
		t.Errorf("without tags, the lag is %d", r.lag())
	}
}
