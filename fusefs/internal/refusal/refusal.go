// Package refusal turns an error into what the caller of a failed system call is told:
// an errno, and a cause and a remedy for the mount's errors file.
package refusal

import (
	"context"
	"errors"
	"syscall"

	"mqfs/backend"
	"mqfs/fusefs/internal/inbox"
)

// Error is an error that already knows its errno and its remedy.
type Error struct {
	Errno         syscall.Errno
	Cause, Remedy string
}

func New(errno syscall.Errno, cause, remedy string) error { return &Error{errno, cause, remedy} }

func (e *Error) Error() string { return e.Cause }

const remedyRoom = "free some space, for example by removing the oldest file in commitlog/, then write again"

// table is searched in order, since an error can match several kinds: a failed store comes before the full disk that failed it.
var table = []struct {
	kind   error
	errno  syscall.Errno
	remedy string
}{
	{backend.ErrFailed, syscall.EIO, "check the disk, then unmount and mount again"},
	{backend.ErrUnknown, syscall.EIO, "read the end of the topic to see which messages were stored before you send them again"},
	{backend.ErrUnavailable, syscall.EHOSTDOWN, "see status for the servers; the mount goes on by itself once they answer"},
	{backend.ErrDenied, syscall.EACCES, "check the mount's credentials, and the permissions of the topic or group"},
	{backend.ErrOtherCluster, syscall.EPERM, "to change another cluster, name it with --cluster in a mount of its own"},
	{backend.ErrTaken, syscall.EBUSY, "stop the other consumer, or use another group"},
	{backend.ErrPartial, syscall.EIO, "search the topic's messages, or a range of times, with grep"},
	{backend.ErrNoTimer, syscall.ENOTSUP, "use brokers of RocketMQ 5 with timerWheelEnable=true, or a store"},
	{backend.ErrReadOnly, syscall.EROFS, "mount without --read-only, and with --writable if it is a cluster or a store that mqfs did not create"},
	{backend.ErrGone, syscall.ESTALE, "open the file again to go on with what is left"},
	{backend.ErrNotFound, syscall.ENOENT, "check the name; what it named may have been deleted"},
	{backend.ErrTooLarge, syscall.EFBIG, "send less in one message, or raise --max-message-size and --segment-size"},
	{backend.ErrInvalid, syscall.EINVAL, "correct it and try again"},
	{backend.ErrLimit, syscall.EDQUOT, "close or delete what is no longer needed"},
	{backend.ErrNotEmpty, syscall.ENOTEMPTY, "use rm -r to delete the messages too"},
	{backend.ErrNotOldest, syscall.EBUSY, "remove the older files first"},
	{backend.ErrNoIndex, syscall.ENODATA, "search with grep in consumequeue/, or mount with the Index on"},
	{backend.ErrClosed, syscall.ENOTCONN, "mount again"},
	{syscall.ENOSPC, syscall.ENOSPC, remedyRoom},
	{syscall.EDQUOT, syscall.ENOSPC, remedyRoom},
	{syscall.EACCES, syscall.EIO, "give the user who mounted the store access to that file"},
	{syscall.EMFILE, syscall.ENFILE, "raise the daemon's limit on open files (ulimit -n)"},
	{syscall.ENFILE, syscall.ENFILE, "raise the machine's limit on open files (sysctl fs.file-max)"},
	{context.Canceled, syscall.EINTR, ""},
	{context.DeadlineExceeded, syscall.EINTR, ""},
}

// Explain is the one place where an error becomes an errno.
func Explain(err error) Error {
	if r, ok := errors.AsType[*Error](err); ok {
		return *r
	}
	if r, ok := errors.AsType[*inbox.NameError](err); ok {
		return Error{r.Errno, r.Cause, r.Remedy}
	}
	if _, ok := errors.AsType[*backend.CorruptionError](err); ok {
		return Error{syscall.EIO, err.Error(), "unmount and run mqfs check, then mqfs repair"}
	}
	for _, v := range table {
		if errors.Is(err, v.kind) {
			return Error{v.errno, err.Error(), v.remedy}
		}
	}
	return Error{syscall.EIO, err.Error(), "check the disk and the daemon's log"}
}

// UsualErrnos lists the errnos that a mount's users can expect to be refused with. It may repeat some.
func UsualErrnos() []syscall.Errno {
	errnos := []syscall.Errno{syscall.EPERM}
	for _, v := range table {
		if v.errno != syscall.EINTR {
			errnos = append(errnos, v.errno)
		}
	}
	return errnos
}
