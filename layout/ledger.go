package layout

// FrameSize is the length of the header that DLedger puts before each record.
const FrameSize = 48

// Frame is that header.
type Frame struct {
	Index int64 // of the entry in the replicated log
	Size  int32 // of the record that follows; 0 if there is none
}

// ParseFrame decodes the frame at the start of b, if there is one and it belongs at that offset.
func ParseFrame(b []byte, at LogOffset) (Frame, bool) {
	const magic, atTotal, atIndex, atPosition, atSize = 1, 4, 8, 24, 44
	if len(b) < FrameSize || int32At(b, 0) != magic || LogOffset(int64At(b, atPosition)) != at {
		return Frame{}, false
	}
	f := Frame{Index: int64At(b, atIndex), Size: int32At(b, atSize)}
	return f, f.Size >= 0 && int32At(b, atTotal)-FrameSize == f.Size
}

// IsLedgerBlank reports whether b starts with DLedger's marker that this many remaining bytes of a segment are unused.
func IsLedgerBlank(b []byte, remaining int64) bool {
	return len(b) >= PrefixSize && int32At(b, 0) == -1 && int64(int32At(b, 4)) == remaining
}
