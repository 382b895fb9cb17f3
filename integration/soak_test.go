package integration

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

var soakFor = flag.Duration("soak", 11*time.Second, "how long TestSoak runs; the cleaner's first pass comes at 10s")

// soakRace is off outside CI, as that build takes a minute.
var soakRace = flag.Bool("soak-race", os.Getenv("CI") == "true", "build TestSoak's daemon with the race detector, which ends it with code 66")

// soakLead is how many messages the writers may be ahead of the slowest consumer.
const soakLead = 60

// readerPause leaves the writers some of the processor.
const readerPause = 20 * time.Millisecond

var workersLoss = regexp.MustCompile(`workers lost (\d+) unread in t `)

// consumer counts what one way of consuming has been given.
type consumer struct {
	mu   sync.Mutex
	seen map[ticket]int
}

func (c *consumer) note(k ticket) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[k]++
}

func (c *consumer) has(k ticket) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen[k] > 0
}

func (c *consumer) count() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int64(len(c.seen))
}

// eachTicket fails at a line that no writer sent.
func eachTicket(r io.Reader, use func(ticket)) error {
	lines := bufio.NewScanner(r)
	for lines.Scan() {
		k, err := ticketOf(lines.Text())
		if err != nil {
			return errors.Join(err, lines.Err())
		}
		use(k)
	}
	return lines.Err()
}

func readTickets(path string, use func(ticket)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(eachTicket(f, use), f.Close())
}

// unlessDeleted drops the errors of a call that lost a race with the cleaner.
func unlessDeleted(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE) {
		return nil
	}
	return err
}

// TestSoak does everything at once to one daemon.
func TestSoak(t *testing.T) {
	s := newSandbox(t)
	if s.extraTime = *soakFor; *soakRace {
		s.launcher = []string{"env", "GORACE=halt_on_error=1", s.path("mqfs-race")}
		if output, err := exec.Command("go", "build", "-race", "-o", s.path("mqfs-race"), "mqfs/cmd/mqfs").CombinedOutput(); err != nil {
			t.Fatalf("cannot build mqfs with the race detector: %v\n%s", err, output)
		}
	}
	s.must(writeText(s.path("broker.conf"), smallFiles))
	s.mount("--config", "broker.conf", "--store", "store", "--segment-size", "32KiB", "--queues", "3",
		"--retention", "9s", "--delete-when", "any", "mnt")
	s.bash(`mkdir -p mnt/topics/{t,old} mnt/groups/{workers,consume}/t; seq 5000 > mnt/topics/old/keys/old`)

	// The writers stop first, so that the others can finish.
	writers, others := newTraffic(s, "t"), newTraffic(s, "t")
	consumers := map[string]*consumer{}
	for _, name := range []string{"workers", "consume", "tail"} {
		consumers[name] = &consumer{seen: map[ticket]int{}}
	}
	var expired atomic.Int64 // before the workers got to them
	lead := func() int64 {
		return writers.sent.Load() - min(consumers["consume"].count(), consumers["tail"].count(), consumers["workers"].count()+expired.Load())
	}
	// The workers are the slowest, and on a crowded machine expiry overtakes them. The mount has to own up to that.
	others.repeat("status", func() error {
		time.Sleep(10 * readerPause)
		status, err := os.ReadFile(s.path("mnt/status"))
		if found := workersLoss.FindSubmatch(status); found != nil {
			n, err := strconv.ParseInt(string(found[1]), 10, 64)
			expired.Store(n)
			return err
		}
		return err
	})
	writers.pace = func() {
		for lead() > soakLead && !writers.stopping.Load() {
			time.Sleep(5 * time.Millisecond)
		}
	}
	others.pace = writers.pace
	stopTail := others.startConsumers(consumers)
	others.startReaders()
	others.startDeleters(consumers)
	wait := writers.startWriters()

	failure := func() error { return errors.Join(writers.failure(), others.failure()) }
	for end := time.Now().Add(*soakFor); time.Now().Before(end) && failure() == nil; {
		time.Sleep(50 * time.Millisecond)
	}
	writers.stopping.Store(true)
	wait()
	for end := time.Now().Add(commandLimit); lead() > 0 && time.Now().Before(end) && failure() == nil; {
		time.Sleep(50 * time.Millisecond)
	}
	others.stopping.Store(true)
	stopTail()
	others.running.Wait()
	if err := failure(); err != nil {
		refusals, _ := os.ReadFile(s.path("mnt/errors")) // unless the daemon has died
		t.Fatalf("%v\n%s", err, refusals)
	}
	if expired.Load() > 0 {
		t.Logf("%d messages expired before the workers got to them", expired.Load())
		if lead() > 0 {
			t.Errorf("%d more never reached them", lead())
		}
		delete(consumers, "workers")
	}
	for name, c := range consumers {
		t.Logf("%s: %d messages", name, writers.expectOnce(name, c.seen))
	}
	s.unmount("mnt")
	s.bash(`mqfs check`)
}

