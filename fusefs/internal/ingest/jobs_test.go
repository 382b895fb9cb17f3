package ingest

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine"
	. "mqfs/fusefs/internal/ingest/ingesttest"
	"mqfs/fusefs/internal/producer"
	"mqfs/fusefs/internal/steady"
	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
	"mqfs/layout"
)

// jobs is a service whose clock the test moves.
type jobs struct {
	*Rig
	*Service
	uptime time.Duration
}

var bootTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func openJobsOn(r *Rig, recent int) *jobs {
	j := &jobs{Rig: r}
	var err error
	j.Service, err = Open(r.T.Context(), r.Store, Options{
		Dir: r.State.Dir, FS: r.State.FS, Spare: r.State.Spare, Manual: true, Report: r.Report, Recent: recent,
		Clocks: func() steady.Reading {
			return steady.Reading{Boot: "b", Uptime: j.uptime, Wall: bootTime.Add(j.uptime)}
		},
	})
	Must(r.T, err)
	r.T.Cleanup(func() { _ = j.Close() }) // the test may have closed it
	return j
}

func (j *jobs) write(format string, values ...int) {
	j.T.Helper()
	var text strings.Builder
	for _, n := range values {
		fmt.Fprintf(&text, format+"\n", n)
	}
	w, err := j.Lines.OpenJSON(j.T.Context(), producer.Target{Topic: First.Topic})
	Must(j.T, err)
	Must(j.T, w.Write(j.T.Context(), []byte(text.String())))
	Must(j.T, w.Release(j.T.Context()))
}

func (j *jobs) deliverAt(uptime time.Duration) {
	for j.uptime = uptime; j.Schedule.Step(j.T.Context()) == 0; {
	}
	Must(j.T, j.Schedule.DropDelivered(j.T.Context()))
}

func (j *jobs) setUniqueKeys(window time.Duration) {
	Must(j.T, j.Store.Capabilities().Deleter.SetPolicy(j.T.Context(), First.Topic, 0, func(p *backend.Policy) { p.UniqueKeys = window }))
	j.Unique.Note(First.Topic)
}

const (
	delayedLine = `{"body":"%d","deliver_at":"%[1]ds"}`
	keyedLine   = `{"body":"%d","keys":["%[1]d"]}`
)

func TestShuffledDelaysComeInOrderAndLeaveFewGaps(t *testing.T) {
	const count = 6000
	j := openJobsOn(NewRig(t, Mode{}), 500)
	j.write(delayedLine, rand.New(rand.NewPCG(1, 1)).Perm(count)...)
	waits := backend.Queue{Topic: backend.WaitingTopic(First.Topic), ID: 1}
	for due := count / 3; due <= count; due += count / 3 {
		j.deliverAt(time.Duration(due-1) * time.Second)
		backlog, err := j.Schedule.Backlog(t.Context(), First.Topic)
		Must(t, err)
		Equal(t, backlog.Messages, int64(count-due))
		if gaps := len(j.Store.Capabilities().Policies.Gaps(waits)); due == count/3 && gaps > 1024 { // of some 1,300 stretches
			t.Errorf("%d deliveries have left %d gaps", due, gaps)
		}
	}
	for i, body := range j.Bodies("") {
		Equal(t, body, strconv.Itoa(i))
	}
	info, err := j.Store.Queue(t.Context(), waits)
	Must(t, err)
	Equal(t, []int64{info.Messages(), int64(len(j.Bodies("")))}, []int64{0, count})
}

func TestAStartReadsNothingOfWhatWaitsOrIsRemembered(t *testing.T) {
	calls := func(count int) int {
		j := openJobsOn(NewRig(t, Mode{}), 100)
		j.setUniqueKeys(time.Hour)
		j.write(`{"body":"","keys":["%d"],"deliver_at":"1h"}`, rand.New(rand.NewPCG(1, 1)).Perm(count)...)
		j.deliverAt(time.Second)
		Must(t, j.Close())
		return j.Calls(memfs.OpRead, func() { openJobsOn(j.Rig, 100) })
	}
	Equal(t, calls(5000), calls(500))
}

func TestATopicThatAUserHasNamedLikeAWaitingOneStaysTheirs(t *testing.T) {
	r := NewRig(t, Mode{})
	theirs := backend.Queue{Topic: backend.WaitingTopic(First.Topic)}
	Must(t, r.Store.EnsureTopic(t.Context(), theirs.Topic, 2))
	Must(t, r.Store.Capabilities().Deleter.SetPolicy(t.Context(), theirs.Topic, 0, func(p *backend.Policy) { *p = backend.Policy{} }))
	_, err := r.Store.Append(t.Context(), theirs, 0, []backend.Message{{Body: []byte("mine")}})
	Must(t, err)
	j := openJobsOn(r, 0)
	j.deliverAt(time.Hour)
	_, err = j.Lines.Open(t.Context(), producer.Target{Topic: First.Topic, Delay: new(backend.Delay)})
	Refused(t, err, backend.ErrInvalid)
	Equal(t, r.Messages(theirs), []Stored{{Body: "mine"}})
	r.Expect()
}

