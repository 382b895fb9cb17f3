package vfs_test

import (
	"io/fs"
	"syscall"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

func TestReserveIsSpentOnAFullDisk(t *testing.T) {
	disk := memfs.New()
	reserve := vfs.NewReserve(disk, "/reserve", 16<<10)
	is(t, reserve.Fill(), nil)
	disk.SetCapacity(must(disk.Space("/")).Used)
	is(t, vfs.ReplaceFile(disk, "/f", []byte("x")), syscall.ENOSPC)

	is(t, vfs.ReplaceFile(reserve.FS(), "/f", []byte("x")), nil)
	is(t, vfs.ReplaceFile(reserve.FS(), "/big", make([]byte, 1<<20)), syscall.ENOSPC)
	is(t, reserve.Fill(), syscall.ENOSPC)
	is(t, errOf(disk.Stat("/reserve")), fs.ErrNotExist)

	is(t, disk.Remove("/f"), nil)
	is(t, reserve.Fill(), nil)
	disk.SetFault(func(memfs.Op) error { return syscall.EIO })
	is(t, reserve.Fill(), nil) // held, so it does not touch the disk
}

func TestReserveDoesNotHideAFailedSync(t *testing.T) {
	disk := memfs.New()
	reserve := vfs.NewReserve(disk, "/reserve", 1)
	is(t, reserve.Fill(), nil)
	f := open(t, reserve.FS(), "/f", vfs.Create)
	disk.SetFault(func(op memfs.Op) error { return map[int]error{1: syscall.EDQUOT}[op.N] })
	is(t, f.Sync(), syscall.EDQUOT)
	is(t, errOf(disk.Stat("/reserve")), fs.ErrNotExist)
}
