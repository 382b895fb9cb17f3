package loop

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func TestARequestLeftForLaterOutlastsALateRead(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	device, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(err)
	memory, err := NewMemory()
	must(err)
	l, err := New(device[0], memory)
	must(err)
	t.Cleanup(func() {
		must(l.Close())
		for _, fd := range []int{device[0], device[1], memory} {
			must(unix.Close(fd))
		}
	})
	read := func(unique uint64) Request {
		_, err := unix.Write(device[1], bytesOf(&fuse.InHeader{Length: 40, Unique: unique}))
		must(err)
		r, err := l.slots.read(device[0])
		must(err)
		return r
	}
	waiting := read(2)
	l.Suspend()
	l.answer(waiting, nil)
	read(4)

	successor, err := mapSlots(memory)
	must(err)
	if left := successor.reclaim(func(uint64) bool { return true }); len(left) != 2 || left[0].Header().Unique != 2 {
		t.Errorf("the successor finds %d requests of 2", len(left))
	}
	must(successor.unmap())
}
