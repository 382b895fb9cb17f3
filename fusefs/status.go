package fusefs

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"mqfs/engine"
	"mqfs/internal/backend"
	"mqfs/internal/view"
)

// shownNotes keeps status on one screen after an eventful recovery.
const shownNotes = 8

// A report is lines of a label and its value.
type report []byte

func (r *report) add(label, value string) {
	*r = append(view.Escape(fmt.Appendf(*r, "%-10s", label+":"), []byte(value)), '\n')
}

func (t *tree) storeStatus(ctx context.Context, _ *node) ([]byte, error) {
	var r report
	if remote, ok := t.backend.(backend.Remote); ok {
		_, _ = t.backend.Topics(ctx) // so that the name servers' lines are fresh; they show a failure
		t.reportMode(&r)
		reportServers(&r, remote.Servers())
		t.reportGroups(ctx, &r)
		return r, nil
	}
	s := t.local.Status()
	r.add("store", s.Dir)
	t.reportMode(&r)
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
	reportSizes(&r, s)
	t.reportGroups(ctx, &r)

	var notes []string
	notes = append(notes, s.Notes...)
	if t.ingest != nil {
		notes = append(notes, t.ingest.Notes()...)
	}
	if hidden := len(notes) - shownNotes; hidden > 1 { // the newest must show too
		notes = slices.Replace(notes, shownNotes/2, shownNotes/2+hidden, fmt.Sprintf("and %d more", hidden))
	}
	for _, note := range notes {
		r.add("note", note)
	}
	return r, nil
}

func (t *tree) reportMode(r *report) {
	if err := t.backend.ReadOnly(); err != nil {
		r.add("mode", "read-only: "+err.Error())
		return
	}
	r.add("mode", "writable")
	if t.local == nil {
		r.add("flush", "each write waits for its broker")
	} else if t.options.Async {
		r.add("flush", "async (only fsync waits for the disk)")
	} else {
		r.add("flush", "sync (close waits for the disk)")
	}
}

func reportServers(r *report, servers []backend.Server) {
	for _, s := range servers {
		state := "not asked yet"
		if s.Failure != nil {
			state = "down: " + s.Failure.Error()
		} else if !s.Answered.IsZero() {
			state = "answered " + humanize.Time(s.Answered)
		}
		r.add(strings.ReplaceAll(s.Role, "name server", "namesrv"), strings.TrimSpace(s.Name+" "+s.Address)+", "+state)
	}
}

func reportSizes(r *report, s engine.Status) {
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
	r.add("disk", fmt.Sprintf("%d%% used, %s free of %s", s.Disk.Percent, sizeText(s.Disk.Available), sizeText(s.Disk.Total)))
}

func (t *tree) topicStatus(ctx context.Context, n *node) ([]byte, error) {
	queues, err := t.backend.Queues(ctx, n.queue.Topic)
	rows := []byte("#queue\tfirst\tnext\tcount\tlast_write\n")
	for _, q := range queues {
		rows = fmt.Appendf(rows, "%s\t%d\t%d\t%d\t%s\n", queueName(q.Queue), q.First, q.Next, q.Next-q.First, timeText(q.LastStored))
	}
	return rows, err
}

func (t *tree) checkpoint(ctx context.Context, _ *node) ([]byte, error) {
	c, err := t.local.SavedCheckpoint(ctx)
	stored := func(millis int64) string { return timeText(time.UnixMilli(millis)) }
	return fmt.Appendf(nil, "#part\tstored\ncommitlog\t%s\nconsumequeue\t%s\nindex\t%s\n",
		stored(c.Log), stored(c.Queues), stored(c.Index)), err
}

func (t *tree) recentRefusals(context.Context, *node) ([]byte, error) { return t.refusals.text(), nil }

// timeText gives a dash for a time that was never set.
func timeText(t time.Time) string {
	if t.UnixMilli() <= 0 {
		return "-"
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

func sizeText(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
