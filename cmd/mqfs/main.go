// Command mqfs mounts a durable message queue as a directory of files.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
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

// warn prints a note or a failure.
func (c console) warn(format string, args ...any) {
	_, _ = fmt.Fprintf(c.err, "mqfs: "+format+"\n", args...)
}

// usageError is a fault in the command line or in broker.conf.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// exitedError is the exit code of a child that has already said what went wrong.
type exitedError int

func (e exitedError) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

func main() { os.Exit(run(os.Args[1:], console{os.Stdout, os.Stderr})) }

// run carries out a command line and returns its exit code.
func run(args []string, con console) int {
	err := dispatch(args, con)
	if err == nil {
		return exitOK
	}
	if code, ok := errors.AsType[exitedError](err); ok {
		return int(code)
	}
	con.warn("%v", err)
	if errors.As(err, new(usageError)) {
		return exitUsage
	}
	return exitFailure
}
