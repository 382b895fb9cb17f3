package view

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// wander reads as tools do: onwards, a little way back, block by block backwards, and anywhere.
func wander(t *testing.T, rng *rand.Rand, r *Reader, want []byte) {
	buf := make([]byte, 200_000)
	position := 0
	for range 150 {
		size := 1 + rng.IntN([]int{2, 4096, len(buf)}[rng.IntN(3)])
		n, err := r.ReadAt(t.Context(), buf[:size], int64(position))
		if expected := want[min(position, len(want)):min(position+size, len(want))]; err != nil || !bytes.Equal(buf[:n], expected) {
			t.Errorf("%d bytes at %d of %d: got %d, %.40q, %v; want %.40q", size, position, len(want), n, buf[:n], err, expected)
			return
		}
		position = []int{position + n, position + n/2, max(0, position-8192), rng.IntN(len(want) + 100)}[rng.IntN(4)]
	}
}

func TestAnyReadMatchesTheConcatenation(t *testing.T) {
	s := newStore(t, 3)
	inQueue := func(m message) bool { return m.queue.ID == 0 }
	inHour := func(m message) bool { return m.stored.Hour() == 12 && m.stored.Minute() >= 10 }
	hour := s.span("2026-12-25T12:10..2026-12-25T13:00")
	views := []struct {
		name   string
		stream *Stream
		want   func(message) bool
	}{
		{"messages", s.messages(s), inQueue},
		{"messages without an extent", s.messages(s.withoutExtents()), inQueue},
		{"offsets", NewStream(Queue(s, queue(0), s.span("7..1200")), Lines), func(m message) bool { return inQueue(m) && m.offset >= 7 && m.offset <= 1200 }},
		{"offset to time", NewStream(Queue(s, queue(0), s.span("7..2026-12-25T13:00")), Lines), func(m message) bool { return inQueue(m) && m.offset >= 7 && m.stored.Hour() == 12 }},
		{"queue by time", NewStream(Queue(s, queue(0), hour), Lines), func(m message) bool { return inQueue(m) && inHour(m) }},
		{"topic", NewStream(Topic(s, "t", Range{}), Lines), every},
		{"kept topic", s.exact(Topic(s, "t", Range{}), Lines), every},
		{"kept offsets", s.exact(Queue(s, queue(0), s.span("7..1200")), Lines), func(m message) bool { return inQueue(m) && m.offset >= 7 && m.offset <= 1200 }},
		{"topic by time", NewStream(Topic(s, "t", hour), Lines), inHour},
		{"tag", NewStream(Tag(s, "t", "Aa"), Lines), func(m message) bool { return m.tag == "Aa" }},
		{"key", NewStream(Key(s, "t", "Aa"), Lines), func(m message) bool { return m.key == "Aa" }},
		{"key in any topic", NewStream(Key(s, "", "BB"), Lines), func(m message) bool { return m.key == "BB" }},
	}
	// The same streams are read as the topic gains messages and queues. Both times lie in the future at first.
	for round, n := range []int{0, 300, 5000} {
		check(t, s.EnsureTopic(t.Context(), "t", 3+round))
		s.fill(rand.New(rand.NewPCG(1, uint64(round))), n, 3+round)
		for _, v := range views {
			t.Run(fmt.Sprint(v.name, "/", n), func(t *testing.T) {
				want, shared := s.lines(v.want), v.stream.Open()
				var readers sync.WaitGroup
				for seed, r := range []*Reader{shared, shared, v.stream.Open()} {
					readers.Go(func() { wander(t, rand.New(rand.NewPCG(2, uint64(seed))), r, want) })
				}
				readers.Wait()
				wantRest(t, v.stream.Open(), 0, want)
				wantSize(t, v.stream, len(want))
			})
		}
	}
	wantRest(t, NewStream(Topic(s, "t", hour), Lines).Open(), 0, s.lines(inHour))
}

func TestSizeIsExactOrZero(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(100, 1)
	wantSize(t, s.messages(s), 100*lineSize)
	stream := NewStream(Topic(s, "t", Range{}), Lines)
	r := stream.Open()
	_, err := r.ReadAt(t.Context(), make([]byte, 10), 0)
	check(t, err)
	wantSize(t, stream, 0)
	wantRest(t, r, math.MaxInt64-5, nil)
	s.put(message{body: "more"})
	wantSize(t, stream, 100*lineSize+5)
	wantRest(t, r, 100*lineSize, []byte("more\n"))
	if _, err := r.ReadAt(t.Context(), make([]byte, 1), -1); !errors.Is(err, backend.ErrInvalid) {
		t.Errorf("a negative position gave %v", err)
	}
}

