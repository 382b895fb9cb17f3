package tree

import (
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/ingest"
	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/settings"
	"mqfs/layout"
)

// deleter serves the removals that delete messages.
type deleter struct {
	backend  backend.Backend
	ingest   *ingest.Service
	groups   *group.Service
	extras   extras
	removals removals
}

// delete does the work that closes have deferred first, or a restart could publish a deleted draft again.
func (d *deleter) delete(remove func() error) error {
	if err := d.ingest.Settle(); err != nil {
		return err
	}
	return remove()
}

func (d *deleter) removeTopic(ctx context.Context, _ Caller, n *Node) error {
	topic := n.Queue.Topic
	return d.ingest.Inboxes.DeleteTopic(topic, func() error {
		if d.backend.Capabilities().Purge == nil { // then DeleteTopic would take the messages too
			queues, err := d.backend.Queues(ctx, topic)
			if err != nil {
				return err
			}
			if slices.ContainsFunc(queues, d.removals.hasMessages) {
				return refusal.New(syscall.ENOTEMPTY, "the topic still has messages", "use rm -r to delete the messages too")
			}
		}
		defer d.removals.end(topic)
		if err := d.ingest.DeleteTopic(ctx, topic); err != nil {
			return err
		}
		d.groups.ForgetTopic(ctx, topic)
		_ = d.extras.forget(func(s settings.Scope) bool { return s.Topic == topic && s.Epoch == n.Epoch }) // what stays is of an old epoch
		return nil
	})
}

// removeQueue lets rm -r get past an emptied queue. A topic never loses one.
func (d *deleter) removeQueue(ctx context.Context, _ Caller, n *Node) error {
	info, err := d.backend.Queue(ctx, n.Queue)
	if err == nil && d.removals.hasMessages(info) {
		return refusal.New(syscall.ENOTEMPTY, "the queue still has messages", "to empty it, remove its messages file")
	}
	return err
}

func (d *deleter) purgeQueue(ctx context.Context, _ Caller, n *Node) error {
	if purge := d.backend.Capabilities().Purge; purge != nil {
		return d.delete(func() error { return purge(ctx, n.Queue) })
	}
	info, err := d.backend.Queue(ctx, n.Queue)
	if err == nil && info.First < info.Next && !d.removals.discard(info) {
		return refusal.New(syscall.EPERM, "a broker cannot empty one queue", "wait for its messages to expire, or rm -r the topic")
	}
	return err
}

// beginRemoval is rm of a topic's append. Like that of any other fixed name, it changes nothing that shows.
func (d *deleter) beginRemoval(_ context.Context, _ Caller, n *Node) error {
	d.removals.begin(n.Queue.Topic)
	return nil
}

// removalTimeout is the longest that rm -r of a topic may take between two queues.
const removalTimeout = time.Minute

// removals follows rm -r through a topic. It must be let past each queue's messages where only whole topics can be deleted,
// and past a scheduled/ that has more than it lists. It shows its intent by removing the topic's append, which is listed first.
type removals struct {
	mu     sync.Mutex
	topics map[string]*removal
}

type removal struct {
	active    time.Time
	discarded map[backend.Queue]layout.QueueOffset // the messages before these may go with the topic
}

func (r *removal) expired() bool { return r == nil || time.Since(r.active) > removalTimeout }

func (rs *removals) begin(topic string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.topics == nil {
		rs.topics = map[string]*removal{}
	}
	maps.DeleteFunc(rs.topics, func(_ string, r *removal) bool { return r.expired() })
	rs.topics[topic] = &removal{active: time.Now(), discarded: map[backend.Queue]layout.QueueOffset{}}
}

func (rs *removals) end(topic string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.topics, topic)
}

// prolong reports whether a topic is being removed, and if so gives that more time.
func (rs *removals) prolong(topic string) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.topics[topic]
	if r.expired() {
		return false
	}
	r.active = time.Now()
	return true
}

// discard lets the messages that a queue has now go with its topic. It fails unless the topic is being removed.
func (rs *removals) discard(q backend.QueueInfo) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	r := rs.topics[q.Topic]
	if r.expired() {
		return false
	}
	r.active, r.discarded[q.Queue] = time.Now(), q.Next
	return true
}

// hasMessages leaves out those that have been discarded.
func (rs *removals) hasMessages(q backend.QueueInfo) bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r := rs.topics[q.Topic]; !r.expired() {
		q.First = max(q.First, r.discarded[q.Queue])
	}
	return q.First < q.Next
}
