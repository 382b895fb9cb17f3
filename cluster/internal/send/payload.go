package send

import (
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/timer"
	"mqfs/layout"
)

const (
	producerGroup = "mqfs"

	defaultMessageSize = 4 << 20
	// maxFrameBody fits the 16 MiB at which a broker drops the connection, unless its JVM was told otherwise.
	maxFrameBody = 16<<20 - 64<<10
	// maxBatchBytes bounds the records of a batch, and so the time for which it holds the broker's log.
	maxBatchBytes = 2 << 20

	// addedProperties is room for what is added later: the cluster's name, an id, a checksum, where a delayed message belongs.
	addedProperties = 512
	maxProperties   = layout.MaxProperties - addedProperties
	// maxRecordOverhead is the most that a record takes beyond its body, topic and the properties that were sent.
	maxRecordOverhead = layout.PrefixSize + layout.RecordOverhead + 2*12 + addedProperties
	// batchRecordOverhead is about what that comes to for a message in a batch.
	batchRecordOverhead = layout.RecordOverhead + 64
)

// limits are the sizes that a broker takes.
type limits struct{ message, segment int64 }

// limitsOf combines a broker's settings with the user's limit on a message, which is 0 if none was given.
func limitsOf(s brokers.Settings, given int64) limits {
	return limits{min(cmp.Or(s.MaxMessageSize, given, defaultMessageSize), cmp.Or(given, maxFrameBody)), s.SegmentSize}
}

func (l limits) maxBody(topic string, properties int) int64 {
	return min(l.message, l.segment-maxRecordOverhead-int64(len(topic)+properties))
}

// target is a queue to send to. It checks messages, and packs them to fit the queue's broker.
type target struct {
	queue  backend.Queue
	epoch  backend.Epoch
	limits limits

	compacted bool // it keeps no message without a key
	needsIDs  bool // its Index may leave out a message without a UNIQ_KEY
	dledger   bool
}

// payload is the messages of one request: a batch, or a single message.
type payload struct {
	count      int
	born       int64
	body       []byte
	batch      bool
	properties layout.Properties // of a single message
	diverted   bool              // the broker may put it in another queue, for now or for good
}

func (t target) check(m *backend.Message) error {
	switch most := t.limits.maxBody(t.queue.Topic, len(m.Properties)); {
	case int64(len(m.Body)) > most:
		return backend.Errorf(backend.ErrTooLarge, "a message of %d bytes is past the limit of %d on %s; raise its maxMessageSize, and --max-message-size if given",
			len(m.Body), max(most, 0), t.queue.Broker)
	case len(m.Properties) > maxProperties: // A broker does not check those of a batch, and would write a broken record.
		return backend.Errorf(backend.ErrTooLarge, "a message's keys, tag and properties take %d bytes, and a cluster's limit is %d", len(m.Properties), maxProperties)
	case !m.Properties.Closed():
		return backend.Errorf(backend.ErrInvalid, "a message's properties must be built by Properties.Append")
	case t.compacted && !hasKey(m.Properties):
		return needsKey(t.queue.Topic)
	case len(m.Body) == 0 && t.diverts(m): // RocketMQ 5 takes an empty body only in a batch.
		return backend.Errorf(backend.ErrInvalid, "a cluster takes no empty message with a delay, or in a retry topic; give it a body")
	}
	return nil
}

// diverts reports whether the broker may choose another queue for a message, which it does only outside a batch.
func (t target) diverts(m *backend.Message) bool {
	return timer.Delays(m.Properties) || t.isRetryTopic()
}

func (t target) isRetryTopic() bool { return strings.HasPrefix(t.queue.Topic, route.RetryPrefix) }

// pack makes a payload of at least the first message. A batch is preferred even for one, as its properties are stored as they are.
func (t target) pack(msgs []backend.Message, buffer *[]byte) (payload, error) {
	first := &msgs[0]
	if err := t.check(first); err != nil {
		return payload{}, err
	}
	p := payload{count: 1, born: cmp.Or(first.Born, time.Now().UnixMilli()), diverted: t.diverts(first)}
	b := (*buffer)[:0]
	if !p.diverted {
		b = t.appendBatchEntry(b, first)
	}
	if p.diverted || int64(len(b)) > t.limits.message {
		p.body, p.properties = first.Body, t.appendProperties(nil, timer.Resolve(first.Properties), true)
		return p, nil
	}
	room := min(maxBatchBytes, t.limits.message, t.limits.segment/4) - t.recordSize(first)
	for ; p.count < len(msgs); p.count++ {
		m, before := &msgs[p.count], &msgs[p.count-1]
		if room -= t.recordSize(m); room < 0 || m.Born != first.Born { // a batch has one born time
			break
		}
		if string(m.Properties) != string(before.Properties) && (t.check(m) != nil || timer.Delays(m.Properties)) {
			break
		}
		b = t.appendBatchEntry(b, m)
	}
	*buffer, p.body, p.batch = b, b, true
	return p, nil
}

func (t target) recordSize(m *backend.Message) int64 {
	return int64(batchRecordOverhead + len(t.queue.Topic) + len(m.Body) + len(m.Properties))
}

func (t target) appendBatchEntry(b []byte, m *backend.Message) []byte {
	start := len(b)
	b = append(b, make([]byte, 16)...) // for the size; the broker fills in the magic and checksum, and the flag is 0
	b = append(binary.BigEndian.AppendUint32(b, uint32(len(m.Body))), m.Body...)
	properties := len(b) + 2
	b = t.appendProperties(append(b, 0, 0), m.Properties, false)
	binary.BigEndian.PutUint16(b[properties-2:], uint16(len(b)-properties))
	binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start))
	return b
}

// request uses SendMessage for batches too, because 4.9's ACL does not check the topic of the request that is meant for them.
func (p payload) request(q backend.Queue) remoting.Command {
	return remoting.Command{Code: remoting.SendMessage, Body: p.body, Fields: map[string]string{
		"a": producerGroup,
		"b": q.Topic,
		"c": q.Topic, // the template for a missing topic: as it is missing too, the broker creates none
		"d": "0",     // the queues of such a topic
		"e": remoting.Decimal(q.ID),
		"f": "0", // system flags
		"g": remoting.Decimal(p.born),
		"h": "0", // the user's flag
		"i": string(p.properties),
		"j": "0",                         // deliveries so far
		"l": strconv.Itoa(math.MaxInt32), // deliveries before it is a dead letter
		"m": strconv.FormatBool(p.batch),
	}}
}
