// Package route knows which topics a cluster has, and on which brokers their queues are.
// It also decides when a topic has been deleted, which ends the topic's epoch.
package route

import (
	"maps"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/layout"
)

// The bits of a topic's permissions on a broker.
const (
	PermRead  = 4
	PermWrite = 2
)

// RetryPrefix starts the name of each group's retry topic.
const RetryPrefix = layout.RetryPrefix

var (
	systemTopics = []string{
		"TBW102", "SCHEDULE_TOPIC_XXXX", "BenchmarkTest", "TRANS_CHECK_MAX_TIME_TOPIC", "SELF_TEST_TOPIC", "OFFSET_MOVED_EVENT", "CHECKPOINT_TOPIC",
	}
	systemPrefixes = []string{"rmq_sys_", "RMQ_SYS_", RetryPrefix}
)

// Route says where a topic's queues are. It is replaced, never changed.
type Route struct {
	Topic   string
	Epoch   backend.Epoch
	Queues  []backend.Queue      // those that can be read, by broker and then id; they stay while their broker is down
	Brokers []string             // those that have any of Queues, in order
	Data    map[string]QueueData // by broker

	fetched time.Time
}

// QueueData is one broker's part of a topic.
type QueueData struct {
	Broker      string `json:"brokerName"`
	ReadQueues  int32  `json:"readQueueNums"`
	WriteQueues int32  `json:"writeQueueNums"`
	Perm        int    `json:"perm"`
}

func newRoute(topic string, epoch backend.Epoch, data map[string]QueueData) *Route {
	r := &Route{Topic: topic, Epoch: epoch, Data: data, fetched: time.Now()}
	for _, broker := range slices.Sorted(maps.Keys(data)) {
		if data[broker].ReadQueues > 0 {
			r.Brokers, r.Queues = append(r.Brokers, broker), append(r.Queues, r.QueuesOn(broker)...)
		}
	}
	return r
}

// QueuesOn returns a new list of a broker's queues.
func (r *Route) QueuesOn(broker string) (queues []backend.Queue) {
	for id := range r.Data[broker].ReadQueues {
		queues = append(queues, backend.Queue{Topic: r.Topic, Broker: broker, ID: id})
	}
	return queues
}

// InfosOn is QueuesOn with the epoch, for the caller to fill in the rest.
func (r *Route) InfosOn(broker string) (infos []backend.QueueInfo) {
	for _, q := range r.QueuesOn(broker) {
		infos = append(infos, backend.QueueInfo{Queue: q, Epoch: r.Epoch})
	}
	return infos
}

// Writable reports whether a queue is open to writes.
func (r *Route) Writable(q backend.Queue) bool {
	data := r.Data[q.Broker]
	return data.Perm&PermWrite != 0 && q.ID < data.WriteQueues
}

// IsSystem reports whether the brokers keep a topic for their own use.
func IsSystem(known brokers.Map, topic string) bool {
	for name, b := range known {
		if topic == name || strings.TrimSuffix(topic, "_REPLY_TOPIC") == b.Cluster {
			return true
		}
	}
	return slices.Contains(systemTopics, topic) ||
		slices.ContainsFunc(systemPrefixes, func(prefix string) bool { return strings.HasPrefix(topic, prefix) })
}

// validName reports whether a broker could have a topic of that name.
func validName(topic string) bool {
	if strings.HasPrefix(topic, RetryPrefix) { // one of POP may have a plus between its group and its topic
		topic = strings.Replace(topic, "+", "_", 1)
	}
	return layout.CheckGroup(topic) == nil // a retry or dead-letter topic may be as long as a group
}

// NotFound returns the error for a topic that the cluster lacks.
func NotFound(topic string) error {
	return backend.Errorf(backend.ErrNotFound, "the cluster has no topic %q", topic)
}
