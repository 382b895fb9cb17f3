package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"mqfs/internal/mounting"
)

const fsType = "fuse.mqfs"

// mountAt returns the topmost mount on a real path, or nil.
func mountAt(dir string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != dir, false })
	if err != nil {
		return nil, fmt.Errorf("cannot list the mounts: %w", err)
	}
	if len(mounts) == 0 {
		return nil, nil
	}
	return mounts[len(mounts)-1], nil
}

// otherMount returns another directory that the same daemon serves, or "".
func otherMount(m *mountinfo.Info) string {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(fsType)) // without a list, none is known
	for _, other := range mounts {
		if other.Major == m.Major && other.Minor == m.Minor && other.Source == m.Source && other.Mountpoint != m.Mountpoint {
			return other.Mountpoint
		}
	}
	return ""
}

// isStale reports whether a mount's daemon has died. Unlike stat, statfs is never answered from a cache.
func isStale(dir string) bool {
	err := unix.Statfs(dir, new(unix.Statfs_t))
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// checkApart refuses a mount that would hide its own store or show up inside it.
func checkApart(dir string, c config) error {
	if c.isRemote() {
		if state := c.remote.state; state != "" && (within(dir, state) || within(state, dir)) {
			return fmt.Errorf("the mount point %s and --state %s must lie apart; choose another for one of them", dir, state)
		}
		return nil
	}
	for _, store := range append([]string{c.store}, c.logDirs...) {
		switch {
		case dir == store:
			return fmt.Errorf("%s cannot be both the mount point and the store; mount on another directory, and name the store with --store", dir)
		case within(dir, store):
			return fmt.Errorf("the mount point %s is inside the store %s; choose a directory outside it", dir, store)
		case within(store, dir):
			return fmt.Errorf("the store %s is inside the mount point %s, which would hide it; choose another mount point", store, dir)
		}
	}
	return nil
}

// clearMountPoint removes a stale mount, and makes sure that dir is missing or an empty directory.
func clearMountPoint(dir string, con console) error {
	for {
		m, err := mountAt(dir)
		switch {
		case err != nil:
			return err
		case m == nil:
			return checkEmpty(dir)
		case m.FSType != fsType:
			return fmt.Errorf("%s already has a mount of type %s; unmount that, or choose another directory", dir, m.FSType)
		case !isStale(dir):
			return fmt.Errorf("%s is already mounted, from the store %s; run 'mqfs unmount %s' first", dir, m.Source, dir)
		}
		if err := clearStale(dir, con); err != nil {
			return err
		}
	}
}

func clearStale(dir string, con console) error {
	if err := mounting.Detach(dir, mounting.Lazily); err != nil {
		return fmt.Errorf("cannot clear the stale mount at %s: %w", dir, err)
	}
	con.warn("cleared the stale mount that a dead daemon left at %s", dir)
	return nil
}

func checkEmpty(dir string) error {
	var names []string
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		names, err = file.Readdirnames(1)
		_ = file.Close()
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, unix.ENOTDIR):
		return fmt.Errorf("the mount point %s is not a directory; choose an empty or new directory", dir)
	case err != nil:
		return fmt.Errorf("cannot use the mount point: %w", err)
	}
	return fmt.Errorf("the mount point %s is not empty, and a mount would hide %q; choose an empty or new directory", dir, names[0])
}
