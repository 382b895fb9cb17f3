package view

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/internal/samples"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// world is a store on a disk that can crash, and what each view last looked like.
type world struct {
	*store
	disk   *memfs.FS
	random *rand.Rand
	cache  *Cache
	last   map[string]look
	queues int
}

type look struct {
	Identity
	text []byte
}

func (w *world) open() {
	var err error
	w.Store, err = engine.Open("/store", engine.Options{
		FS: w.disk, Manual: true, Now: func() time.Time { return w.now },
		Configure: func(c *backend.Settings) {
			c.SegmentSize, c.QueueFileSize, c.IndexSlots, c.IndexEntries = 128<<10, 50*layout.EntrySize, 101, 5000
		},
	})
	check(w.t, err)
	w.cache = NewCache(nil)
}

func (w *world) write() {
	pieces := []string{"plain ", `"`, "\\", "\n", "\t\r", "\x00", "茶", "\xff"}
	for range 1 + w.random.IntN(40) {
		var body strings.Builder
		for kinds, n := 1+w.random.IntN(len(pieces)), w.random.IntN(6); n > 0; n-- {
			body.WriteString(strings.Repeat(pieces[w.random.IntN(kinds)], w.random.IntN([]int{3, 3, 30, 1500}[w.random.IntN(4)])))
		}
		names := []string{"Aa", "BB", `"q" 茶`, ""}
		p := layout.Properties(nil).With(layout.PropTags, names[w.random.IntN(4)]).With(layout.PropKeys, names[w.random.IntN(4)]).With("p", names[w.random.IntN(4)])
		w.append(queue(w.random.IntN(w.queues)), body.String(), p)
		w.now = w.now.Add(time.Second)
	}
}

// step changes the store. It reports whether the mount has gone on, so that a file that has not moved must keep its identity.
func (w *world) step() (sameMount bool) {
	ctx, q := w.t.Context(), queue(w.random.IntN(w.queues))
	switch n := w.random.IntN(100); {
	case n < 50:
		w.write()
	case n < 55:
		w.queues++
		check(w.t, w.EnsureTopic(ctx, "t", w.queues))
	case n < 62:
		check(w.t, w.Checkpoint())
	case n < 68:
		check(w.t, w.Purge(ctx, q))
	case n < 74:
		dir := backend.Dir{Kind: backend.QueueFile, Queue: q}
		if files := w.files(dir); len(files) > 0 {
			check(w.t, w.RemoveFile(ctx, dir, files[0].Name))
		}
	case n < 80:
		w.dropSegment()
	case n < 82:
		for id := range w.queues {
			check(w.t, w.Purge(ctx, queue(id)))
		}
		check(w.t, errors.Join(w.DeleteTopic(ctx, "t"), w.EnsureTopic(ctx, "t", w.queues)))
	case n < 92:
		check(w.t, w.Sync(ctx))
		w.disk = w.disk.Crash(w.random)
		w.open()
		return false
	default:
		check(w.t, errors.Join(w.Close(), vfs.RemoveAll(w.disk, "/store/mqfs/state")))
		w.open()
		return false
	}
	return true
}

func (w *world) checkViews(sameMount bool) {
	selections := map[string]Selection{
		"queue": Queue(w, queue(0), Range{}), "offsets": Queue(w, queue(1), w.span("20..70")), "topic": Topic(w, "t", Range{}),
		"age": Topic(w, "t", w.span("1m")), "ages": Queue(w, queue(0), w.span("3m..30s")), "times": Topic(w, "t", w.span("2026-12-25T12:01..2026-12-25T12:05")),
		"key": Key(w, "t", "Aa"), "key in any topic": Key(w, "", "茶"), "tag": Tag(w, "t", "BB"),
	}
	for name, s := range selections {
		w.checkView(name, s, Lines, sameMount)
		w.checkView("json/"+name, s, JSON, sameMount)
	}
	dir := backend.Dir{Kind: backend.QueueFile, Queue: queue(0)}
	for _, f := range w.files(dir) {
		w.checkView(f.Name, StoreFile(w, dir, f), Rows(backend.QueueFile), sameMount)
	}
}

