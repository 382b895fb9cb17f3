package backend

import (
	"strconv"
	"time"

	"mqfs/layout"
)

// Queue names one queue of a topic.
type Queue struct {
	Topic  string
	Broker string // empty in a store
	ID     int32
}

// Name returns the queue's name within its topic: its number, after its broker and a dot if it has one.
func (q Queue) Name() string {
	if q.Broker != "" {
		return q.Broker + "." + strconv.Itoa(int(q.ID))
	}
	return strconv.Itoa(int(q.ID))
}

// Epoch tells a topic from an earlier one of the same name. It is never 0,
// and in a writable store it lasts across restarts.
type Epoch int64

// QueueInfo is where a queue stands. Its messages are First up to, but not including, Next.
type QueueInfo struct {
	Queue
	Epoch       Epoch
	First, Next layout.QueueOffset
	LastStored  time.Time // of the newest message; zero if unknown
	// Repairs counts the times that a repair has taken messages from among the others.
	Repairs int64
	// Missing is how many offsets from First up to Next lie in a Gap. First never does.
	Missing int64
	// Compacted means that a broker keeps only the last message with each key. Any offset may then lack a message,
	// or lose it at any time, and only reading tells. Read passes over those, also below First.
	// The records are copies that do not know their place in the log, so their log offsets are negative.
	Compacted bool
}

// Messages returns how many messages the queue has or, if it is Compacted, how many it may have.
func (q QueueInfo) Messages() int64 { return int64(q.Next-q.First) - q.Missing }

// Losses grows whenever the queue loses messages, and outlasts the process.
func (q QueueInfo) Losses() int64 { return int64(q.First) + q.Missing + q.Repairs }

// Message is a message to append. Its slices are borrowed for the call.
type Message struct {
	Body       []byte
	Properties layout.Properties // built by Properties.Append; messages may share one slice
	Born       int64             // Unix milliseconds; 0 means now
}

// A Delay says when a message is to join its topic: at a time or, if that is zero, after an age.
type Delay struct {
	Until time.Time
	For   time.Duration
}

// Span asks for messages of one queue.
type Span struct {
	Queue    Queue
	Epoch    Epoch              // if not 0, another epoch is ErrGone
	From, To layout.QueueOffset // To is excluded, and may lie past the end
	// Tags lets a reader pass over messages that have none of these tags. It may still return them.
	Tags []string
}

// Item is one message that has been read. Its record has passed its checksum.
type Item struct {
	layout.Record
	Code int64 // the tag code of the queue entry, or the key hash of the Index entry, that led to it
	// Holder is the batch record that the message was unpacked from, or nil. Only that one lies in the log.
	Holder *layout.Record
	// Shift is the message's offset in the light queue that was read, less that in its own queue.
	Shift layout.QueueOffset
}

// QueueOffset returns the message's place in the queue that was read.
func (i Item) QueueOffset() layout.QueueOffset { return i.Record.QueueOffset() + i.Shift }

// LogSize returns the length of the record in the log that has the message.
func (i Item) LogSize() int32 {
	if i.Holder != nil {
		return i.Holder.Size()
	}
	return i.Size()
}

// KeyQuery asks for the messages that have any of Keys.
type KeyQuery struct {
	Topic  string   // empty for every topic
	Keys   []string // as stored
	Unique bool     // match UNIQ_KEY instead of KEYS
}

// Matches reports whether a record is one that the query asks for. Hashes collide, so every candidate needs this check.
func (q KeyQuery) Matches(r layout.Record) bool {
	if q.Topic != "" && q.Topic != string(r.Topic()) && !r.InLightQueue(q.Topic) {
		return false
	}
	for _, want := range q.Keys {
		if q.Unique {
			if want != "" && string(r.Properties().Get(layout.PropUniqueKey)) == want {
				return true
			}
			continue
		}
		for key := range r.Properties().Keys() {
			if string(key) == want {
				return true
			}
		}
	}
	return false
}

// Subscription is where a consumer group stands in a topic.
type Subscription struct {
	Group, Topic string
	Epoch        Epoch // of the topic
	// Offsets gives the first message of each queue that is not yet acknowledged. A queue that it lacks is unread.
	Offsets map[Queue]layout.QueueOffset
}

// FileKind is one of the three kinds of file that hold a store's messages.
type FileKind uint8

// The kinds of file.
const (
	LogFile FileKind = iota
	QueueFile
	IndexFile
)

// Dir is a directory of the store's own files.
type Dir struct {
	Kind  FileKind
	Queue Queue // for QueueFile
}

// FileInfo describes one of the store's own files.
type FileInfo struct {
	Name string
	// From and To bound the positions that the file has room for: log offsets,
	// queue offsets or Index entry numbers. To is excluded.
	From, To int64
	ModTime  time.Time
}

// Extent places a queue's messages in the text that has each body on a line:
// a body takes its length, plus one if it does not end in a newline. Positions
// count from an arbitrary origin, and hold while the store is open, through deletions.
type Extent struct {
	QueueInfo
	Start, End int64 // where First begins, and where Next will
}
