package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"runtime"

	"github.com/dustin/go-humanize"
)

// setting describes the run, the machine and the programs.
func (b *bench) setting() string {
	const version = `\d+\.\d+(?:\.\d+)?`
	var memory uint64
	_, _ = fmt.Sscan(procField("/proc/meminfo", "MemTotal"), &memory)
	return fmt.Sprintf("`--rounds %d --size %s` at commit %s, on %d cores (%s), %s of memory, Linux %s and %s. "+
		"Go %s, RocketMQ %s on Java %s, Redis %s, NATS %s.",
		b.rounds, humanize.Comma(b.size), ask(`\S+`, "git", "-C", b.repo, "describe", "--always", "--dirty"),
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), humanize.IBytes(memory<<10),
		ask(version, "uname", "-r"), ask(`\S+`, "findmnt", "--noheadings", "--output", "FSTYPE", "--target", b.work),
		ask(version, "go", "version"), ask(version, b.rocketMQTool("version").Args...), ask(version, "java", "--version"),
		ask(version, "redis-server", "--version"), ask(version, "nats-server", "--version"))
}

// ask returns the first match of a pattern in a command's output.
func ask(pattern string, command ...string) string {
	text, err := output(exec.Command(command[0], command[1:]...))
	if found := regexp.MustCompile(pattern).FindString(text); err == nil && found != "" {
		return found
	}
	return "(unknown)"
}
