package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

func scaleRows() []row {
	return slices.Concat(startRows(), growthRows(), freeingRows(), waitingRows(), crowdRows())
}

// A fixture is a directory that several rows share, since it is slow to fill.
type fixture struct{ dir string }

// need fills the directory unless an earlier row has.
func (f *fixture) need(b *bench, fill func(dir string) error) error {
	if f.dir != "" {
		return nil
	}
	dir, err := os.MkdirTemp(b.work, "")
	if err != nil {
		return err
	}
	if err := b.scoped(func() error { return fill(dir) }); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	f.dir = dir
	return nil
}

// discard is for the last row that uses the fixture.
func (f *fixture) discard() error { return os.RemoveAll(f.dir) }

// appendNumbered appends a body of that size, which starts with its number.
func appendNumbered(dst []byte, number, size int) []byte {
	end := len(dst) + size
	dst = strconv.AppendInt(dst, int64(number), 10)
	return append(dst, numberedPadding[:end-len(dst)]...)
}

var numberedPadding = bytes.Repeat([]byte{'.'}, 1<<10)

// numberedLines makes the lines of messages of that size.
func numberedLines(size int) func(dst []byte, number int) []byte {
	return func(dst []byte, number int) []byte { return append(appendNumbered(dst, number, size), '\n') }
}

// keyedLines is numberedLines as JSON, with a key for each.
func keyedLines(size int) func(dst []byte, number int) []byte {
	return func(dst []byte, number int) []byte {
		dst = strconv.AppendInt(append(dst, `{"keys":["key-`...), int64(number), 10)
		return append(appendNumbered(append(dst, `"],"body":"`...), number, size), "\"}\n"...)
	}
}

// pourLines writes the lines from one number up to another, in pieces as large as cat's.
func pourLines(w io.Writer, from, to int, line func(dst []byte, number int) []byte) error {
	var piece []byte
	for n := from; n < to; n++ {
		if piece = line(piece, n); len(piece) >= 128<<10 || n == to-1 {
			if _, err := w.Write(piece); err != nil {
				return err
			}
			piece = piece[:0]
		}
	}
	return nil
}

// pourInto is pourLines into a file that exists.
func pourInto(path string, from, to int, line func(dst []byte, number int) []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(pourLines(f, from, to, line), f.Close())
}

// expectText reads a short file with no calls but open, read and close, and compares it.
func expectText(path string, want []byte) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	got := make([]byte, len(want)+1)
	n, err := unix.Read(fd, got)
	if err == nil && !bytes.Equal(got[:n], want) {
		err = fmt.Errorf("%s holds %.40q, not %.40q", path, got[:n], want)
	}
	return errors.Join(err, unix.Close(fd))
}

// countNumbered returns how many numbered messages a queue has, having read some from its start to its end.
func countNumbered(queue string, size int) (int, error) {
	const samples = 20
	info, err := os.Stat(queue + "/messages")
	if err != nil {
		return 0, err
	}
	count := int(info.Size()) / (size + 1)
	for i := range samples + 1 {
		n := (count - 1) * i / samples
		if err := expectText(fmt.Sprintf("%s/at/%d", queue, n), appendNumbered(nil, n, size)); err != nil {
			return 0, err
		}
	}
	return count, nil
}

// timeStart mounts a store whose queue must hold at least that many numbered messages, and stops it again.
func timeStart(b *bench, store string, least, size int) (took float64, count int, err error) {
	d, err := b.mountStore(store)
	if err != nil {
		return 0, 0, err
	}
	d.endProfile()
	if count, err = countNumbered(d.path(scaleQueue), size); err == nil && count < least {
		err = fmt.Errorf("the start found %d messages of %d", count, least)
	}
	return d.startup, count, errors.Join(err, d.stop())
}

const (
	scaleTopic = "topics/bench"
	scaleQueue = scaleTopic + "/queues/0"
)
