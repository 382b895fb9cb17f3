package inbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/draft"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

func TestWhatANameMeans(t *testing.T) {
	r := newRig(t, Mode{})
	r.configure("hold", "*.up")
	r.dropFile("f.part", "held")
	r.dropFile("db", "lingers")
	r.begin("open", "", 0)
	for want, names := range map[draft.Holds][]string{
		{}: {"a.csv", "tmp", "tmpabc", "tmpABCDEFGH", "tmpabcdefgh.json", "sed1234567", "a.bak", "db.bak", "sales-journal", "tmp_a", "writing",
			"db-wal", "Customer", "Cust0001", "CuAbC123", "zip90210", "zipcodes", "zipFiles", "XX123456", "tmp_2024_01", "tmp.backup"},
		{ByName: true}:                  {".a", "a.tmp", "a~", "a.up", "~$a.docx", "Thumbs.db", "DESKTOP.INI", "f.part.bak", "#f.part#", "f.part-journal"},
		{Temporary: true}:               {"a.TMP", "a.Part", "a.UP", "a.writing", "a.crdownload", "a._COPYING_", "a.uploading", "f.partAbC123", "open-wal", "tmp_open"},
		{Temporary: true, Random: true}: {"tmp.AbCdE12345", "tmp.AbC123", "tmpab_d1234", "sedAbC123", "ziAbC123", "XXAbC123", "tmp_db"},
	} {
		for _, name := range names {
			if got := r.node(".").rules().holdsOf(new(Node), r.node("."), name, false); got != want {
				t.Errorf("%s has %+v", name, got)
			}
		}
	}
	r.rename("f.part", "f.part.ready")
	Must(t, r.node(".").Mkdir("zipfiles", Attr{}))
	r.dropFile("zipfiles/a", "plain")
	r.Expect("lingers", "held", "plain")
}

func TestARestRunsFromTheLastChangeOrItsClose(t *testing.T) {
	r := newRig(t, Mode{})
	r.configure("quiet", "10s")
	h := r.begin("a", "one", 0)
	r.wait(time.Minute)
	r.finish(h)
	r.wait(9 * time.Second)
	Equal(t, r.state(), map[string]string{"a": "one"}) // which reads it
	r = r.restart(r.Disk.Kill())
	Equal(t, r.set.Waiting(), []Waiting{{Topic: "t", Resting: 1, Oldest: "topics/t/inbox/a", Age: 9 * time.Second}})
	r.wait(time.Second)
	r.Expect("one")
}

func TestARestThatRanOutDuringAStopHasASecondLeft(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.writing", "one")
	r.skipped += time.Hour
	r = r.restart(r.Disk.Crash(nil))
	r.wait(restAfterStart - time.Millisecond)
	r.rename("a.writing", "a")
	Equal(t, r.state(), map[string]string{"@a": "one"})
}

func TestAsyncEndOfARestNeverLeavesBothFileAndMessage(t *testing.T) {
	r := newRig(t, Mode{Async: true})
	r.dropFile("a.writing", "one")
	Must(t, r.Drafts.Maintain())
	reader, err := owner.Open(r.node("a.writing"), os.O_RDONLY)
	Must(t, err)
	r.wait(temporaryRest)
	Must(t, errors.Join(reader.Release(ctx), r.Store.Sync(ctx)))
	Equal(t, r.restart(r.Disk.Crash(nil)).state(), map[string]string{"@a.writing": "one"})
}

func TestARestartPublishesARestingFileThatHasLostItsName(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.writing", "one")
	_, err := owner.create(r.node("."), "a.writing", os.O_WRONLY|os.O_TRUNC, Attr{}) // and its caller gets no further
	Must(t, err)
	r.finish(r.begin("a.writing", "two", 0))
	Equal(t, r.restart(r.Disk.Crash(nil)).state(), map[string]string{"@a.writing": "one", "a.writing": "two"})
}

func TestRestedFilesKeepTheirOrderAndShareSyncs(t *testing.T) {
	r := newRig(t, Mode{})
	r.configure("quiet", "1m")
	var want []string
	for i := range 3 * restBatch {
		name := fmt.Sprint(i)
		if i%7 == 0 {
			name += ".writing"
		}
		r.dropFile(name, name)
		want = append(want, name)
	}
	if syncs := r.Calls(memfs.OpSync, func() { r.wait(time.Minute) }); syncs > 10 {
		t.Errorf("%d syncs", syncs)
	}
	r.Expect(want...)
	r.ExpectTidy()
}