func (w *world) checkView(name string, s Selection, r Rendering, sameMount bool) {
	want, err := rest(w.t, NewStream(s, r).Open(), 0)
	check(w.t, err)
	stream, err := w.cache.Stream(w.t.Context(), name, s, r)
	check(w.t, err)
	if size, err := stream.Size(w.t.Context()); err != nil || size != int64(len(want)) {
		w.t.Fatalf("%s has the size %d, %v, and %d bytes", name, size, err, len(want))
	}
	from := w.random.IntN(len(want) + 1)
	wantRest(w.t, stream.Open(), from, want[from:])

	last, seen := w.last[name]
	w.last[name] = look{stream.Identity, want}
	moved, renewed := !bytes.HasPrefix(want, last.text), stream.Identity != last.Identity
	switch {
	case !seen:
	case moved && !renewed:
		w.t.Fatalf("the bytes of %s have moved, and it is still %+v", name, last.Identity)
	case !moved && renewed && sameMount && len(last.text) > len(r.header) && stream.Epoch == last.Epoch:
		w.t.Fatalf("%s has only grown, and has gone from %+v to %+v", name, last.Identity, stream.Identity)
	case renewed && keepsSizes(s, r) && !sameMount:
		w.t.Fatalf("a restart has changed %s from %+v to %+v", name, last.Identity, stream.Identity)
	}
}

func TestEveryViewHasItsSizeAndIdentity(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{store: &store{t: t, now: noon}, disk: memfs.New(), random: rand.New(rand.NewPCG(seed, 14)), last: map[string]look{}, queues: 2}
			w.open()
			check(t, w.EnsureTopic(t.Context(), "t", w.queues))
			for range 30 {
				sameMount := w.step()
				if !sameMount && w.random.IntN(2) == 0 { // writes and deletions meet a queue that has not been measured
					w.checkView("queue", Queue(w, queue(0), Range{}), Lines, false)
					w.write()
					w.step()
					clear(w.last)
				}
				w.checkViews(sameMount)
			}
			check(t, w.Close())
		})
	}
}

// A broker's records have compressed bodies, IPv6 hosts and tag codes that are times.
func TestABrokersStoreGetsItsSizes(t *testing.T) {
	sample := samples.Unpack(t, samples.Unusual5)
	opened, err := engine.Open(sample.Dir, engine.Options{Manual: true, Access: engine.Writable})
	check(t, err)
	w := &world{store: &store{Store: opened, t: t}, random: rand.New(rand.NewPCG(1, 1)), cache: NewCache(nil), last: map[string]look{}}
	topics, err := w.Topics(t.Context())
	check(t, err)
	for _, topic := range topics {
		w.checkView(topic, Topic(w, topic, Range{}), JSON, true)
		dir := backend.Dir{Kind: backend.QueueFile, Queue: backend.Queue{Topic: topic}}
		for _, f := range w.files(dir) {
			w.checkView(topic+f.Name, StoreFile(w, dir, f), Rows(backend.QueueFile), true)
		}
	}
	if check(t, w.Close()); len(w.last) <= len(topics) {
		t.Error("no queue has a file")
	}
}

// reads returns how many records the store has read for a piece of work, its own scans included.
func (s *store) reads(work func()) int64 {
	before, _ := s.Traffic().Out.Totals()
	work()
	after, _ := s.Traffic().Out.Totals()
	return after - before
}

// pour stores n short messages, in runs of that length for one queue after another.
func (s *store) pour(n, queues, run int) {
	msgs, ids := make([]backend.Message, n), make([]int, n)
	for i := range n {
		msgs[i].Body, ids[i] = fmt.Appendf(nil, "%030d", i), i/run%queues
	}
	_, err := s.Scatter(s.t.Context(), "t", 0, msgs, ids)
	check(s.t, err)
}