// wholeViews returns every way of seeing all that numbered stores in one queue.
func wholeViews(s *store) map[string]*Stream {
	return map[string]*Stream{
		"messages": s.messages(s),
		"queue":    s.messages(s.withoutExtents()),
		"topic":    NewStream(Topic(s, "t", Range{}), Lines),
		"kept":     s.exact(Topic(s, "t", Range{}), Lines),
		"tag":      NewStream(Tag(s, "t", "k"), Lines),
		"key":      NewStream(Key(s, "t", "k"), Lines),
	}
}

// readerAt returns a reader that has read up to a position.
func readerAt(t *testing.T, s *Stream, position int) *Reader {
	r := s.Open()
	_, err := r.ReadAt(t.Context(), make([]byte, position), 0)
	check(t, err)
	return r
}

func wantGone(t *testing.T, r *Reader, position int) {
	t.Helper()
	if got, err := rest(t, r, position); len(got) > 0 || !errors.Is(err, backend.ErrGone) {
		t.Errorf("at %d got %.20q, %v; want ErrGone", position, got, err)
	}
}

func TestDeletingTheHead(t *testing.T) {
	s := newStore(t, 1, segments(32<<10))
	s.numbered(400, 1)
	readers := map[string][]*Reader{}
	streams := wholeViews(s)
	const stops = 70
	for name, stream := range streams {
		for i := range stops {
			readers[name] = append(readers[name], readerAt(t, stream, (i+1)*lineSize))
		}
	}
	s.dropSegment()
	head := s.dropSegment() * lineSize
	text := s.lines(every)
	for name, stream := range streams {
		t.Run(name, func(t *testing.T) {
			for i, r := range readers[name] {
				if position := (i + 1) * lineSize; position < head {
					wantGone(t, r, position)
				} else {
					wantRest(t, r, position, text[position:])
				}
			}
			wantGone(t, stream.Open(), 0)
			wantGone(t, readers[name][stops-1], head-1)
			wantRest(t, stream.Open(), 300*lineSize, text[300*lineSize:])
			wantSize(t, stream, len(text))
		})
	}
	wantRest(t, streams["messages"].Open(), head, text[head:])
	for _, stream := range wholeViews(s) {
		wantRest(t, stream.Open(), 0, text[head:])
	}
}

func TestDeletionElsewhereDisturbsNoReader(t *testing.T) {
	s := newStore(t, 2)
	s.put(message{queue: queue(1), body: "other"})
	s.numbered(300, 1)
	stream := NewStream(Key(s, "t", "k"), Lines)
	want := s.lines(func(m message) bool { return m.key == "k" })
	wantRest(t, stream.Open(), 0, want)
	check(t, s.Purge(t.Context(), queue(1)))
	wander(t, rand.New(rand.NewPCG(3, 3)), stream.Open(), want)
}

type liveCounter struct {
	*store
	calls int
}

func (c *liveCounter) Capabilities() *backend.Capabilities {
	can := *c.store.Capabilities()
	can.Records = c
	return &can
}

func (c *liveCounter) Live(ctx context.Context, records []layout.LogOffset) (int, error) {
	c.calls++
	return c.store.Live(ctx, records)
}

func TestALongMessageIsCheckedOncePerDeletion(t *testing.T) {
	s := &liveCounter{store: newStore(t, 2)}
	s.put(message{body: strings.Repeat("x", 900_000)})
	want := s.lines(every)
	r := readerAt(t, NewStream(Queue(s, queue(0), Range{}), Lines), 1)
	s.put(message{queue: queue(1), body: "other"})
	check(t, s.Purge(t.Context(), queue(1)))
	wantRest(t, r, 1, want[1:])
	if s.calls != 1 {
		t.Errorf("checked %d times", s.calls)
	}
	check(t, s.Purge(t.Context(), queue(0)))
	wantGone(t, r, 800_000)
}

func TestPurgeIsNeverASilentGap(t *testing.T) {
	s := newStore(t, 2)
	s.numbered(600, 2)
	var readers []*Reader
	for _, sel := range []Selection{Topic(s, "t", Range{}), Key(s, "t", "k")} {
		readers = append(readers, readerAt(t, NewStream(sel, Lines), 10*lineSize))
	}
	check(t, s.Purge(t.Context(), queue(1)))
	for _, r := range readers {
		got, err := rest(t, r, 10*lineSize)
		same(t, got, s.lines(every)[10*lineSize:11*lineSize])
		if !errors.Is(err, backend.ErrGone) {
			t.Errorf("got %v, want ErrGone", err)
		}
	}
}

