package fusefs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"
)

const (
	// signalGrace is how long a read goes on after a signal has reached its caller.
	signalGrace = 500 * time.Millisecond
	// killPoll is how often a caller that has had a signal is looked at.
	killPoll = 50 * time.Millisecond
)

// interrupt is a request's cancel channel as a context that needs no goroutine. Err also notices the end of serving.
type interrupt struct {
	cancel  <-chan struct{}
	serving context.Context
}

func (interrupt) Deadline() (time.Time, bool) { return time.Time{}, false }
func (i interrupt) Done() <-chan struct{}     { return i.cancel }
func (interrupt) Value(any) any               { return nil }

func (i interrupt) Err() error {
	select {
	case <-i.cancel:
		return context.Canceled
	default:
		return i.serving.Err()
	}
}

// despiteSignal runs a read that can be repeated and may take long. The kernel reports
// every handled signal, and few programs expect EINTR from a file, so only work
// that is still going a while after one is given up.
func despiteSignal(serving context.Context, cancel <-chan struct{}, work func(context.Context) error) error {
	return repeatAfterSignal(serving, cancel, work, func() (context.Context, context.CancelFunc) {
		return context.WithTimeout(serving, signalGrace)
	})
}

// untilKilled runs a stat or an open that can be repeated and may take long. Programs take
// its failure for a missing file, so it is given up only for a signal that will kill the thread.
func untilKilled(serving context.Context, cancel <-chan struct{}, thread uint32, work func(context.Context) error) error {
	return repeatAfterSignal(serving, cancel, work, func() (context.Context, context.CancelFunc) {
		ctx, stop := context.WithCancel(serving)
		go func() { // the kernel reports only the first signal
			for ctx.Err() == nil && !beingKilled(thread) {
				time.Sleep(killPoll)
			}
			stop()
		}()
		return ctx, stop
	})
}

// repeatAfterSignal runs work, and if a signal ends that, runs it again in another context.
func repeatAfterSignal(serving context.Context, cancel <-chan struct{}, work func(context.Context) error, again func() (context.Context, context.CancelFunc)) error {
	err := work(interrupt{cancel, serving})
	if errors.Is(err, context.Canceled) {
		ctx, stop := again()
		defer stop()
		err = work(ctx)
	}
	if serving.Err() != nil { // the work may have been cut short without an error
		return context.Cause(serving)
	}
	return err
}

// beingKilled reports whether a thread is known to have a signal pending that will end it.
func beingKilled(thread uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread)) // where it is hidden, the work is finished
	return hasFatalSignal(string(status))
}

func hasFatalSignal(status string) bool {
	mask := func(name string) (bits uint64) {
		_, rest, _ := strings.Cut(status, "\n"+name+":")
		_, _ = fmt.Sscanf(rest, "%x", &bits) // a missing line has no signals
		return bits
	}
	fatal := (mask("SigPnd") | mask("ShdPnd")) &^ (mask("SigBlk") | mask("SigIgn") | mask("SigCgt"))
	for _, harmless := range []syscall.Signal{
		syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH, syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
	} {
		fatal &^= 1 << (harmless - 1)
	}
	return fatal != 0
}

// untilSignal runs work that may wait for ever, and ends it at a signal to its caller or when serving ends.
func untilSignal(serving context.Context, cancel <-chan struct{}, work func(context.Context) error) error {
	ctx, stop := context.WithCancel(serving)
	defer stop()
	stopWatching := context.AfterFunc(interrupt{cancel, serving}, stop)
	defer stopWatching()
	err := work(ctx)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
