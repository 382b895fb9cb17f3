package rights

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/fusefs/internal/group/deadletter"
	"mqfs/internal/journal"
	"mqfs/layout"
)

// Access is what one user may do, by the rights of one moment. The zero Access allows everything.
type Access struct {
	table *table
	user  User
}

// None allows nothing.
var None = Access{table: newTable(&journal.Reading[row]{Err: errors.New("the caller is not known")}, false)}

// Unlimited reports whether this is the zero Access.
func (a Access) Unlimited() bool { return a.table == nil }

// UID returns the user's, unless the Access is zero.
func (a Access) UID() uint32 { return a.user.UID }

// Err says why the rights cannot be read, if that is why the user may do nothing.
func (a Access) Err() error {
	if a.table == nil {
		return nil
	}
	return a.table.unreadable()
}

// Reads reports whether the user may read and consume a topic.
func (a Access) Reads(topic string) bool {
	if backend.IsWaitingTopic(topic) && !a.ReadsAll() { // its messages are those of another topic
		owner, known := backend.OwnerByName(topic)
		return known && a.Reads(owner) && a.table.allows(a.user, topic, read)
	}
	return a.table == nil || a.table.allows(a.user, topic, read)
}

// Writes reports whether the user may produce to a topic. A dead letter can be retried as a message of whatever topic
// it names, so writing one needs the right to write to all.
func (a Access) Writes(topic string) bool {
	if a.table != nil && strings.HasPrefix(topic, layout.DeadLetterPrefix) {
		for other := range a.table.Rows {
			if !a.table.allows(a.user, other, write) {
				return false
			}
		}
	}
	return a.table == nil || a.table.allows(a.user, topic, write)
}

// ReadsAll reports whether nothing is hidden from the user.
func (a Access) ReadsAll() bool { return a.table == nil || a.table.hiddenFrom(a.user) == 0 }

// Viewer identifies the user together with all that is hidden from them. It is 0 if nothing is.
func (a Access) Viewer() uint64 {
	if a.ReadsAll() {
		return 0
	}
	return hashOf(fmt.Appendln(nil, a.user.UID, a.table.hiddenFrom(a.user)))
}

// ReadsSince is Reads for something that came from a topic at a time, in Unix milliseconds.
// That may have been an earlier topic of the name.
func (a Access) ReadsSince(topic string, at int64) bool {
	return a.table == nil || a.Reads(topic) &&
		!slices.ContainsFunc(a.table.Rows[topic].Earlier, func(e earlier) bool { return at <= e.Until && !e.allow(a.user, read) })
}

// carrierPrefixes start the names of the topics for dead letters, and of a broker's for retries, delays and transactions.
var carrierPrefixes = []string{layout.DeadLetterPrefix, layout.RetryPrefix, layout.ScheduleTopic, "rmq_sys_", "RMQ_SYS_", "TRANS_CHECK_MAX_TIME_TOPIC"}

// Carries reports whether a topic holds messages that belong to other topics as well.
func Carries(topic string) bool {
	return slices.ContainsFunc(carrierPrefixes, func(prefix string) bool { return strings.HasPrefix(topic, prefix) })
}

// originRoom is more than the properties take that say where a dead letter came from. One that lacks the room has none.
const originRoom = 512

// Shows reports whether the user may see a record.
func (a Access) Shows(r layout.Record) bool {
	topic := string(r.Topic())
	if !a.Reads(topic) {
		return false
	}
	if !Carries(topic) {
		return true
	}
	p := r.Properties()
	for _, name := range []string{layout.PropRetryTopic, layout.PropRealTopic, deadletter.PropLastTopic} {
		if origin := p.Get(name); origin != nil && !a.ReadsSince(string(origin), r.Stored()) {
			return false
		}
	}
	// POP retries a message in %RETRY%<group>_<topic>, and notes its topic nowhere else. Either name may have that separator.
	if strings.HasPrefix(topic, layout.RetryPrefix) && p.Get(layout.PropRetryTopic) == nil {
		for i, c := range topic {
			if (c == '_' || c == '+') && !a.ReadsSince(topic[i+1:], r.Stored()) {
				return false
			}
		}
	}
	return len(p) < layout.MaxProperties-originRoom || a.ReadsAll()
}
