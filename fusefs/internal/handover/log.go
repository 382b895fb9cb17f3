// Package handover keeps the state that the next process needs in order to go on serving a mount.
//
// The state is a set of tables. Each change is appended to a file in memory, which the mount's holder keeps
// open, so it survives the death of this process at any instruction, though not a reboot.
//
// Rows are encoded with gob, which matches fields by name. A later release may add tables and fields.
// Any other change needs a new Version.
package handover

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sys/unix"
)

// Version is that of the tables, and of all else that a worker hands on.
const Version = 1

const (
	// A file starts with its generation, or 0 while it is being written. Frames follow.
	headerSize = 8
	// A frame has the length of its payload, a flag, and the length of its table's name. Name and payload follow.
	// A length that reaches past the file ends the log.
	frameHeaderSize = 6
	lengthSize      = 4
	// minRewriteSize keeps a small log from being rewritten often.
	minRewriteSize = 1 << 20
)

// Log holds the tables of one mount. A nil Log keeps nothing. It is safe for concurrent use.
type Log struct {
	// One file is current. Rewriting fills the other, so that one of the two is always whole.
	files [2]int

	mu         sync.Mutex
	tables     map[string]table
	slots      []slotTable
	current    int
	generation uint64
	end        int64
	rewriteAt  int64
	window     window
	frames     bytes.Buffer // what is about to be written
	err        error        // why the files are out of date
	closed     bool
}

// table is what a Log needs of a Table, whatever its types.
type table interface {
	// apply takes in one frame of the last process. A new gob stream starts at a frame marked first.
	apply(payload []byte, first bool) error
	// encodeAll starts a new gob stream with every row.
	encodeAll() error
}

// NewFiles makes the two files of an empty log.
func NewFiles() (files [2]int, err error) {
	if files[0], err = unix.MemfdCreate("mqfs-state", unix.MFD_CLOEXEC); err != nil {
		return files, err
	}
	if files[1], err = unix.MemfdCreate("mqfs-state", unix.MFD_CLOEXEC); err != nil {
		return files, errors.Join(err, unix.Close(files[0]))
	}
	return files, writeAt(files[0], binary.BigEndian.AppendUint64(nil, 1), 0)
}

// Open reads the tables that the files hold. No other process may have them open as a Log. The caller closes the files.
func Open(files [2]int) (*Log, error) {
	l := &Log{files: files, tables: map[string]table{}}
	for name, s := range schemas {
		l.tables[name] = s.newTable(l)
	}
	for _, name := range slotNames {
		l.slots = append(l.slots, l.tables[name].(slotTable))
	}
	for i, fd := range files {
		var header [headerSize]byte
		if _, err := unix.Pread(fd, header[:], 0); err != nil {
			return nil, err
		}
		if generation := binary.BigEndian.Uint64(header[:]); generation > l.generation {
			l.current, l.generation = i, generation
		}
	}
	if l.generation == 0 {
		return nil, errors.New("the last worker could not keep the state of the open files")
	}
	if err := l.load(); err != nil {
		return nil, fmt.Errorf("the state of the open files cannot be taken over: %w", err)
	}
	return l, nil
}

// load applies the current file's frames, and cuts off a last one that a kill has torn.
func (l *Log) load() error {
	fd := l.files[l.current]
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	data := make([]byte, st.Size)
	if n, err := unix.Pread(fd, data, 0); err != nil || n < len(data) {
		return errors.Join(err, io.ErrUnexpectedEOF)
	}
	rest := data[headerSize:]
	for len(rest) >= frameHeaderSize {
		nameEnd := frameHeaderSize + int(rest[5])
		end := nameEnd + int(binary.BigEndian.Uint32(rest))
		if end > len(rest) {
			break
		}
		if name := string(rest[frameHeaderSize:nameEnd]); name == closedFrame {
			l.emptySlots(binary.BigEndian.Uint64(rest[nameEnd:]))
		} else if t := l.tables[name]; t != nil { // a later release may have more
			if err := t.apply(rest[nameEnd:end], rest[4] != 0); err != nil {
				return err
			}
		}
		rest = rest[end:]
	}
	l.end, l.rewriteAt = int64(len(data)-len(rest)), minRewriteSize
	l.rewriteAt += l.end
	// A process that may not write so large a file must find that out now, while failing does no harm.
	return errors.Join(unix.Ftruncate(fd, l.end), writeAt(fd, []byte{0}, l.end), unix.Ftruncate(fd, l.end))
}

// addFrame adds a frame whose payload encode writes to l.frames. It needs mu.
func (l *Log) addFrame(name string, first bool, encode func() error) error {
	start := l.frames.Len()
	header := [frameHeaderSize]byte{5: byte(len(name))}
	if first {
		header[4] = 1
	}
	l.frames.Write(header[:])
	l.frames.WriteString(name)
	err := encode()
	binary.BigEndian.PutUint32(l.frames.Bytes()[start:], uint32(l.frames.Len()-start-frameHeaderSize-len(name)))
	return err
}

// record appends one change, which its table has already made in memory, as one frame. It needs mu.
func (l *Log) record(encode func() error) {
	if l.closed || l.err != nil {
		return
	}
	if l.end >= l.rewriteAt {
		l.fail(l.rewrite())
		return
	}
	l.frames.Reset()
	err := encode()
	if err == nil {
		err = l.window.put(l.files[l.current], l.frames.Bytes(), l.end)
	}
	l.end += int64(l.frames.Len())
	l.fail(err)
}

// fail empties the files after an error, since a successor must not take old state for the present one.
func (l *Log) fail(err error) {
	if l.err = err; err != nil {
		l.window.close()
		for _, fd := range l.files {
			_ = unix.Ftruncate(fd, 0) // shrinking needs no memory
		}
	}
}

// rewrite puts the present rows in the other file, and makes that the current one.
func (l *Log) rewrite() error {
	l.window.close()
	l.frames.Reset()
	defer func() { l.frames = bytes.Buffer{} }()
	for _, t := range l.tables {
		if err := t.encodeAll(); err != nil {
			return err
		}
	}
	old, next := l.files[l.current], l.files[1-l.current]
	if err := unix.Ftruncate(next, 0); err != nil {
		return err
	}
	if err := writeAt(next, l.frames.Bytes(), headerSize); err != nil {
		return err
	}
	if err := writeAt(next, binary.BigEndian.AppendUint64(nil, l.generation+1), 0); err != nil {
		return err
	}
	l.current, l.generation, l.end = 1-l.current, l.generation+1, headerSize+int64(l.frames.Len())
	l.rewriteAt = max(minRewriteSize, 3*l.end)
	return unix.Ftruncate(old, 0)
}

func writeAt(fd int, data []byte, off int64) error {
	for len(data) > 0 {
		n, err := unix.Pwrite(fd, data, off)
		if err != nil {
			return err
		}
		data, off = data[n:], off+int64(n)
	}
	return nil
}

// Check reports why a successor could not take over now. It first rewrites the files, which
// undoes an earlier failure, and leaves the successor less to read.
func (l *Log) Check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.closed {
		l.fail(l.rewrite())
	}
	if l.err != nil {
		return fmt.Errorf("the state of the open files cannot be kept: %w", l.err)
	}
	return nil
}

// Close leaves the files to a successor. Later changes are made only in memory.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.window.close(); !l.closed && l.err == nil {
		_ = unix.Ftruncate(l.files[l.current], l.end) // shrinking needs no memory
	}
	l.closed = true
}
