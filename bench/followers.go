package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

const idleTopics = 1000 // at any --size

// planFollowers shows what readers that wait on other topics cost a writer.
func planFollowers(b *bench) ([]side, error) {
	return []side{
		{name: "1,000 readers", measure: func(b *bench) (float64, error) { return writeBesideFollowers(b, idleTopics) }},
		{name: "none", measure: func(b *bench) (float64, error) { return writeBesideFollowers(b, 0) }},
	}, nil
}

// writeBesideFollowers returns the writer's lines a second. The store has the same topics with any number of followers.
func writeBesideFollowers(b *bench, followers int) (float64, error) {
	d, err := b.mount("--flush", "async")
	if err != nil {
		return 0, err
	}
	err = os.Mkdir(d.path(scaleTopic), 0o777)
	for n := 0; n < idleTopics && err == nil; n++ {
		if err = os.Mkdir(d.path("topics", idleTopic(n)), 0o777); err == nil {
			err = os.MkdirAll(d.path("groups/idle", idleTopic(n)), 0o777)
		}
	}
	if err != nil {
		return 0, err
	}

	// Each follower reads one line before the writer starts and one after it ends, which proves that it waited in between.
	// On an error, stopping the daemon ends those that still wait.
	publish := func(number int) (err error) {
		for n := 0; n < followers && err == nil; n++ {
			err = pourInto(d.path("topics", idleTopic(n), "append"), number, number+1, numberedLines(lineBody))
		}
		return err
	}
	if err := publish(0); err != nil {
		return 0, err
	}
	var waiting sync.WaitGroup
	waiting.Add(followers)
	ended := make(chan error, followers)
	for n := range followers {
		go func() { ended <- followTwoLines(d.path("groups/idle", idleTopic(n), "follow"), waiting.Done) }()
	}
	waiting.Wait()
	rate, err := writing(writeFlatOut).toQueue(b, d) // its warm-up lets the followers reach their wait
	if err != nil {
		return 0, err
	}
	err = publish(1)
	for n := 0; n < followers && err == nil; n++ {
		err = <-ended
	}
	return rate, err
}

func idleTopic(n int) string { return "idle-" + strconv.Itoa(n) }

// followTwoLines reads the lines numbered 0 and 1. It calls between after the first, even if that fails.
func followTwoLines(path string, between func()) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		between()
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path) // unlike os.Open, this leaves reads blocking
	expect := func(number int) error {
		got := make([]byte, 4096)
		n, err := f.Read(got)
		if want := numberedLines(lineBody)(nil, number); err == nil && string(got[:n]) != string(want) {
			err = fmt.Errorf("%s gave %.40q, not %.40q", path, got[:n], want)
		}
		return err
	}
	err = expect(0)
	between()
	if err == nil {
		err = expect(1)
	}
	return errors.Join(err, f.Close())
}
