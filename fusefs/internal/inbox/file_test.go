package inbox

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/internal/vfs/memfs"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

// sweep crashes at every call of every step. A restart must find the inbox and
// the queues as they were before that step, or as they are after it.
func sweep(t *testing.T, m Mode, steps []func(*rig), end map[string]string) {
	r := newRig(t, m)
	Must(t, r.Store.EnsureTopic(ctx, First.Topic, 3))
	rng := rand.New(rand.NewPCG(5, 5))
	before := r.state()
	for i, step := range steps {
		found := map[string]map[string]string{}
		visit := func(disk *memfs.FS, _ bool, when string) {
			second := r.restart(disk)
			defer second.Stop()
			found[when] = second.state()
			third := r.restart(disk.Crash(rng))
			defer third.Stop()
			Equal(t, third.state(), found[when])
			Equal(t, second.Reports, nil)
		}
		r.Crashes(rng, visit)
		step(r)
		r.Disk.SetFault(nil)
		after := r.state()
		for when, got := range found {
			if !maps.Equal(got, before) && !maps.Equal(got, after) {
				t.Fatalf("step %d, %s: found %.12q, between %.12q and %.12q", i, when, got, before, after)
			}
		}
		visit(r.Disk.Crash(nil), false, "end")
		Equal(t, found["end"], after)
		before = after
	}
	Equal(t, before, end)
	r.ExpectTidy()
}

func maintainStep(r *rig) { Must(r.T, r.Drafts.Maintain()) }

func TestInboxCrashAtEachCall(t *testing.T) {
	steps := []func(*rig){
		func(r *rig) { r.dropFile("a", "one") },
		func(r *rig) { Must(r.T, r.node(".").Mkdir("d.tmp", Attr{})) },
		func(r *rig) { r.dropFile("d.tmp/b", Spilled) },
		func(r *rig) { r.dropFile("d.tmp/c", "three") },
		func(r *rig) { r.dropFile(".\xff", "start") },
		func(r *rig) { r.finish(r.begin(".\xff", Spilled, os.O_APPEND)) },
		maintainStep,
		func(r *rig) { r.dropFile("x.tmp", "replaced") },
		func(r *rig) { r.rename(".\xff", "x.tmp") },
		func(r *rig) { r.rename("x.tmp", "x") },
		func(r *rig) { r.rename("d.tmp", "d") },
		func(r *rig) { r.dropFile("y~", Spilled) },
		func(r *rig) { r.dropFile("y~", "short") },
		func(r *rig) { Must(r.T, r.node("y~").Remove()) },
		func(r *rig) { Must(r.T, r.node("d").Remove()) },
		maintainStep,
	}
	for _, m := range []Mode{{}, {NoIndex: true}} {
		sweep(t, m, steps, map[string]string{"@a": "one", "@d/b": Spilled, "@d/c": "three", "@x": "start" + Spilled})
	}
}

func TestMarkerCrashAtEachCall(t *testing.T) {
	steps := []func(*rig){
		func(r *rig) { r.dropFile("a", "one") },
		func(r *rig) { r.dropFile("a.done", "") },
		func(r *rig) { r.dropFile("b.done", "sum") },
		func(r *rig) { r.dropFile("b", Spilled) },
		func(r *rig) { r.dropFile("c.done", "") },
		func(r *rig) { r.dropFile(".c", "three") },
		func(r *rig) { r.rename(".c", "c") },
		maintainStep,
	}
	sweep(t, Mode{Marker: ".done"}, steps, map[string]string{"@a": "one", "@b": Spilled, "@b.done": "sum", "@c": "three"})
}

func TestAsyncRenameNeverLeavesBothFileAndMessage(t *testing.T) {
	r := newRig(t, Mode{Async: true})
	h := r.begin("a.tmp", "one", 0)
	Must(t, h.Sync(ctx))
	r.rename("a.tmp", "a")
	r.finish(h)
	Must(t, r.Store.Sync(ctx))
	Equal(t, r.restart(r.Disk.Crash(nil)).state(), map[string]string{"@a": "one"})
}

func TestSmallFileTakesOneSync(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("warm", "up")
	Equal(t, r.Calls(memfs.OpSync, func() { r.dropFile("a", strings.Repeat("x", 1024)) }), 1)
}

func TestKilledWriterOfAHeldNamePublishesNothing(t *testing.T) {
	r := newRig(t, Mode{})
	h := r.begin("a.part", Spilled, 0)
	Must(t, h.Flush(ctx))
	Must(t, h.WriteAt([]byte("unsaved"), 3))
	r.begin("never closed", "half", 0)
	Equal(t, r.restart(r.Disk.Kill()).state(), map[string]string{"a.part": Spilled})
}

func TestRefusedFileMakesNoMessage(t *testing.T) {
	for name, refuse := range map[string]func(*Handle) error{
		"write":    func(h *Handle) error { return h.WriteAt([]byte("x"), MaxBody) },
		"far":      func(h *Handle) error { return h.WriteAt([]byte("xx"), 1<<63-1) },
		"truncate": func(h *Handle) error { return h.File().Truncate(MaxBody + 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Mode{})
			h := r.begin("a", Spilled, 0)
			Must(t, h.Flush(ctx))
			Refused(t, refuse(h), backend.ErrTooLarge)
			Refused(t, h.Flush(ctx), backend.ErrTooLarge)
			Equal(t, r.restart(r.Disk.Crash(nil)).state(), nil)
			Must(t, h.Release(ctx))
			Equal(t, r.state(), nil)
			r.ExpectTidy()
		})
	}
}

