package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// A process started with daemonEnv is the background half of --daemon, and writes a byte to readyFD once it serves.
const (
	daemonEnv = "_MQFS_DAEMON"
	readyFD   = 3
)

func isDaemon() bool { return os.Getenv(daemonEnv) != "" }

// launch says how to run the background half.
type launch struct {
	args []string
	env  []string            // added to the caller's
	out  io.Writer           // its standard output, which is a file or nil
	as   *syscall.Credential // nil for the caller's
}

// startDaemon runs mqfs again in a session of its own, and waits until it serves or fails.
// Until then the child has the caller's standard files, and speaks for itself.
func startDaemon(l launch) error {
	signals := make(chan os.Signal, 1)
	notifyStop(signals)
	defer signal.Stop(signals)
	child, ready, err := spawn(l)
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	defer func() { _ = ready.Close() }()
	go func() { _ = child.Process.Signal(<-signals) }()

	if _, err := ready.Read(make([]byte, 1)); err == nil {
		return nil
	}
	_ = child.Wait() // its state tells all
	if code := child.ProcessState.ExitCode(); code > 0 {
		return exitedError(code)
	}
	return fmt.Errorf("the daemon ended before the mount was ready (%v)", child.ProcessState)
}

func spawn(l launch) (child *exec.Cmd, ready *os.File, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	ready, childEnd, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = childEnd.Close() }()
	child = exec.Command(self, l.args...)
	child.Env = append(append(os.Environ(), l.env...), daemonEnv+"=1")
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, l.out, os.Stderr
	child.ExtraFiles = []*os.File{childEnd}
	child.SysProcAttr = &unix.SysProcAttr{Setsid: true, Credential: l.as}
	if err := child.Start(); err != nil {
		return nil, nil, errors.Join(err, ready.Close())
	}
	return child, ready, nil
}

// leaveCaller gives up the caller's directory and whatever descriptors it passed down besides the standard ones.
func leaveCaller() error {
	unix.CloseOnExec(readyFD)
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return fmt.Errorf("cannot detach the daemon: %w", err)
	}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		// Go opens everything close-on-exec, so the rest is inherited.
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > readyFD && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
	return os.Chdir("/")
}

// releaseCaller gives up the standard files, so that a pipe from this command ends, and lets the parent return.
func releaseCaller() error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err == nil {
		for fd := range readyFD {
			err = errors.Join(err, unix.Dup3(int(null.Fd()), fd, 0))
		}
		err = errors.Join(err, null.Close())
	}
	_, writeErr := unix.Write(readyFD, []byte{1})
	return errors.Join(err, writeErr, unix.Close(readyFD))
}
