package simulation

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// A job is one line that a planner has written. Its times are true ones.
type job struct {
	number  int
	key     string
	delay   *backend.Delay
	written time.Duration
	active  time.Duration // when it was last stored, as far as is known

	draft    bool // it may be stored at a later start
	promised bool // its writer was told that it is on disk

	joined         bool
	cancelled      bool
	mayBeCancelled bool
}

func (j *job) String() string {
	if j.delay == nil {
		return fmt.Sprintf("job %d %q", j.number, j.key)
	}
	return fmt.Sprintf("job %d %q %v", j.number, j.key, *j.delay)
}

func (j *job) byAge() bool { return j.delay != nil && j.delay.Until.IsZero() }

// precedes reports whether a job has to be delivered before another that goes by the same clock.
func (j *job) precedes(other *job) bool {
	if j.delay == nil || j.byAge() != other.byAge() || j.draft || other.draft {
		return false
	}
	order := j.delay.Until.Compare(other.delay.Until)
	if j.byAge() {
		order = cmp.Compare(j.written+j.delay.For, other.written+other.delay.For)
	}
	return cmp.Or(order, cmp.Compare(j.number, other.number)) < 0
}

type erasure struct {
	key string
	at  time.Duration
}

// A ledger is what a planner knows.
type ledger struct {
	unique      bool
	jobs        []*job
	log         [2][]*job // each queue's, by offset
	erasures    []erasure
	steppedBack bool // after which store times stand still, and a key may be remembered for longer
}

// stored returns copies of a queue's records from an offset on.
func (w *planner) stored(id int, from layout.QueueOffset) (records []layout.Record) {
	defer w.suspendFaults()()
	info, err := w.store.Queue(ctx, backend.Queue{Topic: jobTopic, ID: int32(id)})
	must(err)
	for from = max(from, info.First); from < info.Next; {
		from, err = w.store.Read(ctx, backend.Span{Queue: info.Queue, From: from, To: info.Next}, &w.batch)
		must(err)
		for _, item := range w.batch.Items {
			r, _ := layout.ParseRecord(bytes.Clone(item.Bytes())) // it has been parsed before
			records = append(records, r)
		}
	}
	return records
}

// observe judges the messages that have joined the topic since the last call.
func (w *planner) observe() {
	var news []layout.Record
	for id := range w.log {
		news = append(news, w.stored(id, layout.QueueOffset(len(w.log[id])))...)
	}
	slices.SortFunc(news, func(a, b layout.Record) int { return cmp.Compare(a.LogOffset(), b.LogOffset()) })
	for i, r := range news {
		j := w.jobOf(r)
		w.note("  %v joins", j)
		require(!j.joined, "%v has joined twice", j)
		require(!j.cancelled, "%v was cancelled", j)
		require(string(r.Properties().Get(layout.PropKeys)) == j.key, "%v has other keys", j)
		if j.delay != nil {
			require(w.uptime >= j.written+j.delay.For, "%v is early", j)
			require(!w.clock.Before(j.delay.Until), "%v is early at %v", j, w.clock)
			for _, later := range news[i+1:] {
				require(!w.jobOf(later).precedes(j), "%v has overtaken %v", j, w.jobOf(later))
			}
		}
		j.joined, j.active = true, w.uptime
		w.log[r.QueueID()] = append(w.log[r.QueueID()], j)
		require(len(w.log[r.QueueID()]) == int(r.QueueOffset())+1, "%v follows a message that nobody has seen", j)
	}
}

// judgeRestart allows for a power cut having taken the end of the log.
func (w *planner) judgeRestart() {
	for id, seen := range w.log {
		info, err := w.store.Queue(ctx, backend.Queue{Topic: jobTopic, ID: int32(id)})
		must(err)
		end := min(int(info.Next), len(seen))
		for _, r := range w.stored(id, 0) {
			if at := int(r.QueueOffset()); at < end && seen[at] != w.jobOf(r) {
				end = at
			}
		}
		require(end == len(seen) || w.worst != kill, "a kill has taken messages")
		for _, j := range seen[end:] {
			j.joined = false
		}
		w.log[id] = seen[:end]
	}
	w.observe()
	for _, j := range w.jobs {
		if j.draft {
			j.active = w.uptime
		}
	}
}

// judgeEnd comes once all is due.
func (w *planner) judgeEnd() {
	for _, j := range w.jobs {
		rivals := slices.DeleteFunc(slices.Clone(w.jobs), func(o *job) bool {
			return !w.unique || j.key == "" || o == j || o.key != j.key || !o.joined && !o.mayBeCancelled
		})
		excuses := func(first *job) bool {
			return (first.number < j.number || j.draft) && (j.written-first.active < keyWindow || w.steppedBack)
		}
		require(j.joined || !j.promised || j.mayBeCancelled || slices.ContainsFunc(rivals, excuses), "%v is lost", j)
		for _, first := range rivals {
			forgotten := slices.ContainsFunc(w.erasures, func(e erasure) bool { return e.key == j.key && e.at > first.written && e.at < j.written })
			near := first.number < j.number && j.written-first.written < keyWindow && !first.draft && !j.draft
			require(!j.joined || !near || forgotten, "%v is a duplicate of %v", j, first)
		}
	}
}
