package main

import (
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

func jobRows() []row {
	return []row{
		{"job-shell", "a job's whole cycle (write, claim, read, acknowledge), one after another, synced: from bash", perSecond, planShellJobs},
		{"job-python", "the same from one Python process", perSecond, planPythonJobs},
	}
}

// A jobRunner prepares a program that takes each line of its input through the cycle, prints the body that it read,
// and ends with a line of the seconds that the cycles took. The queue is "mqfs" and a mount, or "redis" and a port.
type jobRunner func(kind, where string) *exec.Cmd

func planShellJobs(b *bench) ([]side, error) {
	b.note("mqfs takes two processes a job, `mv` and `rm`. Redis takes three of `redis-cli`, each with a new connection.")
	return b.jobSides(b.scaled(500), func(kind, where string) *exec.Cmd {
		return exec.Command("bash", filepath.Join(b.repo, "bench/jobs.sh"), kind, where)
	})
}

func planPythonJobs(b *bench) ([]side, error) {
	b.note("Redis is called through the packages `redis` and `hiredis`, on one connection, without pipelining.")
	return b.jobSides(b.scaled(5_000), func(kind, where string) *exec.Cmd {
		return exec.Command("python3", filepath.Join(b.repo, "bench/jobs.py"), kind, where)
	})
}

func (b *bench) jobSides(count int, runner jobRunner) ([]side, error) {
	b.note("Both sync each job before its write returns. Redis also syncs each claim and acknowledgement, which mqfs saves within a second.")
	j := jobs{lines: lines{count, 100}, runner: runner}
	var err error
	j.input, err = b.writeFile(j.writePlain)
	return []side{{name: "mqfs", measure: j.throughMount}, {name: "Redis Streams, `appendfsync always`", measure: j.throughRedis}}, err
}

// jobs are the bodies of a row's jobs, and the program that runs them.
type jobs struct {
	lines
	input  string
	runner jobRunner
}

func (j jobs) throughMount(b *bench) (float64, error) {
	d, err := b.mount()
	if err != nil {
		return 0, err
	}
	if _, err := timed(bash(`mkdir -p "$1"/topics/t "$1"/groups/g/t`, d.dir)); err != nil {
		return 0, err
	}
	rate, err := j.run("mqfs", d.dir)
	if err != nil {
		return 0, err
	}
	d.endProfile()
	return rate, expectText(d.path("groups/g/t/lag"), []byte("0\n"))
}

func (j jobs) throughRedis(b *bench) (float64, error) {
	r, err := b.startRedis("always")
	if err != nil {
		return 0, err
	}
	if _, err := timed(r.cli("-e", "XGROUP", "CREATE", "t", "g", "0", "MKSTREAM")); err != nil {
		return 0, err
	}
	rate, err := j.run("redis", r.port)
	if err != nil {
		return 0, err
	}
	pending, err := output(r.cli("--raw", "XPENDING", "t", "g"))
	if err == nil && pending != "0" {
		err = fmt.Errorf("some jobs were not acknowledged: %.100q", pending)
	}
	return rate, err
}

// run returns the cycles a second, and checks that each job was read.
func (j jobs) run(kind, where string) (float64, error) {
	input, err := os.Open(j.input)
	if err != nil {
		return 0, err
	}
	defer func() { _ = input.Close() }() // it was only read
	cmd := j.runner(kind, where)
	cmd.Stdin = input
	printed, err := output(cmd)
	if err != nil {
		return 0, err
	}
	last := strings.LastIndexByte(printed, '\n') + 1
	took, err := strconv.ParseFloat(printed[last:], 64)
	if err != nil {
		return 0, err
	}
	return j.rate(took), j.match(int64(strings.Count(printed, "\n")), crc32.ChecksumIEEE([]byte(printed[:last])))
}
