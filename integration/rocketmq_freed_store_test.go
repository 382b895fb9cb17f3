//go:build rocketmq

package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	freedSegment = 1 << 20
	// deadMark is in the body, and is a key, of every message that the store is to lose. The others have sharedKey.
	deadMark = "DOOMED"
)

// freedFiles lets one queue file hold more than the 1,024 placeholders that a front keeps, and makes many Index files.
var freedFiles = []string{"mappedFileSizeConsumeQueue=40000", "maxHashSlotNum=5000", "maxIndexNum=1000"}

// The queues of the topic "cases". They share one, since each call of the Java client takes a second.
const (
	shortFront = iota // these three have their heads in the first segment
	longFront
	gaps
	longEmptied
	straddling // its dead front is in the first segment, and its head in a later one
	lateShortFront
	lateLongFront
	shortEmptied
	erased
)

// freedStore writes a store through the engine, whose steps it can take at once, and keeps the ledger.
type freedStore struct {
	*ledger
	store *engine.Store
}

func openFreedStore(l *ledger, dir string, disk vfs.FS) freedStore {
	store, err := engine.Open(l.s.path(dir), engine.Options{Manual: true, FS: disk, Configure: func(s *engine.Settings) {
		s.SegmentSize, s.QueueFileSize, s.IndexSlots, s.IndexEntries = freedSegment, 40000, 5000, 1000
	}})
	l.check(err)
	return freedStore{l, store}
}

// put appends messages to a queue. A pattern has a letter for each: l if it is to live, and d if not.
func (f freedStore) put(q ledgerQueue, pattern string, padding int) {
	f.check(f.store.EnsureTopic(f.t.Context(), q.topic, q.id+1))
	for _, fate := range pattern {
		m := outgoing{Topic: q.topic, Queue: q.id, Keys: []string{map[rune]string{'l': sharedKey, 'd': deadMark}[fate]}}
		if m.Keys = append(m.Keys, fmt.Sprint(m.Keys[0], q.id, "-", f.next[q])); fate == 'd' && f.next[q] > 10 {
			m.Keys = m.Keys[1:] // a broker gives up on a key after some dozens of dead entries
		}
		m.Body = []byte(m.Keys[len(m.Keys)-1] + strings.Repeat("x", 1+padding))
		_, err := f.store.Append(f.t.Context(), engine.Queue{Topic: q.topic, ID: int32(q.id)}, 0, []engine.Message{{
			Body: m.Body, Properties: layout.Properties(nil).With(layout.PropKeys, strings.Join(m.Keys, " ")),
		}})
		f.check(err)
		e := f.note(m)
		var b engine.Batch
		_, err = f.store.Read(f.t.Context(), e.span(), &b)
		f.check(err)
		e.id = layout.ID{Host: b.Items[0].StoreHost(), Offset: b.Items[0].LogOffset()}.String()
	}
}

func (e *ledgerEntry) span() engine.Span {
	from := layout.QueueOffset(e.offset)
	return engine.Span{Queue: engine.Queue{Topic: e.Topic, ID: int32(e.Queue)}, From: from, To: from + 1}
}

func (e *ledgerEntry) doomed() bool { return strings.Contains(string(e.Body), deadMark) }

func (f freedStore) deleter() backend.Deleter { return f.store.Capabilities().Deleter }

// erase erases a queue's doomed messages one by one.
func (f freedStore) erase(q ledgerQueue) {
	chosen := func(e *ledgerEntry) bool { return e.queue() == q && e.doomed() }
	for _, e := range f.matching(chosen) {
		id, _ := layout.ParseID(e.id)
		f.check(f.deleter().Erase(f.t.Context(), id))
	}
	f.drop(chosen)
}

// dropDoomed deletes all doomed messages, as a policy would.
func (f freedStore) dropDoomed() {
	var spans []engine.Span
	for _, e := range f.matching((*ledgerEntry).doomed) {
		if n := len(spans) - 1; n >= 0 && spans[n].Queue == e.span().Queue && spans[n].To == e.span().From {
			spans[n].To++
		} else {
			spans = append(spans, e.span())
		}
	}
	f.check(f.deleter().Drop(f.t.Context(), spans))
	f.drop((*ledgerEntry).doomed)
}

func (f freedStore) deleteTopic(topic string) {
	f.check(f.store.Purge(f.t.Context(), engine.Queue{Topic: topic}))
	f.check(f.store.DeleteTopic(f.t.Context(), topic))
	f.dropTopic(topic)
}

// fill leaves every kind of dead space, in a log that still starts at offset 0.
func (f freedStore) fill() {
	dead := func(n int) string { return strings.Repeat("d", n) }
	audit, gone, remade := ledgerQueue{"audit", 0}, ledgerQueue{"gone", 0}, ledgerQueue{"remade", 0}
	beside := func(q ledgerQueue, pattern string, padding int) {
		for part := range slices.Chunk([]byte(pattern), 400) {
			f.put(q, string(part), padding)
			f.put(audit, "l", 0)
		}
	}
	one := func(id int, pattern string) { beside(ledgerQueue{"cases", id}, pattern, 0) }
	// The first segment.
	one(shortFront, "dddlll")
	one(longFront, dead(1500)+"lll")
	one(longEmptied, dead(1200))
	one(straddling, dead(1100))
	for range 3 {
		beside(gone, "dd", 3000)
		beside(remade, "dd", 0)
	}
	f.deleteTopic(remade.topic)
	beside(remade, "lll", 0)
	one(gaps, "ldlldl"+dead(300)+"ll")
	f.put(gone, dead(12), freedSegment/5) // the second segment has nothing else

	// Later segments.
	one(straddling, "lll")
	one(lateShortFront, "dddlll")
	one(lateLongFront, dead(4500)+"lll") // over whole queue files and Index files
	one(shortEmptied, dead(7))
	beside(remade, "l", 0)
	f.put(ledgerQueue{"cases", erased}, "dlldlddld", 9000) // up to the last message of its queue, and of the log

	f.deleteTopic(gone.topic)
	f.erase(ledgerQueue{"cases", erased})
	f.dropDoomed()
}

// planWatcher is a disk that calls seen before the first plan of a sweep is removed from the log's directory.
type planWatcher struct {
	vfs.OS
	once *sync.Once
	seen func()
}

func (w planWatcher) Remove(path string) error {
	if _, segment := layout.ParseFileName(filepath.Base(path)); !segment && filepath.Base(filepath.Dir(path)) == "commitlog" {
		if _, err := w.Stat(path); err == nil {
			w.once.Do(w.seen)
		}
	}
	return w.OS.Remove(path)
}
