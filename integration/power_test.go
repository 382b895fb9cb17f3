package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var cuts = flag.Int("cuts", 10, "how many times TestPowerCuts cuts the power")

const (
	cutSegment = 64 << 10
	// ackGrace is the second within which an acknowledgement is on disk, and another for a busy machine.
	ackGrace = 2 * time.Second
)

// smallFiles makes queue and Index files roll often, too.
const smallFiles = `mappedFileSizeConsumeQueue=4000
maxHashSlotNum=64
maxIndexNum=500
flushDiskType=SYNC_FLUSH
cleanFileForciblyEnable=false
`

// outage is the time from one mount to a power cut, and what the mount promised in it.
type outage struct {
	*traffic
	before    *outage         // its messages are the ones whose segments this one removes
	survivors []storedMessage // as found after the cut
	cutAt     time.Time

	begun map[ticket]bool      // by the worker
	done  map[ticket]time.Time // and acknowledged

	removing, removed int64 // the log is gone up to removed, and may be up to removing
	scratchSteps      int   // how many have succeeded
}

// TestPowerCuts keeps one store through all its cuts. Their moments depend on the scheduler, so no seed repeats them.
func TestPowerCuts(t *testing.T) {
	s := newImageSandbox(t, "512M")
	s.must(writeText(s.path("broker.conf"), smallFiles))
	flags := []string{"--config", "broker.conf", "--store", "disk/store", "--retention", "forever",
		"--segment-size", strconv.Itoa(cutSegment), "--queues", "2", "mnt"}
	s.mount(flags...)
	var before *outage
	var messages, acks, deletions, segments int
	for cut := range *cuts {
		o := &outage{traffic: newTraffic(s, fmt.Sprint("t", cut)), before: before, begun: map[ticket]bool{}, done: map[ticket]time.Time{}}
		length := 20*time.Millisecond + rand.N(600*time.Millisecond)
		switch cut % 20 {
		case 5:
			length += ackGrace
		case 15:
			length += 4700 * time.Millisecond // around the first checkpoint
		}
		segments += o.run(length)
		s.mount(flags...)
		messages += o.checkMessages()
		acks += o.checkGroup()
		o.checkDeletions()
		deletions += o.scratchSteps / 2
		s.bash(`mqfs check --config broker.conf --store disk/store`)
		s.bash(`for t in mnt/topics/*; do [ $t = mnt/topics/$1 ] || rm -r $t; done`, o.topic)
		before, o.before = o, nil
	}
	s.unmount("mnt")
	s.bash(`mqfs check --store disk/store`)
	t.Logf("%d cuts kept %d acknowledged messages, %d acknowledgements, %d deletions of queues and topics and %d of segments",
		*cuts, messages, acks, deletions, segments)
}

// run works for a while, cuts the power and restores it. It returns how many segments it removed.
func (o *outage) run(length time.Duration) (segments int) {
	old := strings.Fields(o.bash(`mkdir -p mnt/topics/$1 mnt/groups/g/$1; ls mnt/commitlog | sed '$d'`, o.topic))
	awaitWorker := o.watchWorker("mnt")
	wait := o.startWriters()
	o.worker("g", "1", func(k ticket) { o.begun[k] = true }, func(k ticket) { o.done[k] = time.Now() })
	o.repeat("deletions", func() error {
		if segments < len(old) {
			if err := o.removeSegment(old[segments]); err != nil {
				return err
			}
			segments++
		}
		err := o.inTime(o.scratchStep())
		if err == nil {
			o.scratchSteps++
		}
		return err
	})
	time.Sleep(length)
	o.cutAt = time.Now()
	o.stopping.Store(true)
	o.cutPower()
	// Half the time the daemon outlives its disk, and must then accept nothing.
	if rand.N(2) == 0 {
		o.running.Wait()
		if writeText(o.inTopic("append"), "too late\n") == nil {
			o.t.Fatalf("a line was accepted after the cut")
		}
	}
	o.daemon("mnt").quiet = true
	o.crash("mnt")
	awaitWorker()
	wait()
	o.must(o.failure())
	o.restorePower()
	return segments
}

func (o *outage) removeSegment(name string) error {
	base, err := strconv.ParseInt(name, 10, 64)
	if err != nil {
		return err
	}
	o.removing = base + cutSegment
	// The cleaner frees a segment by itself once nothing in it is live.
	if err := o.inTime(unlessDeleted(os.Remove(o.path("mnt/commitlog/" + name)))); err != nil {
		return err
	}
	o.removed = o.removing
	return nil
}

// scratchStep takes the topic scratch through its next step: made, written, emptied, deleted, and round again.
func (o *outage) scratchStep() error {
	topic := o.path("mnt/topics/scratch")
	switch o.scratchSteps % 4 {
	case 0:
		return os.Mkdir(topic, 0o700)
	case 1:
		return writeText(topic+"/queues/0/append", o.scratchAfter(o.scratchSteps+1))
	case 2:
		return os.Remove(topic + "/queues/0/messages")
	}
	return os.Remove(topic)
}

