package memfs

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// file implements vfs.File.
type file struct {
	disk                    *FS
	node                    *node
	path                    string
	writable, locks, closed bool
}

// run is FS.run with the checks that every call on an open file needs.
func (f *file) run(kind Kind, offset, length int64, work func(c *contents, fault error) error) error {
	return f.disk.run(Op{Kind: kind, Path: f.path, Offset: offset, Length: length}, func(fault error) error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case offset < 0 || length < 0:
			return syscall.EINVAL
		case !f.writable && (kind == OpWrite || kind == OpTruncate || kind == OpAllocate || kind == OpPunch):
			return syscall.EBADF
		}
		return work(f.node.data, fault)
	})
}

func (f *file) do(kind Kind, offset, length int64, work func(c *contents) error) error {
	return f.run(kind, offset, length, func(c *contents, fault error) error {
		if fault != nil {
			return fault
		}
		return work(c)
	})
}

func (f *file) ReadAt(dst []byte, offset int64) (n int, err error) {
	err = f.do(OpRead, offset, int64(len(dst)), func(c *contents) error {
		for held := dst[:min(int64(len(dst)), max(c.size-offset, 0))]; n < len(held); {
			at := offset + int64(n)
			n += copy(held[n:], orZeros(c.pages[at/pageSize])[at%pageSize:])
		}
		return nil
	})
	if err == nil && n < len(dst) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(data []byte, offset int64) (n int, err error) {
	err = f.run(OpWrite, offset, int64(len(data)), func(c *contents, fault error) error {
		if fault != nil {
			short, _ := errors.AsType[ShortWrite](fault)
			data = data[:min(short.N, len(data))]
		}
		for n < len(data) {
			at := offset + int64(n)
			if err := f.claim(at / pageSize); err != nil {
				return err
			}
			p := *orZeros(c.pages[at/pageSize])
			n += copy(p[at%pageSize:], data[n:])
			c.setPage(at/pageSize, &p)
			f.resize(max(c.size, offset+int64(n)))
		}
		return fault
	})
	return n, err
}

// claim accounts for a page that is about to be set.
func (f *file) claim(index int64) error {
	if f.node.data.pages[index] == nil {
		if !f.disk.hasRoom() {
			return syscall.ENOSPC
		}
		f.disk.used += pageSize
	}
	return nil
}

func (f *file) resize(size int64) {
	f.disk.used -= f.node.space()
	f.node.data.resize(size)
	f.disk.used += f.node.space()
	f.node.modTime = f.disk.now()
}

// Allocate keeps what it got before the disk filled, as ext4 does.
func (f *file) Allocate(offset, length int64) error {
	return f.do(OpAllocate, offset, length, func(c *contents) (err error) {
		at := offset
		for at < offset+length {
			index := at / pageSize
			if err = f.claim(index); err != nil {
				break
			}
			if c.pages[index] == nil {
				c.setPage(index, unwritten)
			}
			at = min((index+1)*pageSize, offset+length)
		}
		if at > offset {
			f.resize(max(c.size, at))
		}
		return err
	})
}

func (f *file) Punch(offset, length int64) error {
	return f.do(OpPunch, offset, length, func(c *contents) error {
		for index := offset / pageSize; index*pageSize < min(offset+length, c.size); index++ {
			switch from, to := max(offset-index*pageSize, 0), min(offset+length-index*pageSize, pageSize); {
			case c.pages[index] != nil && to-from == pageSize:
				c.setPage(index, nil)
				f.disk.used -= pageSize
			case written(c.pages[index]):
				p := *c.pages[index]
				clear(p[from:to])
				c.setPage(index, &p)
			}
		}
		return nil
	})
}

func (f *file) Truncate(size int64) error {
	return f.do(OpTruncate, size, 0, func(*contents) error { f.resize(size); return nil })
}

func (f *file) Size() (size int64, err error) {
	err = f.do(OpSize, 0, 0, func(c *contents) error { size = c.size; return nil })
	return size, err
}

func (f *file) Sync() error {
	return f.run(OpSync, 0, 0, func(c *contents, fault error) error { c.sync(fault == nil); return fault })
}

func (f *file) NextData(offset int64) (start, end int64, err error) {
	err = f.do(OpNextData, offset, 0, func(c *contents) error { start, end = c.nextData(offset); return nil })
	if err == nil && start >= end {
		return 0, 0, io.EOF
	}
	return start, end, err
}

func (f *file) Close() error {
	return f.run(OpClose, 0, 0, func(_ *contents, fault error) error {
		f.closed = true
		if f.locks {
			f.node.locked = false
		}
		f.disk.release(f.node)
		return fault
	})
}
