package commitlog

import (
	"bytes"
	"errors"

	"mqfs/layout"
)

// errStop ends a walk over a segment's data early. It never leaves this package.
var errStop = errors.New("stop")

// NextSound is Next that skips damage too.
func (s *Scanner) NextSound(limit layout.LogOffset) (layout.Record, bool, error) {
	for {
		r, ok, err := s.Next(limit)
		if !IsFault(err) {
			return r, ok, err
		}
		if err := s.Skip(limit); err != nil {
			return r, false, err
		}
	}
}

// Skip moves from a fault to the next sound record or blank, or to limit if there is none before it.
func (s *Scanner) Skip(limit layout.LogOffset) error {
	for s.At < limit {
		r, size, err := s.read(s.At)
		if !IsFault(err) {
			return err
		}
		if r.Size() > 0 { // skip it whole, so that nothing in its body is mistaken for a record
			s.At += layout.LogOffset(size)
		} else if s.At, err = s.findStart(s.At+1, min(limit, s.log.SegmentEnd(s.At))); err != nil {
			return err
		}
	}
	s.At = limit
	return nil
}

// findStart returns the first offset within one segment at which a record or blank seems to start, or limit.
func (s *Scanner) findStart(from, limit layout.LogOffset) (layout.LogOffset, error) {
	const magicAt = 4 // within a record or blank
	found := limit
	if from >= limit {
		return found, nil
	}
	run, _ := s.log.runOf(from)
	err := run.WalkNonZero(int64(from), func(b []byte, at int64) error {
		for i := indexMagic(b); i >= 0; i = indexMagic(b) {
			start := layout.LogOffset(at) + layout.LogOffset(i) - magicAt
			b, at = b[i+1:], at+int64(i+1)
			if start >= limit {
				return errStop
			}
			if start < from {
				continue
			}
			head, err := s.peek(start, layout.RecordOverhead)
			if err != nil {
				return err
			}
			if s.looksLikeStart(head, start) {
				found = start
				return errStop
			}
		}
		return nil
	})
	if errors.Is(err, errStop) {
		err = nil
	}
	return found, err
}

// indexMagic returns the index of the first byte that could begin a record's or a blank's magic number, or -1.
func indexMagic(b []byte) int {
	i := bytes.IndexByte(b, byte(layout.MagicV1>>24))
	if i >= 0 {
		b = b[:i]
	}
	if j := bytes.IndexByte(b, byte(layout.MagicBlank>>24)); j >= 0 {
		return j
	}
	return i
}

// looksLikeStart reports whether head, which was read at an offset, has a magic number and agrees with that offset.
func (s *Scanner) looksLikeStart(head []byte, at layout.LogOffset) bool {
	if len(head) < layout.PrefixSize {
		return false
	}
	size, magic := layout.Prefix(head)
	if magic == layout.MagicBlank {
		return layout.LogOffset(size) == s.log.SegmentEnd(at)-at
	}
	claimed, _ := layout.ClaimedOffset(head)
	return claimed == at && (magic == layout.MagicV1 || magic == layout.MagicV2)
}
