package fusefs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"mqfs/engine"
)

func TestExplain(t *testing.T) {
	full := &fs.PathError{Op: "write", Path: "segment", Err: syscall.ENOSPC}
	damage := &engine.CorruptionError{File: "f", Cause: errors.New("bad"), Queue: engine.Queue{Topic: "t", ID: 2}, Message: 41}
	for _, test := range []struct {
		err    error
		errno  syscall.Errno
		remedy string
	}{
		{full, syscall.ENOSPC, "commitlog/"},
		{engine.Because(engine.ErrFailed, full), syscall.EIO, "mount again"},
		{engine.ErrGone, syscall.ESTALE, "open the file again"},
		{engine.ErrTooLarge, syscall.EFBIG, "--max-message-size"},
		{engine.ErrReadOnly, syscall.EROFS, "--writable"},
		{engine.ErrNotOldest, syscall.EBUSY, "older"},
		{engine.ErrNoIndex, syscall.ENODATA, "Index"},
		{damage, syscall.EIO, "mqfs repair"},
		{refuse(syscall.EPERM, "no", "ask nicely"), syscall.EPERM, "ask nicely"},
		// A file missing from the store is a fault, not a name missing from the tree.
		{&fs.PathError{Op: "open", Path: "segment", Err: syscall.ENOENT}, syscall.EIO, "log"},
	} {
		got := explain(fmt.Errorf("wrapped: %w", test.err))
		if got.errno != test.errno || !strings.Contains(got.cause, test.err.Error()) || !strings.Contains(got.remedy, test.remedy) {
			t.Errorf("%v: got %+v, want %v and %q", test.err, got, test.errno, test.remedy)
		}
	}
}
