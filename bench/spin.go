package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pacedGap is the pause between the lines of a writer that leaves the daemon time to sleep.
	pacedGap = 200 * time.Microsecond
	// dozeTime is longer than the daemon goes on with its background steps after the last request.
	dozeTime = 35 * time.Second
	idleTime = 20 * time.Second
)

// spinRows show what it costs that the daemon looks for the next request before it sleeps.
func spinRows() []row {
	return []row{
		{"busy-writer", "one `write` for each 100 B line, async, while a job computes on every core", perSecond, planBusyWriter},
		{"busy-others", "the share of the processors that those jobs keep, if the writer pauses 0.2 ms after each line", percent, planBusyOthers},
		{"idle", "the processor time of an idle mount in a second", seconds, planIdle},
	}
}

func planBusyWriter(*bench) ([]side, error) {
	return writerSides(func(b *bench, path string) (float64, int, error) {
		if _, err := b.occupyCores(); err != nil {
			return 0, 0, err
		}
		return writeEachLine(path, 0)
	}), nil
}

func planBusyOthers(*bench) ([]side, error) {
	return writerSides(func(b *bench, path string) (float64, int, error) {
		jobs, err := b.occupyCores()
		if err != nil {
			return 0, 0, err
		}
		before, began := processorTime(jobs...), time.Now()
		_, written, err := writeEachLine(path, pacedGap)
		return 100 * float64(processorTime(jobs...)-before) / float64(time.Since(began)) / float64(len(jobs)), written, err
	}), nil
}

// occupyCores starts an endless loop for each core, and returns their process ids.
func (b *bench) occupyCores() (pids []int, err error) {
	for range runtime.NumCPU() {
		job, err := b.start(exec.Command("bash", "-c", "echo computing; while :; do :; done"), "computing")
		if err != nil {
			return nil, err
		}
		pids = append(pids, job.cmd.Process.Pid)
	}
	return pids, nil
}

func planIdle(b *bench) ([]side, error) {
	b.note("The mount has a topic with messages, a group, and a reader that waits in `follow`. It is measured from %v after the last request.", dozeTime)
	d, err := b.mount()
	if err != nil {
		return nil, err
	}
	const setUp = `cd "$1"; mkdir -p topics/t groups/g/t; seq 1000 > topics/t/append`
	if _, err := timed(bash(setUp, d.dir)); err != nil {
		return nil, err
	}
	if _, err := b.start(exec.Command("cat", d.path("groups/g/t/follow")), "1000"); err != nil {
		return nil, err
	}
	time.Sleep(dozeTime)
	return []side{{name: "mqfs", measure: func(*bench) (float64, error) {
		before := processorTime(d.pids...)
		time.Sleep(idleTime)
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/fd/0", d.pids[len(d.pids)-1])); err != nil {
			return 0, errors.New("the worker has died")
		}
		return float64(processorTime(d.pids...)-before) / float64(idleTime), nil
	}}}, nil
}

// processorTime returns how much some processes have used, by the clock that clock_getcpuclockid names.
func processorTime(pids ...int) (total time.Duration) {
	const scheduled = 2
	for _, pid := range pids {
		var used unix.Timespec
		_ = unix.ClockGettime(int32(^pid<<3|scheduled), &used) // a dead process fails the row by other means
		total += time.Duration(used.Nano())
	}
	return total
}
