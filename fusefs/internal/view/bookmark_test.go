package view

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"mqfs/backend"
)

// handOver reads a stream up to a position, and returns the bookmark that a successor would have.
func handOver(t *testing.T, s *Stream, position int) (b Bookmark) {
	var last Revision
	var sent bytes.Buffer
	r, buf := s.Open(), make([]byte, 10_000)
	for at := 0; at < position; at += len(buf) {
		_, err := r.ReadAt(t.Context(), buf[:min(len(buf), position-at)], int64(at))
		check(t, err)
		if b := s.Bookmark(int64(at), &last); b != nil {
			sent.Reset()
			check(t, gob.NewEncoder(&sent).Encode(b))
		}
	}
	check(t, gob.NewDecoder(&sent).Decode(&b))
	return b
}

func TestAResumedStreamHasTheSameBytes(t *testing.T) {
	s, random := newStore(t, 3), rand.New(rand.NewPCG(1, 2))
	s.fill(random, 3000, 3)
	log := backend.Dir{Kind: backend.LogFile}
	for name, open := range map[string]func() *Stream{
		"extents": func() *Stream { return s.messages(s) },
		"queue":   func() *Stream { return NewStream(Queue(s, queue(1), s.span("7..900")), JSON) },
		"topic":   func() *Stream { return NewStream(Topic(s, "t", Range{}), Lines) },
		"tag":     func() *Stream { return NewStream(Tag(s, "t", "BB"), JSON) },
		"key":     func() *Stream { return NewStream(Key(s, "", "Aa"), JSON) },
		"file":    func() *Stream { return NewStream(StoreFile(s, log, s.files(log)[0]), Rows(backend.LogFile)) },
	} {
		want, err := rest(t, open().Open(), 0)
		if err != nil || len(want) < 1000 {
			t.Fatalf("%s has %d bytes: %v", name, len(want), err)
		}
		for _, position := range []int{len(want), 200 + random.IntN(len(want)-200), len(want) * 9 / 10} {
			old := open()
			r := Resume(s, old.rendering, handOver(t, old, position)).Open()
			wantRest(t, r, position, want[position:])
			wantRest(t, r, 0, want)
		}
	}
}

func TestAResumedReaderGoesOnPastDeletedMessages(t *testing.T) {
	for _, open := range []func(*store) *Stream{
		func(s *store) *Stream { return s.messages(s) },
		func(s *store) *Stream { return NewStream(Topic(s, "t", Range{}), Lines) },
	} {
		s := newStore(t, 1, segments(64<<10))
		for i := range 3000 {
			s.put(message{body: fmt.Sprintf("%200d", i)})
		}
		want := s.lines(every)
		position := len(want) * 9 / 10
		b := handOver(t, open(s), position)
		s.dropSegment()
		r := Resume(s, Lines, b).Open()
		wantRest(t, r, position, want[position:])
		if _, err := rest(t, r, 0); !errors.Is(err, backend.ErrGone) {
			t.Errorf("the deleted start gives %v", err)
		}
	}
}

func TestAResumedClusterStreamKeepsItsOrderOrRefuses(t *testing.T) {
	s := newStore(t, 3)
	cluster := &fakeCluster{Reader: s}
	stream := NewStream(Topic(cluster, "t", Range{}), Lines)
	follower := stream.Open()
	for i := range 6 { // within one millisecond, where a single merge would go by queue
		s.put(message{queue: queue(2 - i%3), body: fmt.Sprint(i)})
		wantRest(t, follower, 2*i, fmt.Appendln(nil, i))
	}
	wantRest(t, Resume(cluster, Lines, *stream.Bookmark(4, new(Revision))).Open(), 4, []byte("2\n3\n4\n5\n"))
	r := Resume(cluster, Lines, *stream.Bookmark(12, new(Revision))).Open()
	s.put(message{body: "6"})
	wantRest(t, r, 12, []byte("6\n"))
	if got, err := rest(t, r, 0); !errors.Is(err, backend.ErrGone) {
		t.Errorf("going back gives %q, %v", got, err)
	}
}

func TestAResumedStreamRegainsItsSeekPoints(t *testing.T) {
	s := newStore(t, 1)
	for i := range 2000 {
		s.put(message{body: fmt.Sprintf("%2000d", i)})
	}
	want := s.lines(every)
	stream := Resume(s, Lines, handOver(t, NewStream(Topic(s, "t", Range{}), Lines), len(want)))
	middle := len(want) * 3 / 4
	wantRest(t, stream.Open(), middle, want[middle:])
	for _, position := range []int{len(want) / 2, len(want) / 4} { // as tac goes on
		at, _, err := stream.locator.locate(t.Context(), int64(position))
		if check(t, err); position-int(at.position) > len(want)/5 {
			t.Errorf("a read at %d starts from %d", position, at.position)
		}
		wantRest(t, stream.Open(), position, want[position:])
	}
}
