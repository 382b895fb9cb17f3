package layout

import "math"

// EntrySize is the length of a ConsumeQueue entry.
const EntrySize = 20

// Entry is a ConsumeQueue entry: where one message lies in the log.
type Entry struct {
	LogOffset LogOffset
	Size      int32
	TagCode   int64 // outside the range of an int32 it is a due time or an address, not a hash
}

// Filler returns the entry that pads a queue's first file up to its first message.
func Filler() Entry { return Entry{Size: math.MaxInt32} }

// ParseEntry decodes the entry at the start of b, which must hold EntrySize bytes.
func ParseEntry(b []byte) Entry {
	return Entry{LogOffset: LogOffset(int64At(b, 0)), Size: int32At(b, 8), TagCode: int64At(b, 12)}
}

// Append appends the entry.
func (e Entry) Append(dst []byte) []byte {
	return appendInt64(appendInt32(appendInt64(dst, int64(e.LogOffset)), e.Size), e.TagCode)
}

// Valid reports whether the entry has been written. A filler is valid.
func (e Entry) Valid() bool { return e.LogOffset >= 0 && e.Size > 0 }

// End returns the log offset that follows the entry's record.
func (e Entry) End() LogOffset { return e.LogOffset + LogOffset(e.Size) }
