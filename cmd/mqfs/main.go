// Command mqfs mounts a durable message queue as a directory of files.
package main

import (
	"errors"
	"fmt"
	"io"
	"log/syslog"
	"os"
	"path/filepath"
	"slices"
)

// The exit codes.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// console is where a command speaks.
type console struct{ out, err io.Writer }

// say prints a result. A closed pipe is no reason to stop serving, so errors are dropped.
func (c console) say(format string, args ...any) { _, _ = fmt.Fprintf(c.out, format+"\n", args...) }

// print prints a result that is meant to be saved, so a failure counts.
func (c console) print(text string) error {
	_, err := io.WriteString(c.out, text)
	return err
}

// announce prints a line about a mount, which under systemd is an entry in the journal.
func (c console) announce(text string) { tell(c.out, syslog.LOG_INFO, "", text) }

// warn prints a note.
func (c console) warn(format string, args ...any) {
	tell(c.err, syslog.LOG_WARNING, "mqfs: ", fmt.Sprintf(format, args...))
}

func tell(to io.Writer, priority syslog.Priority, prefix, text string) {
	if journal := journalAt(to); journal != nil {
		_ = journal(priority, oneLine(text))
		return
	}
	_, _ = fmt.Fprintln(to, prefix+text)
}

// usageError is a fault in the command line or in broker.conf.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitedError is the exit code of a child that has already said what went wrong.
type exitedError int

func (e exitedError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

func main() {
	program := run
	if slices.Contains(helperNames, filepath.Base(os.Args[0])) {
		program = runHelper
	}
	os.Exit(program(os.Args[1:], console{os.Stdout, os.Stderr}))
}

// run carries out a command line and returns its exit code.
func run(args []string, con console) int { return conclude(dispatch(args, con), con) }

// conclude reports how a command ended, and returns its exit code.
func conclude(err error, con console) int {
	if err == nil {
		return exitOK
	}
	if code, ok := errors.AsType[exitedError](err); ok {
		return int(code)
	}
	tell(con.err, syslog.LOG_ERR, "mqfs: ", err.Error())
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailure
}
