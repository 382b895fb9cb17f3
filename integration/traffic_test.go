package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// ticket names a message of a traffic: the nth of one writer.
type ticket struct {
	writer string
	n      int
}

func (k ticket) String() string { return fmt.Sprintf("%s-%d", k.writer, k.n) }

// body follows from the ticket, so that any change to it shows. Some span several pages.
func (k ticket) body() string {
	repeats := 1 + k.n%11
	switch {
	case k.writer == "echo":
		repeats = 2
	case k.writer == "drop" && k.n%4 == 0:
		repeats = 1000
	}
	return strings.Repeat(k.String()+" ", repeats) + "end"
}

// key is empty for the writers that give none.
func (k ticket) key() string {
	switch k.writer {
	case "keyed", "json":
		return fmt.Sprintf("%s-%d", k.writer, k.n%7)
	case "drop", "held":
		return k.String()
	}
	return ""
}

// ticketOf fails unless body is exactly one that a writer makes.
func ticketOf(body string) (ticket, error) {
	name, _, _ := strings.Cut(body, " ")
	writer, number, _ := strings.Cut(name, "-")
	n, err := strconv.Atoi(number)
	if k := (ticket{writer, n}); err == nil && k.body() == body {
		return k, nil
	}
	return ticket{}, fmt.Errorf("nobody wrote %.200q", body)
}

// tally counts one writer's messages. Those below acknowledged must be stored, and only those below tried may be.
type tally struct{ tried, acknowledged atomic.Int64 }

// traffic writes to one topic in every way at once, and keeps the record in memory.
type traffic struct {
	*sandbox
	topic    string
	pace     func() // called before each write
	tallies  map[string]*tally
	sent     atomic.Int64 // by all writers, whatever came of it
	stopping atomic.Bool
	running  sync.WaitGroup

	mu    sync.Mutex
	early []error // those that came before stopping
}

func newTraffic(s *sandbox, topic string) *traffic {
	return &traffic{sandbox: s, topic: topic, pace: func() {}, tallies: map[string]*tally{}}
}

func (tr *traffic) inTopic(name string) string {
	return filepath.Join(tr.dir, "mnt/topics", tr.topic, name)
}

// repeat runs step in the background until it fails or the traffic stops.
func (tr *traffic) repeat(name string, step func() error) {
	tr.running.Go(func() {
		for !tr.stopping.Load() {
			if err := step(); err != nil {
				tr.fail(fmt.Errorf("%s: %w", name, err))
				return
			}
		}
	})
}

func (tr *traffic) fail(err error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if !tr.stopping.Load() {
		tr.early = append(tr.early, err)
	}
}

func (tr *traffic) failure() error {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return errors.Join(tr.early...)
}

// inTime discounts a success that came once the stop had begun. A real power cut leaves nobody to answer,
// whereas a sync that is under way when ext4 shuts down can succeed and yet lose its data.
// Nor does a shell's echo hear an error from close.
func (tr *traffic) inTime(err error) error {
	if err == nil && tr.stopping.Load() {
		return errors.New("answered too late to count")
	}
	return err
}

// writer starts one whose send stores the bodies of a batch as lines, the first of them being k's.
func (tr *traffic) writer(name string, batch int, send func(k ticket, lines string) error) {
	count := &tally{}
	tr.tallies[name] = count
	tr.repeat(name, func() error {
		tr.pace()
		tr.sent.Add(int64(batch))
		next := int(count.tried.Add(int64(batch)))
		var lines strings.Builder
		for n := next - batch; n < next; n++ {
			lines.WriteString(ticket{name, n}.body() + "\n")
		}
		err := tr.inTime(send(ticket{name, next - batch}, lines.String()))
		if err == nil {
			count.acknowledged.Store(int64(next))
		}
		return err
	})
}

func writeText(path, text string) error { return os.WriteFile(path, []byte(text), 0o600) }

