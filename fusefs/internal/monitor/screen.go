package monitor

import (
	"regexp"
	"slices"

	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/rights"
)

// screen takes out what is about the topics that a user may not read.
func (st *state) screen(a rights.Access) {
	if a.ReadsAll() {
		return
	}
	all := len(st.lags) + len(st.waiting)
	st.lags = slices.DeleteFunc(st.lags, func(s group.Lag) bool { return !a.Reads(s.Topic) })
	st.backlogs = slices.DeleteFunc(st.backlogs, func(b group.Backlog) bool { return !a.Reads(b.Topic) })
	st.waiting = slices.DeleteFunc(st.waiting, func(w inbox.Waiting) bool { return !a.Reads(w.Topic) })
	st.screened = len(st.lags)+len(st.waiting) < all
	st.notes = nil // they give the paths of drafts, which are keys
}

var (
	// topicOfPath finds the topic that a path lies in, and topicInText any that a sentence names a path in.
	topicOfPath = regexp.MustCompile(`^(?:json/)?(?:topics|consumequeue|groups/[^/]+)/([^/]+)`)
	topicInText = regexp.MustCompile(`topics/([\w%|-]+)/`)
	// inDead matches the path of a dead letter, which may be hidden from a reader of its topic.
	inDead = regexp.MustCompile(`^(?:json/)?groups/[^/]+/[^/]+/dead/`)
)

// showsTo reports whether a user may see a row. Its path may be a key, and its cause may quote a line.
func (r errorRow) showsTo(a rights.Access) bool {
	if r.member != 0 && r.member == a.UID() || a.ReadsAll() {
		return true
	}
	own := topicOfPath.FindStringSubmatch(r.path)
	return own != nil && !inDead.MatchString(r.path) && !slices.ContainsFunc(append(topicInText.FindAllStringSubmatch(r.why.Cause, -1), own), func(match []string) bool {
		return rights.Carries(match[1]) || !a.ReadsSince(match[1], r.last.UnixMilli())
	})
}