func TestATopicIsSizedAndSoughtWithoutAScan(t *testing.T) {
	const queues, short = 20, 10_000
	for _, run := range []int{1, 700} {
		s := newStore(t, queues, segments(64<<20), func(c *backend.Settings) { c.QueueFileSize = 1 << 20 })
		var tails []int64
		for _, n := range []int{short, 9 * short} {
			s.pour(n, queues, run)
			var stream *Stream
			var size int64
			if read := s.reads(func() {
				stream = s.exact(Topic(s, "t", Range{}), JSON)
				size, _ = stream.Size(t.Context())
			}); read > 0 || size < int64(n) {
				t.Errorf("the size %d took %d records", size, read)
			}
			tails = append(tails, s.reads(func() {
				if got, err := rest(t, stream.Open(), int(size)-8192); err != nil || !bytes.HasSuffix(got, fmt.Appendf(nil, "%d\"}\n", n-1)) || len(got) != 8192 {
					t.Errorf("the last block is %d bytes, %.60q: %v", len(got), got, err)
				}
			}))
		}
		if tails[1] > 2*tails[0] || tails[1] > short/2 {
			t.Errorf("the tail took %d records, and %d in a tenth of the topic", tails[1], tails[0])
		}
		want, err := rest(t, NewStream(Topic(s, "t", Range{}), Lines).Open(), 0)
		check(t, err)
		wander(t, rand.New(rand.NewPCG(5, 5)), s.exact(Topic(s, "t", Range{}), Lines).Open(), want)
	}
}

func TestASeekInATopicNeverSkipsAPurgedQueue(t *testing.T) {
	s := newStore(t, 3)
	s.numbered(600, 3)
	s.numbered(600, 2)
	text, stream := s.lines(every), s.exact(Topic(s, "t", Range{}), Lines)
	check(t, s.Purge(t.Context(), queue(2)))
	wantGone(t, stream.Open(), 599*lineSize)
	wantRest(t, stream.Open(), 600*lineSize, text[600*lineSize:])
	wantSize(t, stream, len(text))
}

func TestAKeyIsMeasuredOnce(t *testing.T) {
	s, cache := newStore(t, 1), NewCache(nil)
	stat := func(want int) int64 {
		return s.reads(func() {
			stream, err := cache.Stream(t.Context(), "k", Key(s, "t", "k"), Lines)
			check(t, err)
			wantSize(t, stream, want*lineSize)
		})
	}
	s.numbered(300, 1)
	stat(300)
	s.numbered(2, 1)
	if read := stat(302); read != 2 {
		t.Errorf("two more messages took %d records", read)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	s, cache := newStore(t, 1), NewCache(nil)
	name := strings.Repeat("n", 64<<10)
	for i := range 2 * cacheBudget / len(name) {
		_, err := cache.Stream(t.Context(), fmt.Sprint(name, i), Tag(s, "t", "k"), Lines)
		check(t, err)
	}
	if n := cache.entries.Len(); n == 0 || n*len(name) > cacheBudget {
		t.Errorf("%d entries are kept", n)
	}
}

func TestASizeLeadsToTheDamage(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(10, 1)
	s.damage("<9>")
	stream := s.exact(Tag(s, "t", "k"), Lines)
	wantSize(t, stream, 9*lineSize+1)
	if _, err := rest(t, stream.Open(), 9*lineSize); !unreadable(err) {
		t.Errorf("the last byte gives %v", err)
	}
}

func TestAnInterruptedSizeCanBeRepeated(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(50, 1)
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	stream := s.exact(Key(s, "t", "k"), Lines)
	if _, err := stream.Size(stopped); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantSize(t, stream, 50*lineSize)
}

func TestASharedStreamResumesFromItsLiveliestReader(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(2, 1)
	stream := s.messages(s)
	idle := handOver(t, stream, 1)
	s.numbered(2, 1)
	lively := handOver(t, stream, 4*lineSize)
	check(t, s.Purge(t.Context(), queue(0)))
	s.numbered(1, 1)
	stream = Resume(s, Lines, idle)
	stream.Learn(lively)
	wantSize(t, stream, 5*lineSize)
	wantRest(t, stream.Open(), 4*lineSize, s.lines(every)[4*lineSize:])
}

func TestAnEarlierWorkersBookmarkIsResumed(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(300, 1)
	origin, err := s.Extent(t.Context(), queue(0))
	check(t, err)
	stream := Resume(s, Lines, Bookmark{Origin: &origin, Points: []Point{{Position: 300 * lineSize, Span: backend.Span{From: 300}}}})
	s.numbered(1, 1)
	wantSize(t, stream, 301*lineSize)
	wantRest(t, stream.Open(), 200*lineSize, s.lines(every)[200*lineSize:])
}
