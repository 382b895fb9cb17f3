package commitlog

import (
	"errors"
	"slices"

	"mqfs/layout"
)

// Why a place in the log holds no record, besides the errors of package layout.
var (
	ErrUnwritten   = errors.New("the bytes are zeros, or the file is short or missing")
	ErrUncommitted = errors.New("the record there has not been committed")
	errMisplaced   = errors.New("the record there belongs elsewhere")
)

// Fault is a place in the log that holds no sound record. The end of the log is one too.
type Fault struct {
	At    layout.LogOffset
	Cause error
}

func (f *Fault) Error() string { return f.Cause.Error() }
func (f *Fault) Unwrap() error { return f.Cause }

// IsFault reports whether an error from a Scanner is a *Fault, and not a failure to read.
func IsFault(err error) bool {
	_, is := err.(*Fault) //nolint:errorlint // a Scanner never wraps it, and errors.As would allocate per record
	return is
}

// Check parses and verifies the record that b starts with, which was read at an offset.
func Check(b []byte, at layout.LogOffset) (layout.Record, error) {
	r, err := layout.ParseRecord(b)
	switch {
	case err != nil && len(b) >= layout.PrefixSize && [layout.PrefixSize]byte(b) == [layout.PrefixSize]byte{}:
		return r, ErrUnwritten
	case err != nil:
		return r, err
	case r.LogOffset() != at:
		return r, errMisplaced
	}
	return r, r.Verify()
}

// Scanner reads records in log order. It holds no file open between calls.
// It reads ahead, so it may miss what is written after its first call.
type Scanner struct {
	log *Log
	// At is the offset of the next record.
	At layout.LogOffset
	// Admit, if set, is asked before the buffer is filled for a record of this size, and may refuse.
	Admit func(size int) error
	// CheckPadding makes sure that the bodies of hollow padding are zeros, as a broker would.
	CheckPadding bool
	// Sparse makes it read by Probe, for a scan that jumps. Hollow padding sets it.
	Sparse bool
	// Committed, if set, is asked about each record in a DLedger frame. One that it refuses is the Fault ErrUncommitted.
	Committed func(index int64, r layout.Record) bool

	buf       []byte // the log from bufAt on
	bufAt     layout.LogOffset
	readAhead int // grows with each read, so that both one record and a long scan are cheap
}

// Scan returns a Scanner that starts at the offset of a record.
func (l *Log) Scan(at layout.LogOffset) *Scanner {
	return &Scanner{log: l, At: at, readAhead: minReadAhead}
}

const minReadAhead = 512

// peek returns at least n bytes from an offset, or all that is left of its segment.
func (s *Scanner) peek(at layout.LogOffset, n int) ([]byte, error) {
	room := int(s.log.SegmentEnd(at) - at)
	n = min(n, room)
	if skip := int(at - s.bufAt); skip >= 0 && skip+n <= len(s.buf) {
		return s.buf[skip:], nil
	}
	size := min(max(n, s.readAhead), room)
	s.readAhead = min(s.readAhead*4, 256<<10)
	s.buf, s.bufAt = slices.Grow(s.buf[:0], size)[:size], at
	read := s.log.ReadAt
	if s.Sparse {
		read = s.log.Probe
	}
	if err := read(s.buf, at); err != nil {
		s.buf = nil
		return nil, err
	}
	return s.buf, nil
}

// Next returns the next record that starts before limit, skipping blanks and hollow padding. The record is valid until the next call.
// If there is no sound record at s.At, Next returns a *Fault and does not move.
func (s *Scanner) Next(limit layout.LogOffset) (r layout.Record, ok bool, err error) {
	for s.At < limit {
		if r, err := s.Step(); err != nil || r.Size() > 0 {
			return r, err == nil, err
		}
	}
	return r, false, nil
}

// Step moves past one record. For a blank or hollow padding it returns the zero Record. Its errors are those of Next.
func (s *Scanner) Step() (layout.Record, error) {
	r, size, err := s.read(s.At)
	if err == nil {
		s.At += layout.LogOffset(size)
	}
	return r, err
}

// read returns what Step does, and how many bytes that takes. A record whose lengths add up is returned even with a *Fault.
func (s *Scanner) read(at layout.LogOffset) (r layout.Record, size int, err error) {
	if s.log.Framed {
		return s.readFramed(at)
	}
	return s.readPlain(at)
}

func (s *Scanner) readPlain(at layout.LogOffset) (r layout.Record, size int, err error) {
	b, err := s.peek(at, layout.MinPadding)
	if err != nil {
		return r, 0, err
	}
	room := s.log.SegmentEnd(at) - at
	if len(b) >= layout.PrefixSize {
		size, magic := layout.Prefix(b)
		if magic == layout.MagicBlank && layout.LogOffset(size) == room {
			return r, int(size), nil
		}
		if len(b) >= layout.MinPadding && layout.ClaimsPlaceholder(b) {
			if padding, err := s.paddingAt(b, at); err != nil || padding > 0 {
				return r, padding, err
			}
			if b, err = s.peek(at, layout.RecordOverhead); err != nil { // that may have moved the buffer
				return r, 0, err
			}
		}
		claimed, _ := layout.ClaimedOffset(b)
		if int(size) > len(b) && claimed == at && layout.LogOffset(size)+layout.PrefixSize <= room {
			if b, err = s.peekRecord(at, int(size)); err != nil {
				return r, 0, err
			}
		}
	}
	if r, err = Check(b, at); err != nil {
		err = &Fault{At: at, Cause: err}
	}
	return r, int(r.Size()), err
}

// peekRecord reads a record that claims this size. If the body's length contradicts the size,
// it reads only the header, as one flipped bit could otherwise cost a gigabyte of memory.
func (s *Scanner) peekRecord(at layout.LogOffset, size int) ([]byte, error) {
	b, err := s.peek(at, min(size, layout.MaxHeaderSize))
	if err != nil || !layout.PlausibleSize(b) {
		return b, err
	}
	if s.Admit != nil {
		if err := s.Admit(size); err != nil {
			return nil, err
		}
	}
	return s.peek(at, size)
}
