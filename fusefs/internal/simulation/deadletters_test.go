package simulation

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/fusefs/internal/retain"
	"mqfs/fusefs/internal/steady"
	"mqfs/layout"
)

var deadLetterSeeds = flag.Int("dead-letter-seeds", 150, "how many runs of rejecting, retrying and back-off to simulate")

const (
	crashesPerDeadLetterRun = 4
	longestDelay            = time.Minute
)

var (
	workQueue  = backend.Queue{Topic: "work"}
	workPolicy = group.Policy{ClaimTimeout: 1000 * time.Hour, MaxAttempts: 3, RetryDelay: 10 * time.Second, LaterDelays: []time.Duration{longestDelay}}
)

// A fate is where a task is, and how many dead letters there are of it.
type fate struct {
	place  string // live, dead or gone
	deaths int
}

// A task is one message, through all its deaths and retries.
type task struct {
	name     string
	ref      group.Ref
	letter   group.Ref     // as the last call has named it
	fate                   // as the process has it
	possible []fate        // after a crash
	attempts int           // since its last retry
	claimed  bool          // under its name
	hidden   time.Duration // until then it must not be pending
	due      time.Duration // and from then it must
	unsaved  bool          // a power cut may lose its back-off
}

// workshop is a world in which one group works on one queue. Its uptime never starts anew, and is the model's time.
type workshop struct {
	*world
	sub     *group.Subscription
	tasks   []*task
	boots   int
	stepped time.Duration // how far the time of day has, since the last start
}

func TestDeadLettersAndBackOff(t *testing.T) {
	passed := playSeeds(t, *deadLetterSeeds, func(t *testing.T, w *world) error { return w.run(t, (&workshop{world: w}).simulate) })
	t.Logf("%d seeds of %d crashes each lost and doubled nothing", passed, crashesPerDeadLetterRun)
}

func (w *workshop) simulate() {
	w.large, w.onlyCrashes = false, true
	for w.start(); w.crashes < crashesPerDeadLetterRun; w.crashes++ {
		w.crashWithin(120, w.crashNow)
		for steps := w.rng.IntN(60); steps > 0 && w.afterCrash == nil; steps-- {
			if w.act(w.tasks[w.rng.IntN(len(w.tasks))]); w.afterCrash == nil {
				w.check()
			}
		}
		if w.afterCrash == nil {
			w.crashNow()
		}
		if w.fault = nil; w.rng.IntN(3) == 0 {
			w.crashWithin(30, w.crashNow)
		}
		for !w.start() {
		}
	}
	w.wait(longestDelay)
	w.check()
}

// crashNow may also step the time of day. Across a power cut, only a step back can be noticed.
func (w *workshop) crashNow() {
	kind := crashKind(w.rng.IntN(2))
	if w.crash(kind); kind != kill {
		w.boots++
	}
	var step time.Duration
	if w.judged {
		step = time.Duration(w.rng.IntN(3)-1) * 24 * time.Hour
	}
	w.note("%v, and the clock steps by %v", kind, step)
	w.clock, w.stepped = w.clock.Add(step), w.stepped+step
}

// start reports whether a new process got through its recovery.
func (w *workshop) start() bool {
	if w.afterCrash != nil {
		w.disk, w.afterCrash = w.afterCrash, nil
	}
	w.process = process{}
	w.disk.SetFault(w.intercept)
	w.note("start")
	if !w.ok(w.open()) {
		return false
	}
	w.fault = nil
	if w.tasks == nil {
		w.setUp()
	}
	var err error
	w.sub, err = w.groups.Subscription(ctx, groupName, workQueue.Topic)
	must(err)
	w.judge()
	w.worst, w.stepped, w.judged = kill, 0, true
	return true
}

func (w *workshop) open() (err error) {
	if w.store, err = engine.Open(storeDir, w.options(w.disk)); err != nil {
		return err
	}
	state := w.store.Capabilities().State
	report := func(_ string, err error) { w.ok(err) }
	if w.groups, err = group.Open(ctx, w.store, group.Options{
		Policy: workPolicy, Dir: state.Dir, FS: state.Spare, Manual: true, Report: report,
		Name: func(_ group.Ref, key string) string { return key },
		Now:  w.now, Clocks: func() steady.Reading {
			return steady.Reading{Boot: fmt.Sprint(w.boots), Uptime: w.uptime, Wall: w.clock}
		},
	}); err != nil {
		return err
	}
	uptime := func() time.Time { return time.Unix(0, 0).Add(w.uptime) }
	w.retain, err = retain.Open(ctx, w.store, w.groups, retain.Options{BeforeDrop: func() error { return nil }, Report: report, Now: uptime, Manual: true})
	return err
}

