package inbox

import (
	"errors"
	"os"
	"syscall"
	"testing"

	. "mqfs/fusefs/internal/ingest/ingesttest"
)

// openBy opens the file a for a thread.
func (r *rig) openBy(thread uint32, flags int) *Handle {
	r.T.Helper()
	h, err := User{Thread: thread}.Create(r.node("."), "a", flags, Attr{})
	Must(r.T, err)
	return h
}

func (r *rig) finishBy(thread uint32, h *Handle) {
	r.T.Helper()
	h.ClosedBy(thread)
	r.finish(h)
}

func TestAMappingIsJudgedByItsProcess(t *testing.T) {
	for _, c := range []struct {
		thread uint32
		want   string
	}{{100 + dying, "a"}, {101, "@a"}, {1, "a"}} { // the last has left its mapping to a child
		r := newRig(t, Mode{})
		h := r.openBy(c.thread, os.O_RDWR)
		Must(t, h.Truncate(3))
		h.ClosedBy(c.thread)
		Must(t, h.Flush(ctx))
		if c.thread != 101 {
			r.gone = c.thread
		}
		Must(t, errors.Join(h.WritePages([]byte("x\x00\x00"), 0), h.Release(ctx)))
		Equal(t, r.state(), map[string]string{c.want: "x\x00\x00"})
	}
}

func TestOnlyTheDeathOfAWriterHoldsASparseFile(t *testing.T) {
	for _, c := range []struct {
		opener, writer uint32
		want           string
	}{{1, 2, "@a"}, {1, 100 + dying, "a"}, {dying, 2, "a"}, {0, 2, "a"}} {
		r := newRig(t, Mode{})
		h := r.openBy(c.opener, os.O_WRONLY)
		h.ChangedBy(c.writer)
		Must(t, h.WriteAt([]byte("x"), 1))
		r.finishBy(dying, h)
		Equal(t, r.state(), map[string]string{c.want: "\x00x"})
	}
}

func TestAFileWrittenOutOfOrderIsWhole(t *testing.T) {
	r := newRig(t, Mode{})
	h := r.openBy(dying, os.O_WRONLY)
	for _, off := range []int64{4, 2, 5, 0, 3, 1} {
		Must(t, h.WriteAt([]byte{'0' + byte(off)}, off))
	}
	r.finishBy(dying, h)
	r.Expect("012345")
}

func TestAFileIsHeldUntilItsZerosAreWritten(t *testing.T) {
	r := newRig(t, Mode{})
	h := r.openBy(dying, os.O_WRONLY)
	Must(t, errors.Join(h.Truncate(4), h.WriteAt([]byte("ab"), 0)))
	r.finishBy(dying, h)
	r.finish(r.begin("a", "x", os.O_APPEND))
	Equal(t, r.state(), map[string]string{"a": "ab\x00\x00x"})

	restarted := r.restart(r.Disk.Kill())
	restarted.finish(restarted.begin("a", "y", os.O_APPEND))
	restarted.Expect()

	h = r.openBy(1, os.O_WRONLY)
	Must(t, h.WriteAt([]byte("cd"), 2))
	r.finish(h)
	r.Expect("abcdx")
}

func TestANewFileOnALingeringName(t *testing.T) {
	for want, write := range map[string]func(*Handle) error{
		"a\x00\x00\x00b": func(h *Handle) error { return errors.Join(h.WriteAt([]byte("a"), 0), h.WriteAt([]byte("b"), 4)) },
		"longer":         func(h *Handle) error { return errors.Join(h.Truncate(6), h.WriteAt([]byte("longer"), 0)) },
		"two": func(h *Handle) error {
			return errors.Join(h.Truncate(3), h.WritePages([]byte("o"), 2), h.WritePages([]byte("tw"), 0))
		},
		"One": func(h *Handle) error { return h.WritePages([]byte("One"), 0) },
	} {
		r := newRig(t, Mode{})
		r.dropFile("a", "one")
		h := r.openBy(1, os.O_RDWR)
		Must(t, write(h))
		r.finish(h)
		r.Expect("one", want)
	}
}

func TestAnEditOfALingeringNameIsRefused(t *testing.T) {
	for _, edit := range []func(*rig, *Handle) error{
		func(_ *rig, h *Handle) error { return h.Truncate(2) },
		func(_ *rig, h *Handle) error { return errors.Join(h.Truncate(3), h.WriteAt([]byte("O"), 0)) },
		func(_ *rig, h *Handle) error { return h.WritePages([]byte("O"), 0) },
		func(r *rig, h *Handle) error {
			return errors.Join(h.WriteAt([]byte(r.read(h)[:1]), 0), h.WriteAt([]byte("more"), 3))
		},
	} {
		r := newRig(t, Mode{})
		r.dropFile("a", "one")
		h := r.openBy(1, os.O_RDWR)
		Refused(t, errors.Join(edit(r, h), h.Flush(ctx)), syscall.EPERM)
		Must(t, h.Release(ctx))
		r.Expect("one")
	}
}
