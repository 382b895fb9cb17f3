package view

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"mqfs/backend"
	"mqfs/layout"
)

func wantFirst(t *testing.T, s Selection, want string, wantErr error) {
	t.Helper()
	var got []byte
	text, err := Whole(t.Context(), s, Body, Lines)
	if err == nil {
		defer text.Close()
		got = make([]byte, text.Len())
		_, err = text.ReadAt(t.Context(), got, 0)
	}
	if string(got) != want || !errors.Is(err, wantErr) {
		t.Errorf("got %q, %v; want %q, %v", got, err, want, wantErr)
	}
}

func TestOneOffset(t *testing.T) {
	s := newStore(t, 1)
	s.put(message{body: "purged"})
	check(t, s.Purge(t.Context(), queue(0)))
	s.put(message{body: "no newline"})
	s.put(message{body: ""})
	at := func(text string) Selection { return Queue(s, queue(0), s.span(text)) }
	wantFirst(t, at("0"), "", backend.ErrNotFound)
	wantFirst(t, at("0.."), "no newline", nil)
	wantFirst(t, at("1"), "no newline", nil)
	wantFirst(t, at("2"), "", nil)
	wantFirst(t, at("3"), "", backend.ErrNotFound)
	wantFirst(t, at("9223372036854775807"), "", backend.ErrNotFound)
	wantFirst(t, at("..9223372036854775807"), "no newline", nil)
	wantFirst(t, Queue(s, queue(1), Range{}), "", backend.ErrNotFound)
	wantFirst(t, Topic(s, "t", s.span("1..")), "", backend.ErrInvalid)
}

func TestIDs(t *testing.T) {
	const unique = "7F0000010000000A0000000000000000" // shaped like the id of the first record on another host
	for _, indexOff := range []bool{false, true} {
		s := newStore(t, 1, func(c *backend.Settings) { c.IndexOff = indexOff })
		s.put(message{body: "first"})
		for _, body := range []string{"second", "sent again"} {
			s.append(queue(0), body, layout.Properties(nil).With(layout.PropUniqueKey, unique))
		}
		wantFirst(t, ID(s, "7f00000100002a9f0000000000000000"), "first", nil)
		if indexOff {
			wantFirst(t, ID(s, unique), "", backend.ErrNoIndex)
			continue
		}
		wantText(t, ID(s, unique), "second\n")
		wantFirst(t, ID(s, strings.ToLower(unique)), "second", nil)
		for _, id := range []string{"7F00000100002A9F0000000000000001", "7F00000100002A9F7FFFFFFFFFFFFFFF", "tea", ""} {
			wantFirst(t, ID(s, id), "", backend.ErrNotFound)
		}
	}
}

func TestSpellings(t *testing.T) {
	s := newStore(t, 1)
	for _, stored := range []string{"a%20b", "a/b", "a%2Fb", "..", "%FF", "n\x00l", "Aa"} {
		s.put(message{body: stored, key: "other " + stored, tag: stored})
	}
	s.put(message{body: "spaced", tag: "a b"})
	for name, want := range map[string]string{
		"a%20b": "a%20b\n", "a%2Fb": "a/b\na%2Fb\n", "a%2fb": "a/b\n", "%2E%2e": "..\n",
		"\xff": "%FF\n", "%FF": "%FF\n", "n%00l": "n\x00l\n", "BB": "",
	} {
		wantText(t, Key(s, "t", name), want)
		wantText(t, Tag(s, "t", name), want)
		if found, err := HasKey(t.Context(), s, "", name); err != nil || found != (want != "") {
			t.Errorf("HasKey(%q) = %v, %v", name, found, err)
		}
	}
	wantText(t, Key(s, "t", "a b"), "a%20b\n")
	wantText(t, Tag(s, "t", "a b"), "spaced\n")
}

func TestKeyName(t *testing.T) {
	long := strings.Repeat("k", 255)
	for stored, want := range map[string]string{
		"订单-1.xml": "订单-1.xml", "a/b": "a%2Fb", ".": "%2E", "..": "%2E%2E", "...": "...", "\x00": "%00", "a%2Fb": "a%2Fb", long: long,
		"": "", long[1:] + "/": "", "a/b%2Fc": "", "\xff": "",
	} {
		if got, ok := KeyName(stored); ok != (want != "") || ok && got != want {
			t.Errorf("KeyName(%q) = %q, %v; want %q", stored, got, ok, want)
		}
	}
}

func TestHasTag(t *testing.T) {
	s := newStore(t, 3)
	s.put(message{tag: "Aa"})
	s.numbered(100, 1)
	s.put(message{queue: queue(1), tag: "new"})
	for _, c := range []struct {
		tag         string
		budget      int
		found, sure bool
	}{
		{"new", 10, true, true}, {"Aa", 10, false, false}, {"Aa", 0, true, true},
		{"BB", 0, false, true}, {"BB", 102, false, true}, {"BB", 101, false, false},
	} {
		if found, sure, err := HasTag(t.Context(), s, "t", c.tag, c.budget); found != c.found || sure != c.sure || err != nil {
			t.Errorf("%+v: got %v, %v, %v", c, found, sure, err)
		}
	}
}

func TestFilesHoldEveryEntryOnce(t *testing.T) {
	s := newStore(t, 1, func(c *backend.Settings) { c.IndexEntries = 500 })
	s.numbered(1500, 1)
	for _, dir := range []backend.Dir{{Kind: backend.LogFile}, {Kind: backend.QueueFile, Queue: queue(0)}, {Kind: backend.IndexFile}} {
		files, rows := s.files(dir), 0
		for _, f := range files {
			stream := NewStream(StoreFile(s, dir, f), Rows(dir.Kind))
			text, err := rest(t, stream.Open(), 0)
			check(t, err)
			wantSize(t, stream, len(text))
			wander(t, rand.New(rand.NewPCG(4, 4)), stream.Open(), text)
			body, ok := bytes.CutPrefix(text, []byte(Rows(dir.Kind).header))
			if !ok {
				t.Fatalf("no header in %.40q", text)
			}
			for row := range strings.Lines(string(body)) {
				if dir.Kind != backend.IndexFile && !strings.Contains(row, fmt.Sprintf("\tk\tk\t<%d>", rows)) {
					t.Fatalf("row %d is %.80q", rows, row)
				}
				rows++
			}
		}
		if len(files) < 2 || rows != len(s.sent) {
			t.Errorf("%+v: %d rows in %d files", dir, rows, len(files))
		}
	}
	r := readerAt(t, NewStream(StoreFile(s, backend.Dir{}, s.files(backend.Dir{})[0]), Rows(backend.LogFile)), 5000)
	s.dropSegment()
	wantGone(t, r, 5000)
	wantGone(t, r, 500_000)
}
