package monitor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/retain"
	"mqfs/fusefs/internal/rights"
)

// A governed topic has a policy of its own.
type governed struct {
	topic  string
	policy backend.Policy
	due    string // what will go next, and why
	holder string // see retain.Outlook
}

// governedTopics lists them in name order, given the store's Status.Due.
func (m *Monitor) governedTopics(ctx context.Context, due map[string]string) (all []governed) {
	policies := m.Backend.Capabilities().Policies
	if policies == nil {
		return nil
	}
	topics, _, _ := m.topics(ctx) // a store fails only once it is closed
	var dropping []string
	for _, topic := range topics {
		if p := policies.Policy(topic); p.Deletes() {
			if all = append(all, governed{topic: topic, policy: p, due: due[topic]}); p.DropAcknowledged {
				dropping = append(dropping, topic)
			}
		}
	}
	outlooks := retain.Outlooks(ctx, m.Backend, m.Groups, dropping)
	for i := range all {
		g, o := &all[i], outlooks[all[i].topic]
		switch g.holder = o.Holder; {
		case o.Words == "" && g.due == "":
			g.due = "the mount that writes the store deletes by the topic's settings"
		case o.Words == "":
		case g.due == "" || g.policy.Retention == backend.Forever && g.policy.MaxBytes == 0:
			g.due = o.Words
		default:
			g.due = o.Words + "; besides, " + g.due
		}
	}
	return all
}

// dueCache keeps a walk through thousands of governed topics from asking about all of them for the status of each.
type dueCache struct {
	mu    sync.Mutex
	due   map[string]string
	until time.Time
}

// dueLine returns the comment that ends a topic's status, if it has a policy.
func (m *Monitor) dueLine(ctx context.Context, topic string) []byte {
	can, c := m.Backend.Capabilities(), &m.lastDue
	if can.Policies == nil || !can.Policies.Policy(topic).Deletes() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if began := time.Now(); began.After(c.until) || c.due[topic] == "" {
		c.due = map[string]string{}
		for _, g := range m.governedTopics(ctx, can.Status().Due) {
			c.due[g.topic] = g.due
		}
		if took := time.Since(began); len(c.due) > 100 {
			c.until = time.Now().Add(10 * took)
		}
	}
	return fmt.Appendf(nil, "#due: %s\n", c.due[topic])
}

// collectDeleting needs the store's status. It leaves out the topics that a user may not read.
func (m *Monitor) collectDeleting(ctx context.Context, st *state, a rights.Access) {
	st.governed = slices.DeleteFunc(m.governedTopics(ctx, st.store.Due), func(g governed) bool { return !a.Reads(g.topic) })
	for _, q := range []*backend.Queue{&st.store.Space.Most, &st.store.Space.Oldest} {
		if !a.Reads(q.Topic) {
			*q = backend.Queue{}
		}
	}
}

func queuePath(q backend.Queue) string {
	if backend.IsWaitingTopic(q.Topic) {
		return q.Topic + " (delayed messages)"
	}
	return "topics/" + q.Topic + "/queues/" + q.Name()
}

func (st *state) reportDeleting(r *report) {
	if space := st.store.Space; !st.store.ReadOnly && st.store.Failure == nil { // otherwise nothing is being freed here
		text := sizeText(space.Dead) + " of deleted messages in the log"
		if space.Dead > 0 && space.Most.Topic != "" {
			text += ", most from " + queuePath(space.Most)
		}
		if space.NoHoles {
			text += "; this file system cannot make holes, so space comes back only with whole segments"
		}
		if (space.Dead > 0 || space.NoHoles) && space.Oldest.Topic != "" {
			text += "; " + queuePath(space.Oldest) + " holds the oldest segment"
		}
		r.add("dead", text)
	}
	var lines []line
	for _, g := range st.governed {
		lines = append(lines, line{"due", g.topic + ": " + g.due})
	}
	r.addList(section{lines: lines, label: "due", rest: "each topic's status"})
}

func (st *state) exposeDeleting(e *exposition) {
	if space := st.store.Space; !st.store.ReadOnly {
		e.family("dead_bytes", "About how much of the log deleted messages still take.").add(space.Dead)
		e.family("dead_most", "1 for the queue that has left the most of that; absent if none is known.")
		if space.Dead > 0 && space.Most.Topic != "" {
			e.add(1, label{"topic", space.Most.Topic}, label{"queue", space.Most.Name()})
		}
		e.family("no_holes", "Whether the file system has failed to free part of a file.").addBool(space.NoHoles)
	}
	shown := st.governed[:min(len(st.governed), maxSeries)]
	e.family("topic_retention_seconds", "A topic's own retention, or -1 for forever; absent if none.")
	for _, g := range shown {
		if g.policy.Retention == backend.Forever {
			e.add(-1, label{"topic", g.topic})
		} else if g.policy.Retention > 0 {
			e.sample("", fmt.Sprint(g.policy.Retention.Seconds()), label{"topic", g.topic})
		}
	}
	e.family("topic_max_bytes", "A topic's limit; absent if none.")
	for _, g := range shown {
		if g.policy.MaxBytes > 0 {
			e.add(g.policy.MaxBytes, label{"topic", g.topic})
		}
	}
	e.family("topic_oldest_held", "1 for the group that holds the oldest message of a topic which keeps only unacknowledged ones.")
	for _, g := range shown {
		if g.holder != "" {
			e.add(1, label{"topic", g.topic}, label{"group", g.holder})
		}
	}
}
