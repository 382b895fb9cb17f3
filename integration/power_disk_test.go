package integration

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	ext4Shutdown   = 0x8004587d // EXT4_IOC_SHUTDOWN
	ext4NoLogFlush = 2          // EXT4_GOING_FLAGS_NOLOGFLUSH
)

// newImageSandbox gives a sandbox with a new ext4 image mounted at disk. Its loop device goes with the mount.
// The test must not be parallel: one that copies the mount table would keep a cut file system alive.
func newImageSandbox(t *testing.T, size string) *sandbox {
	if os.Geteuid() != 0 {
		t.Skip("only root can mount a disk image")
	}
	s := newSandbox(t)
	s.bash(`mkdir disk; truncate -s $1 disk.img; mkfs.ext4 -q -b 4096 -m 0 disk.img; mount -o loop disk.img disk`, size)
	return s
}

// cutPower makes the image lose whatever has not reached it, and fail every later call.
func (s *sandbox) cutPower() {
	root, err := os.Open(s.path("disk"))
	s.must(err)
	defer func() { _ = root.Close() }()
	var image, outside unix.Stat_t
	s.must(unix.Fstat(int(root.Fd()), &image))
	s.must(unix.Stat(s.dir, &outside))
	if image.Dev == outside.Dev {
		s.t.Fatalf("the image is not mounted, and no other disk may be cut")
	}
	s.must(unix.IoctlSetPointerInt(int(root.Fd()), ext4Shutdown, ext4NoLogFlush))
}

// watchWorker returns a function that waits for the end of a mount's worker.
// That outlives its killed holder for a moment, and keeps the store's disk busy.
func (s *sandbox) watchWorker(dir string) (awaitEnd func()) {
	fd, err := unix.PidfdOpen(s.worker(dir), 0)
	s.must(err)
	return func() {
		defer func() { _ = unix.Close(fd) }()
		const patience = 10_000 // ms
		ended, err := 0, error(unix.EINTR)
		for errors.Is(err, unix.EINTR) {
			ended, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, patience)
		}
		if s.must(err); ended == 0 {
			s.t.Fatalf("the worker of %s has outlived its holder", dir)
		}
	}
}

// restorePower mounts the image afresh, which replays its journal.
func (s *sandbox) restorePower() {
	s.bash(`umount disk; mount -o loop disk.img disk`)
}

// TestCutLosesWhatWasNotSynced shows that the cuts are real.
func TestCutLosesWhatWasNotSynced(t *testing.T) {
	s := newImageSandbox(t, "16M")
	s.bash(`echo synced > disk/f; sync disk/f disk; echo cached >> disk/f`)
	s.cutPower()
	s.restorePower()
	if got := s.bash(`cat disk/f`); got != "synced\n" {
		t.Errorf("after the cut the file has %q", got)
	}
}
