package main

import (
	"log/slog"

	"github.com/coreos/go-systemd/v22/daemon"
)

// supervisor tells systemd how far a mount has come, if the mount is the main process of a service.
type supervisor struct {
	log *slog.Logger
	// absent is set for --daemon, which may have inherited $NOTIFY_SOCKET from some other program's service.
	absent bool
}

func (s supervisor) starting(status string) { s.send("", status) }
func (s supervisor) ready(status string)    { s.send(daemon.SdNotifyReady+"\n", status) }
func (s supervisor) stopping(status string) { s.send(daemon.SdNotifyStopping+"\n", status) }

func (s supervisor) send(state, status string) {
	if s.absent {
		return
	}
	if _, err := daemon.SdNotify(false, state+"STATUS="+oneLine(status)); err != nil {
		s.log.Warn("cannot report to systemd", "cause", err)
	}
}
