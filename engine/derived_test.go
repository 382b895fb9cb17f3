package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/engine/internal/parttest"
	"mqfs/internal/samples"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

func asSent(item Item) sentMessage {
	p := item.Properties()
	return sentMessage{item.QueueOffset(), item.LogOffset(), string(item.StoredBody()), string(p.Get(layout.PropKeys)), string(p.Tag())}
}

// expect compares a store with the broker's queues: whole, from the middle, by tag and by key.
func (b *otherBroker) expect(s *Store) {
	t := b.t
	t.Helper()
	byKey := map[string][]sentMessage{}
	for q, want := range b.queues {
		info, err := s.Queue(t.Context(), q)
		if len(want) == 0 && errors.Is(err, ErrNotFound) {
			continue
		}
		must(t, err)
		parttest.Equal(t, fmt.Sprint("the length of ", q), info.Messages(), int64(len(want)))
		for _, skip := range []int{0, len(want) / 2} {
			var got []sentMessage
			must(t, each(t, s, q, info.First+layout.QueueOffset(skip), func(item Item) { got = append(got, asSent(item)) }))
			parttest.Equal(t, fmt.Sprint(q), got, want[skip:])
		}
		var tagged []sentMessage
		for span, batch := (Span{Queue: q, From: info.First, To: info.Next, Tags: []string{"t1"}}), new(Batch); span.From < span.To; {
			span.From = parttest.Get(s.Read(t.Context(), span, batch))
			for _, item := range batch.Items {
				tagged = append(tagged, asSent(item))
			}
		}
		other := func(m sentMessage) bool { return m.Tag != "t1" }
		parttest.Equal(t, fmt.Sprint("a tag of ", q), slices.DeleteFunc(tagged, other), slices.DeleteFunc(slices.Clone(want), other))
		for _, m := range want {
			if !strings.HasPrefix(q.Topic, layout.LightQueuePrefix) {
				byKey[m.Key] = append(byKey[m.Key], m)
			}
		}
	}
	for key, want := range byKey {
		var got []sentMessage
		must(t, lookup(t, s, KeyQuery{Keys: []string{key}}, func(item Item) { got = append(got, asSent(item)) }))
		slices.SortFunc(want, func(a, b sentMessage) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Offset, b.Offset)) })
		parttest.Equal(t, "the key "+key, got, want)
	}
}

func TestDerivedQueuesAgainstModel(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng, b := rand.New(rand.NewPCG(seed, 0)), newOtherBroker(t)
			s := b.open()
			for range 120 {
				q := Queue{Topic: []string{"a", "b"}[rng.IntN(2)], ID: rng.Int32N(3)}
				switch n := rng.IntN(100); {
				case n < 30:
					b.send(q, 0)
				case n < 55:
					b.send(q, 1+rng.IntN(9))
				case n < 70:
					b.send(q, 0, "%LMQ%all", fmt.Sprint("%LMQ%$one ", q.ID))
				case n < 73:
					b.remake(q.Topic)
				case n < 77:
					b.expire()
				case n < 79:
					b.roll(true)
				case n < 81:
					must(t, vfs.RemoveAll(b.fs, otherCache))
				case n < 84:
					must(t, s.Close())
					s = b.open()
				case n < 86:
					b.fs = b.fs.Crash(rng)
					s = b.open()
				default:
					must(t, s.Refresh())
					b.expect(s)
				}
				b.commit()
			}
			report, err := Check(t.Context(), otherDir, b.options())
			if err != nil || !report.Sound() {
				t.Errorf("check: %+v, %v", report, err)
			}
		})
	}
}

// sendMany fills some segments of one queue.
func (b *otherBroker) sendMany(n int) {
	for i := range n {
		b.send(qa, i%3)
	}
}

func TestDerivedQueuesResume(t *testing.T) {
	b := newOtherBroker(t)
	b.sendMany(1200)
	must(t, b.open().Close())
	b.sendMany(3)
	read := map[string]bool{}
	b.fs.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpRead && strings.Contains(op.Path, "commitlog") {
			read[op.Path] = true
		}
		return nil
	})
	s := b.open()
	b.fs.SetFault(nil)
	if !read[b.segment(b.end)] || read[b.segment(b.end*3/4)] { // a mount samples the log's start
		t.Errorf("the second mount read %d of %d segments", len(read), b.end/otherSegment)
	}
	b.expect(s)
	b.expect(b.open()) // beside the first, with a cache of its own
}

