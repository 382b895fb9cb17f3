package view

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"mqfs/backend"
	"mqfs/layout"
)

// drop deletes the nth message that is left.
func (s *store) drop(n int) {
	s.t.Helper()
	m := s.sent[n]
	span := backend.Span{Queue: m.queue, From: layout.QueueOffset(m.offset), To: layout.QueueOffset(m.offset + 1)}
	check(s.t, s.Capabilities().Deleter.Drop(s.t.Context(), []backend.Span{span}))
	s.sent = slices.Delete(s.sent, n, n+1)
}

// gappedViews are selections of a store with two queues.
var gappedViews = map[string]func(*store) Selection{
	"queue": func(s *store) Selection { return Queue(s, queue(0), Range{}) },
	"range": func(s *store) Selection { return Queue(s, queue(0), s.span("20..70")) },
	"topic": func(s *store) Selection { return Topic(s, "t", Range{}) },
	"time": func(s *store) Selection {
		return Topic(s, "t", s.span(fmt.Sprintf("@%d..@%d", noon.Unix()+50, noon.Unix()+150)))
	},
	"tag":  func(s *store) Selection { return Tag(s, "t", "BB") },
	"key":  func(s *store) Selection { return Key(s, "t", "BB") },
	"keys": func(s *store) Selection { return Key(s, "", "BB") },
}

// An opened file remembers the bytes that it had.
type opened struct {
	stream *Stream
	reader *Reader
	text   []byte
}

func TestGapsMoveNoByteOfAnOpenFile(t *testing.T) {
	for seed, r := range []Rendering{Lines, JSON} {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { makeGaps(t, seed, r) })
	}
}

func open(t *testing.T, s *Stream) *Reader {
	r := s.Open()
	t.Cleanup(r.Close)
	return r
}

func makeGaps(t *testing.T, seed int, r Rendering) {
	rng, s, cache := rand.New(rand.NewPCG(uint64(seed), 1)), newStore(t, 2), NewCache(nil)
	s.fill(rng, 200, 2)
	files := map[string][]*opened{}
	front := false // the last to go was the first of its queue, which stops any reader that has yet to pass it
	for range 16 {
		for name, selection := range gappedViews {
			stream, err := cache.Stream(t.Context(), name, selection(s), r)
			check(t, err)
			text, err := rest(t, open(t, NewStream(selection(s), r)), 0)
			check(t, err)
			wantSize(t, stream, len(text))
			now := &opened{stream, open(t, stream), text}
			wantRest(t, now.reader, len(text)/2, text[len(text)/2:])
			if n := len(files[name]); n > 0 {
				last := files[name][n-1]
				if grown := bytes.HasPrefix(text, last.text); grown != (stream.Identity == last.stream.Identity) {
					t.Fatalf("%s: has only grown: %v; was %v, is %v", name, grown, last.stream.Identity, stream.Identity)
				} else if grown && !front {
					wantRest(t, open(t, last.stream), 0, text)
				}
			}
			files[name] = append(files[name], now)
		}
		n := []int{0, len(s.sent) - 1, rng.IntN(len(s.sent)), rng.IntN(len(s.sent))}[rng.IntN(4)]
		front = !slices.ContainsFunc(s.sent[:n], func(m message) bool { return m.queue == s.sent[n].queue })
		s.drop(n)
		s.fill(rng, rng.IntN(3), 2)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			for _, f := range files[name] {
				f.probe(t, name, rng, s, r)
			}
		}
	}
}

// probe reads somewhere, perhaps as the next worker.
func (f *opened) probe(t *testing.T, name string, rng *rand.Rand, s *store, r Rendering) {
	t.Helper()
	at, dst := rng.IntN(len(f.text)), make([]byte, 3000)
	reader := f.reader
	if rng.IntN(3) == 0 {
		reader = open(t, Resume(s, r, *f.stream.Bookmark(int64(at), new(Revision))))
	}
	n, err := reader.ReadAt(t.Context(), dst, int64(at))
	if n = min(n, len(f.text)-at); n == 0 && !errors.Is(err, backend.ErrGone) || !bytes.Equal(dst[:n], f.text[at:at+n]) {
		t.Fatalf("%s at %d of %d: %.40q, %v; want %.40q", name, at, len(f.text), dst[:n], err, f.text[at:])
	}
}

func TestAQueuesReaderStopsOnlyAtANewGap(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(300, 1)
	s.drop(1)
	stream, text := s.messages(s), s.lines(every)
	buffered := stream.Open()
	wantRest(t, buffered, 0, text)
	s.drop(150)
	for _, r := range []*Reader{buffered, stream.Open()} {
		got, err := rest(t, r, 0)
		if same(t, got, text[:150*lineSize]); !errors.Is(err, backend.ErrGone) {
			t.Fatal(err)
		}
		wantRest(t, r, 151*lineSize, text[151*lineSize:])
	}
	wantSize(t, stream, len(text))
}
