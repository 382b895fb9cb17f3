package monitor

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/fusefs/internal/inbox"
	"mqfs/fusefs/internal/rights"
)

const (
	// MetricsName is the name of the file of metrics.
	MetricsName = "metrics.prom"
	// maxSeries bounds the file, and a monitor's memory, whatever the number of topics and subscriptions.
	maxSeries = 20_000
)

// Metrics returns the text of metrics.prom, as far as a user may see it.
func (m *Monitor) Metrics(ctx context.Context, a rights.Access) []byte {
	st, e := m.collect(ctx, a), &exposition{mount: m.MountPoint}
	e.family("healthy", "Whether the health line of status says ok.").addBool(st.health().ok())
	e.family("read_only", "Whether the mount is read-only.").addBool(st.readOnly != nil)
	exposeTraffic(e, m.Backend.Traffic())
	e.family("refusals_total", "Calls refused; the file errors says why.")
	for _, errno := range slices.Sorted(maps.Keys(st.refusals)) {
		e.add(st.refusals[errno], label{"errno", unix.ErrnoName(errno)})
	}
	complete := st.exposeGroups(e) && !st.screened
	complete = exposeWaiting(e, st.waiting) && complete
	if st.store != nil {
		exposeStore(e, st.store)
		st.exposeDeleting(e)
		st.exposeProducing(e)
		complete = m.exposeTopics(ctx, e, a) && complete
	} else {
		exposeServers(e, st.servers)
	}
	e.family("complete", "Whether no subscription or topic has been left out of this file.").addBool(complete)
	return e.text
}

func exposeTraffic(e *exposition, traffic *backend.Traffic) {
	messages, bytes := traffic.In.Totals()
	e.family("in_messages_total", "Messages stored through this mount.").add(messages)
	e.family("in_bytes_total", "Bytes of those messages, with their headers.").add(bytes)
	messages, bytes = traffic.Out.Totals()
	e.family("out_messages_total", "Messages that this mount has read, read-ahead and searches included.").add(messages)
	e.family("out_bytes_total", "Bytes of those messages, with their headers.").add(bytes)
	e.histogram("sync_duration_seconds", "Time of each sync of the log or, on a cluster, of each send.", &traffic.Syncs)
}

func exposeStore(e *exposition, s *backend.Status) {
	e.family("stopped", "Whether a failure has stopped writes or, if read-only, following the store.").addBool(s.Failure != nil)
	e.family("log_bytes", "Size of the log.").add(int64(s.LogEnd - s.LogStart))
	e.family("disk_size_bytes", "Size of the store's file system.").add(s.Disk.Total)
	e.family("disk_used_bytes", "Space in use there.").add(s.Disk.Used)
	e.family("disk_available_bytes", "Space left there.").add(s.Disk.Available)
}

func exposeServers(e *exposition, servers []backend.Server) {
	e.family("server_up", "Whether a server answered the last request; absent until it has had one.")
	for _, s := range servers {
		if s.Failure != nil || !s.Answered.IsZero() {
			e.addBool(s.Failure == nil, label{"role", s.Role}, label{"broker", s.Name}, label{"address", s.Address})
		}
	}
}

// exposeGroups keeps the highest counts if there are too many subscriptions. It reports whether it has left none out.
func (st *state) exposeGroups(e *exposition) (complete bool) {
	shown := min(len(st.lags), maxSeries)
	e.family("group_lag_messages", "Messages that a group has not acknowledged.")
	for _, s := range highestFirst(st.lags, lagOf)[:shown] {
		e.add(s.Lag, label{"group", s.Group}, label{"topic", s.Topic})
	}
	e.family("group_retry_messages", "Those of them that are in a broker's retry topics; absent if none.")
	for _, s := range highestFirst(st.lags, retriesOf)[:shown] {
		if s.Retries > 0 {
			e.add(s.Retries, label{"group", s.Group}, label{"topic", s.Topic})
		}
	}
	e.family("group_retries_unknown", "1 if a group's retries cannot be counted, so that its lag may be too low; absent otherwise.")
	for _, s := range highestFirst(st.lags, lagOf)[:shown] {
		if s.RetriesErr != nil {
			e.add(1, label{"group", s.Group}, label{"topic", s.Topic})
		}
	}
	e.family("group_lost_messages", "Messages deleted before a group acknowledged them; absent if none.")
	for _, s := range highestFirst(st.lags, lostOf)[:shown] {
		if s.Lost > 0 {
			e.add(s.Lost, label{"group", s.Group}, label{"topic", s.Topic})
		}
	}
	exposeBacklogs(e, st.backlogs, st.readOnly == nil)
	return st.lagsErr == nil && shown == len(st.lags) && len(st.backlogs) == len(st.lags)
}

// exposeWaiting keeps the topics with the oldest files if there are too many. It reports whether it has left none out.
func exposeWaiting(e *exposition, all []inbox.Waiting) (complete bool) {
	shown := all[:min(len(all), maxSeries)]
	e.family("inbox_waiting_files", "Closed files that stay in a topic's inboxes; absent if none.")
	for _, w := range shown {
		e.add(int64(w.Held), label{"topic", w.Topic}, label{"state", string(inbox.Held)})
		e.add(int64(w.Resting), label{"topic", w.Topic}, label{"state", string(inbox.Resting)})
	}
	e.family("inbox_oldest_waiting_seconds", "Time since the oldest of those files last changed.")
	for _, w := range shown {
		e.add(int64(w.Age.Seconds()), label{"topic", w.Topic})
	}
	return len(shown) == len(all)
}

// exposeTopics goes by the queues' offsets, so a read-only mount shows the rates of whoever writes the store.
func (m *Monitor) exposeTopics(ctx context.Context, e *exposition, a rights.Access) (complete bool) {
	topics, _, err := m.topics(ctx)
	all := len(topics)
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !a.Reads(topic) })
	complete = err == nil && all == len(topics) && all <= maxSeries
	held := exposition{mount: e.mount}
	held.family("topic_messages", "Messages that a topic holds.")
	e.family("topic_stored_messages_total", "Messages ever stored in a topic, by any writer.")
	for _, topic := range topics[:min(len(topics), maxSeries)] {
		queues, err := m.Backend.Queues(ctx, topic)
		if err != nil {
			complete = complete && errors.Is(err, backend.ErrNotFound)
			continue
		}
		var count, next int64
		for _, q := range queues {
			count, next = count+q.Messages(), next+int64(q.Next)
		}
		e.add(next, label{"topic", topic})
		if !slices.ContainsFunc(queues, func(q backend.QueueInfo) bool { return q.Compacted }) { // only reading would count those
			held.add(count, label{"topic", topic})
		}
	}
	e.text = append(e.text, held.text...)
	return complete
}