func TestRestedFilesWaitForTheirBroker(t *testing.T) {
	r := &rig{Rig: NewRig(t, Mode{})}
	brokers := r.UseTwoBrokers()
	r.start().configure("quiet", "1s")
	r.dropFile("a", "one")
	r.dropFile("c", "two")
	brokers.Down[0], brokers.Down[1] = backend.ErrUnavailable, backend.ErrUnavailable
	for range 3 {
		r.wait(time.Second)
	}
	Equal(t, []int{len(r.Reports), len(owner.List(r.node(".")))}, []int{1, 2})
	delete(brokers.Down, 0)
	r.wait(time.Second)
	r.Expect("one", "two")
}

func TestARefusedWriteKeepsARestingFile(t *testing.T) {
	r := newRig(t, Mode{})
	r.configure("quiet", "1s")
	for name, more := range map[string]string{"unchanged": "", "changed": " two"} {
		r.dropFile(name, "one")
		h, err := owner.Open(r.node(name), os.O_WRONLY)
		Must(t, err)
		if more != "" {
			Must(t, h.Write(ctx, []byte(more)))
		}
		Refused(t, h.Write(ctx, make([]byte, MaxBody)), backend.ErrTooLarge)
		Must(t, h.Release(ctx))
	}
	r.wait(time.Second)
	Equal(t, r.state(), map[string]string{"@unchanged": "one", "changed": "one two"})
}

func TestOnlyATruncationLikeSambasReplacesARestingFile(t *testing.T) {
	for flags, want := range map[int][]string{os.O_RDWR: {"two"}, os.O_RDWR | syscall.O_NONBLOCK: {"one", "two"}} {
		r := newRig(t, Mode{})
		r.configure("quiet", "1s")
		r.dropFile("a", "one")
		h, err := owner.Open(r.node("a"), flags)
		Must(t, err)
		Must(t, errors.Join(h.Truncate(0), h.WriteAt([]byte("two"), 0), h.Flush(ctx)))
		r = r.restart(r.Disk.Crash(nil))
		r.wait(time.Second)
		r.Expect(want...)
	}
}

func TestAWriterThatComesBackLateIsRefused(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a", "one")
	r.wait(time.Hour)
	h, err := owner.Create(r.node("."), "a", os.O_WRONLY, Attr{})
	Must(t, err)
	Refused(t, h.WriteAt([]byte("two"), 3), syscall.EPERM)
	Must(t, h.Release(ctx))
	Equal(t, r.state(), map[string]string{"@a": "one"})
}

func TestAPaddedFileThatIsOpenAtACrashIsHeld(t *testing.T) {
	r := newRig(t, Mode{})
	h := r.begin("a", "one", 0)
	Must(t, h.Truncate(5))
	Must(t, h.Sync(ctx))
	r = r.restart(r.Disk.Crash(nil))
	Equal(t, r.state(), map[string]string{"a": "one\x00\x00"})
	r.rename("a", "b")
	r.Expect("one\x00\x00")
}

func TestAFileThatMayBeMappedAtAStopIsHeld(t *testing.T) {
	r := newRig(t, Mode{})
	h, err := owner.Create(r.node("."), "a", os.O_RDWR, Attr{})
	Must(t, err)
	Must(t, errors.Join(h.WriteAt([]byte("one"), 0), h.Truncate(5), h.Flush(ctx)))
	h.Abandon()
	Must(t, h.Release(ctx))
	Equal(t, r.state(), map[string]string{"a": "one\x00\x00"})
}

func TestARefusedLinkChangesNothing(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.writing", "one")
	r.Disk.SetFault(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite {
			return syscall.ENOSPC
		}
		return nil
	})
	Refused(t, owner.Link(ctx, r.node("a.writing"), r.node("."), "a"), syscall.ENOSPC)
	r.Disk.SetFault(nil)
	r.wait(temporaryRest)
	Equal(t, r.state(), map[string]string{"@a.writing": "one"})
}

func TestALinkRefusesToCopyDamage(t *testing.T) {
	r := newRig(t, Mode{})
	r.dropFile("a.tmp", Spilled)
	f, err := r.Disk.Open(r.DraftDir()+"/"+r.DraftFiles()[0], vfs.Write)
	Must(t, err)
	_, err = f.WriteAt([]byte("!"), 7)
	Must(t, errors.Join(err, f.Close()))
	Mentions(t, []error{owner.Link(ctx, r.node("a.tmp"), r.node("."), "a")}, "not those that were saved")
	Equal(t, []int{len(r.Messages(First)), len(r.DraftFiles())}, []int{0, 1})
}

func TestAGuestCannotPublishAnothersRestingFile(t *testing.T) {
	r, guest := newRig(t, Mode{}), User{Guest: true, UID: 7}
	r.dropFile("a.writing", "half")
	_, err := guest.Create(r.node("."), "a.writing", os.O_WRONLY|os.O_TRUNC, Attr{})
	Refused(t, err, syscall.EPERM)
	Refused(t, guest.Link(ctx, r.node("a.writing"), r.node("."), "a"), syscall.EPERM)
	r.Expect()
}

