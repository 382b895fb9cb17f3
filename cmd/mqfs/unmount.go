package main

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"mqfs/internal/mounting"
)

var unmountCommand = command{
	name:    "unmount",
	operand: "MOUNTPOINT",
	summary: "unmount, and wait until the store is closed",
	about:   "Unmounts MOUNTPOINT, and returns once its daemon has closed the store. A stale mount is cleared.",
	examples: `  mqfs unmount ~/mq
  mqfs unmount --force ~/mq    even while a shell or a tail -f is in it`,
	define: func(flags *pflag.FlagSet) action {
		force := flags.BoolP("force", "f", false, "unmount even if busy; programs that still use the mount get errors")
		return func(dir string, con console) error { return unmount(dir, *force, con) }
	},
}

func unmount(path string, force bool, con console) error {
	dir, err := realPath(path)
	if err != nil {
		return fmt.Errorf("cannot find the mount point: %w", err)
	}
	m, err := mountAt(dir)
	switch {
	case err != nil:
		return err
	case m == nil:
		return fmt.Errorf("%s is not a mount point; 'findmnt -t %s' lists the mqfs mounts", dir, fsType)
	case m.FSType != fsType:
		return fmt.Errorf("%s is a mount of type %s, not of mqfs; use umount for it", dir, m.FSType)
	}

	daemon, unreachable := dialControl(m)
	switch {
	case unreachable == nil:
		defer daemon.close()
	case errors.Is(unreachable, errNoAnswer):
		if !force {
			return fmt.Errorf("the daemon of %s does not answer; if it is stopped, continue it, or else use --force", dir)
		}
	case isStale(dir):
		return clearStale(dir, con)
	}

	_ = unix.Chdir("/") // this process should not be what keeps the mount busy
	mode := mounting.IfIdle
	if force {
		mode = mounting.Lazily
	}
	if err := mounting.Detach(dir, mode); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s is busy: a program has a file or its current directory there ('fuser -vm %s' lists them); end it, or use --force", dir, dir)
	} else if err != nil {
		return fmt.Errorf("cannot unmount %s: %w", dir, err)
	}
	if unreachable != nil {
		return fmt.Errorf("%s is unmounted, but the store %s may still be open, as its daemon cannot be reached: %w", dir, m.Source, unreachable)
	}
	if other := otherMount(m); other != "" {
		return fmt.Errorf("%s is unmounted, but the store %s stays open until its bind mount goes too; run 'umount %s'", dir, m.Source, other)
	}
	return daemon.awaitClose()
}
