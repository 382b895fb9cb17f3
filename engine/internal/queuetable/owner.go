package queuetable

import (
	"errors"

	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

const (
	// maxUnlistedQueues bounds the queues that a damaged id can create, in a record with no checksum.
	maxUnlistedQueues = 1024
	// MaxOffset keeps a damaged queue offset from overflowing a file position.
	MaxOffset = 1 << 56
)

// ErrOutOfOrder is the cause of damage for a sound record that does not fit its queue.
var ErrOutOfOrder = errors.New("the record does not follow from its queue's earlier ones")

// Deleted is what is known of the topics that a table does not have.
type Deleted struct {
	// Tombstones says where in the log each deleted topic ended.
	Tombstones map[string]layout.LogOffset
	// ListedUpTo is the offset before which every live topic is known.
	// A broker leaves no tombstone, so this is the only sign that it has deleted one.
	ListedUpTo layout.LogOffset
}

// Verdict is the answer of Owner.
type Verdict uint8

const (
	// Owned is a record of a topic in the table. The topic may have to grow to have its queue.
	Owned Verdict = iota
	// Obsolete is a record of a topic that was deleted after it, or padding.
	Obsolete
	// Missing is a record of a topic that belongs in the table, but is not there.
	Missing
	// BadName is a record whose topic cannot be the name of a directory.
	BadName
	// BadNumber is a record whose queue id or offset is out of range.
	BadNumber
)

// Owner is the one rule for which topic, and so which queue, a record in the log belongs to.
// Recovery and followers both go by it. The topic is nil if the table lacks it.
// A topic that turns out to have been deleted by a broker gets a tombstone, which covers its later records too.
func (s *State) Owner(r layout.Record, deleted Deleted) (*Topic, Verdict) {
	at := r.LogOffset()
	if t := s.Topics[string(r.Topic())]; t != nil {
		switch {
		case at < t.Since:
			return t, Obsolete
		case r.SysFlag().Queued() && !PlausiblePlace(r, len(t.Queues)):
			return t, BadNumber
		}
		return t, Owned
	}
	switch name := string(r.Topic()); {
	case at < deleted.Tombstones[name] || name == layout.PaddingTopic:
		return nil, Obsolete
	case !ValidName(name):
		return nil, BadName
	case at < deleted.ListedUpTo:
		deleted.Tombstones[name] = storedir.EndOfTime
		return nil, Obsolete
	}
	return nil, Missing
}

// PlausiblePlace reports whether a record's queue id and offset are in range, for a topic that is known to have that many queues.
func PlausiblePlace(r layout.Record, queues int) bool {
	id, offset := int(r.QueueID()), r.QueueOffset()
	return id >= 0 && id < max(queues, maxUnlistedQueues) && offset >= 0 && offset <= MaxOffset
}

// ValidName reports whether a name from the disk can be that of a topic or group, and so of a directory.
func ValidName(name string) bool { return layout.CheckGroup(name) == nil }

// Holds reports whether a record has an owner, and has not been deleted from it.
func (s *State) Holds(r layout.Record) bool {
	at := r.LogOffset()
	t, verdict := s.Owner(r, Deleted{})
	if verdict != Owned || at < s.Start || at >= s.End {
		return false
	}
	if !r.SysFlag().Queued() {
		return true
	}
	if int(r.QueueID()) >= len(t.Queues) {
		return false
	}
	q := t.Queues[r.QueueID()]
	return at >= q.Head && r.QueueOffset() >= q.First && r.QueueOffset() < q.Next && !q.Gaps.Has(r.QueueOffset())
}

// Offsets returns the offsets at which a record belongs in the queue: from up to, but not including, to. They are equal if it does not.
func (q *Queue) Offsets(r layout.Record) (from, to layout.QueueOffset) {
	if r.QueueID() == q.ID && string(r.Topic()) == q.Topic.Name && r.SysFlag().Queued() {
		return r.QueueOffset(), r.QueueOffset() + layout.QueueOffset(r.Count())
	}
	if offset, in := r.LightOffset(q.Topic.Name); in {
		return offset, offset + 1
	}
	return 0, 0
}

// Lists reports whether a record is the one that the queue should have at an offset.
func (q *Queue) Lists(r layout.Record, offset layout.QueueOffset) bool {
	from, to := q.Offsets(r)
	return from <= offset && offset < to
}