func TestDerivedQueuesPassOverDamageUntilItIsMended(t *testing.T) {
	for _, lost := range []string{"a record", "a segment"} {
		b := newOtherBroker(t)
		b.sendMany(90)
		victim := b.queues[qa][40]
		path := b.segment(victim.At)
		whole := parttest.Get(vfs.ReadFile(b.fs, path))
		if b.write(victim.At, make([]byte, 50)); lost == "a segment" {
			must(t, b.fs.Remove(path))
		}
		s := b.open()
		_, err := s.Read(t.Context(), Span{Queue: qa, From: victim.Offset, To: victim.Offset + 1}, new(Batch))
		if _, is := errors.AsType[*backend.CorruptionError](err); !is || !strings.Contains(fmt.Sprint(s.Status().Notes), "damaged or missing") {
			t.Errorf("without %s, reading gives %v, and the notes are %q", lost, err, s.Status().Notes)
		}
		parttest.Equal(t, "the end", parttest.Get(s.Queue(t.Context(), qa)).Next, b.next[qa])
		if report := parttest.Get(Check(t.Context(), otherDir, b.options())); len(report.Lost) != 1 || report.Lost[0].From > victim.Offset || report.Lost[0].To <= victim.Offset {
			t.Errorf("without %s, check finds %+v", lost, report)
		}
		must(t, s.Close())
		must(t, vfs.ReplaceFile(b.fs, path, whole))
		b.expect(b.open())
	}
}

func TestDerivedQueuesEndWhereABrokerHasCutItsLog(t *testing.T) {
	b := newOtherBroker(t)
	b.sendMany(6)
	s := b.open()
	b.replace("abort", "")
	cut := b.queues[qa][4] // the records behind it stay as they are
	b.write(cut.At, make([]byte, 50))
	b.end, b.next[qa], b.queues[qa] = cut.At, cut.Offset, b.queues[qa][:4]
	b.send(qa, 2)
	b.send(qa, 0)
	must(t, s.Refresh())
	b.expect(s)
	b.expect(b.open())
}

func TestUncommittedRecordsDoNotShow(t *testing.T) {
	b := newOtherBroker(t)
	b.roll(true)
	b.send(qa, 0)
	b.commit()
	b.send(qa, 0)
	s := b.open()
	if next := parttest.Get(s.Queue(t.Context(), qa)).Next; next != 1 || !strings.Contains(fmt.Sprint(s.Status().Notes), "not known to be committed") {
		t.Errorf("%d messages show, with the notes %q", next, s.Status().Notes)
	}
	b.commit()
	must(t, s.Refresh())
	b.expect(s)
}

func TestDerivedQueuesOfADeletedTopicStayAway(t *testing.T) {
	b := newOtherBroker(t)
	list := func(topics string) { b.replace("config/topics.json", `{"topicConfigTable":{`+topics+`}}`) }
	list(`"a":{}`)
	b.sendMany(5)
	s := b.open()
	list(``)
	must(t, s.Refresh())
	parttest.Equal(t, "topics", parttest.Get(s.Topics(t.Context())), nil)
	must(t, s.Close())
	list(`"a":{}`)
	b.queues[qa] = nil
	b.expect(b.open())
}

func TestDerivedQueuesWaitForAListThatLags(t *testing.T) {
	b := newOtherBroker(t)
	b.replace("config/topics.json", `{"topicConfigTable":{}}`)
	b.sendMany(5)
	s := b.open()
	b.replace("config/topics.json", `{"topicConfigTable":{"a":{}}}`)
	must(t, s.Refresh())
	b.expectBounds(s, qa, 0, b.next[qa])
}

