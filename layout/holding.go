package layout

import "slices"

// Two of the topics in which a broker holds messages back.
const (
	TimerTopic = "rmq_sys_wheel_timer"
	HalfTopic  = "RMQ_SYS_TRANS_HALF_TOPIC"
)

// HoldingTopics lists all of those. A record there says in REAL_TOPIC where its message is bound, and stays when that has moved on.
// The last has the transactions that the broker has given up on.
func HoldingTopics() []string {
	return []string{ScheduleTopic, TimerTopic, HalfTopic, "RMQ_SYS_ROCKSDB_TRANS_HALF_TOPIC", "TRANS_CHECK_MAX_TIME_TOPIC"}
}

// Held reports whether the record is in one of the HoldingTopics.
func (r Record) Held() bool { return slices.Contains(HoldingTopics(), string(r.Topic())) }
