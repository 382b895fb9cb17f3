package simulation

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/steady"
	"mqfs/layout"
)

var delaySeeds = flag.Int("delay-seeds", 100, "how many runs of delays, cancelling and duplicate keys to simulate")

const (
	crashesPerDelayRun = 4
	jobTopic           = "jobs"
	keyWindow          = time.Hour
)

// planner is a world in which jobs are written to one topic, for now or for later.
type planner struct {
	*world
	ledger
	boots    int
	bootedAt time.Duration // the world's uptime never starts anew, and is the true time
}

func TestDelaysAndDuplicates(t *testing.T) {
	var delivered, cancelled, dropped atomic.Int64
	passed := playSeeds(t, *delaySeeds, func(t *testing.T, base *world) error {
		w := &planner{world: base}
		err := w.run(t, w.simulate)
		for _, j := range w.jobs {
			switch {
			case j.joined && j.delay != nil:
				delivered.Add(1)
			case j.cancelled:
				cancelled.Add(1)
			case !j.joined && j.promised:
				dropped.Add(1)
			}
		}
		return err
	})
	t.Logf("%d seeds of %d crashes each: %d delayed messages joined once, %d were cancelled, and %d duplicates were dropped",
		passed, crashesPerDelayRun, delivered.Load(), cancelled.Load(), dropped.Load())
}

func (w *planner) simulate() {
	w.large, w.unique = false, w.rng.IntN(2) == 0
	w.start()
	for ; w.crashes < crashesPerDelayRun; w.crashes++ {
		w.crashWithin(250, w.crashNow)
		for steps := w.rng.IntN(50); steps > 0 && w.afterCrash == nil; steps-- {
			if w.act(); w.afterCrash == nil {
				w.observe()
			}
		}
		if w.afterCrash == nil && w.rng.IntN(4) == 0 {
			w.note("stop")
			w.ok(errors.Join(w.ingest.Close(), w.store.Close()))
		}
		if w.afterCrash == nil {
			w.crashNow()
		}
		if w.fault = nil; w.rng.IntN(3) == 0 {
			w.crashWithin(40, w.crashNow)
		}
		for !w.start() {
			if w.afterCrash == nil {
				w.crashNow()
			}
			w.fault = nil
		}
	}
	w.fault = nil
	w.wait(100 * 24 * time.Hour)
	w.ingest.Schedule.Step(ctx)
	w.observe()
	w.judgeEnd()
	must(w.ingest.Schedule.DropDelivered(ctx))
	queues, _ := w.store.Queues(ctx, backend.WaitingTopic(jobTopic)) // a run may have delayed nothing
	require(!slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return q.Messages() > 0 }), "waiting records are left: %v", queues)
	w.check()
}

func (w *planner) crashNow() {
	kind := crashKind(w.rng.IntN(2))
	w.note("%v", kind)
	w.crash(kind)
}

func (w *planner) wait(d time.Duration) { w.clock, w.uptime = w.clock.Add(d), w.uptime+d }

// start reports whether a new process got through its recovery unhindered.
func (w *planner) start() bool {
	if w.afterCrash != nil {
		w.disk, w.afterCrash = w.afterCrash, nil
		w.wait([]time.Duration{0, time.Minute, 24 * time.Hour}[w.rng.IntN(3)])
	}
	if w.worst != kill {
		w.boots, w.bootedAt = w.boots+1, w.uptime
	}
	w.process, w.faults = process{}, 0
	w.disk.SetFault(w.intercept)
	w.note("start")
	if !w.ok(w.open()) || w.faults > 0 {
		return false
	}
	w.judgeRestart()
	w.worst = kill
	return true
}

func (w *planner) open() (err error) {
	if w.store, err = engine.Open(storeDir, w.options(w.disk)); err != nil {
		return err
	}
	can := w.store.Capabilities()
	if len(w.history) == 1 {
		must(w.store.EnsureTopic(ctx, jobTopic, len(w.log)))
		if w.unique {
			must(can.Deleter.SetPolicy(ctx, jobTopic, 0, func(p *backend.Policy) { p.UniqueKeys = keyWindow }))
		}
	}
	w.ingest, err = ingest.Open(ctx, w.store, ingest.Options{
		Dir: can.State.Dir, FS: can.State.FS, Spare: can.State.Spare, Async: w.async, Manual: true, Random: w.ids, Recent: 4,
		Report: func(_ string, err error) { w.ok(err) },
		Clocks: func() steady.Reading {
			return steady.Reading{Boot: strconv.Itoa(w.boots), Uptime: w.uptime - w.bootedAt, Wall: w.clock}
		},
	})
	return err
}

func (w *planner) act() {
	w.wait(time.Millisecond)
	switch n := w.rng.IntN(24); {
	case n < 8:
		w.write()
	case n < 14:
		w.wait(time.Duration(w.rng.IntN(4)) * 10 * time.Minute)
		w.note("deliver at %v", w.uptime)
		w.ingest.Schedule.Step(ctx)
	case n < 15:
		w.stepClock()
	case n < 16:
		w.note("maintain")
		w.ok(errors.Join(w.ingest.Maintain(), w.ingest.Unique.Maintain()))
	case n < 17:
		w.note("checkpoint and free")
		w.ok(errors.Join(w.store.Checkpoint(), w.store.Free()))
	case w.faults == 0:
		w.onlyCrashes = true // on a full disk a deletion goes ahead, at the risk of a repeat
		[]func(){w.cancel, w.cancel, w.dropDelivered, w.dropDelivered, w.dropOldest, w.expire, w.erase}[n-17]()
		w.onlyCrashes = false
	}
}