func TestDerivedQueuesTellOfAnOffsetThatDoesNotFollowOn(t *testing.T) {
	for _, c := range []struct {
		message int
		at      layout.LogOffset // within its record
		value   byte
		note    string
	}{{9, 22, 1, "does not follow"}, {8, 27, 0, "starts again from offset 0"}} {
		b := newOtherBroker(t)
		for range 10 {
			b.send(qa, 0)
		}
		b.write(b.queues[qa][c.message].At+c.at, []byte{c.value})
		if report := parttest.Get(Check(t.Context(), otherDir, b.options())); report.Sound() || !strings.Contains(fmt.Sprint(report.Notes), c.note) {
			t.Errorf("%+v: check finds %+v", c, report)
		}
	}
}

func TestDerivedQueuesForgetDamageThatExpires(t *testing.T) {
	b := newOtherBroker(t)
	b.sendMany(90)
	b.write(otherSegment, make([]byte, otherSegment))
	s := b.open()
	for range 2 {
		b.expire()
	}
	must(t, s.Refresh())
	b.expect(s)
}

func TestRemovedCacheIsNotShared(t *testing.T) {
	b := newOtherBroker(t)
	b.sendMany(10)
	s := b.open()
	must(t, vfs.RemoveAll(b.fs, otherCache))
	b.expect(b.open())
	must(t, s.Refresh())
	b.expect(s)
	parttest.Equal(t, "caches", len(parttest.Get(b.fs.ReadDir(otherCache))), 2)
}

func TestDerivedQueuesOutliveADamagedCache(t *testing.T) {
	for _, name := range []string{"state", "consumequeue/a/0/" + layout.FileName(0), "index", "mqfs"} {
		b := newOtherBroker(t)
		b.sendMany(40)
		must(t, b.open().Close())
		path := otherCache + "/" + parttest.Get(b.fs.ReadDir(otherCache))[0].Name + "/" + name
		if info := parttest.Get(b.fs.Stat(path)); info.IsDir {
			must(t, vfs.RemoveAll(b.fs, path))
		} else {
			f := parttest.Get(b.fs.Open(path, vfs.Write))
			parttest.Get(f.WriteAt([]byte(strings.Repeat("junk", 40)), 70))
			must(t, f.Close())
		}
		b.expect(b.open())
	}
}

func TestDerivedQueuesNeedACache(t *testing.T) {
	b := newOtherBroker(t)
	b.sendMany(5)
	none := b.options()
	none.CacheDir = ""
	_, lacking := Open(otherDir, none)
	parttest.FailAll(b.fs, memfs.OpWrite, syscall.ENOSPC)
	_, full := Open(otherDir, b.options())
	for _, err := range []error{lacking, full} {
		if err == nil || !strings.Contains(err.Error(), "--cache") {
			t.Errorf("got %v", err)
		}
	}

	b.fs.SetFault(nil)
	s := b.open()
	b.sendMany(5)
	parttest.FailAll(b.fs, memfs.OpWrite, syscall.ENOSPC)
	if err := s.Refresh(); !errors.Is(err, syscall.ENOSPC) || s.Status().Failure == nil {
		t.Errorf("on a full disk, a step gives %v", err)
	}
	b.fs.SetFault(nil)
	must(t, s.Refresh())
	b.expect(s)

	must(t, b.fs.Remove(otherDir+"/consumequeue/CURRENT"))
	must(t, vfs.RemoveAll(b.fs, otherDir+"/dledger-n0"))
	b.expect(openStore(t, otherDir, none)) // a bare copy can do without
}

func TestPlainQueuesBesideRocksDBServeWhileTheyAreCurrent(t *testing.T) {
	for _, current := range []bool{true, false} {
		store := samples.Unpack(t, samples.Basic)
		must(t, os.WriteFile(filepath.Join(store.Dir, "consumequeue/CURRENT"), nil, 0o600))
		if !current {
			for _, path := range parttest.Get(filepath.Glob(filepath.Join(store.Dir, "consumequeue/*/*/*"))) {
				if filepath.Base(path) != layout.FileName(0) {
					must(t, os.Remove(path))
				}
			}
		}
		cache := t.TempDir()
		s := openStore(t, store.Dir, Options{CacheDir: cache, Manual: true})
		if derived := len(parttest.Get(os.ReadDir(cache))) > 0; derived == current || s.Status().Messages != int64(store.MessageCount) {
			t.Errorf("current: %v, derived: %v, and the status is %+v", current, derived, s.Status())
		}
	}
}