// setUp has every other run delete the originals, once they are acknowledged or dead.
func (w *workshop) setUp() {
	must(w.store.EnsureTopic(ctx, workQueue.Topic, 1))
	if w.rng.IntN(2) == 0 {
		must(w.store.Capabilities().Deleter.SetPolicy(ctx, workQueue.Topic, 0, func(p *backend.Policy) { p.DropAcknowledged = true }))
	}
	for i := range layout.QueueOffset(8) {
		t := &task{name: fmt.Sprint("task", i), ref: group.Ref{Queue: workQueue, Offset: i}, possible: []fate{{place: "live"}}}
		_, err := w.store.Append(ctx, workQueue, 0, []backend.Message{{Body: []byte(t.name), Properties: layout.Properties{}.With(layout.PropKeys, t.name)}})
		must(err)
		w.tasks = append(w.tasks, t)
	}
	must(w.store.EnsureGroup(ctx, groupName))
	must(w.groups.Subscribe(ctx, groupName, workQueue.Topic))
}

// change makes a call that moves a task. A durable one leaves no other fate possible.
func (w *workshop) change(t *task, what string, to fate, durable bool, call func() error) {
	w.note("%s %s", what, t.name)
	if t.possible, t.letter = append(t.possible, to), (group.Ref{}); !w.ok(call()) {
		return
	}
	if t.fate, t.claimed, t.hidden, t.due = to, false, 0, 0; durable {
		t.possible, t.attempts = []fate{to}, 0
	}
	if to.place == "dead" {
		t.ref = w.listDead()[t.name].Ref
		require(t.letter == group.Ref{} || t.letter == t.ref, "%s was rejected as %v, and is listed as %v", t.name, t.letter, t.ref)
	}
}

func (t *task) expect(letter group.Ref, err error) error {
	t.letter = letter
	return err
}

func (w *workshop) act(t *task) {
	died, gone := fate{"dead", t.deaths + 1}, fate{"gone", t.deaths}
	switch n := w.rng.IntN(20); {
	case n < 2:
		w.wait(time.Duration(w.rng.IntN(40)) * time.Second)
	case n < 4:
		w.save()
	case t.place == "dead" && n == 4:
		w.change(t, "discard", gone, false, func() error { return w.sub.Dead.Discard(ctx, t.ref) })
	case t.place == "dead":
		w.change(t, "retry", fate{"live", t.deaths}, true, func() error { return w.sub.Dead.Retry(ctx, t.ref) })
	case t.claimed && n < 6:
		w.change(t, "finish", gone, false, func() error { return w.sub.Finish(ctx, t.name) })
	case t.claimed && n < 9:
		w.change(t, "reject the claim of", died, true, func() error { return t.expect(w.sub.RejectClaim(ctx, t.name, deadletter.Rejected)) })
	case t.claimed && t.attempts == workPolicy.MaxAttempts:
		w.change(t, "return for the last time", died, true, func() error { return w.sub.Return(ctx, t.name) })
	case t.claimed:
		w.giveBack(t)
	case t.place != "live" || w.uptime < t.due:
	case n < 5:
		w.change(t, "acknowledge", gone, false, func() error { return w.sub.Acknowledge(ctx, t.ref) })
	case n < 9:
		w.change(t, "reject", died, true, func() error { return t.expect(w.sub.Reject(ctx, t.ref, deadletter.Rejected)) })
	default:
		w.note("claim %s", t.name)
		if t.attempts++; t.attempts == workPolicy.MaxAttempts { // a crash then ends its last attempt
			t.possible = append(t.possible, died)
		}
		t.claimed = w.ok(w.sub.Claim(ctx, t.ref, t.name))
	}
}

func (w *workshop) giveBack(t *task) {
	w.note("return %s", t.name)
	if t.due = w.uptime + longestDelay; t.attempts == 1 {
		t.due = w.uptime + workPolicy.RetryDelay
	}
	if w.ok(w.sub.Return(ctx, t.name)) {
		t.claimed, t.hidden, t.unsaved = false, t.due, true
	}
}

