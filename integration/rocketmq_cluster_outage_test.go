//go:build rocketmq

package integration

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// outageTimeout is the mount's --timeout. A call may spend it on each of a few servers, and then has to end.
const (
	outageTimeout = 5 * time.Second
	outageBound   = 4 * outageTimeout
)

// outageLoad is writers that each open a topic's append, write a few lines and close it, over and over.
type outageLoad struct {
	stop func()

	mu       sync.Mutex
	acked    []string // the lines of the opens whose write and close succeeded
	failures []error
	slowest  time.Duration
}

func startOutageLoad(t *testing.T, path string) *outageLoad {
	l, stopped := &outageLoad{}, make(chan struct{})
	var writers sync.WaitGroup
	l.stop = sync.OnceFunc(func() {
		close(stopped)
		writers.Wait()
	})
	t.Cleanup(l.stop)
	for writer := range 4 {
		writers.Go(func() {
			for n := 0; ; n++ {
				select {
				case <-stopped:
					return
				case <-time.After(25 * time.Millisecond): // leaves a core to a server that starts
					l.write(path, fmt.Sprintf("%d-%d-a\n%[1]d-%[2]d-b\n", writer, n))
				}
			}
		})
	}
	return l
}

func (l *outageLoad) write(path, lines string) {
	began := time.Now()
	err := os.WriteFile(path, []byte(lines), 0o600)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slowest = max(l.slowest, time.Since(began))
	if err != nil {
		l.failures = append(l.failures, err)
	} else {
		l.acked = append(l.acked, strings.Fields(lines)...)
	}
}

// progress returns the lines acknowledged so far, and how many opens have failed.
func (l *outageLoad) progress() (acked []string, failed int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acked, len(l.failures)
}

// carriesOn waits until 50 opens in a row have succeeded.
func (l *outageLoad) carriesOn(c *testCluster, when string) {
	c.t.Helper()
	from, failedBefore := l.progress()
	c.eventually("writes carry on "+when, func() bool {
		acked, failed := l.progress()
		if failed > failedBefore {
			from, failedBefore = acked, failed
		}
		return len(acked) >= len(from)+100
	})
}

// expectOnce fails unless each acknowledged line is among those read, and none is there twice.
func expectOnce(t *testing.T, when string, acked, read []string) {
	t.Helper()
	times := map[string]int{}
	for _, line := range read {
		if times[line]++; times[line] == 2 {
			t.Fatalf("%s, %s is there twice", when, line)
		}
	}
	for _, line := range acked {
		if times[line] == 0 {
			t.Fatalf("%s, %s is missing, of %d acknowledged and %d read", when, line, len(acked), len(read))
		}
	}
}

func TestClusterOutlivesAMasterAndANameServer(t *testing.T) {
	eachClusterAlone(t, func(t *testing.T, s *sandbox, c *testCluster) {
		c.createTopicOn("outage", 2, "broker-a", "broker-b")
		c.awaitReplica("outage")
		c.mount("--timeout", outageTimeout.String(), "mnt")
		load := startOutageLoad(t, s.path("mnt/topics/outage/append"))
		readsAll := func(when, dir string) {
			acked, _ := load.progress()
			expectOnce(t, when, acked, strings.Fields(s.bash(`cat "$1"/topics/outage/messages`, dir)))
		}
		writeToA := func() error { return os.WriteFile(s.path("mnt/topics/outage/queues/broker-a.0/append"), nil, 0o600) }
		load.carriesOn(c, "at first")
		s.bash(`cd mnt/topics/outage/queues; grep -q . broker-a.0/messages; grep -q . broker-b.0/messages`)

		c.killServer("broker-a")
		load.carriesOn(c, "through the other master")
		readsAll("with the master dead", "mnt")
		s.mount(append(c.flags(), "late")...)
		readsAll("in a mount made since", "late")
		if err := writeToA(); !errors.Is(err, syscall.EHOSTDOWN) {
			t.Errorf("opening a queue of the dead master gives %v", err)
		}
		s.bash(`grep -P 'broker-a.0/append\tEHOSTDOWN\t.*broker-a' mnt/errors`)

		c.startServers()
		last := s.bash(`tail -qn 1 mnt/topics/outage/queues/broker-a.*/messages`)
		c.eventually("the master takes writes again", func() bool {
			return writeToA() == nil && s.bash(`tail -qn 1 mnt/topics/outage/queues/broker-a.*/messages`) != last
		})

		c.killServer("namesrv-1")
		load.carriesOn(c, "without the first name server")
		s.bash(`mkdir mnt/topics/outage-new; echo new > mnt/topics/outage-new/append; grep -q new late/topics/outage-new/messages`)
		c.killServer("namesrv-2")
		load.carriesOn(c, "on the routes that the mount has")
		began := time.Now()
		if _, err := os.Stat(s.path("mnt/topics/outage-unknown")); !errors.Is(err, syscall.EHOSTDOWN) || time.Since(began) > outageBound {
			t.Errorf("without a name server, a new name gives %v after %v", err, time.Since(began))
		}
		c.startServers()
		c.awaitRouteTo("outage", "broker-a", "broker-b", "replica-a")
		load.carriesOn(c, "with the name servers back")
		load.stop()

		readsAll("at the end", "mnt")
		var read []string
		for _, m := range c.consume(consuming{Group: "outage-java", Topic: "outage"}) {
			read = append(read, string(m.Body))
		}
		expectOnce(t, "to the Java client", load.acked, read)
		for _, err := range load.failures {
			if !errors.Is(err, syscall.EIO) && !errors.Is(err, syscall.EHOSTDOWN) {
				t.Errorf("a writer heard %v", err)
			}
		}
		if load.slowest > outageBound {
			t.Errorf("an open, write and close took %v", load.slowest)
		}
		t.Logf("%d lines acknowledged, %d opens failed, and the slowest took %v", len(load.acked), len(load.failures), load.slowest)
	})
}
