package commitlog

import (
	"bytes"
	"errors"

	"mqfs/layout"
)

// paddingAt returns the size of the hollow padding that starts with head at an offset, or 0 if that is none.
// It reads only the two ends, since reading a hole takes memory and, on tmpfs, the space that was freed.
func (s *Scanner) paddingAt(head []byte, at layout.LogOffset) (int, error) {
	claimed, _ := layout.Prefix(head)
	size := int(claimed)
	if size < layout.MinPadding || at+layout.LogOffset(size)+layout.PrefixSize > s.log.SegmentEnd(at) {
		return 0, nil
	}
	wantHead, wantTail := layout.HollowPadding(at, layout.ClaimedStored(head), size)
	if !bytes.HasPrefix(head, wantHead) {
		return 0, nil
	}
	if size <= len(head) {
		body := head[len(wantHead) : size-len(wantTail)]
		if !bytes.HasSuffix(head[:size], wantTail) || bytes.Count(body, []byte{0}) != len(body) {
			return 0, nil
		}
		return size, nil
	}
	bodyEnd := at + layout.LogOffset(size-len(wantTail))
	s.readAhead, s.Sparse = minReadAhead, true
	if tail, err := s.peek(bodyEnd, len(wantTail)); err != nil || !bytes.HasPrefix(tail, wantTail) {
		return 0, err
	}
	if s.CheckPadding {
		if hollow, err := s.log.isZeros(at+layout.PaddingHeadSize, bodyEnd); !hollow {
			return 0, err
		}
	}
	return size, nil
}

// isZeros reports whether a range of one segment holds only zeros.
func (l *Log) isZeros(from, to layout.LogOffset) (bool, error) {
	run, _ := l.runOf(from)
	zeros := true
	err := run.WalkNonZero(int64(from), func(_ []byte, at int64) error {
		zeros = at >= int64(to)
		return errStop
	})
	if errors.Is(err, errStop) {
		err = nil
	}
	return zeros && err == nil, err
}

// Punch zeroes a range of one segment, and frees its disk space. Not every file system can.
func (l *Log) Punch(from, to layout.LogOffset) error {
	return l.pool.Punch(l.Path(from), int64(from%l.segmentSize), int64(to-from))
}

// Zero zeroes a range, leaving holes as they are.
func (l *Log) Zero(from, to layout.LogOffset) error {
	return l.WalkNonZero(from, to, func(b []byte, at layout.LogOffset) error {
		clear(b)
		return l.Write(b, at)
	})
}
