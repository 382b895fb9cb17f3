package main

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"os/exec"
)

// A redis is a running server on 127.0.0.1.
type redis struct{ port string }

// startRedis starts an empty server whose append-only file is synced "everysec" or "always".
// It takes no snapshots and never rewrites that file, as either would only slow it.
func (b *bench) startRedis(appendfsync string) (redis, error) {
	dir, err := b.tempDir()
	if err != nil {
		return redis{}, err
	}
	port, err := freePort()
	if err != nil {
		return redis{}, err
	}
	_, err = b.start(exec.Command("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", dir, "--save", "",
		"--appendonly", "yes", "--appendfsync", appendfsync, "--auto-aof-rewrite-percentage", "0"), "Ready to accept")
	return redis{port}, err
}

// cli prepares a redis-cli command for this server.
func (r redis) cli(args ...string) *exec.Cmd {
	return exec.Command("redis-cli", append([]string{"-h", "127.0.0.1", "-p", r.port}, args...)...)
}

// redisPipe is the rate at which `redis-cli --pipe` adds lines to a stream, from commands written out beforehand.
func (b *bench) redisPipe(l lines) (float64, error) {
	commands, err := b.writeFile(func(w *bufio.Writer) {
		for _, body := range l.bodies {
			_, _ = fmt.Fprintf(w, "*5\r\n$4\r\nXADD\r\n$1\r\ns\r\n$1\r\n*\r\n$1\r\nb\r\n$%d\r\n%s\r\n", len(body), body)
		}
	})
	if err != nil {
		return 0, err
	}
	r, err := b.startRedis("everysec")
	if err != nil {
		return 0, err
	}
	took, err := timed(bash(`"${@:2}" < "$1"`, append([]string{commands}, r.cli("--pipe").Args...)...))
	if err != nil {
		return 0, err
	}
	sum := crc32.NewIEEE()
	readBack := bash(`"$@" | sed -n 3~3p`, r.cli("--raw", "XRANGE", "s", "-", "+").Args...) // id, field, body
	readBack.Stdout = sum
	if _, err := timed(readBack); err != nil {
		return 0, err
	}
	var count int64
	length, err := output(r.cli("--raw", "XLEN", "s"))
	if err == nil {
		_, err = fmt.Sscan(length, &count)
	}
	if err != nil {
		return 0, err
	}
	return l.rate(took), l.match(count, sum.Sum32())
}