func (tr *traffic) startConsumers(consumers map[string]*consumer) (stopTail func()) {
	for _, name := range []string{"1", "2", "3"} {
		tr.worker("workers", name, func(ticket) {}, consumers["workers"].note)
	}
	for range 2 {
		tr.repeat("consume", func() error {
			time.Sleep(readerPause)
			return readTickets(tr.path("mnt/groups/consume/t/consume"), consumers["consume"].note)
		})
	}
	tail := exec.Command("tail", "-c", "+1", "-s", "0.02", "-f", tr.inTopic("messages"))
	tail.Stderr = os.Stderr
	output, err := tail.StdoutPipe()
	tr.must(err)
	tr.must(tail.Start())
	tr.repeat("tail", func() error { return errors.Join(eachTicket(output, consumers["tail"].note), io.EOF) })
	return func() { _, _ = tail.Process.Kill(), tail.Wait() }
}

func (tr *traffic) startReaders() {
	tr.repeat("a queue", func() error {
		time.Sleep(readerPause)
		return unlessDeleted(readTickets(tr.inTopic(fmt.Sprintf("queues/%d/messages", rand.N(3))), func(ticket) {}))
	})
	tr.repeat("a key", func() error {
		time.Sleep(readerPause)
		key, strays := ticket{"keyed", rand.N(7)}.key(), error(nil)
		err := readTickets(tr.path("mnt/keys/"+key), func(k ticket) {
			if k.key() != key {
				strays = fmt.Errorf("%s gives %v", key, k)
			}
		})
		return errors.Join(unlessDeleted(err), strays)
	})
	tr.repeat("the whole tree", func() error {
		tree := os.DirFS(tr.path("mnt"))
		return fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
			time.Sleep(time.Millisecond)
			switch {
			case tr.stopping.Load():
				return fs.SkipAll
			case err == nil && entry.Type().IsRegular() && rand.N(4) == 0:
				_, err = fs.ReadFile(tree, path)
			}
			return unlessDeleted(err)
		})
	})
}

// startDeleters removes a topic again and again, and some consumed segments. It leaves the rest to expire.
func (tr *traffic) startDeleters(consumers map[string]*consumer) {
	tr.repeat("rm -r", func() error {
		tr.pace() // the kernel holds up every path through groups/ while a mkdir or rmdir there waits for the disk
		const code = `mkdir -p topics/brief groups/brief/brief; seq 20 > topics/brief/keys/k; rm -r topics/brief groups/brief`
		command := shellCommand("dash", code)
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir = tr.path("mnt")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
	tr.repeat("rm of a segment", func() error {
		time.Sleep(time.Second)
		segments, err := os.ReadDir(tr.path("mnt/commitlog"))
		if err != nil || len(segments) < 2 {
			return err
		}
		oldest := tr.path("mnt/commitlog/" + segments[0].Name())
		rows, err := os.ReadFile(oldest)
		if err != nil {
			return unlessDeleted(err)
		}
		for row := range strings.Lines(string(rows)) {
			if columns := strings.Split(strings.TrimSuffix(row, "\n"), "\t"); columns[2] == tr.topic {
				k, err := ticketOf(columns[8])
				for _, c := range consumers {
					if err != nil || !c.has(k) {
						return err
					}
				}
			}
		}
		return unlessDeleted(os.Remove(oldest))
	})
}