func TestFollowerOutlivesAPurgeButNotItsTopic(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(3, 1)
	var readers []*Reader
	for _, stream := range wholeViews(s) {
		readers = append(readers, readerAt(t, stream, 3*lineSize))
	}
	check(t, s.Purge(t.Context(), queue(0)))
	s.numbered(1, 1)
	for _, r := range readers {
		wantRest(t, r, 3*lineSize, s.lines(every)[3*lineSize:])
	}
	check(t, s.Purge(t.Context(), queue(0)))
	check(t, s.DeleteTopic(t.Context(), "t"))
	for range 2 {
		for _, r := range readers {
			wantGone(t, r, 4*lineSize)
		}
		check(t, s.EnsureTopic(t.Context(), "t", 1))
		s.numbered(10, 1)
	}
}

func TestDamageComesAfterAllThatPrecedesIt(t *testing.T) {
	s := newStore(t, 3)
	s.numbered(300, 3)
	s.damage("<129>")
	before := s.lines(every)[:129*lineSize]
	inQueue := s.lines(func(m message) bool { return m.queue.ID == 0 })
	for name, c := range map[string]struct {
		stream *Stream
		want   []byte
	}{
		"messages": {s.messages(s), inQueue[:43*lineSize]},
		"topic":    {NewStream(Topic(s, "t", Range{}), Lines), before},
		"tag":      {NewStream(Tag(s, "t", "k"), Lines), before},
		"key":      {NewStream(Key(s, "t", "k"), Lines), before},
	} {
		r := c.stream.Open()
		for range 2 {
			got, err := rest(t, r, 0)
			same(t, got, c.want)
			if _, ok := errors.AsType[*backend.CorruptionError](err); !ok {
				t.Fatalf("%s: got %v, want damage", name, err)
			}
			if name != "key" && !strings.Contains(err.Error(), "go on with at/44.. in topics/t/queues/0") {
				t.Errorf("%s: no way on in %q", name, err)
			}
		}
	}
	wantText(t, Queue(s, queue(0), s.span("44..")), string(inQueue[44*lineSize:]))
}

func TestInterruptedReadCanBeRepeated(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(50, 1)
	stopped, cancel := context.WithCancel(t.Context())
	cancel()
	for name, stream := range wholeViews(s) {
		r := readerAt(t, stream, 1)
		if _, err := r.ReadAt(stopped, make([]byte, 1), 40*lineSize); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: got %v", name, err)
		}
		wantRest(t, r, 0, s.lines(every))
	}
}

// meter counts the bytes of records that are read. A cursor and its read-ahead read at once.
type meter struct {
	backend.Reader
	bytes atomic.Int64
}

func (m *meter) Read(ctx context.Context, span backend.Span, into *backend.Batch) (layout.QueueOffset, error) {
	next, err := m.Reader.Read(ctx, span, into)
	for _, item := range into.Items {
		m.bytes.Add(int64(item.Size()))
	}
	return next, err
}

func TestSeeksReadLittle(t *testing.T) { withReadAhead(t, seeksReadLittle) }

func seeksReadLittle(t *testing.T, s *store) {
	const n = 8000
	s.numbered(n, 1)
	m := &meter{Reader: s}
	located := s.messages(m)
	marked := NewStream(Topic(m, "t", Range{}), Lines)
	wantRest(t, marked.Open(), n*lineSize, nil)
	for _, stream := range []*Stream{located, marked} {
		m.bytes.Store(0)
		wantRest(t, stream.Open(), (n-5)*lineSize, s.lines(every)[(n-5)*lineSize:])
		if m.bytes.Load() > n*lineSize/8 {
			t.Errorf("the last five lines took %d bytes of records", m.bytes.Load())
		}
		m.bytes.Store(0)
		r, buf := stream.Open(), make([]byte, 4096)
		for line := range n { // as bash's read does
			_, err := r.ReadAt(t.Context(), buf, int64(line*lineSize))
			check(t, err)
		}
		if m.bytes.Load() > n*lineSize*5/4 {
			t.Errorf("reading line by line took %d bytes of records", m.bytes.Load())
		}
	}
}

func TestReadAheadIsDroppedWhereItCannotBeChecked(t *testing.T) {
	s := newStore(t, 1)
	s.numbered(3, 1)
	r := readerAt(t, NewStream(Queue(offering{Reader: s}, queue(0), Range{}), Lines), lineSize)
	check(t, s.Purge(t.Context(), queue(0)))
	wantGone(t, r, lineSize)
}

