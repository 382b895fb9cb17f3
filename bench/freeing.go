package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	freedBody   = 1024
	freedRecord = freedBody + recordOverhead
	keptTopic   = "topics/kept"
)

func freeingRows() []row {
	return []row{
		{"free-own-100", "`cat` of 100 B lines into a topic with `max-bytes`, async, behind a message that is kept", perSecond, planLimited(100)},
		{"free-own-1k", "the same with 1 KiB lines", perSecond, planLimited(1024)},
		{"free-other", "`cat` of 100 B lines, async, while a deleted queue is freed from among live messages", perSecond, planBesideFreeing},
		{"free-work", "the daemon's processor time to free 57 MB that lie in 200 places among 2.5 GB of keyed messages", seconds, planFreeingWork},
	}
}

// keepForever makes a topic whose messages keep every segment that they lie in. The setting also lets a sweep begin at once.
func keepForever(d *daemon) error {
	_, err := timed(bash(`mkdir "$1"; echo forever > "$1/settings/retention"; echo first > "$1/append"`, d.path(keptTopic)))
	return err
}

// logSpace returns the disk space that the log takes. It does not ask the daemon.
func logSpace(d *daemon) (bytes int64) {
	segments, _ := filepath.Glob(filepath.Join(d.store, "commitlog", "0*")) // the pattern is sound
	for _, path := range segments {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
	}
	return bytes
}

// awaitSpace waits until the log takes no more than that.
func awaitSpace(d *daemon, most int64) error {
	for deadline := time.Now().Add(time.Minute); logSpace(d) > most; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("after a minute the log takes %d bytes, and should take %d", logSpace(d), most)
		}
	}
	return nil
}

// planLimited has a writer whose every message is freed while it goes on. It takes several bulk runs for that to be steady.
func planLimited(size int) func(*bench) ([]side, error) {
	const runs = 5
	return func(b *bench) ([]side, error) {
		l, err := b.newLoad(size)
		limit := b.size / 10
		b.note("The writer stores %d bulk runs, and the limit is a tenth of one.", runs)
		write := func(name, maxBytes string) side {
			return side{name: name, measure: func(b *bench) (float64, error) {
				d, err := b.mount("--flush", "async")
				if err == nil {
					err = keepForever(d)
				}
				if err == nil {
					_, err = timed(bash(`mkdir "$1"; echo "$2" > "$1/settings/max-bytes"`, d.path(bulkTopic), maxBytes))
				}
				if err != nil {
					return 0, err
				}
				took, err := timed(bash(`for _ in $(seq "$3"); do cat "$1"; done > "$2"`, l.plain, d.path(bulkTopic, "append"), strconv.Itoa(runs)))
				if d.endProfile(); err == nil {
					_, err = os.Stat(d.path(bulkTopic, "queues/0/at", strconv.Itoa(runs*l.count-1)))
				}
				if err == nil && maxBytes != "off" {
					err = awaitSpace(d, 2*limit+64<<20)
				}
				return runs * l.rate(took), err
			}}
		}
		return []side{write("freeing", strconv.FormatInt(limit, 10)), write("no limit", "off")}, err
	}
}

// interleave gives topics turns at the log, each with as many lines as its weight.
func interleave(d *daemon, turns int, appends []string, weights []int, line func(dst []byte, number int) []byte) (err error) {
	files := make([]*os.File, len(appends))
	for i, path := range appends {
		if files[i], err = os.OpenFile(d.path(path), os.O_WRONLY, 0); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, files[i].Close()) }()
	}
	for turn := 0; turn < turns && err == nil; turn++ {
		for i, file := range files {
			err = errors.Join(err, pourLines(file, turn*weights[i], (turn+1)*weights[i], line))
		}
	}
	return err
}

// planBesideFreeing starts the writer once the sweep has begun.
func planBesideFreeing(b *bench) ([]side, error) {
	const run, victim = 100, "topics/victim"
	l, err := b.newLoad(100)
	b.note("The deleted queue takes `--size` bytes, in runs of %d messages of 1 KiB that alternate with a live queue's.", run)
	write := func(name string, deleting bool) side {
		return side{name: name, measure: func(b *bench) (float64, error) {
			_, took, err := l.catAfter(b, "async", func(d *daemon) error {
				if err := errors.Join(keepForever(d), os.Mkdir(d.path(victim), 0o700)); err != nil {
					return err
				}
				appends := []string{victim + "/append", keptTopic + "/append"}
				err := interleave(d, max(int(b.size)/run/freedRecord, 1), appends, []int{run, run / 10}, numberedLines(freedBody))
				if unix.Sync(); err != nil || !deleting {
					return err
				}
				before := logSpace(d)
				return errors.Join(os.Remove(d.path(victim, "queues/0/messages")), awaitSpace(d, before-run*freedBody/2))
			})
			return l.rate(took), err
		}}
	}
	return []side{write("freeing", true), write("nothing deleted", false)}, err
}

// planFreeingWork frees as much in two stores, one with ten times the live messages. Each round deletes another queue.
func planFreeingWork(b *bench) (sides []side, err error) {
	const places = 200
	dead := b.scaled(250)
	for _, store := range []struct {
		name string
		live int
	}{{"large store", 10 * b.scaled(1100)}, {"a tenth of it", b.scaled(1100)}} {
		d, err := b.mount("--flush", "async")
		if err == nil {
			err = keepForever(d)
		}
		victim := func(round int) string { return "topics/victim" + strconv.Itoa(round) }
		appends, weights := []string{"json/" + keptTopic + "/append"}, []int{store.live}
		for round := 0; round < b.rounds && err == nil; round++ {
			appends, weights = append(appends, "json/"+victim(round)+"/append"), append(weights, dead)
			err = os.Mkdir(d.path(victim(round)), 0o700)
		}
		if err == nil {
			err = interleave(d, places, appends, weights, keyedLines(freedBody))
		}
		if err != nil {
			return nil, err
		}
		round := 0
		sides = append(sides, side{name: store.name, measure: func(*bench) (float64, error) {
			round++
			return d.timeFreeing(victim(round-1), int64(places*max(dead*freedBody-8<<10, 0)))
		}})
	}
	time.Sleep(6 * time.Second) // for the last checkpoint of the filling
	return sides, nil
}

// timeFreeing deletes a topic's messages, and returns the worker's processor time until that much space is back.
func (d *daemon) timeFreeing(topic string, bytes int64) (float64, error) {
	before, began := logSpace(d), processorTime(d.pids...)
	if err := errors.Join(os.Remove(d.path(topic, "queues/0/messages")), awaitSpace(d, before-bytes)); err != nil {
		return 0, err
	}
	time.Sleep(1500 * time.Millisecond) // for the end of the batch, and the look at the Index
	return (processorTime(d.pids...) - began).Seconds(), nil
}
