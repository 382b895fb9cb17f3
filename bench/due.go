package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	duePerSecond = 10_000
	// dueLead is the time for writing the messages, before the first falls due.
	dueLead = 10 * time.Second
	// duePatience is how long after the last is due the reader gives up.
	duePatience = time.Minute
)

// planDue shows how punctual delayed messages are when many fall due.
func planDue(b *bench) ([]side, error) {
	length := b.scaled(20)
	b.note("They fall due evenly over %d s, on a synced mount. The row fails if one comes early, twice or not at all.", length)
	var lateness []time.Duration
	return []side{
		{name: "99th percentile", measure: func(b *bench) (_ float64, err error) {
			if lateness, err = measureLateness(b, length*duePerSecond); err != nil {
				return 0, err
			}
			return lateness[len(lateness)*99/100].Seconds(), nil
		}},
		{name: "the latest of all", unit: " ms", measure: func(*bench) (float64, error) {
			return 1000 * lateness[len(lateness)-1].Seconds(), nil
		}},
	}, nil
}

// measureLateness returns how late each message was read, in rising order.
func measureLateness(b *bench, count int) ([]time.Duration, error) {
	const subscription = "groups/g/bench"
	d, err := b.mount()
	if err != nil {
		return nil, err
	}
	first, places := time.Now().Add(dueLead).Truncate(time.Millisecond), rand.New(rand.NewPCG(1, 4)).Perm(count)
	due := func(number int) time.Time {
		return first.Add(time.Duration(places[number]) * time.Second / duePerSecond)
	}
	if err := errors.Join(pourJSON(d, count, timedLines(due)), os.MkdirAll(d.path(subscription), 0o777)); err != nil {
		return nil, err
	}
	if time.Now().After(first) {
		return nil, fmt.Errorf("writing the messages took over %v", dueLead)
	}
	fd, err := unix.Open(d.path(subscription, "follow"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	follow := os.NewFile(uintptr(fd), "follow") // unlike os.Open, this leaves reads blocking
	giveUp := time.AfterFunc(time.Until(first)+time.Duration(count/duePerSecond)*time.Second+duePatience, func() { _ = d.end(unix.SIGKILL) })
	lateness, err := readLateness(bufio.NewReaderSize(follow, 128<<10), count, due)
	giveUp.Stop()
	if err := errors.Join(err, follow.Close()); err != nil {
		return nil, err
	}
	d.endProfile()
	slices.Sort(lateness)
	return lateness, checkWaiting(d, 0, count)
}

// readLateness reads so many numbered lines, each of which must come once and not before it is due.
func readLateness(lines *bufio.Reader, count int, due func(number int) time.Time) ([]time.Duration, error) {
	lateness, seen := make([]time.Duration, count), make([]bool, count)
	for read := range count {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			return nil, fmt.Errorf("%d messages of %d came: %w", read, count, err)
		}
		number, err := strconv.Atoi(string(bytes.TrimRight(line, ".\n")))
		if err != nil || number < 0 || number >= count || seen[number] {
			return nil, fmt.Errorf("%.20q came twice, or was never written", line)
		}
		if seen[number], lateness[read] = true, time.Since(due(number)); lateness[read] < 0 {
			return nil, fmt.Errorf("message %d came %v early", number, -lateness[read])
		}
	}
	return lateness, nil
}
