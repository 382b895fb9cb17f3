package inbox

import (
	"cmp"
	"slices"
	"time"
)

// Waiting counts the closed files that stay in the inboxes of one topic.
type Waiting struct {
	Topic         string
	Held, Resting int
	// Oldest is the path of the one that has gone unchanged the longest, and Age is for how long.
	Oldest string
	Age    time.Duration
}

// Waiting lists the topics that have such files, the one with the oldest first.
func (s *Set) Waiting() (all []Waiting) {
	s.names.mu.Lock()
	defer s.names.mu.Unlock()
	now := s.config.Now()
	for topic, roots := range s.roots {
		w, oldest := Waiting{Topic: topic}, (*Node)(nil)
		for _, root := range roots {
			for _, n := range root.subtree() {
				switch state := n.state(); {
				case state == "" || n.inode.writers > 0:
					continue
				case state == Held:
					w.Held++
				default:
					w.Resting++
				}
				if oldest == nil || compareRests(n, oldest) < 0 {
					oldest = n
				}
			}
		}
		if oldest != nil {
			w.Oldest, w.Age = oldest.address().path(), max(now.Sub(oldest.rest.since), 0)
			all = append(all, w)
		}
	}
	slices.SortFunc(all, func(a, b Waiting) int { return cmp.Or(cmp.Compare(b.Age, a.Age), cmp.Compare(a.Topic, b.Topic)) })
	return all
}
