package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

var jobs = flag.Int("jobs", 600, "how many jobs the shell workers drain")

const workers = 8

// workerScript logs each job that it gets. The job "poison" always fails.
// Each worker starts at its own place in the listing, so that most claims succeed.
const workerScript = `
g=mnt/groups/g/t
while :; do
	set -- $g/pending/*
	[ -e "$1" ] || { sleep 0.05; continue; }
	shift $(($# * PLACE / 8))
	for job; do
		mine=$g/claimed/${job##*/}.$$
		[ -e "$job" ] && mv "$job" "$mine" || break
		body=; read -r body < "$mine"
		[ -n "$body" ] || break
		echo "$body" >> log
		if [ "$body" = poison ]; then mv "$mine" $g/pending/; else rm "$mine"; fi
	done
done`

// crew is shell workers on a topic of jobs, the first of which is poison.
type crew struct {
	*sandbox
	flags   []string
	running [workers]*exec.Cmd
}

func newCrew(t *testing.T, flags ...string) *crew {
	c := &crew{sandbox: newSandbox(t), flags: append(flags, "--retry-delay", "10ms", "--queues", "2", "mnt")}
	c.mount(c.flags...)
	c.bash(`mkdir -p mnt/topics/t mnt/groups/g/t; cd mnt/topics/t; echo poison > append; seq 1 2 $1 > append; seq 2 2 $1 > append`, fmt.Sprint(*jobs))
	t.Cleanup(func() {
		for i := range c.running {
			c.kill(i)
		}
	})
	for i := range c.running {
		c.start(i)
	}
	return c
}

func (c *crew) start(i int) {
	cmd := exec.Command("dash", "-c", workerScript)
	cmd.Dir, cmd.Env = c.dir, append(c.environment(), fmt.Sprint("PLACE=", i))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		c.t.Fatalf("%v", err)
	}
	c.running[i] = cmd
}

func (c *crew) kill(i int) {
	if cmd := c.running[i]; cmd != nil {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it has not been waited for, so it exists
		_ = cmd.Wait()                                      // it was killed
		c.running[i] = nil
	}
}

// drain calls meanwhile until nothing is left, and returns how often each job was begun.
func (c *crew) drain(meanwhile func()) map[string]int {
	deadline := time.Now().Add(commandLimit + time.Duration(*jobs)*20*time.Millisecond)
	for c.bash(`cat mnt/groups/g/t/lag`) != "0\n" {
		if time.Now().After(deadline) {
			c.t.Fatalf("not drained:\n%s", c.bash(`cat mnt/status mnt/errors`))
		}
		c.checkClaims()
		meanwhile()
	}
	begun := map[string]int{}
	for job := range strings.FieldsSeq(c.bash(`cat log`)) {
		begun[job]++
	}
	return begun
}

// checkClaims fails if two workers have one message. A listing shows one moment.
func (c *crew) checkClaims() {
	claims, err := os.ReadDir(c.path("mnt/groups/g/t/claimed"))
	if err != nil {
		c.t.Fatalf("%v", err)
	}
	seen := map[string]bool{}
	for _, claim := range claims {
		message, _, _ := strings.Cut(claim.Name(), ".")
		if seen[message] {
			c.t.Fatalf("%s is claimed twice: %v", message, claims)
		}
		seen[message] = true
	}
}

func TestWorkersDoEachJobOnce(t *testing.T) {
	t.Parallel()
	c := newCrew(t)
	begun := c.drain(func() { time.Sleep(100 * time.Millisecond) })
	for job := 1; job <= *jobs; job++ {
		if n := begun[strconv.Itoa(job)]; n != 1 {
			t.Fatalf("job %d was begun %d times", job, n)
		}
	}
	if dead := c.bash(`cat mnt/topics/%DLQ%g/messages`); dead != "poison\n" || begun["poison"] != 16 {
		t.Errorf("after %d attempts at the poison job, the dead letters are %q", begun["poison"], dead)
	}
}

func TestWorkersLoseNoJobWhenKilled(t *testing.T) {
	t.Parallel()
	c := newCrew(t, "--claim-timeout", "2s")
	random := rand.New(rand.NewPCG(1, 2))
	var kills, crashes int
	begun := c.drain(func() {
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		i := random.IntN(workers)
		c.kill(i)
		c.start(i)
		if kills++; kills%8 == 3 {
			c.crash("mnt")
			c.mount(c.flags...)
			crashes++
		}
	})
	t.Logf("%d workers and %d daemons were killed", kills, crashes)
	for job := 1; job <= *jobs; job++ {
		if begun[strconv.Itoa(job)] == 0 {
			t.Fatalf("job %d was lost", job)
		}
	}
	if dead := c.bash(`sort -u mnt/topics/%DLQ%g/messages`); dead != "poison\n" || begun["poison"] > 16 {
		t.Errorf("after %d attempts at the poison job, the dead letters are %q", begun["poison"], dead)
	}
}
