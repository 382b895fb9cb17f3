package main

import (
	"fmt"
	"log/syslog"
	"strings"
	"testing"
	"time"
)

func TestASystemLogGetsOneLineWithAPriorityAndNoTime(t *testing.T) {
	var said strings.Builder
	logs := newLogOutput(&said)
	log := logs.logger().With("topic", "a\nb")
	logs.useSystem(func(priority syslog.Priority, line string) error {
		_, err := fmt.Fprintln(&said, priority, line)
		return err
	})
	log.Debug("unseen")
	log.Info("plain")
	log.Warn("x\n<0>\x1b[2J", "n", 1)
	log.Error("bad")
	want := `6 plain topic="a\nb"
4 x\n<0>\x1b[2J topic="a\nb" n=1
3 bad topic="a\nb"
`
	if said.String() != want {
		t.Errorf("logged:\n%swant:\n%s", &said, want)
	}
}

func TestOnlyALongPassShowsProgress(t *testing.T) {
	var said strings.Builder
	var now time.Time
	progress := logProgress(newLogOutput(&said).logger(), func() time.Time { return now })
	progress(1<<20, 1<<30)
	now = now.Add(progressInterval)
	progress(2<<20, 1<<30)
	progress(3<<20, 1<<30)
	if got := said.String(); strings.Count(got, "\n") != 1 || !strings.Contains(got, "2.0 MiB of 1.0 GiB") {
		t.Errorf("logged %q", got)
	}
}
