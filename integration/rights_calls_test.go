package integration

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An account is a user who has no entry in /etc/passwd. The first group is the primary one.
type account struct {
	name   string
	uid    int
	groups []uint32
}

// act runs do on a thread that has the account's ids, and none of root's capabilities.
func (a account) act(do func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread() // the end of the thread would signal the daemons that it has started
	call := func(number, a, b, c uintptr) {
		if _, _, errno := unix.RawSyscall(number, a, b, c); errno != 0 { // Go's own wrappers change every thread
			panic(errno)
		}
	}
	if _, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(a.groups)-1), uintptr(unsafe.Pointer(unsafe.SliceData(a.groups[1:]))), 0); errno != 0 {
		panic(errno)
	}
	call(unix.SYS_SETRESGID, uintptr(a.groups[0]), uintptr(a.groups[0]), 0)
	call(unix.SYS_SETRESUID, uintptr(a.uid), uintptr(a.uid), 0)
	defer func() {
		call(unix.SYS_SETRESUID, 0, 0, 0)
		call(unix.SYS_SETRESGID, 0, 0, 0)
		call(unix.SYS_SETGROUPS, 0, 0, 0)
	}()
	do()
}

// A route is one way to name a file: a path from a directory's descriptor.
type route struct {
	dir  int
	path string
}

// reopening names what a descriptor is open on, without a lookup.
func reopening(fd int) route { return route{unix.AT_FDCWD, fmt.Sprint("/proc/thread-self/fd/", fd)} }

// read returns a file's bytes, or the names in a directory among other bytes.
func (r route) read(isDir bool, flags int) (all []byte, _ error) {
	fd, err := unix.Openat(r.dir, r.path, flags|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	next := unix.Read
	if isDir {
		next = unix.Getdents
	}
	for buf := make([]byte, 16<<10); ; {
		n, err := next(fd, buf)
		if n <= 0 {
			return all, err
		}
		all = append(all, buf[:n]...)
	}
}

func (r route) size() (int64, error) {
	var st unix.Stat_t
	err := unix.Fstatat(r.dir, r.path, &st, 0)
	return st.Size, err
}

func (r route) open(suffix string, flags int) error {
	fd, err := unix.Openat(r.dir, r.path+suffix, flags|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = unix.Close(fd)
	}
	return err
}

// changes returns every call that could change what a route names. public is a folder in which the caller may do anything, and has the file own.tmp.
func (r route) changes(isDir bool, public int) map[string]func() error {
	calls := map[string]func() error{
		"chmod":       func() error { return unix.Fchmodat(r.dir, r.path, 0o777, 0) },
		"chgrp":       func() error { return unix.Fchownat(r.dir, r.path, -1, 4000, 0) },
		"utimes":      func() error { return unix.UtimesNanoAt(r.dir, r.path, nil, 0) },
		"rename from": func() error { return unix.Renameat(r.dir, r.path, public, "taken") },
	}
	if isDir {
		calls["rmdir"] = func() error { return unix.Unlinkat(r.dir, r.path, unix.AT_REMOVEDIR) }
		calls["create"] = func() error { return r.open("/new", unix.O_CREAT|unix.O_WRONLY) }
		calls["mkdir"] = func() error { return unix.Mkdirat(r.dir, r.path+"/new", 0o777) }
		calls["mknod"] = func() error { return unix.Mknodat(r.dir, r.path+"/new", unix.S_IFREG|0o600, 0) }
		calls["symlink"] = func() error { return unix.Symlinkat("x", r.dir, r.path+"/new") }
		calls["rename into"] = func() error { return unix.Renameat(public, "own.tmp", r.dir, r.path+"/new") }
		calls["link into"] = func() error { return unix.Linkat(public, "own.tmp", r.dir, r.path+"/new", 0) }
	} else {
		calls["unlink"] = func() error { return unix.Unlinkat(r.dir, r.path, 0) }
		calls["open to write"] = func() error { return r.open("", unix.O_WRONLY) }
		calls["open to truncate"] = func() error { return r.open("", unix.O_RDONLY|unix.O_TRUNC) }
		calls["link from"] = func() error { return unix.Linkat(r.dir, r.path, public, "taken", unix.AT_SYMLINK_FOLLOW) }
	}
	return calls
}
