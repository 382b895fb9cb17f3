package fusefs

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"mqfs/internal/group"
)

// shownGroups keeps status on one screen when many groups are behind.
const shownGroups = 5

// reportGroups says who is furthest behind, and who has lost messages.
func (t *tree) reportGroups(ctx context.Context, r *report) {
	standings, err := t.groups.Standings(ctx)
	if err != nil {
		r.add("groups", "cannot be read: "+err.Error())
		return
	}
	reportMost(r, "behind", standings, func(s group.Standing) int64 { return s.Lag }, "%s by %d in %s")
	reportMost(r, "lost", standings, func(s group.Standing) int64 { return s.Lost },
		"%s lost %d unread in %s to deletion, and resumes at the first message left")
}

// reportMost adds a line of group, count and topic for each of the highest counts.
func reportMost(r *report, label string, all []group.Standing, count func(group.Standing) int64, format string) {
	some := slices.DeleteFunc(slices.Clone(all), func(s group.Standing) bool { return count(s) == 0 })
	slices.SortStableFunc(some, func(a, b group.Standing) int { return cmp.Compare(count(b), count(a)) })
	for _, s := range some[:min(len(some), shownGroups)] {
		r.add(label, fmt.Sprintf(format, s.Group, count(s), s.Topic))
	}
	if len(some) > shownGroups {
		r.add(label, fmt.Sprintf("and %d more", len(some)-shownGroups))
	}
}
