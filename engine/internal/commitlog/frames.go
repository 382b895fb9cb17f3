package commitlog

import "mqfs/layout"

// readFramed is read for a log that DLedger writes. It also takes a bare record, as offsets
// point past the frames, and a store that was upgraded in place has none in its older segments.
func (s *Scanner) readFramed(at layout.LogOffset) (r layout.Record, size int, err error) {
	b, err := s.peek(at, layout.FrameSize)
	if err != nil {
		return r, 0, err
	}
	room := s.log.SegmentEnd(at) - at
	if layout.IsLedgerBlank(b, int64(room)) {
		return r, int(room), nil
	}
	frame, framed := layout.ParseFrame(b, at)
	if !framed || layout.LogOffset(frame.Size) > room-layout.FrameSize {
		return s.readPlain(at)
	} else if frame.Size == 0 {
		return r, layout.FrameSize, nil
	}
	r, size, err = s.readPlain(at + layout.FrameSize)
	switch {
	case err != nil:
	case r.Size() != frame.Size:
		return layout.Record{}, 0, &Fault{At: at, Cause: layout.ErrLengths}
	case s.Committed != nil && !s.Committed(frame.Index, r):
		err = &Fault{At: at, Cause: ErrUncommitted}
	}
	return r, layout.FrameSize + size, err
}