func TestManyQueuesKeepFewSeekPoints(t *testing.T) {
	s := newStore(t, 10_000)
	s.numbered(9000, 50)
	stream := NewStream(Topic(s, "t", Range{}), Lines)
	wantRest(t, stream.Open(), 0, s.lines(every))
	if n := len(stream.locator.(*seekTable).points); n < 4 || n > minSeekPoints {
		t.Errorf("%d seek points", n)
	}
	wantRest(t, stream.Open(), 5_000_001, s.lines(every)[5_000_001:])
}

func TestLargeMessagesAreNotHoarded(t *testing.T) {
	const queues, size = 8, 5 << 20
	s := newStore(t, queues, segments(64<<20))
	for i := range queues {
		s.put(message{queue: queue(i * 3 % queues), body: strings.Repeat(fmt.Sprint(i), size)})
		s.put(message{queue: queue(i), body: "small"})
	}
	r := readerAt(t, NewStream(Topic(s, "t", Range{}), Lines), 1)
	held := 0
	for _, l := range r.cursor.(*topicCursor).merge.inputs {
		for _, item := range l.queue.batch.Items {
			held += int(item.Size())
		}
	}
	if held > 2*mergeBudget+size {
		t.Errorf("the merge holds %d bytes", held)
	}
	wantRest(t, r, 0, s.lines(every))
	if cap(r.window.text) > maxIdleText {
		t.Errorf("an idle reader holds %d bytes", cap(r.window.text))
	}
}

func TestAClusterMergesByTimeAndThenByQueue(t *testing.T) {
	s := newStore(t, 2)
	for _, body := range []string{"early", "late"} {
		s.put(message{queue: queue(1), body: body + "1"})
		s.put(message{queue: queue(0), body: body + "0"})
		s.now = s.now.Add(time.Second)
	}
	wantText(t, Topic(&fakeCluster{Reader: s}, "t", Range{}), "early0\nearly1\nlate0\nlate1\n")
}

const bulkLine = 100

// bulk returns a store of n short lines, written to the queues in turn in runs of that length.
func bulk(t testing.TB, n, queues, run int) *store {
	s := newStore(t, queues, segments(64<<20), func(c *backend.Settings) { c.QueueFileSize = 6_000_000 })
	batch := make([]backend.Message, run)
	for i := range batch {
		batch[i].Body = bytes.Repeat([]byte("x"), bulkLine-1)
	}
	for i := range n / run {
		_, err := s.Append(t.Context(), queue(i%queues), 0, batch)
		check(t, err)
	}
	return s
}

func drain(t testing.TB, s *Stream, buf []byte) (size int64) {
	for r := s.Open(); ; {
		n, err := r.ReadAt(t.Context(), buf, size)
		check(t, err)
		if size += int64(n); n == 0 {
			return size
		}
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	const n = 100_000
	most := float64(n / 25) // each read makes some, and more while the readers of earlier tests fill the budget
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		most *= 5 // the race detector drops pooled buffers at random, which the engine then grows anew
	}
	s, buf := bulk(t, n, 2, 10), make([]byte, 128<<10)
	for name, stream := range map[string]*Stream{
		"messages": s.messages(s),
		"topic":    NewStream(Topic(s, "t", Range{}), Lines),
		"rows":     NewStream(Topic(s, "t", Range{}), Rows(backend.LogFile)),
	} {
		if allocs := testing.AllocsPerRun(1, func() { drain(t, stream, buf) }); allocs > most {
			t.Errorf("%s: %v allocations for up to %d messages", name, allocs, n)
		}
	}
}

// BenchmarkLines reads a file of short lines. Its peer, "records", only fetches them from the store.
func BenchmarkLines(b *testing.B) {
	const n = 500_000
	buf := make([]byte, 128<<10)
	measure := func(name string, pass func()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(n * bulkLine)
			for b.Loop() {
				pass()
			}
			b.ReportMetric(float64(b.N)*n/b.Elapsed().Seconds(), "messages/s")
		})
	}
	one, many := bulk(b, n, 1, 1000), bulk(b, n, 8, 4)
	measure("records", func() {
		var batch backend.Batch
		for span := (backend.Span{Queue: queue(0), To: n}); span.From < n; {
			var err error
			span.From, err = one.Read(b.Context(), span, &batch)
			check(b, err)
		}
	})
	measure("messages", func() { drain(b, one.messages(one), buf) })
	measure("topic of 1", func() { drain(b, NewStream(Topic(one, "t", Range{}), Lines), buf) })
	measure("topic of 8", func() { drain(b, NewStream(Topic(many, "t", Range{}), Lines), buf) })
}