func (w *workshop) wait(d time.Duration) {
	w.note("wait %v", d)
	w.clock, w.uptime = w.clock.Add(d), w.uptime+d
}

func (w *workshop) save() {
	if w.note("save"); !w.ok(w.groups.Step(ctx)) {
		return
	}
	for _, t := range w.tasks {
		if t.unsaved = false; t.place == "gone" {
			t.possible = []fate{t.fate}
		}
	}
	w.ok(w.retain.Step(ctx))
}

func (w *workshop) listDead() map[string]group.Letter {
	defer w.suspendFaults()()
	letters, err := w.sub.Dead.List(ctx, func(group.Label) bool { return true })
	must(err)
	byName := map[string]group.Letter{}
	for _, l := range letters {
		require(byName[l.Name] == group.Letter{}, "%s is among the dead twice", l.Name)
		byName[l.Name] = l
	}
	return byName
}

// readLetters returns the offsets of each task's dead letters.
func (w *workshop) readLetters() map[string][]layout.QueueOffset {
	offsets, q := map[string][]layout.QueueOffset{}, backend.Queue{Topic: layout.DeadLetterPrefix + groupName}
	info, _ := w.store.Queue(ctx, q) // none if there is no topic
	for from := info.First; from < info.Next; {
		var err error
		from, err = w.store.Read(ctx, backend.Span{Queue: q, From: from, To: info.Next}, &w.batch)
		must(err)
		for _, item := range w.batch.Items {
			offsets[string(item.StoredBody())] = append(offsets[string(item.StoredBody())], item.QueueOffset())
		}
	}
	return offsets
}

// judge finds what has become of each task in a new process.
func (w *workshop) judge() {
	pending, err := w.sub.Pending(ctx)
	must(err)
	dead, letters := w.listDead(), w.readLetters()
	for _, t := range w.tasks {
		if t.deaths = len(letters[t.name]); t.deaths > 0 {
			t.ref = group.Ref{Queue: backend.Queue{Topic: workQueue.Topic, Broker: layout.DeadLetterPrefix}, Offset: letters[t.name][t.deaths-1]}
		}
		attempts := w.sub.Attempts(t.ref)
		switch acknowledged, _ := w.sub.Fate(t.ref); {
		case dead[t.name] != group.Letter{}:
			t.place, attempts = "dead", 0
		case slices.Contains(pending, t.name) || attempts > 0 && !acknowledged:
			t.place = "live"
			require(attempts <= t.attempts && (w.worst != kill || attempts >= t.attempts-1), "%s has %d attempts after %d", t.name, attempts, t.attempts)
		default:
			t.place = "gone"
		}
		require(slices.Contains(t.possible, t.fate), "%s is %v, and not one of %v", t.name, t.fate, t.possible)
		if (t.unsaved || w.stepped > 0) && w.worst != kill {
			t.hidden = 0
		}
		if w.stepped < 0 && w.worst != kill && attempts > 0 {
			t.due = w.uptime + longestDelay
		}
		t.possible, t.attempts, t.claimed = []fate{t.fate}, attempts, false
	}
	w.check()
}

// check compares the listings with the model.
func (w *workshop) check() {
	defer w.suspendFaults()()
	pending, err := w.sub.Pending(ctx)
	must(err)
	require(len(slices.Compact(slices.Sorted(slices.Values(pending)))) == len(pending), "some are pending twice: %v", pending)
	dead, live := w.listDead(), int64(0)
	for _, t := range w.tasks {
		_, isDead := dead[t.name]
		require(isDead == (t.place == "dead"), "%s is %s, but its place among the dead is %v", t.name, t.place, isDead)
		if t.place == "live" {
			live++
		}
		if free := t.place == "live" && !t.claimed; slices.Contains(pending, t.name) {
			require(free && w.uptime >= t.hidden, "%s is pending, though it is %s, claimed or hidden for %v", t.name, t.place, t.hidden-w.uptime)
		} else {
			require(!free || w.uptime < t.due, "%s is not pending", t.name)
		}
	}
	lag, err := w.sub.Lag(ctx)
	must(err)
	require(lag.Lag == live, "the lag is %d, with %d live", lag.Lag, live)
}
