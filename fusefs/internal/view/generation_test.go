package view

import (
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
)

// watched is one file of a mount. The topic's queues are 0 and 1, which have some of its messages, and 2, which has none.
type watched struct {
	*store
	from      backend.Reader
	selection func(*watched) Selection
	files     [2]int
	log       *handover.Log
	cache     *Cache
}

var measuredFiles = map[string]func(*watched) Selection{
	"key":              func(w *watched) Selection { return Key(w.from, "t", "k") },
	"key in any topic": func(w *watched) Selection { return Key(w.from, "", "k") },
	"tag":              func(w *watched) Selection { return Tag(w.from, "t", "k") },
	"until an age":     func(w *watched) Selection { return Topic(w.from, "t", w.span("2026-12-25T12:01..1s")) },
	"since a time":     func(w *watched) Selection { return Topic(w.from, "t", w.span("2026-12-25T12:01..")) },
}

func eachMeasuredFile(t *testing.T, test func(*testing.T, *watched)) {
	for name, selection := range measuredFiles {
		t.Run(name, func(t *testing.T) {
			w := &watched{store: newStore(t, 3), selection: selection}
			w.from = w.store
			var err error
			w.files, err = handover.NewFiles()
			check(t, err)
			w.reload()
			t.Cleanup(func() { w.log.Close() })
			w.put(message{queue: queue(2), body: "other"})
			w.now = w.now.Add(time.Hour)
			w.add(100, 1)
			test(t, w)
		})
	}
}

func (w *watched) add(n, queues int) {
	w.numbered(n, queues)
	w.now = w.now.Add(time.Minute)
}

func (w *watched) purge(id int) { check(w.t, w.Purge(w.t.Context(), queue(id))) }

func (w *watched) reload() {
	if w.log != nil {
		w.log.Close()
	}
	var err error
	w.log, err = handover.Open(w.files)
	check(w.t, err)
	w.cache = NewCache(w.log)
}

func (w *watched) open() *Stream {
	stream, err := w.cache.Stream(w.t.Context(), "f", w.selection(w), Lines)
	check(w.t, err)
	return stream
}

func (w *watched) stat(lines int) Identity {
	w.t.Helper()
	stream := w.open()
	wantSize(w.t, stream, lines*lineSize)
	return stream.Identity
}

func (w *watched) head() {
	_, err := w.open().Open().ReadAt(w.t.Context(), make([]byte, 1), 0)
	check(w.t, err)
}

func TestAFileThatHasMovedIsNewHoweverLittleWasReadLast(t *testing.T) {
	for name, between := range map[string]func(*watched){
		"nothing":          func(*watched) {},
		"reload":           (*watched).reload,
		"remount":          func(w *watched) { w.cache = NewCache(nil) },
		"another deletion": func(w *watched) { w.purge(2) },
	} {
		t.Run(name, func(t *testing.T) {
			eachMeasuredFile(t, func(t *testing.T, w *watched) {
				w.add(4, 2)
				before := w.stat(104)
				between(w)
				w.head()
				if w.purge(1); w.stat(102) == before {
					t.Errorf("it is still %+v", before)
				}
			})
		})
	}
}

func TestAClustersFileThatHasMovedIsNew(t *testing.T) {
	eachMeasuredFile(t, func(t *testing.T, w *watched) {
		w.from = networked{w.store}
		w.add(4, 2)
		before := w.stat(104)
		w.purge(2)
		if after := w.open().Identity; after != before {
			t.Errorf("%+v became %+v", before, after)
		}
		w.head()
		if w.purge(1); w.stat(102) == before {
			t.Errorf("it is still %+v", before)
		}
	})
}

type networked struct{ backend.Reader }

func (networked) Capabilities() *backend.Capabilities { return &backend.Capabilities{Networked: true} }

func TestWhatAResumedReaderShowsCounts(t *testing.T) {
	eachMeasuredFile(t, func(t *testing.T, w *watched) {
		before := w.stat(100)
		mark := w.open().Bookmark(0, &Revision{})
		w.reload()
		w.now = w.now.Add(-2 * time.Second)
		w.add(2, 2)
		wantSize(t, w.cache.Resume("f", w.from, Lines, *mark), 102*lineSize)
		if w.purge(1); w.stat(101) == before {
			t.Errorf("it is still %+v", before)
		}
	})
}

func TestAnUnrelatedDeletionKeepsTheNumberThroughReloads(t *testing.T) {
	eachMeasuredFile(t, func(t *testing.T, w *watched) {
		before := w.stat(100)
		w.purge(2)
		for range 2 {
			if w.reload(); w.stat(100) != before {
				t.Errorf("it is no longer %+v", before)
			}
		}
	})
}

func TestAnUnrelatedDeletionKeepsTheMeasurement(t *testing.T) {
	eachMeasuredFile(t, func(t *testing.T, w *watched) {
		if !outlastsVersion(w.selection(w)) {
			return // it is measured each time
		}
		w.stat(100)
		text := w.lines(func(m message) bool { return m.key == "k" })
		w.add(1, 1)
		w.put(message{queue: queue(1), body: "never shown", key: "k", tag: "k"})
		w.purge(1)
		w.purge(2)
		if read := w.reads(w.head); read > 20 {
			t.Errorf("the first byte took %d records", read)
		}
		if read := w.reads(func() { w.stat(101) }); read > 20 {
			t.Errorf("one more message took %d records", read)
		}
		got, err := rest(t, w.open().Open(), 70*lineSize)
		check(t, err)
		same(t, got[:30*lineSize], text[70*lineSize:])
	})
}
