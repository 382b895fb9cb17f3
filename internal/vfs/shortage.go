package vfs

import (
	"errors"
	"syscall"
)

// IsFull reports whether err means that the disk, or the user's share of it, is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsOutOfDescriptors reports whether err means that no more files can be opened for now.
func IsOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// IsShortage reports whether a call lacked space or a descriptor, and may succeed later.
// A sync that lacked space may not be tried again, as the kernel may have dropped its pages.
func IsShortage(err error) bool { return IsFull(err) || IsOutOfDescriptors(err) }

// IgnoreShortage drops the error of a step that can wait for space, or for a descriptor.
func IgnoreShortage(err error) error {
	if IsShortage(err) {
		return nil
	}
	return err
}

// DescriptorShare returns how many files a cache may keep open: the process's limit divided by parts, from 1 to most.
func DescriptorShare(parts, most int) int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return most
	}
	return int(max(min(limit.Cur/uint64(parts), uint64(most)), 1))
}
