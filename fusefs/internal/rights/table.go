package rights

import (
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"mqfs/fusefs/internal/refusal"
	"mqfs/internal/journal"
)

// RemedyUnreadable says what to do about a journal that cannot be read.
const RemedyUnreadable = "restore that file, or remove it, which opens every topic to the members, and set the rights again"

// A table is the rights of all topics at one moment.
type table struct {
	*journal.Reading[row]
	// lagging has the names of new topics under which a read-only store may still show a deleted one's messages.
	lagging map[string]bool
	groups  []uint32 // all that the rows name, in order

	mu     sync.Mutex
	hidden map[string]uint64 // results of hiddenFrom, by which of the groups a user has
}

func newTable(r *journal.Reading[row], follows bool) *table {
	t, groups := &table{Reading: r, hidden: map[string]uint64{}}, map[uint32]bool{}
	for topic, row := range r.Rows {
		groups[row.Group] = true
		for _, e := range row.Earlier {
			if groups[e.Group] = true; follows && time.Since(time.UnixMilli(e.Until)).Abs() < followerLag {
				if t.lagging == nil {
					t.lagging = map[string]bool{}
				}
				t.lagging[topic] = true
			}
		}
	}
	t.groups = slices.Sorted(maps.Keys(groups))
	return t
}

func (t *table) inUse() bool { return len(t.Rows) > 0 || t.Err != nil }

func (t *table) unreadable() error {
	if t.Err == nil {
		return nil
	}
	return refusal.New(syscall.EIO, "the topics' rights cannot be read: "+t.Err.Error(), RemedyUnreadable)
}

func (t *table) allows(u User, topic string, bit uint32) bool {
	r, ok := t.Rows[topic]
	return t.Err == nil && (!ok || r.allow(u, bit) && !t.lagging[topic])
}

// hiddenFrom returns a hash of all that a user may not read, or 0 if that is nothing. Every process finds the same.
func (t *table) hiddenFrom(u User) uint64 {
	var key []byte
	if u.Groups != nil {
		key = append(key, '+')
	}
	for _, group := range u.Groups {
		if _, named := slices.BinarySearch(t.groups, group); named {
			key = fmt.Appendln(key, group)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	hash, ok := t.hidden[string(key)]
	if !ok {
		hash = t.hashHidden(u)
		t.hidden[string(key)] = hash
	}
	return hash
}

func (t *table) hashHidden(u User) uint64 {
	var hidden []byte
	for _, topic := range slices.Sorted(maps.Keys(t.Rows)) {
		if !t.allows(u, topic, read) {
			hidden = fmt.Appendln(hidden, topic)
		}
		for _, e := range t.Rows[topic].Earlier {
			if !e.allow(u, read) {
				hidden = fmt.Appendln(hidden, topic, e.Until)
			}
		}
	}
	if hidden == nil && t.Err == nil {
		return 0
	}
	return hashOf(hidden)
}

// hashOf never returns 0.
func hashOf(text []byte) uint64 {
	h := fnv.New64a()
	_, _ = h.Write(text) // a hash never fails
	return h.Sum64() | 1
}
