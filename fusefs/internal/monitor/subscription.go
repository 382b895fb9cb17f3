package monitor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
)

// A subscriptionState is what a subscription's status is made from.
type subscriptionState struct {
	group.Status
	onCluster, readOnly bool
	clients             []backend.Client
	clientsErr          error // why some may be missing
}

// SubscriptionStatus says why a group is behind in a topic. Each value starts with a figure, none or unknown.
func SubscriptionStatus(ctx context.Context, b backend.Backend, sub *group.Subscription) (text []byte) {
	s := subscriptionState{Status: sub.Status(ctx), readOnly: b.ReadOnly() != nil}
	if consumers := b.Capabilities().Consumers; consumers != nil {
		name, topic := sub.Names()
		s.onCluster = true
		s.clients, s.clientsErr = consumers.Clients(ctx, name, topic)
	}
	lines := []line{
		{"lag", known(s.lag(), s.LagErr)},
		{"oldest", known(s.oldest(), cmp.Or(s.BacklogErr, s.LagErr, s.Lag.RetriesErr))},
		{"inflight", s.inFlight()},
		{"retries", known(s.retries(), cmp.Or(s.LagErr, s.Lag.RetriesErr))},
		{"dead", known(fmt.Sprint(s.Backlog.DeadLetters), s.BacklogErr)},
		{"clients", s.clientCount()},
	}
	if s.Lag.Lost > 0 {
		lines = append(lines, line{"lost", fmt.Sprintf("%d (deleted before they were acknowledged)", s.Lag.Lost)})
	}
	if s.consumesHere() {
		lines = append(lines, line{"client", fmt.Sprintf("this mount: %s, %d claimed, %d reserved by %d readers", backend.ModeMount, s.Claimed, s.Reserved, s.Readers)})
	}
	for _, c := range s.clients {
		lines = append(lines, line{"client", describeClient(c)})
	}
	for _, q := range s.Queues {
		lines = append(lines, line{"queue", fmt.Sprintf("%s at %d of %d", q.Name(), q.Offset, q.Next)})
	}
	for _, l := range lines {
		text = l.appendTo(text)
	}
	return text
}

func unknown(why string) string { return "unknown (" + why + ")" }

func known(value string, err error) string {
	if err != nil {
		return unknown(err.Error())
	}
	return value
}

func (s subscriptionState) consumesHere() bool { return s.Claimed+s.Reserved+int64(s.Readers) > 0 }

func (s subscriptionState) lag() string {
	if s.Lag.RetriesErr != nil {
		return atLeast(s.Lag.Lag, "its retries cannot be counted")
	}
	return fmt.Sprint(s.Lag.Lag)
}

func (s subscriptionState) oldest() string {
	if !s.Backlog.Pending {
		return "none"
	}
	return max(s.Backlog.Oldest, 0).Truncate(time.Second).String()
}

// atLeast is a count that may be too low, for a reason. Such a 0 would say nothing.
func atLeast(n int64, why string) string {
	switch {
	case why == "":
		return fmt.Sprint(n)
	case n == 0:
		return unknown(why)
	}
	return fmt.Sprintf("%d or more (%s)", n, why)
}

const onlyTheWriter = "only the mount or broker that writes the store knows"

func (s subscriptionState) inFlight() string {
	n, why := s.Claimed+s.Reserved, ""
	for _, c := range s.clients {
		if n += c.InFlight; c.Unknown != "" {
			why = "not every client tells"
		}
	}
	if s.clientsErr != nil {
		why = "some clients may be missing"
	} else if s.readOnly && !s.onCluster {
		why = onlyTheWriter
	}
	return atLeast(n, why)
}

func (s subscriptionState) retries() string {
	text := fmt.Sprint(s.Lag.Retries + s.Retrying)
	if s.Lag.Unsorted > 0 {
		text += fmt.Sprintf(", of which %d may be from the group's other topics", s.Lag.Unsorted)
	}
	if s.onCluster || s.readOnly {
		text += " (how many more wait out a delay is unknown)"
	}
	return text
}

func (s subscriptionState) clientCount() string {
	n := int64(len(s.clients))
	if s.consumesHere() {
		n++
	}
	switch {
	case s.clientsErr != nil:
		return atLeast(n, s.clientsErr.Error())
	case s.onCluster:
		return fmt.Sprint(n)
	case s.readOnly:
		return unknown(onlyTheWriter)
	}
	return atLeast(n, "a mount's workers show only while they hold a message or read")
}

func describeClient(c backend.Client) string {
	who := "unnamed"
	if c.ID != "" {
		who = fmt.Sprintf("%.200s at %.60s", c.ID, c.Address)
	}
	if c.Proxy != "" {
		who += fmt.Sprintf(" behind the proxy %.60s", c.Proxy)
	}
	facts := []string{string(c.Mode)}
	if c.Orderly {
		facts = append(facts, "orderly")
	}
	if c.Broadcast {
		facts = append(facts, "broadcast")
	}
	if c.Unknown != "" {
		return fmt.Sprintf("%s: %s, queues %s", who, strings.Join(facts, ", "), unknown(c.Unknown))
	}
	var queues []string
	for _, q := range c.Queues {
		if q.ID < 0 {
			queues = append(queues, q.Broker+".*")
		} else {
			queues = append(queues, q.Name())
		}
	}
	return fmt.Sprintf("%s: %s, %d in flight, queues %s", who, strings.Join(facts, ", "), c.InFlight, cmp.Or(strings.Join(queues, " "), "none"))
}