// startWriters returns what ends them, once the traffic is stopping.
func (tr *traffic) startWriters() (wait func()) {
	shell := exec.Command("dash", "-c", `while read -r line; do echo "$line" > "$0"; echo $?; done`, tr.inTopic("append"))
	orders, err := shell.StdinPipe()
	tr.must(err)
	output, err := shell.StdoutPipe()
	tr.must(err)
	tr.must(shell.Start())
	statuses := bufio.NewScanner(output)
	tr.writer("echo", 1, func(_ ticket, line string) error {
		if _, err := orders.Write([]byte(line)); err != nil {
			return err
		}
		if !statuses.Scan() || statuses.Text() != "0" {
			return errors.New("the shell's echo failed")
		}
		return nil
	})

	synced, err := os.OpenFile(tr.inTopic("append"), os.O_WRONLY|syscall.O_SYNC, 0)
	tr.must(err)
	tr.writer("sync", 1, func(_ ticket, line string) error {
		_, err := synced.WriteString(line)
		return err
	})
	tr.writer("bulk", 40, func(_ ticket, lines string) error { return writeText(tr.inTopic("append"), lines) })
	tr.writer("unended", 1, func(k ticket, _ string) error { return writeText(tr.inTopic("append"), k.body()) })
	tr.writer("keyed", 1, func(k ticket, line string) error { return writeText(tr.inTopic("keys/"+k.key()), line) })
	tr.writer("json", 1, func(k ticket, _ string) error {
		return writeText(tr.path("mnt/json/topics/"+tr.topic+"/append"), fmt.Sprintf(`{"keys":[%q],"body":%q}`+"\n", k.key(), k.body()))
	})
	tr.writer("drop", 1, func(k ticket, _ string) error { return writeText(tr.inTopic("inbox/"+k.key()), k.body()) })
	tr.writer("held", 1, func(k ticket, _ string) error {
		name := tr.inTopic("inbox/" + k.key())
		if err := writeText(name+".tmp", k.body()); err != nil {
			return err
		}
		return os.Rename(name+".tmp", name)
	})
	return func() {
		tr.running.Wait()
		// No line depends on these, and after a power cut they fail.
		_, _, _ = synced.Close(), orders.Close(), shell.Wait()
	}
}

// worker starts one that claims what is pending in a group, tells begin, acknowledges it and tells done.
func (tr *traffic) worker(group, name string, begin, done func(ticket)) {
	dir := filepath.Join(tr.dir, "mnt/groups", group, tr.topic)
	tr.repeat("worker "+name, func() error {
		pending, err := os.ReadDir(dir + "/pending")
		rand.Shuffle(len(pending), func(i, j int) { pending[i], pending[j] = pending[j], pending[i] })
		for _, job := range pending {
			// A name is gone if another worker won it, or if its message has expired.
			err := work(dir+"/pending/"+job.Name(), dir+"/claimed/"+job.Name()+"."+name, begin, done)
			if err != nil && !errors.Is(err, fs.ErrNotExist) || tr.stopping.Load() {
				return err
			}
		}
		return err
	})
}

func work(job, claim string, begin, done func(ticket)) error {
	if err := syscall.Rename(job, claim); err != nil {
		return err
	}
	body, err := os.ReadFile(claim)
	if err != nil {
		return err
	}
	k, err := ticketOf(string(body))
	if err != nil {
		return err
	}
	begin(k)
	if err = os.Remove(claim); err == nil {
		done(k)
	}
	return err
}

// storedMessage is the part of a JSON line that tells where a message is.
type storedMessage struct {
	Queue     int
	Offset    int64
	LogOffset int64 `json:"commitlog_offset"`
	Keys      []string
	Body      string
}

func (tr *traffic) stored() (messages []storedMessage) {
	lines, err := os.ReadFile(tr.path("mnt/json/topics/" + tr.topic + "/messages"))
	tr.must(err)
	for line := range bytes.Lines(lines) {
		var m storedMessage
		tr.must(json.Unmarshal(line, &m))
		messages = append(messages, m)
	}
	return messages
}

// expectOnce fails unless seen has each acknowledged message, none twice, and none that was never sent.
func (tr *traffic) expectOnce(where string, seen map[ticket]int) (acknowledged int) {
	for k, times := range seen {
		if count := tr.tallies[k.writer]; times > 1 || count == nil || int64(k.n) >= count.tried.Load() {
			tr.t.Fatalf("%s of %s has %v %d times", where, tr.topic, k, times)
		}
	}
	for writer, count := range tr.tallies {
		for n := range int(count.acknowledged.Load()) {
			if k := (ticket{writer, n}); seen[k] == 0 {
				tr.t.Fatalf("%s of %s lacks %v, one of %d acknowledged", where, tr.topic, k, count.acknowledged.Load())
			}
			acknowledged++
		}
	}
	return acknowledged
}