// stepClock lets the process notice the step. Nothing could, if the machine lost its power at once.
func (w *planner) stepClock() {
	if w.faults > 0 {
		return
	}
	defer w.suspendFaults()()
	must(w.ingest.Unique.Maintain())
	step := time.Duration(w.rng.IntN(7)-3) * time.Hour
	w.note("the clock steps by %v", step)
	w.wait(time.Second)
	w.clock, w.steppedBack = w.clock.Add(step), w.steppedBack || step < 0
	w.ingest.Schedule.Step(ctx)
	must(w.ingest.Unique.Maintain())
}

func (w *planner) pickDelay() *backend.Delay {
	d := time.Duration(w.rng.IntN(12)) * 10 * time.Minute
	switch w.rng.IntN(3) {
	case 0:
		return &backend.Delay{For: d}
	case 1:
		return &backend.Delay{Until: w.clock.Add(d - 30*time.Minute).Truncate(10 * time.Minute)}
	}
	return nil
}

// write writes some lines, plain or JSON. The last may lack its newline, and so go through a draft.
func (w *planner) write() {
	asJSON, target, open := w.rng.IntN(2) == 0, producer.Target{Topic: jobTopic}, w.ingest.Lines.OpenJSON
	if !asJSON {
		target.Key, target.Delay, open = w.pickKey(), w.pickDelay(), w.ingest.Lines.Open
	}
	var text strings.Builder
	var jobs []*job
	for range 1 + w.rng.IntN(5) {
		j := &job{number: len(w.jobs), key: target.Key, delay: target.Delay, written: w.uptime, active: w.uptime}
		if asJSON {
			j.key, j.delay = w.pickKey(), w.pickDelay()
		}
		w.jobs, jobs = append(w.jobs, j), append(jobs, j)
		text.WriteString(j.line(asJSON))
	}
	written := text.String()
	if last := jobs[len(jobs)-1]; w.rng.IntN(3) == 0 {
		written, last.draft = strings.TrimSuffix(written, "\n"), true
	}
	w.note("write at %v: %v", w.uptime, jobs)
	wr, err := open(ctx, target)
	if !w.ok(err) {
		return
	}
	flush := wr.Flush
	durable := !w.async || w.rng.IntN(3) == 0
	if durable {
		flush = wr.Sync
	}
	if w.ok(wr.Write(ctx, []byte(written))) && w.ok(flush(ctx)) && durable {
		for _, j := range jobs {
			j.promised = true
		}
	}
	if w.afterCrash == nil {
		w.ok(wr.Release(ctx))
	}
}

func (j *job) line(asJSON bool) string {
	if !asJSON {
		return fmt.Sprintln(j.number)
	}
	when := "null"
	if j.delay != nil && j.delay.Until.IsZero() {
		when = strconv.Quote(j.delay.For.String())
	} else if j.delay != nil {
		when = strconv.Quote(j.delay.Until.Format(time.RFC3339))
	}
	return fmt.Sprintf(`{"body":"%d","keys":[%q],"deliver_at":%s}`+"\n", j.number, j.key, when)
}

func (w *planner) jobOf(r layout.Record) *job {
	n, err := strconv.Atoi(string(r.StoredBody()))
	must(err)
	return w.jobs[n]
}

func (w *planner) cancel() {
	listed, err := w.ingest.Schedule.List(ctx, jobTopic)
	if errors.Is(err, backend.ErrNotFound) || !w.ok(err) || len(listed) == 0 {
		return
	}
	at := listed[w.rng.IntN(len(listed))].Place
	item, err := schedule.Read(ctx, w.store, jobTopic, at)
	must(err)
	j := w.jobOf(item.Record)
	require(!j.joined && !j.cancelled, "%v is listed as waiting", j)
	w.note("cancel %v", j)
	j.mayBeCancelled = true
	j.cancelled = w.ok(w.ingest.Schedule.Cancel(ctx, at))
}

func (w *planner) dropDelivered() {
	w.note("drop the delivered")
	w.ok(w.ingest.Schedule.DropDelivered(ctx))
}

// dropOldest deletes what has been seen of a queue, as keep does.
func (w *planner) dropOldest() {
	id := w.rng.IntN(len(w.log))
	span := backend.Span{Queue: backend.Queue{Topic: jobTopic, ID: int32(id)}, To: layout.QueueOffset(len(w.log[id]))}
	w.note("drop %v", span)
	if w.ok(w.ingest.Settle()) {
		w.ok(w.store.Capabilities().Deleter.Drop(ctx, []backend.Span{span}))
	}
}

func (w *planner) expire() {
	w.note("expire")
	if w.ok(w.ingest.Maintain()) { // so that nothing is published, and then deleted unseen
		w.observe()
		w.ok(w.store.Clean())
	}
}

func (w *planner) erase() {
	items := w.stored(w.rng.IntN(len(w.log)), 0)
	if len(items) == 0 {
		return
	}
	r := items[w.rng.IntN(len(items))]
	j := w.jobOf(r)
	w.note("erase %v", j)
	w.erasures = append(w.erasures, erasure{j.key, w.uptime})
	w.ok(w.ingest.Schedule.Erase(ctx, r, func() error { return w.ingest.Unique.Forget(ctx, r) }))
}
