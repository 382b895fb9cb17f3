package vfs

import (
	"errors"
	"io"
	"os"
	"runtime/debug"
	"sync"

	"github.com/edsrzf/mmap-go"
)

// Piece is a range of a file.
type Piece struct {
	Offset int64
	Size   int
}

// ReadAtEach fills dst, which must have the room, with the pieces back to back.
// A piece that the file holds only in part, or not at all, gives io.ErrUnexpectedEOF.
func ReadAtEach(f File, dst []byte, pieces []Piece) error {
	if m, ok := asMapped(f); ok && m.copyOut(dst, pieces) {
		return nil
	}
	for _, p := range pieces {
		if n, err := f.ReadAt(dst[:p.Size], p.Offset); n < p.Size {
			if errors.Is(err, io.EOF) {
				return io.ErrUnexpectedEOF
			}
			return err
		}
		dst = dst[p.Size:]
	}
	return nil
}

// Unmapped returns a view of f that bypasses its mapping. It is for scattered reads and those beside holes,
// since a page fault reads up to megabytes around its page, and fills the page cache with the holes' zeros.
func Unmapped(f File) File {
	if m, ok := asMapped(f); ok {
		return m.osFile
	}
	return f
}

func asMapped(f File) (m *mappedFile, ok bool) {
	if wrapper, ok := f.(reserveFile); ok {
		f = wrapper.File
	}
	m, ok = f.(*mappedFile)
	return m, ok
}

// mappedFile reads from a mapping, and leaves to pread whatever the mapping cannot serve, errors included.
// If the file is cut in the middle of a page, the rest of that page reads as zeros.
type mappedFile struct {
	osFile

	mu    sync.RWMutex // readers hold it while they copy, so that Close cannot unmap under them
	data  mmap.MMap
	tried bool // mapping has succeeded or failed, or the file is closed
}

func (f *mappedFile) ReadAt(dst []byte, offset int64) (int, error) {
	if f.copyOut(dst, []Piece{{offset, len(dst)}}) {
		return len(dst), nil
	}
	return f.osFile.ReadAt(dst, offset)
}

// copyOut copies the pieces from the mapping, and reports whether it held them all.
func (f *mappedFile) copyOut(dst []byte, pieces []Piece) bool {
	f.mu.RLock()
	if !f.tried {
		f.mu.RUnlock()
		f.mapOnce()
		f.mu.RLock()
	}
	defer f.mu.RUnlock()
	return copyGuarded(dst, f.data, pieces)
}

func (f *mappedFile) mapOnce() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tried {
		return
	}
	// An empty file cannot be mapped yet.
	if size, err := f.Size(); err == nil && size > 0 {
		f.data, _ = mmap.MapRegion(f.File, int(size), mmap.RDONLY, 0, 0)
		f.tried = true
	}
}

// copyGuarded survives the SIGBUS that a shrunken file or a failing disk raises.
func copyGuarded(dst, mapping []byte, pieces []Piece) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			if _, fault := r.(interface{ Addr() uintptr }); !fault {
				panic(r)
			}
		}
	}()
	for _, p := range pieces {
		if p.Offset < 0 || p.Offset > int64(len(mapping)-p.Size) {
			return false
		}
		copy(dst[:p.Size], mapping[p.Offset:])
		dst = dst[p.Size:]
	}
	return true
}

func (f *mappedFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	if f.data != nil {
		err = f.data.Unmap()
	}
	f.data, f.tried = nil, true
	return errors.Join(err, f.osFile.Close())
}

// mappedOnlyFile is a mapping whose descriptor has been closed, so that thousands can stay open. It serves only ReadAt.
type mappedOnlyFile struct{ *mappedFile }

func mapAndClose(f *os.File) (File, error) {
	m := &mappedFile{osFile: osFile{f}}
	m.mapOnce()
	m.tried = true
	return mappedOnlyFile{m}, f.Close()
}

// ReadAt opens the file again for what the mapping cannot serve, errors included.
func (f mappedOnlyFile) ReadAt(dst []byte, offset int64) (int, error) {
	if f.copyOut(dst, []Piece{{offset, len(dst)}}) {
		return len(dst), nil
	}
	file, err := os.Open(f.Name())
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	return file.ReadAt(dst, offset)
}

func (f mappedOnlyFile) Close() error {
	if err := f.mappedFile.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}
