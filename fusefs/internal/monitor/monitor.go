// Package monitor writes the texts that say how a mount is doing: status, metrics.prom,
// errors, checkpoint and each topic's status.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/rights"
	"mqfs/fusefs/internal/scan"
	"mqfs/fusefs/internal/schedule"
	"mqfs/fusefs/internal/unique"
)

// Monitor reports on one mount.
type Monitor struct {
	Backend backend.Backend
	Groups  *group.Service
	Inboxes *inbox.Set // nil in a read-only mount
	// Schedule and Unique are nil unless the mount writes a store.
	Schedule   *schedule.Schedule
	Unique     *unique.Filter
	Errors     *ErrorLog
	Rights     *rights.Store // nil in a private mount
	MountPoint string
	Async      bool     // close does not wait for the disk
	Notes      []string // what the mount found and did when it started

	lastDue dueCache
}

// A state is how a mount stands at one moment. Both status and metrics.prom are made from it.
type state struct {
	readOnly         error
	async, networked bool
	store            *backend.Status // without one, the servers are described
	servers          []backend.Server
	lags             []group.Lag
	lagsErr          error           // why some lags are missing
	backlogs         []group.Backlog // of those of them that could be read
	waiting          []inbox.Waiting
	governed         []governed
	scheduled        []schedule.Backlog
	duplicates       []unique.Count
	refusals         map[syscall.Errno]int64
	lastFault        time.Time
	notes            []string
	screened         bool  // some lags or waiting files are hidden from the reader
	rightsErr        error // why the topics' rights cannot be read
}

func (m *Monitor) collect(ctx context.Context, a rights.Access) *state {
	can := m.Backend.Capabilities()
	s := &state{readOnly: m.Backend.ReadOnly(), async: m.Async, networked: can.Networked, notes: m.Notes}
	s.refusals, s.lastFault = m.Errors.totals()
	groups := m.Groups.Survey(ctx) // which asks each broker, and so finds those that are down
	s.lags, s.lagsErr, s.backlogs = groups.Lags, groups.Err, groups.Backlogs
	if m.Inboxes != nil {
		s.waiting = m.Inboxes.Waiting()
	}
	if m.Rights != nil {
		s.rightsErr = m.Rights.Err()
	}
	s.screen(a)
	if can.Servers != nil {
		_, _ = m.Backend.Topics(ctx) // the same for the name servers
		s.servers = can.Servers()
	}
	if can.Status != nil {
		s.store = new(can.Status())
		m.collectDeleting(ctx, s, a)
		m.collectProducing(ctx, s, a)
		s.notes = slices.Concat(s.store.Notes, s.notes)
	}
	return s
}

// Status returns the text of the mount's status, as far as a user may see it.
func (m *Monitor) Status(ctx context.Context, a rights.Access) []byte {
	return m.collect(ctx, a).status()
}

// TopicStatus returns a table of a topic's queues.
func (m *Monitor) TopicStatus(ctx context.Context, topic string) ([]byte, error) {
	queues, err := m.Backend.Queues(ctx, topic)
	rows := []byte("#queue\tfirst\tnext\tcount\tlast_write\n")
	for _, q := range queues {
		count := fmt.Sprint(q.Messages())
		if q.Compacted {
			n, err := scan.Count(ctx, m.Backend, q, q.First)
			if count = fmt.Sprint(n); errors.Is(err, backend.ErrLimit) {
				count = "-"
			} else if err != nil {
				return nil, err
			}
		}
		rows = fmt.Appendf(rows, "%s\t%d\t%d\t%s\t%s\n", q.Name(), q.First, q.Next, count, TimeText(q.LastStored))
	}
	return append(rows, m.dueLine(ctx, topic)...), err
}

// Checkpoint returns a store's checkpoint file as a table.
func Checkpoint(ctx context.Context, files backend.Files) ([]byte, error) {
	c, err := files.SavedCheckpoint(ctx)
	stored := func(millis int64) string { return TimeText(time.UnixMilli(millis)) }
	return fmt.Appendf(nil, "#part\tstored\ncommitlog\t%s\nconsumequeue\t%s\nindex\t%s\n",
		stored(c.Log), stored(c.Queues), stored(c.Index)), err
}

// TimeText is a time in a table. It gives a dash for a time that was never set.
func TimeText(t time.Time) string {
	if t.UnixMilli() <= 0 {
		return "-"
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}
