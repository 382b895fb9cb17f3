package handover

import (
	"bytes"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// windowSize is how much of a file is mapped ahead of its last frame.
const windowSize = 128 << 10

// filler reads as a frame that is cut short, at which a successor stops.
var filler = sync.OnceValue(func() []byte { return bytes.Repeat([]byte{0xFF}, windowSize) })

// A window maps the end of a log's file. A change then needs no system call, and a small write makes several changes.
type window struct {
	memory []byte
	start  int64 // in the file
}

// put adds a frame to a file that has only filler from there on. The frame's length goes
// last, in one store, so that a kill leaves the frame whole or leaves the log ending before it.
func (w *window) put(fd int, frame []byte, at int64) error {
	if end := at + int64(len(frame)); end > w.start+int64(len(w.memory)) {
		if err := w.move(fd, at, end+windowSize); err != nil {
			return err
		}
	}
	place := w.memory[at-w.start:]
	copy(place[lengthSize:], frame[lengthSize:])
	*(*[lengthSize]byte)(place) = [lengthSize]byte(frame)
	return nil
}

// move fills another range and maps it. Writing takes the memory first, or a shortage would come as a signal.
func (w *window) move(fd int, from, to int64) (err error) {
	w.close()
	for at := from; at < to; at += windowSize {
		if err := writeAt(fd, filler()[:min(to-at, windowSize)], at); err != nil {
			return err
		}
	}
	w.start = from - from%int64(os.Getpagesize())
	w.memory, err = unix.Mmap(fd, w.start, int(to-w.start), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	return err
}

// close must come before the file is cut, or another is written.
func (w *window) close() {
	if w.memory != nil {
		_ = unix.Munmap(w.memory) // it fails only for what is not a mapping
	}
	*w = window{}
}