func TestWaitingMessagesAreFoundThoughTheCatalogHasForgottenThem(t *testing.T) {
	j := openJobsOn(NewRig(t, Mode{}), 0)
	j.write(delayedLine, 20, 10)
	Must(t, j.Close())
	forget := func(p *backend.Policy) { *p = backend.Policy{} }
	Must(t, j.Store.Capabilities().Deleter.SetPolicy(t.Context(), backend.WaitingTopic(First.Topic), 0, forget))
	j = openJobsOn(j.Rig, 0)
	j.deliverAt(15 * time.Second)
	j.Expect("10")
}

func TestTheOldIDOfADeliveredMessageErasesNothing(t *testing.T) {
	j := openJobsOn(NewRig(t, Mode{}), 0)
	j.write(delayedLine, 0)
	var batch backend.Batch
	_, err := j.Store.Read(t.Context(), backend.Span{Queue: backend.Queue{Topic: backend.WaitingTopic(First.Topic), ID: 1}, To: 1}, &batch)
	Must(t, err)
	j.Schedule.Step(t.Context())
	Refused(t, j.Schedule.Erase(t.Context(), batch.Items[0].Record, func() error { return fs.ErrInvalid }), backend.ErrGone)
	j.Expect("0")
}

func TestADeliveryThatIsPurgedAtOnceDoesNotComeAgain(t *testing.T) {
	for _, remove := range []func(*engine.Store) error{
		func(s *engine.Store) error { return s.Purge(t.Context(), First) },
		func(s *engine.Store) error {
			return s.RemoveFile(t.Context(), backend.Dir{Kind: backend.QueueFile, Queue: First}, layout.FileName(0))
		},
	} {
		j := openJobsOn(NewRig(t, Mode{}), 0)
		j.write(delayedLine, 1, 2)
		for _, uptime := range []time.Duration{500 * time.Millisecond, 1999 * time.Millisecond, 2 * time.Second} { // the last saves nothing
			j.uptime = uptime
			j.Schedule.Step(t.Context())
		}
		Must(t, remove(j.Store))
		j = openJobsOn(OpenRig(t, j.Disk.Kill(), Mode{}), 0)
		j.deliverAt(time.Hour)
		j.Expect()
	}
}

func TestOfConcurrentWritersOneStoresEachKey(t *testing.T) {
	j := &jobs{Rig: NewRig(t, Mode{})}
	var err error
	j.Service, err = Open(t.Context(), j.Store, Options{Dir: j.State.Dir, FS: j.State.FS, Recent: 10})
	Must(t, err)
	defer func() { Must(t, j.Close()) }()
	j.setUniqueKeys(time.Hour)
	var writers sync.WaitGroup
	for seed := range uint64(4) {
		writers.Go(func() {
			for _, key := range rand.New(rand.NewPCG(seed, 1)).Perm(300) {
				j.write(keyedLine, key)
			}
		})
	}
	writers.Go(func() {
		for range 50 {
			Must(t, j.Settle())
		}
	})
	writers.Wait()
	Equal(t, len(j.Bodies("")), 300)
	Equal(t, j.Unique.Counts()[0].Dropped, 900)
}

func TestKeysLeaveTheDiskWhenTheyExpireOrAreErased(t *testing.T) {
	j := openJobsOn(NewRig(t, Mode{}), 0)
	files := func() int {
		Must(t, j.Unique.Maintain())
		names, err := j.Disk.ReadDir(j.State.Dir + "/unique")
		if err != nil {
			Refused(t, err, fs.ErrNotExist)
		}
		return len(names)
	}
	j.setUniqueKeys(time.Hour)
	j.write(keyedLine, 1)
	Equal(t, files(), 1)
	var batch backend.Batch
	_, err := j.Store.Read(t.Context(), backend.Span{Queue: First, To: 1}, &batch)
	Must(t, err)
	Must(t, j.Unique.Forget(t.Context(), batch.Items[0].Record))
	Equal(t, files(), 0)

	j.write(keyedLine, 2)
	Equal(t, files(), 1)
	j.uptime = time.Hour
	Equal(t, files(), 0)
}

func TestDamagedKeysAreReadAgainFromTheLog(t *testing.T) {
	j := openJobsOn(NewRig(t, Mode{}), 0)
	j.setUniqueKeys(time.Hour)
	j.write(keyedLine, 1, 2)
	Must(t, j.Close())
	Must(t, vfs.ReplaceFile(j.Disk, j.State.Dir+"/unique/1", make([]byte, 4096)))
	j = openJobsOn(j.Rig, 0)
	j.write(keyedLine, 2, 3)
	j.Expect("1", "2", "3")
	Mentions(t, j.Reports, "may have forgotten the keys of deleted messages")
}
