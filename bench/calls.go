package main

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// callRows are the rows in which each message costs a call of its own.
func callRows() []row {
	return []row{
		{name: "write-100", work: "one `write` for each 100 B line, on one descriptor, async", unit: perSecond, plan: planWrites},
		{name: "echo-async", work: "bash `echo >> append` loop, async", unit: perSecond, plan: planEchoAsync},
		{name: "echo-synced", work: "bash `echo >> append` loop, synced", unit: perSecond, plan: planEchoSynced},
		{name: "writers", work: "16 synced `echo` loops, with 1 ms added to each sync", unit: perSecond, plan: planWriters},
		{name: "followers", work: "one `write` for each 100 B line, async, while readers of other topics wait in `follow`", unit: perSecond, plan: planFollowers},
		{name: "key", work: "open, read and close of one key among 10 million", unit: seconds, plan: planKey},
	}
}

// echoLoops runs $2 loops at once, each of which writes $3 lines to the file $1, opening it for every line.
const echoLoops = `
for ((w = 0; w < $2; w++)); do
	for ((i = 0; i < $3; i++)); do echo "$w $i $4" >> "$1"; done &
	loops+=($!)
done
for loop in "${loops[@]}"; do wait "$loop"; done`

// echoPadding brings a line to about 100 bytes.
var echoPadding = strings.Repeat(".", 93)

func planEchoAsync(b *bench) ([]side, error) {
	lines := b.scaled(10_000)
	return []side{
		echoSide("mqfs", 1, lines, func(b *bench) (*daemon, error) { return b.mount("--flush", "async") }),
		nullEchoSide(lines),
		plainEchoSide(lines),
	}, nil
}

func planEchoSynced(b *bench) ([]side, error) {
	lines := b.scaled(5_000)
	return []side{
		echoSide("mqfs", 1, lines, func(b *bench) (*daemon, error) { return b.mount() }),
		nullEchoSide(2 * lines),
		plainEchoSide(2 * lines),
		{name: "`redis-cli XADD` loop", measure: func(b *bench) (float64, error) { return xaddLoop(b, b.scaled(300)) }},
	}, nil
}

func planWriters(b *bench) ([]side, error) {
	lines := b.scaled(1_000)
	return []side{
		echoSide("16 writers", 16, lines, (*bench).mountSlowDisk),
		echoSide("one writer", 1, lines, (*bench).mountSlowDisk),
	}, nil
}

// echoRate returns the lines per second of all writers together.
func echoRate(path string, writers, lines int) (float64, error) {
	took, err := timed(bash(echoLoops, path, strconv.Itoa(writers), strconv.Itoa(lines), echoPadding))
	return float64(writers*lines) / took, err
}

func echoSide(name string, writers, lines int, mount func(*bench) (*daemon, error)) side {
	return side{name: name, measure: func(b *bench) (float64, error) {
		d, err := mount(b)
		if err != nil {
			return 0, err
		}
		if err := os.Mkdir(d.path("topics/t"), 0o700); err != nil {
			return 0, err
		}
		rate, err := echoRate(d.path("topics/t/append"), writers, lines)
		if err != nil {
			return 0, err
		}
		d.endProfile()
		stored, err := output(exec.Command("cat", d.path("topics/t/messages")))
		if err != nil {
			return 0, err
		}
		return rate, checkEchoed(stored, writers, lines)
	}}
}

func nullEchoSide(lines int) side {
	return side{name: "null FUSE", measure: func(b *bench) (float64, error) {
		null, err := b.mountNull()
		if err != nil {
			return 0, err
		}
		return echoRate(null.sink(), 1, lines)
	}}
}

func plainEchoSide(lines int) side {
	return plainFileSide(func(_ *bench, path string) (float64, error) { return echoRate(path, 1, lines) })
}

// checkEchoed wants each line of each writer, once and in its order.
func checkEchoed(stored string, writers, lines int) error {
	next := make([]int, writers)
	for line := range strings.SplitSeq(stored, "\n") {
		first, _, _ := strings.Cut(line, " ")
		w, err := strconv.Atoi(first)
		if err != nil || w < 0 || w >= writers || line != fmt.Sprint(w, next[w], " ", echoPadding) {
			return fmt.Errorf("the stored line %q is not the next of any writer", line)
		}
		next[w]++
	}
	for w, n := range next {
		if n != lines {
			return fmt.Errorf("%d of writer %d's %d lines were stored", n, w, lines)
		}
	}
	return nil
}

// xaddLoop is the echo loop as a shell script would write it for Redis: a process for each message.
func xaddLoop(b *bench, lines int) (float64, error) {
	r, err := b.startRedis("always")
	if err != nil {
		return 0, err
	}
	const loop = `for ((i = 0; i < $1; i++)); do "${@:3}" "0 $i $2"; done`
	args := append([]string{strconv.Itoa(lines), echoPadding}, r.cli("XADD", "t", "*", "body").Args...)
	took, err := timed(bash(loop, args...))
	if err != nil {
		return 0, err
	}
	stored, err := output(r.cli("XLEN", "t"))
	if err == nil && stored != strconv.Itoa(lines) {
		err = fmt.Errorf("the stream holds %s of %d messages", stored, lines)
	}
	return float64(lines) / took, err
}
