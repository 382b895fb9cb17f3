package main

import (
	"fmt"
	"io"
	"log/slog"
	"log/syslog"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

const progressInterval = 2 * time.Second

// logOutput is where the log goes: standard error at first, and syslog once the daemon has detached.
type logOutput struct {
	mu sync.Mutex
	to io.Writer
}

func newLogOutput(to io.Writer) *logOutput { return &logOutput{to: to} }

func (o *logOutput) logger() *slog.Logger { return slog.New(slog.NewTextHandler(o, nil)) }

func (o *logOutput) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.to.Write(line)
}

// useSyslog turns to the local syslog. Where there is none, the mount's status and errors files remain.
func (o *logOutput) useSyslog() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.to = io.Discard
	if system, err := syslog.New(syslog.LOG_DAEMON|syslog.LOG_NOTICE, "mqfs"); err == nil {
		o.to = system
	}
}

// logProgress returns a listener that tells of a pass over the log only once it has become a long one.
func logProgress(log *slog.Logger, now func() time.Time) func(done, total int64) {
	last := now()
	return func(done, total int64) {
		if now().Sub(last) >= progressInterval {
			last = now()
			log.Info(fmt.Sprintf("reading the log: %s of %s", humanize.IBytes(uint64(done)), humanize.IBytes(uint64(total))))
		}
	}
}
