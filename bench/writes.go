package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lineBody = 100

	// The writer runs for a fixed time, as the sides differ too much for one count.
	warmUpTime = 300 * time.Millisecond
	writeTime  = 3 * time.Second
)

// A writing writes numbered lines to a file, and returns its figure and their count.
type writing func(b *bench, path string) (figure float64, written int, err error)

func writeFlatOut(_ *bench, path string) (float64, int, error) { return writeEachLine(path, 0) }

func planWrites(*bench) ([]side, error) { return writerSides(writeFlatOut), nil }

// writerSides does the same writing to a queue, to the null file system and to a plain file.
func writerSides(write writing) []side {
	return []side{
		{name: "mqfs", measure: func(b *bench) (float64, error) {
			d, err := b.mount("--flush", "async")
			if err == nil {
				err = os.Mkdir(d.path(scaleTopic), 0o777)
			}
			if err != nil {
				return 0, err
			}
			return write.toQueue(b, d)
		}},
		{name: "null FUSE", measure: func(b *bench) (float64, error) {
			null, err := b.mountNull()
			if err != nil {
				return 0, err
			}
			figure, _, err := write(b, null.sink())
			return figure, err
		}},
		plainFileSide(func(b *bench, path string) (float64, error) {
			figure, _, err := write(b, path)
			return figure, err
		}),
	}
}

// plainFileSide measures on an empty file of the disk under test. Nothing syncs it.
func plainFileSide(measure func(b *bench, path string) (float64, error)) side {
	return side{name: "a plain file, unsynced", measure: func(b *bench) (float64, error) {
		dir, err := b.tempDir()
		if err != nil {
			return 0, err
		}
		path := filepath.Join(dir, "log")
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			return 0, err
		}
		return measure(b, path)
	}}
}

// toQueue writes to the empty scaleQueue, and checks that it has every line.
func (write writing) toQueue(b *bench, d *daemon) (float64, error) {
	figure, written, err := write(b, d.path(scaleQueue, "append"))
	if err != nil {
		return 0, err
	}
	d.endProfile()
	stored, err := countNumbered(d.path(scaleQueue), lineBody)
	if err == nil && stored != written {
		err = fmt.Errorf("%d of %d lines were stored", stored, written)
	}
	return figure, err
}

// writeEachLine makes one write for each line, with a pause after it. It returns their rate and count.
func writeEachLine(path string, pause time.Duration) (rate float64, written int, err error) {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_APPEND|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, 0, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := os.NewFile(uintptr(fd), path) // unlike os.OpenFile, this does not poll it
	var line []byte
	makeLine, gap := numberedLines(lineBody), unix.NsecToTimespec(pause.Nanoseconds())
	writeFor := func(length time.Duration) (rate float64, err error) {
		began, before := time.Now(), written
		for ; err == nil && time.Since(began) < length; written++ {
			line = makeLine(line[:0], written)
			if _, err = f.Write(line); pause > 0 {
				_ = unix.Nanosleep(&gap, nil) // time.Sleep takes a millisecond at least
			}
		}
		return float64(written-before) / time.Since(began).Seconds(), err
	}
	_, warmUpErr := writeFor(warmUpTime)
	rate, err = writeFor(writeTime)
	return rate, written, errors.Join(warmUpErr, err, f.Close())
}