func TestInboxFailureOfEachCall(t *testing.T) {
	for _, cause := range []error{syscall.ENOSPC, syscall.EIO} {
		for n, failed := 1, true; failed; n++ {
			r := newRig(t, Mode{})
			inbox := r.node(".")
			failed = false
			r.Disk.SetFault(func(op memfs.Op) error {
				if op.N != n {
					return nil
				}
				failed = true
				return cause
			})
			err := owner.WriteFile(ctx, inbox, "a.tmp", []byte(Spilled), Attr{})
			closed := err == nil
			if closed {
				err = owner.Rename(r.node("a.tmp"), inbox, "a")
			}
			_ = r.Drafts.Maintain()
			after := r.restart(r.Disk.Crash(nil))
			got := after.state()
			if len(got) > 1 || err == nil && got["@a"] != Spilled || closed && got["@a"]+got["a.tmp"] != Spilled {
				t.Fatalf("%v at call %d gave %v and left %.12q", cause, n, err, got)
			}
			after.Stop()
			r.Stop()
		}
	}
}

func TestPublishedNameLingers(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a", "one")
	r.wait(lingerFor - time.Millisecond)
	r.rename("a", "b")
	Mentions(t, r.notices, "topics/t/inbox/a: the file had been published")
	Equal(t, r.node("b").Stat(0).Size, 3)
	r.wait(time.Millisecond)
	Equal(t, r.node("b") == nil && len(r.set.names.lingering.files) == 0, true)
	Equal(t, r.state(), map[string]string{"@a": "one"})
}

func TestANameLingersAnewAfterATakeover(t *testing.T) {
	files, err := handover.NewFiles()
	Must(t, err)
	defer func() { _, _ = syscall.Close(files[0]), syscall.Close(files[1]) }()
	start := func(r *rig) *rig {
		r.log, err = handover.Open(files)
		Must(t, err)
		return r.start()
	}
	r := start(&rig{Rig: NewRig(t, Mode{})})
	r.dropFile("expired", "one")
	_, err = owner.Open(r.node("expired"), os.O_RDONLY)
	Must(t, err)
	r.wait(lingerFor)
	r.dropFile("a", "two")
	r.log.Close()

	r = openStore(t, r.Disk.Kill(), Mode{})
	r.skipped = time.Minute
	defer start(r).log.Close()
	r.wait(time.Minute)
	r.set.Settle()
	r.wait(lingerFor - time.Millisecond)
	Equal(t, []bool{r.node("a") != nil, r.node("expired") != nil}, []bool{true, false})
	r.wait(time.Millisecond)
	Equal(t, r.node("a") == nil, true)
}

func TestHeldFilesKeepWithinTheirMemory(t *testing.T) {
	const maxInMemory, heldBudget = 32 << 10, 2 << 20 // as in package draft
	r := newRig(t, Mode{})
	body := strings.Repeat("x", maxInMemory)
	const extra = 9
	for i := range heldBudget/maxInMemory + extra {
		r.dropFile(fmt.Sprint(".", i), body)
	}
	want := r.state()
	r = r.restart(r.Disk.Crash(nil))
	Equal(t, r.state(), want)
	if memory := r.Drafts.Memory(); memory > heldBudget+2*maxInMemory || len(r.DraftFiles()) < extra-1 {
		t.Fatalf("%d bytes are in memory, and %d files on disk", memory, len(r.DraftFiles()))
	}
}

func TestRestartClearsTheInboxOfADeletedTopic(t *testing.T) {
	r := newRig(t, Mode{})
	Must(t, r.node(".").Mkdir("d", Attr{}))
	r.dropFile("d/a.tmp", Spilled)
	Must(t, r.Store.DeleteTopic(ctx, First.Topic))
	Must(t, r.Store.EnsureTopic(ctx, First.Topic, 1))
	r = r.restart(r.Disk.Crash(nil))
	Equal(t, r.state(), nil)
	r.ExpectTidy()
}

func TestRenameRacesTheLastClose(t *testing.T) {
	r := newRig(t, Mode{})
	r.MaintainInBackground()
	want := map[string]string{}
	var racers sync.WaitGroup
	for i := range 200 {
		name := fmt.Sprint(i)
		want["@"+name] = name
		h := r.begin("."+name, name, 0)
		Must(t, h.Flush(ctx))
		racers.Go(func() { _ = h.Release(ctx) })
		racers.Go(func() { _ = owner.Rename(h.File(), r.node("."), name) })
	}
	racers.Wait()
	Equal(t, r.state(), want)
	r.ExpectTidy()
}

func TestDisplacedFileIsNotHeldByItsFormerFolder(t *testing.T) {
	r := newRig(t, Mode{})
	Must(t, r.node(".").Mkdir("d", Attr{}))
	h := r.begin("d/a", "one", 0)
	r.dropFile("d/a", "")
	r.rename("d", "d.tmp")
	r.finish(h)
	Equal(t, r.state(), map[string]string{"@d/a": "one", "d.tmp/": ""})
}

func TestReadingAHeldFileWritesNothing(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.tmp", "one")
	r = r.restart(r.Disk.Crash(nil))
	Equal(t, r.Calls(memfs.OpWrite, func() { Equal(t, r.state(), map[string]string{"a.tmp": "one"}) }), 0)
}