func TestCallsRaceTheEndOfARest(t *testing.T) {
	r := &rig{Rig: NewRig(t, Mode{}), clock: time.Now}
	r.start().configure("quiet", "1ms")
	r.MaintainInBackground()
	stop, root := make(chan struct{}), r.node(".")
	var publisher, writers sync.WaitGroup
	publisher.Go(func() {
		for open := true; open; {
			select {
			case _, open = <-stop:
			default:
				r.set.PublishRested()
				runtime.Gosched()
			}
		}
	})
	var want []string
	for writer := range 3 {
		var lines []string
		for i := range 100 {
			lines = append(lines, fmt.Sprint(writer, ".", i))
		}
		want = append(want, lines...)
		writers.Go(func() {
			for i, line := range lines {
				h, err := owner.Create(root, fmt.Sprint(i%5), os.O_WRONLY|[]int{0, os.O_TRUNC}[i%3/2], Attr{})
				if err == nil {
					err = errors.Join(h.Write(ctx, []byte(line+"\n")), h.Flush(ctx), h.Release(ctx))
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	close(stop)
	publisher.Wait()
	r.configure("quiet", "0")
	r.set.PublishRested()
	Equal(t, slices.Sorted(strings.FieldsSeq(strings.Join(r.Bodies(""), ""))), slices.Sorted(slices.Values(want)))
	r.ExpectTidy()
}

func TestAReaderDoesNotDelayAReplacedFile(t *testing.T) {
	for _, replace := range []func(*rig){
		func(r *rig) { r.dropFile("a", "two") },
		func(r *rig) { r.dropFile("b", "two"); r.rename("b", "a") },
	} {
		r := newRig(t, Mode{})
		r.configure("quiet", "1s")
		r.dropFile("a", "one")
		reader, err := owner.Open(r.node("a"), os.O_RDONLY)
		Must(t, err)
		replace(r)
		r.wait(time.Second)
		Equal(t, r.read(reader), "one")
		Must(t, reader.Release(ctx))
		r.Expect("one", "two")
		r.ExpectTidy()
	}
}

func TestRestingFilesKeepTheirOrderAcrossARestart(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Hour} {
		r := newRig(t, Mode{})
		r.configure("quiet", "3s")
		Must(t, r.node(".").Mkdir("d.tmp", Attr{}))
		for _, name := range []string{"2", "1", "3"} {
			r.dropFile("d.tmp/"+name, name)
		}
		r.rename("d.tmp", "d")
		slow := r.begin("slow", "5", 0)
		r.wait(sinceTolerance / 2)
		r.dropFile("quick", "4")
		r.finish(slow)
		r.skipped += pause
		r = r.restart(r.Disk.Crash(nil))
		r.wait(3 * time.Second)
		r.Expect("1", "2", "3", "4", "5")
	}
}

func TestARestingMarkerCanComeFirstAgain(t *testing.T) {
	r := newRig(t, Mode{Marker: ".done"})
	r.configure("quiet", "1s")
	for _, text := range []string{"1", "2", "3"} {
		h, err := owner.Create(r.node("."), "x.done", os.O_WRONLY, Attr{})
		Must(t, err)
		Must(t, owner.Touch(h.File(), r.now()))
		r.finish(h)
		if text == "3" {
			r = r.restart(r.Disk.Kill())
			r.wait(time.Minute)
		}
		r.dropFile("x", text)
	}
	r.wait(time.Second)
	r.Expect("1", "2", "3")
	Equal(t, owner.List(r.node(".")), nil)
}

func TestAnOrdinaryNameIsRandomOnlyIfMadeAsByMkstemp(t *testing.T) {
	r := newRig(t, Mode{})
	for name, flags := range map[string]int{"zip90210": os.O_WRONLY, "zipcodes": os.O_RDWR} { // as mv does, and as zip does
		h, err := owner.Create(r.node("."), name, flags|os.O_EXCL, Attr{Mode: 0o600})
		Must(t, err)
		r.finish(h)
		r.dropFile(name, "x")
	}
	Equal(t, r.state(), map[string]string{"@zip90210": "x", "zipcodes": "x"})
}

func TestANameBesideAPublishedOneIsNoSidecar(t *testing.T) {
	r := newRig(t, Mode{})
	names := []string{"sales", "sales-journal", "tmp_sales"}
	for _, name := range names {
		r.dropFile(name, name)
	}
	for _, name := range names {
		Must(t, r.node(name).Remove())
	}
	r.Expect(names...)
}
