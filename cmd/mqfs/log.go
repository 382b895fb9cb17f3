package main

import (
	"io"
	"log/slog"
	"log/syslog"
	"sync"
)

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
