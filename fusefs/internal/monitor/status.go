package monitor

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/rights"
)

func (st *state) status() []byte {
	var r report
	r.add("health", st.health().String())
	if st.store != nil {
		r.add("store", st.store.Dir)
		st.reportMode(&r)
		reportCleanup(&r, st.store)
		reportSizes(&r, st.store)
		st.reportDeleting(&r)
	} else {
		st.reportMode(&r)
		r.add("policy", "the brokers delete by their own settings")
		reportServers(&r, st.servers)
	}
	if st.rightsErr != nil {
		r.add("rights", st.rightsErr.Error()+"; "+rights.RemedyUnreadable)
	}
	r.add(workerLabel, fmt.Sprint(os.Getpid()))
	reportWaiting(&r, st.waiting)
	st.reportProducing(&r)
	st.reportGroups(&r)
	reportNotes(&r, st.notes)
	return r.text()
}

func (st *state) reportMode(r *report) {
	if st.readOnly != nil {
		r.add("mode", "read-only: "+st.readOnly.Error())
		return
	}
	r.add("mode", "writable")
	switch {
	case st.networked:
		r.add("flush", "each write waits for its broker")
	case st.async:
		r.add("flush", "async (only fsync waits for the disk)")
	default:
		r.add("flush", "sync (close waits for the disk)")
	}
}

func reportCleanup(r *report, s *backend.Status) {
	if s.Failure != nil {
		r.add("failure", s.Failure.Error())
	}
	if s.ReadOnly {
		r.add("policy", "this mount deletes nothing")
	} else {
		r.add("policy", s.Settings.Policy())
	}
	if s.Cleanup != "" {
		r.add("cleanup", s.Cleanup)
	}
}

// reportServers lists first those that are down, so that a list cut short still shows them.
func reportServers(r *report, servers []backend.Server) {
	var down, others []line
	for _, s := range servers {
		label, name := strings.ReplaceAll(s.Role, "name server", "namesrv"), strings.TrimSpace(s.Name+" "+s.Address)
		switch {
		case s.Failure != nil:
			down = append(down, line{label, name + ", down: " + s.Failure.Error()})
		case s.Answered.IsZero():
			others = append(others, line{label, name + ", not asked yet"})
		default:
			others = append(others, line{label, name + ", answered " + humanize.Time(s.Answered)})
		}
	}
	r.addList(section{lines: append(down, others...), label: "servers", rest: MetricsName})
}

func reportSizes(r *report, s *backend.Status) {
	r.add("topics", fmt.Sprint(s.Topics))
	r.add("queues", fmt.Sprint(s.Queues))
	r.add("messages", fmt.Sprint(s.Messages))
	r.add("segments", fmt.Sprintf("%d of %s", s.Segments, sizeText(s.Settings.SegmentSize)))
	r.add("log", fmt.Sprintf("%s, from offset %d to %d", sizeText(int64(s.LogEnd-s.LogStart)), s.LogStart, s.LogEnd))
	if !s.ReadOnly {
		r.add("synced", fmt.Sprintf("to offset %d", s.Synced))
		r.add("syncs", fmt.Sprint(s.Syncs))
	}
	if s.Settings.IndexOff {
		r.add("index", "off, so keys cannot be looked up")
	}
	use := fmt.Sprintf("%d%% used, %s free of %s", s.Disk.Percent, sizeText(s.Disk.Available), sizeText(s.Disk.Total))
	if s.Disk.Dir != "" && s.Disk.Dir != s.Dir {
		use += ", at " + s.Disk.Dir
	}
	r.add("disk", use)
}

// reportWaiting adds a line if files stay in inboxes.
func reportWaiting(r *report, waiting []inbox.Waiting) {
	if len(waiting) == 0 {
		return
	}
	var held, resting int
	for _, w := range waiting {
		held, resting = held+w.Held, resting+w.Resting
	}
	r.add("inboxes", fmt.Sprintf("%d waiting (%d held, %d resting); the oldest, for %s, is %s",
		held+resting, held, resting, waiting[0].Age.Truncate(time.Second), waiting[0].Oldest))
}

// reportNotes keeps the newest in sight when they do not all fit.
func reportNotes(r *report, notes []string) {
	var lines []line
	for _, note := range notes {
		lines = append(lines, line{"note", note})
	}
	r.addList(section{lines: lines, label: "note", rest: "the daemon's log", keepLast: true})
}

func lagOf(s group.Lag) int64     { return s.Lag }
func retriesOf(s group.Lag) int64 { return s.Retries }
func lostOf(s group.Lag) int64    { return s.Lost }

// reportGroups says who is furthest behind, and who has lost messages.
func (st *state) reportGroups(r *report) {
	switch uncounted := slices.IndexFunc(st.lags, func(s group.Lag) bool { return s.RetriesErr != nil }); {
	case st.lagsErr != nil:
		r.add("groups", "cannot be read: "+st.lagsErr.Error())
	case uncounted >= 0:
		s := st.lags[uncounted]
		r.add("groups", fmt.Sprintf("lags may be too low, as the retries of %s cannot be counted: %v", s.Group, s.RetriesErr))
	case len(st.backlogs) < len(st.lags):
		r.add("groups", fmt.Sprintf("the jobs of only %d in %d subscriptions could be read in time", len(st.backlogs), len(st.lags)))
	case len(st.lags) == 0:
		r.add("groups", "none subscribes to a topic")
	case !slices.ContainsFunc(st.lags, func(s group.Lag) bool { return s.Lag > 0 }):
		r.add("groups", "all caught up")
	}
	reportMost(r, "behind", st.lags, lagOf, "%s by %d in %s")
	reportMost(r, "lost", st.lags, lostOf, "%s lost %d unread in %s to deletion, and resumes at the first message left")
	reportBacklogs(r, st.backlogs, st.readOnly == nil)
}

// reportMost adds a line of group, count and topic for each of the highest counts.
func reportMost(r *report, label string, all []group.Lag, count func(group.Lag) int64, format string) {
	var lines []line
	for _, s := range highestFirst(all, count) {
		if count(s) > 0 {
			lines = append(lines, line{label, fmt.Sprintf(format, s.Group, count(s), s.Topic)})
		}
	}
	r.addList(section{lines: lines, label: label, rest: MetricsName})
}

func highestFirst(all []group.Lag, count func(group.Lag) int64) []group.Lag {
	return slices.SortedStableFunc(slices.Values(all), func(a, b group.Lag) int { return cmp.Compare(count(b), count(a)) })
}

func sizeText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
