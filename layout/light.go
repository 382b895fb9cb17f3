package layout

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
)

// LightQueuePrefix starts the name of a light queue, which lists the records of other topics.
const LightQueuePrefix = "%LMQ%"

// A record names its light queues, and its offsets in them, in these properties.
const (
	propLightQueues  = "INNER_MULTI_DISPATCH"
	propLightOffsets = "INNER_MULTI_QUEUE_OFFSET"
)

// LightQueues yields each light queue that the record names, with its offset there.
func (r Record) LightQueues() iter.Seq2[string, QueueOffset] {
	return func(yield func(string, QueueOffset) bool) {
		p := r.Properties()
		if !bytes.Contains(p, []byte(propLightOffsets)) || !r.SysFlag().Queued() {
			return
		}
		names, numbers := strings.Split(string(p.Get(propLightQueues)), ","), strings.Split(string(p.Get(propLightOffsets)), ",")
		for i, name := range names[:min(len(names), len(numbers))] {
			offset, err := strconv.ParseUint(numbers[i], 10, 56)
			isDir := strings.HasPrefix(name, LightQueuePrefix) && len(name) <= MaxGroupName && !strings.ContainsAny(name, "/\x00")
			if err == nil && isDir && !yield(name, QueueOffset(offset)) {
				return
			}
		}
	}
}

// LightOffset returns the record's offset in a light queue, if it is in that one.
func (r Record) LightOffset(queue string) (QueueOffset, bool) {
	for name, offset := range r.LightQueues() {
		if name == queue {
			return offset, true
		}
	}
	return 0, false
}

// InLightQueue reports whether a light queue lists the record, and not just its original.
func (r Record) InLightQueue(queue string) bool {
	_, in := r.LightOffset(queue)
	return in && !r.WaitingCopy()
}

// WaitingCopy reports whether the record is a broker's copy of a message, for a retry or a delay.
// Before version 5.1 that gets its own place in the light queues. Later, it only repeats the offsets of the original.
func (r Record) WaitingCopy() bool {
	topic := string(r.Topic())
	return topic == ScheduleTopic || strings.HasPrefix(topic, "%RETRY%") || strings.HasPrefix(topic, "rmq_sys_")
}
