package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	growthBody   = 100
	growthReader = "groups/reader/bench"
)

// A grownStore is one of two that differ tenfold in everything at once.
type grownStore struct {
	fixture
	name                     string
	factor                   int
	messages, topics, groups int
	random                   *rand.Rand
}

// growthRows set the cost of a call on the larger store against that on the smaller.
func growthRows() []row {
	stores := []*grownStore{{name: "large store", factor: 10}, {name: "a tenth of it", factor: 1}}
	sides := func(b *bench, prepare func(*grownStore) (func(*bench) (float64, error), error)) (all []side, err error) {
		for _, s := range stores {
			measure, err := prepare(s)
			if err != nil {
				return nil, err
			}
			all = append(all, side{name: s.name, measure: measure})
			if b.comparing {
				break
			}
		}
		return all, nil
	}
	call := func(name, work string, measure func(*grownStore, *daemon) (float64, error)) row {
		return row{name: name, work: work, unit: seconds, plan: func(b *bench) ([]side, error) {
			return sides(b, func(s *grownStore) (func(*bench) (float64, error), error) {
				d, err := s.mount(b)
				return func(*bench) (float64, error) { return measure(s, d) }, err
			})
		}}
	}
	last := call("grow-ack", "the same: `rm` of a pending message", (*grownStore).acknowledge)
	planLast := last.plan
	last.plan = func(b *bench) ([]side, error) {
		b.cleanup(func() error { return errors.Join(stores[0].discard(), stores[1].discard()) })
		return planLast(b)
	}
	return []row{
		{name: "grow-start", work: "clean start with 10 million keyed messages", unit: seconds, plan: func(b *bench) ([]side, error) {
			return sides(b, func(s *grownStore) (func(*bench) (float64, error), error) { return s.start, s.fill(b) })
		}},
		call("grow-key", "with 10 million messages and keys, 10,000 topics and 9,000 groups: reading a key in a topic", (*grownStore).lookUp),
		call("grow-tail", "the same: `tail -n 10` of a queue", (*grownStore).tail),
		call("grow-topic-tail", "the same: `tail -n 10` of a topic as JSON", (*grownStore).tailTopic),
		call("grow-topic", "the same: `mkdir` of a topic", func(_ *grownStore, d *daemon) (float64, error) { return timeMkdirs(d.path("topics")) }),
		call("grow-group", "the same: `mkdir` of a group", func(_ *grownStore, d *daemon) (float64, error) { return timeMkdirs(d.path("groups")) }),
		last,
	}
}

// fill gives the store its messages, each with a key of its own.
func (s *grownStore) fill(b *bench) error {
	return s.need(b, func(dir string) error {
		s.messages, s.random = s.factor*max(b.scaled(1_000_000), 1000*b.rounds), rand.New(rand.NewPCG(1, 2))
		d, err := b.mountStore(dir, "--flush", "async")
		if err != nil {
			return err
		}
		return errors.Join(os.Mkdir(d.path(scaleTopic), 0o777), pourInto(d.path("json", scaleQueue, "append"), 0, s.messages, keyedLines(growthBody)))
	})
}

// mount serves the store with its messages, topics and groups. Each group subscribes to a topic.
func (s *grownStore) mount(b *bench) (*daemon, error) {
	if err := s.fill(b); err != nil {
		return nil, err
	}
	d, err := b.mountStore(s.dir)
	if err != nil {
		return nil, err
	}
	for ; err == nil && s.topics < s.factor*min(b.scaled(1000), 9000); s.topics++ {
		err = os.Mkdir(d.path("topics", "t"+strconv.Itoa(s.topics)), 0o777)
	}
	for ; err == nil && s.groups < s.factor*min(b.scaled(900), 900); s.groups++ { // a store may have 10,000
		err = os.MkdirAll(d.path(fmt.Sprintf("groups/g%d/t%[1]d", s.groups)), 0o777)
	}
	return d, errors.Join(err, os.MkdirAll(d.path(growthReader), 0o777))
}

// start is so short that one round takes the median of several.
func (s *grownStore) start(b *bench) (float64, error) {
	times := make([]float64, 7)
	for i := range times {
		var err error
		if times[i], _, err = timeStart(b, s.dir, s.messages, growthBody); err != nil {
			return 0, err
		}
	}
	return median(times), nil
}

// meanSeconds is the mean time of n calls.
func meanSeconds(n int, call func(i int) error) (float64, error) {
	began := time.Now()
	for i := range n {
		if err := call(i); err != nil {
			return 0, err
		}
	}
	return time.Since(began).Seconds() / float64(n), nil
}

// lookUp reads keys at random. The store is read first, as the rows before may have pushed it out of the page cache.
func (s *grownStore) lookUp(d *daemon) (float64, error) {
	keys := make([]int, 2000)
	for i := range keys {
		keys[i] = s.random.IntN(s.messages)
	}
	if _, err := timed(bash(`cat "$1"/index/* "$1"/mqfs/index/* "$1"/commitlog/* > /dev/null`, s.dir)); err != nil {
		return 0, err
	}
	return meanSeconds(len(keys), func(i int) error {
		return expectText(d.path(scaleTopic, "keys", "key-"+strconv.Itoa(keys[i])), numberedLines(growthBody)(nil, keys[i]))
	})
}

func (s *grownStore) tail(d *daemon) (float64, error) {
	var want []byte
	for n := s.messages - 10; n < s.messages; n++ {
		want = numberedLines(growthBody)(want, n)
	}
	return meanSeconds(100, func(int) error {
		got, err := output(exec.Command("tail", "-n", "10", d.path(scaleQueue, "messages")))
		if err == nil && got+"\n" != string(want) {
			err = fmt.Errorf("tail printed %.40q, not %.40q", got, want)
		}
		return err
	})
}

func (s *grownStore) tailTopic(d *daemon) (float64, error) {
	want := string(appendNumbered(nil, s.messages-1, growthBody)) + `"}`
	return meanSeconds(100, func(int) error {
		got, err := output(exec.Command("tail", "-n", "10", d.path("json", scaleTopic, "messages")))
		if err == nil && (!strings.HasSuffix(got, want) || strings.Count(got, "\n") != 9) {
			err = fmt.Errorf("tail printed %.40q, not ten lines that end in %.40q", got, want)
		}
		return err
	})
}

// timeMkdirs makes directories, and removes them again so that the next round finds as many.
func timeMkdirs(parent string) (float64, error) {
	const count = 300
	path := func(i int) string { return parent + "/new" + strconv.Itoa(i) }
	took, err := meanSeconds(count, func(i int) error { return os.Mkdir(path(i), 0o777) })
	for i := 0; i < count && err == nil; i++ {
		err = unix.Rmdir(path(i))
	}
	return took, err
}

func (s *grownStore) acknowledge(d *daemon) (float64, error) {
	const count = 1000
	text, err := os.ReadFile(d.path(growthReader, "lag"))
	if err != nil {
		return 0, err
	}
	var lag int
	if _, err := fmt.Sscan(string(text), &lag); err != nil {
		return 0, err
	}
	took, err := meanSeconds(count, func(i int) error {
		return unix.Unlink(d.path(growthReader, "pending", fmt.Sprintf("0-%020d-key-%[1]d", s.messages-lag+i)))
	})
	return took, errors.Join(err, expectText(d.path(growthReader, "lag"), fmt.Appendln(nil, lag-count)))
}