// scratchAfter is what the topic scratch holds after that many steps.
func (o *outage) scratchAfter(steps int) string {
	return [4]string{"absent", "", fmt.Sprintln(o.topic, "step", steps), ""}[steps%4]
}

func (o *outage) checkDeletions() {
	got := o.bash(`if [ -e mnt/topics/scratch ]; then cat mnt/topics/scratch/messages; else printf absent; fi`)
	if got != o.scratchAfter(o.scratchSteps) && got != o.scratchAfter(o.scratchSteps+1) {
		o.t.Fatalf("after %d steps beside %s, the topic scratch is %q", o.scratchSteps, o.topic, got)
	}
	topics := []string{o.topic}
	if o.before != nil {
		topics = append(topics, o.before.topic)
		had, left := o.before.survivors, o.before.stored()
		gone := len(had) - len(left)
		switch {
		case gone < 0 || len(left) > 0 && !reflect.DeepEqual(left, had[gone:]):
			o.t.Fatalf("the messages of %s have changed since the last cut", o.before.topic)
		case gone > 0 && had[gone-1].LogOffset >= o.removing:
			o.t.Fatalf("%+v is lost, though the log was removed only up to %d", had[gone-1], o.removing)
		case len(left) > 0 && left[0].LogOffset < o.removed:
			o.t.Fatalf("%+v is back, though the log was removed up to %d", left[0], o.removed)
		}
	}
	for topic := range strings.FieldsSeq(o.bash(`ls mnt/topics`)) {
		if topic != "scratch" && !slices.Contains(topics, topic) {
			o.t.Fatalf("the deleted topic %s is back", topic)
		}
	}
}

// checkMessages compares the topic with what its writers were told, and returns how many were acknowledged.
func (o *outage) checkMessages() int {
	o.survivors = o.stored()
	seen, byKey := map[ticket]int{}, map[string]string{}
	var next [2]int64
	var size [2]int
	for _, m := range o.survivors {
		k, err := ticketOf(m.Body)
		o.must(err)
		if m.Offset != next[m.Queue] || strings.Join(m.Keys, " ") != k.key() {
			o.t.Fatalf("%s has %+v where offset %d and key %q belong", o.topic, m, next[m.Queue], k.key())
		}
		if k.writer == "bulk" && k.n > 0 && seen[ticket{"bulk", k.n - 1}] == 0 {
			o.t.Fatalf("%s has %v without the line before it", o.topic, k)
		}
		seen[k]++
		next[m.Queue]++
		size[m.Queue] += len(m.Body) + 1
		if k.key() != "" {
			byKey[k.key()] += m.Body + "\n"
		}
	}
	for key, want := range byKey {
		if got, err := os.ReadFile(o.inTopic("keys/" + key)); string(got) != want {
			o.t.Fatalf("the key %s of %s gives %.300q (%v), want %.300q", key, o.topic, got, err, want)
		}
	}
	if got, want := o.bash(`stat -c %s "$1"/*/messages`, o.inTopic("queues")), fmt.Sprintf("%d\n%d\n", size[0], size[1]); got != want {
		o.t.Fatalf("the queues of %s have the sizes %q, want %q", o.topic, got, want)
	}
	held, err := os.ReadDir(o.inTopic("inbox"))
	o.must(err)
	for _, file := range held {
		if name, ok := strings.CutSuffix(file.Name(), ".tmp"); !ok || byKey[name] != "" {
			o.t.Fatalf("%s is still in the inbox of %s", file.Name(), o.topic)
		}
	}
	return o.expectOnce("the log", seen)
}

// checkGroup expects all that the worker had not begun to be delivered, and returns how many old acknowledgements held.
func (o *outage) checkGroup() (held int) {
	// A position saved ahead of the log would hide these.
	probes := []ticket{{"probe", 0}, {"probe", 1}}
	due := map[ticket]bool{}
	for line := range strings.Lines(o.bash(`cd mnt; echo "$2" > topics/$1/queues/0/append; echo "$3" > topics/$1/queues/1/append; cat groups/g/$1/consume`,
		o.topic, probes[0].body(), probes[1].body())) {
		k, err := ticketOf(strings.TrimSuffix(line, "\n"))
		o.must(err)
		due[k] = true
	}
	o.survivors = o.stored()
	for _, m := range o.survivors {
		k, err := ticketOf(m.Body)
		o.must(err)
		if !o.begun[k] && !due[k] {
			o.t.Fatalf("the group skips %v of %s, which nobody acknowledged", k, o.topic)
		}
	}
	for k, at := range o.done {
		if age := o.cutAt.Sub(at); age > ackGrace {
			if due[k] {
				o.t.Fatalf("%v of %s is back, though it was acknowledged %v before the cut", k, o.topic, age)
			}
			held++
		}
	}
	return held
}
