package layout

import (
	"errors"
	"strconv"
)

// flagBatch marks a record of a batch queue whose body is several messages. They take consecutive queue offsets.
const flagBatch SysFlag = 0x40 | 0x80

const propBatchCount = "INNER_NUM"

// ErrBatch means that a batch's body is not the messages that it claims.
var ErrBatch = errors.New("the messages in the batch cannot be told apart")

// Batch reports whether the record's body is several messages.
func (f SysFlag) Batch() bool { return f&flagBatch == flagBatch }

// Count returns how many queue offsets the record takes.
func (r Record) Count() int {
	if !r.SysFlag().Batch() {
		return 1
	}
	n, _ := strconv.ParseInt(string(r.Properties().Get(propBatchCount)), 10, 16) // 0 if it is missing
	return int(max(n, 1))
}

// Inner is one message of a batch. Its other fields are those of the batch's record.
type Inner struct {
	Flag       int32
	Body       []byte
	Properties Properties
}

// Inner returns the Count messages of a batch. They may borrow its memory.
func (r Record) Inner() (messages []Inner, err error) {
	const atFlag, atBodySize, atBody = 12, 16, 20 // after a size, a magic and a checksum that nobody reads
	rest := r.StoredBody()
	if r.SysFlag()&FlagCompressed != 0 {
		if rest, err = r.AppendBody(nil); err != nil {
			return nil, err
		}
	}
	count := r.Count()
	for messages = make([]Inner, 0, min(count, len(rest)/atBody)); len(rest) >= atBody && len(messages) < count; {
		bodyEnd := atBody + int(be.Uint32(rest[atBodySize:]))
		if bodyEnd+2 > len(rest) {
			break
		}
		end := bodyEnd + 2 + int(be.Uint16(rest[bodyEnd:]))
		if end > len(rest) {
			break
		}
		messages = append(messages, Inner{int32At(rest, atFlag), rest[atBody:bodyEnd], rest[bodyEnd+2 : end]})
		rest = rest[end:]
	}
	if len(rest) > 0 || len(messages) != count {
		return nil, ErrBatch
	}
	return messages, nil
}

// AppendInner appends a record for the nth message of a batch. It has the batch's log offset, and so its id.
func (r Record) AppendInner(dst []byte, n int, m Inner) []byte {
	h := r.Header()
	h.SysFlag &^= flagBatch | FlagCompressed | codecMask
	h.Flag, h.QueueOffset = m.Flag, h.QueueOffset+QueueOffset(n)
	return AppendRecord(dst, h, string(r.Topic()), m.Properties, m.Body)
}

// AppendEntries appends a ConsumeQueue entry for each queue offset that the record takes.
func (r Record) AppendEntries(dst []Entry) []Entry {
	if !r.SysFlag().Batch() {
		return append(dst, r.Entry())
	}
	messages, _ := r.Inner() // reading them reports the error
	for n := range r.Count() {
		e := Entry{LogOffset: r.LogOffset(), Size: r.Size(), TagCode: anyTag}
		if n < len(messages) {
			e.TagCode = TagCode(messages[n].Properties.Tag())
		}
		dst = append(dst, e)
	}
	return dst
}

// anyTag is no hash, so a reader who filters by tag has to look at the record.
const anyTag = 1 << 32
