package send

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"unicode"

	"mqfs/cluster/internal/route"
	"mqfs/layout"
)

// Properties that a broker, or its clients, act on. Package timer has those of delays.
const (
	propPopReceipt   = "POP_CK"
	propBatchCount   = "INNER_NUM"
	propBatchBase    = "INNER_BASE"
	propLightQueues  = "INNER_MULTI_DISPATCH"
	propLightOffsets = "INNER_MULTI_QUEUE_OFFSET"
	propLiteTopic    = "__LITE_TOPIC"
	propTransaction  = "TRAN_MSG"
	propPriority     = "_SYS_MSG_PRIORITY_"

	// propOldRetryTopic keeps the RETRY_TOPIC of a message that is copied to another topic, where Java's consumers
	// would take its retries for messages of the old one.
	propOldRetryTopic = "MQFS_" + layout.PropRetryTopic
)

// appendProperties appends what is sent of a message's properties. A copy of a stored message must join the queue that
// it is written to and no other, so this leaves out what would have a broker do more. It acts on more of them if the
// message comes alone than in a batch.
func (t target) appendProperties(dst, p layout.Properties, alone bool) layout.Properties {
	dispatched, keyed, hasID := p.Get(propLightOffsets) != nil, false, false
	for name, value := range p.All() {
		keep := true
		switch string(name) {
		case layout.PropKeys:
			keyed = true
		case layout.PropUniqueKey:
			hasID = true
		case propPopReceipt, propBatchCount, propBatchBase, propLightOffsets:
			keep = false
		case propLightQueues, propLiteTopic:
			keep = !dispatched
		case propTransaction, propPriority:
			keep = !alone
		case layout.PropRetryTopic:
			if topic := t.queue.Topic; string(value) != topic && !strings.HasPrefix(topic, route.RetryPrefix) && !strings.HasPrefix(topic, layout.DeadLetterPrefix) {
				name = []byte(propOldRetryTopic)
			}
		}
		if keep {
			dst = dst.Append(name, value)
		}
	}
	// An Index in RocksDB skips a message without an id. One in files may misdate a message's first entry, which is then the id.
	if !hasID && (keyed || t.needsIDs) {
		id := newID()
		dst = dst.Append([]byte(layout.PropUniqueKey), id[:])
	}
	return dst
}

// newID returns 128 random bits in the form of a UNIQ_KEY.
func newID() (id [32]byte) {
	const digits = "0123456789ABCDEF"
	var bits [16]byte
	binary.BigEndian.PutUint64(bits[:], rand.Uint64())
	binary.BigEndian.PutUint64(bits[8:], rand.Uint64())
	for i, b := range bits {
		id[2*i], id[2*i+1] = digits[b>>4], digits[b&15]
	}
	return id
}

// hasKey goes by Java's idea of a blank.
func hasKey(p layout.Properties) bool {
	return bytes.ContainsFunc(p.Get(layout.PropKeys), func(r rune) bool { return !unicode.IsSpace(r) && (r < 0x1c || r > 0x1f) })
}
