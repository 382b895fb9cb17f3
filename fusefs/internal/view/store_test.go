package view

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/layout"
)

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)

// store is a real store whose clock the test sets, and a list of what went in.
type store struct {
	*engine.Store
	t    testing.TB
	dir  string
	now  time.Time
	sent []message
}

type message struct {
	queue          backend.Queue
	offset         int
	body, tag, key string
	stored         time.Time
}

func queue(id int) backend.Queue { return backend.Queue{Topic: "t", ID: int32(id)} }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t testing.TB, queues int, changes ...func(*backend.Settings)) *store {
	t.Helper()
	s := &store{t: t, dir: t.TempDir(), now: noon}
	var err error
	s.Store, err = engine.Open(s.dir, engine.Options{
		Manual: true,
		Now:    func() time.Time { return s.now },
		Configure: func(c *backend.Settings) {
			c.SegmentSize, c.QueueFileSize, c.IndexSlots, c.IndexEntries = 1<<20, 20_000, 101, 5000
			for _, change := range changes {
				change(c)
			}
		},
	})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	check(t, s.EnsureTopic(t.Context(), "t", queues))
	return s
}

func segments(size int64) func(*backend.Settings) {
	return func(c *backend.Settings) { c.SegmentSize = size }
}

func (s *store) put(m message) {
	s.t.Helper()
	if m.queue.Topic == "" {
		m.queue = queue(0)
	}
	info, err := s.Queue(s.t.Context(), m.queue)
	check(s.t, err)
	m.offset, m.stored = int(info.Next), s.now
	s.append(m.queue, m.body, layout.Properties(nil).With(layout.PropTags, m.tag).With(layout.PropKeys, m.key))
	s.sent = append(s.sent, m)
}

func (s *store) append(q backend.Queue, body string, p layout.Properties) {
	s.t.Helper()
	_, err := s.Append(s.t.Context(), q, 0, []backend.Message{{Body: []byte(body), Properties: p}})
	check(s.t, err)
}

// fill stores n messages of every shape, a second apart.
func (s *store) fill(rng *rand.Rand, n, queues int) {
	for range n {
		body := fmt.Sprint(len(s.sent), strings.Repeat("茶\x00", rng.IntN(300)))
		switch rng.IntN(200) {
		case 0:
			body += strings.Repeat("long", rng.IntN(50_000))
		case 1, 2, 3:
			body = ""
		case 4, 5, 6:
			body += "\r\n"
		}
		// "Aa" and "BB" have the same hash.
		names := []string{"Aa", "Aa", "BB", ""}
		s.put(message{queue: queue(rng.IntN(queues)), body: body, tag: names[rng.IntN(4)], key: names[rng.IntN(4)]})
		s.now = s.now.Add(time.Second)
	}
}

const lineSize = 1000

// numbered stores lines of lineSize bytes in the queues in turn, all with the key and tag k.
func (s *store) numbered(n, queues int) {
	for range n {
		i := len(s.sent)
		s.put(message{queue: queue(i % queues), body: fmt.Sprintf("%-*s", lineSize-1, fmt.Sprintf("<%d>", i)), key: "k", tag: "k"})
	}
}

// lines is the plain concatenation that a view must match.
func (s *store) lines(want func(message) bool) []byte {
	var text []byte
	for _, m := range s.sent {
		if want(m) {
			text = append(append(text, strings.TrimSuffix(m.body, "\n")...), '\n')
		}
	}
	return text
}

func every(message) bool { return true }

func (s *store) files(dir backend.Dir) []backend.FileInfo {
	s.t.Helper()
	files, err := s.Files(s.t.Context(), dir)
	check(s.t, err)
	return files
}

// dropSegment removes the oldest segment, and returns how many messages the topic has lost so far.
func (s *store) dropSegment() (lost int) {
	s.t.Helper()
	check(s.t, s.RemoveFile(s.t.Context(), backend.Dir{}, s.files(backend.Dir{})[0].Name))
	queues, err := s.Queues(s.t.Context(), "t")
	check(s.t, err)
	for _, q := range queues {
		lost += int(q.First)
	}
	return lost
}

// damage changes a byte of some text in the first segment.
func (s *store) damage(text string) {
	s.t.Helper()
	path := filepath.Join(s.dir, "commitlog", layout.FileName(0))
	data, err := os.ReadFile(path)
	check(s.t, err)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(s.t, err)
	_, err = f.WriteAt([]byte{'!'}, int64(bytes.Index(data, []byte(text))))
	check(s.t, err)
	check(s.t, f.Close())
}

// offering is a back end with other capabilities.
type offering struct {
	backend.Reader
	can backend.Capabilities
}

func (o offering) Capabilities() *backend.Capabilities { return &o.can }

func (s *store) withoutExtents() backend.Reader {
	can := *s.Capabilities()
	can.Extents = nil
	return offering{s, can}
}

// messages returns the lines of the first queue, read through b.
func (s *store) messages(b backend.Reader) *Stream {
	s.t.Helper()
	if b.Capabilities().Extents != nil {
		return s.exact(Queue(b, queue(0), Range{}), Lines)
	}
	stream := NewStream(Queue(b, queue(0), Range{}), Lines)
	check(s.t, stream.Start(s.t.Context()))
	return stream
}

// exact returns a selection from a new Cache.
func (s *store) exact(selection Selection, r Rendering) *Stream {
	s.t.Helper()
	stream, err := NewCache(nil).Stream(s.t.Context(), "", selection, r)
	check(s.t, err)
	return stream
}

func (s *store) span(text string) Range {
	s.t.Helper()
	r, err := ParseRange(text, s.now)
	check(s.t, err)
	return r
}

// rest reads from a position to the end or an error.
func rest(t testing.TB, r *Reader, position int) ([]byte, error) {
	var text []byte
	buf := make([]byte, 50_000)
	for {
		n, err := r.ReadAt(t.Context(), buf, int64(position+len(text)))
		if text = append(text, buf[:n]...); n == 0 {
			return text, err
		}
	}
}

func wantRest(t testing.TB, r *Reader, position int, want []byte) {
	t.Helper()
	got, err := rest(t, r, position)
	check(t, err)
	same(t, got, want)
}

func wantText(t testing.TB, s Selection, want string) {
	t.Helper()
	wantRest(t, NewStream(s, Lines).Open(), 0, []byte(want))
}

func same(t testing.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, %.60q; want %d, %.60q", len(got), got, len(want), want)
	}
}

func wantSize(t testing.TB, s *Stream, want int) {
	t.Helper()
	if got, err := s.Size(t.Context()); err != nil || got != int64(want) {
		t.Fatalf("size is %d, %v; want %d", got, err, want)
	}
}
