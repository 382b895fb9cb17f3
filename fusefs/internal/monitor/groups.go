package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"mqfs/fusefs/internal/group"
)

// busiestFirst puts first the subscriptions that have dead letters, and then those whose messages have waited longest.
func busiestFirst(all []group.Backlog) []group.Backlog {
	return slices.SortedStableFunc(slices.Values(all), func(a, b group.Backlog) int {
		return cmp.Or(cmp.Compare(b.DeadLetters, a.DeadLetters), cmp.Compare(b.Oldest, a.Oldest), cmp.Compare(b.Claims, a.Claims))
	})
}

// reportBacklogs adds a line for each subscription that has pending messages, claims or dead letters.
// Only the mount that writes knows the claims.
func reportBacklogs(r *report, all []group.Backlog, knowsClaims bool) {
	var lines []line
	for _, b := range busiestFirst(all) {
		pending := "none pending"
		if b.Pending {
			pending = "oldest pending " + b.Oldest.Truncate(time.Second).String()
		} else if b.Claims+b.DeadLetters == 0 {
			continue
		}
		claims := "claims unknown"
		if knowsClaims {
			claims = fmt.Sprint(b.Claims, " claimed")
		}
		lines = append(lines, line{"jobs", fmt.Sprintf("%s in %s: %s, %s, %d dead", b.Group, b.Topic, pending, claims, b.DeadLetters)})
	}
	r.addList(section{lines: lines, label: "jobs", rest: MetricsName})
}

// exposeBacklogs keeps the busiest if there are too many subscriptions.
func exposeBacklogs(e *exposition, all []group.Backlog, knowsClaims bool) {
	shown := busiestFirst(all)[:min(len(all), maxSeries)]
	family := func(name, help string, value func(group.Backlog) int64) {
		e.family(name, help)
		for _, b := range shown {
			e.add(value(b), label{"group", b.Group}, label{"topic", b.Topic})
		}
	}
	family("group_oldest_pending_seconds", "The age of the oldest message in pending/, or 0.", func(b group.Backlog) int64 { return int64(b.Oldest.Seconds()) })
	if knowsClaims {
		family("group_claimed_messages", "Messages that a group's workers have claimed.", func(b group.Backlog) int64 { return b.Claims })
	}
	family("group_dead_messages", "Dead letters that have been neither retried nor removed from dead/.", func(b group.Backlog) int64 { return b.DeadLetters })
}
