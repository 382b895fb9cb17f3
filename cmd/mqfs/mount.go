package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"mqfs/engine"
	"mqfs/fusefs"
)

// lingerTime is how long a detached mount goes on serving the programs that still have it open.
const lingerTime = time.Second

var mountCommand = command{
	name:    "mount",
	operand: "MOUNTPOINT",
	summary: "serve a store as a directory",
	about: `Serves a store at MOUNTPOINT until it is unmounted or interrupted. The store and the mount point
are created if missing. The store remembers --segment-size and the flags listed after it.`,
	examples: `  mqfs mount ~/mq                                     serve ~/store until Ctrl-C
  mqfs mount --daemon --store /srv/queue ~/mq         return once the mount answers
  mqfs mount --daemon --retention 3d ~/mq             expire messages after three days
  mqfs mount --read-only --config broker.conf ~/mq    watch a running RocketMQ broker's store`,
	define: func(flags *pflag.FlagSet) action {
		background := flags.Bool("daemon", false, "serve in the background, and return once the mount answers")
		given := &configFlags{flags: flags}
		given.addLocation()
		given.addAccess()
		given.addWriting()
		given.addClaims()
		given.addSettings()
		return func(dir string, con console) error {
			if *background && !isDaemon() {
				return startDaemon()
			}
			c, err := given.load(con)
			if err != nil {
				return err
			}
			if dir, err = realPath(dir); err != nil {
				return fmt.Errorf("cannot find the mount point: %w", err)
			}
			return mount(dir, c, *background, con)
		}
	},
}

// mount serves a store until it is unmounted, and then closes it.
func mount(dir string, c config, background bool, con console) error {
	if err := checkApart(dir, c); err != nil {
		return err
	}
	if err := clearMountPoint(dir, con); err != nil {
		return err
	}
	if background {
		if err := leaveCaller(); err != nil {
			return err
		}
	}
	signal.Ignore(syscall.SIGPIPE) // a reader of the log may go away
	logs := newLogOutput(con.err)
	log := logs.logger()
	slog.SetDefault(log) // for libraries that use the log package

	boundMemory()
	options := c.engineOptions()
	options.Log, options.Progress = log, showProgress(con.err, log)
	store, err := engine.Open(c.store, options)
	if err != nil {
		return err
	}

	// Until here a signal may end the process at once, which recovery is made to survive.
	signals := make(chan os.Signal, 1)
	notifyStop(signals)
	server, err := serve(dir, store, c.mountOptions(log))
	if err != nil {
		return errors.Join(err, store.Close())
	}
	control := listenControl(dir, log)
	if status := store.Status(); status.LogEnd == 0 && status.Topics == 0 { // as a mistyped --store gives
		con.warn("the store %s is empty", c.store)
	}
	con.say("%s", statement(dir, c, store.Status()))
	if background {
		logs.useSyslog()
		if err := releaseCaller(); err != nil {
			log.Warn("cannot tell the caller that the mount is ready", "cause", err)
		}
	}

	err = awaitUnmount(server, signals, control.stop)
	control.stopListening()
	if closeErr := store.Close(); closeErr != nil {
		err = errors.Join(err, fmt.Errorf("the store %s did not close cleanly, and the next mount will recover it: %w", c.store, closeErr))
	}
	if err != nil && background {
		log.Error(err.Error())
	}
	control.report(err)
	return err
}

func serve(dir string, store *engine.Store, options fusefs.Options) (*fusefs.Server, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the mount point: %w", err)
	}
	return fusefs.Mount(dir, store, options)
}

// notifyStop subscribes to the signals that ask for an unmount.
func notifyStop(signals chan<- os.Signal) {
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
}

// awaitUnmount returns when the store is to be closed.
func awaitUnmount(server *fusefs.Server, signals <-chan os.Signal, detached <-chan struct{}) error {
	done := make(chan error, 1)
	go func() { done <- server.Wait() }()
	select {
	case err := <-done:
		return err
	case <-signals:
	case <-detached:
		select {
		case err := <-done:
			return err
		case <-time.After(lingerTime): // a shell that sits in the mount must not keep the store open
		}
	}
	if err := server.Unmount(); err != nil {
		return err
	}
	return <-done
}

// statement says what is mounted, and what will be written and deleted.
func statement(dir string, c config, status engine.Status) string {
	mounted := fmt.Sprintf("Mounted %s at %s", c.store, dir)
	switch {
	case status.ReadOnly && c.access == engine.ReadOnly:
		return mounted + ", read-only as asked.\nCleanup: none; this mount deletes nothing."
	case status.ReadOnly:
		return mounted + ", read-only because mqfs did not create this store (--writable overrides).\nCleanup: none; this mount deletes nothing."
	}
	flush := "sync"
	if c.async {
		flush = "async"
	}
	return fmt.Sprintf("%s, writable, with %s flush.\nCleanup: %s.", mounted, flush, status.Settings.Policy())
}
