package fusefs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
)

func TestUntilSignalSaysWhatEndedTheWait(t *testing.T) {
	wait := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	serving, end := context.WithCancelCause(t.Context())
	signal := make(chan struct{})
	close(signal)
	if err := untilSignal(serving, signal, wait); !errors.Is(err, context.Canceled) {
		t.Errorf("a signal gives %v", err)
	}
	end(backend.ErrClosed)
	if err := untilSignal(serving, nil, wait); !errors.Is(err, backend.ErrClosed) {
		t.Errorf("a stop gives %v", err)
	}
}

func TestAStatOutlastsASignalThatDoesNotKill(t *testing.T) {
	signal := make(chan struct{})
	close(signal)
	must(t, untilKilled(t.Context(), signal, uint32(os.Getpid()), func(ctx context.Context) error {
		select {
		case <-ctx.Done():
		case <-time.After(signalGrace + 2*killPoll):
		}
		return ctx.Err()
	}))
}

func TestOnlySomeSignalsKill(t *testing.T) {
	for _, c := range []struct {
		pending, heldOff string
		signal           syscall.Signal
		fatal            bool
	}{
		{"SigPnd", "None", syscall.SIGKILL, true},
		{"ShdPnd", "None", syscall.SIGQUIT, true},
		{"ShdPnd", "None", syscall.SIGCHLD, false},
		{"ShdPnd", "None", syscall.SIGTSTP, false},
		{"ShdPnd", "SigCgt", syscall.SIGALRM, false},
		{"ShdPnd", "SigBlk", syscall.SIGTERM, false},
		{"SigPnd", "SigIgn", syscall.SIGHUP, false},
	} {
		status := fmt.Sprintf("Name:\tx\n%s:\t%[3]x\n%[2]s:\t%[3]x\n", c.pending, c.heldOff, 1<<(c.signal-1))
		if hasFatalSignal(status) != c.fatal {
			t.Errorf("wrong for %+v", c)
		}
	}
}
