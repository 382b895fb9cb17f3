// Package clients finds those who consume as a group, and changes nothing.
//
// No one source has them all. A broker lists the clients that send it heartbeats. A proxy lists its own in a topic.
// A POP consumer need send no heartbeat at all, and then only the time of the group's last POP shows it.
package clients

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

const (
	// lapse is how long a consumer counts as online after its last sign. An idle one gives a sign at least every 30 s.
	lapse = time.Minute
	// OwnFilter is that of mqfs's pulls as a group, so that they are not taken for a consumer's.
	OwnFilter = "mqfs-lease"
)

// Finder asks the brokers and the proxies' topic. Its methods may be called concurrently.
type Finder struct {
	Brokers *brokers.Client
	Proxies *Proxies // nil leaves them out

	silent cache.LRU[string, time.Time]           // when each client last failed to describe itself in time
	slots  cache.LRU[string, *semaphore.Weighted] // by broker: its threads that may be kept waiting for clients
}

// Presence is what is known of a group's consumers on one broker.
type Presence struct {
	Clients []Client
	// LastPop is when the group last asked for the topic by POP. A broker forgets that after ten minutes.
	LastPop time.Time
	// lastPull is set only if the proxies' clients could not be listed.
	lastPull time.Time
	// Version5 tells the broker's release.
	Version5 bool
}

// A Client is one that has sent heartbeats.
type Client struct {
	backend.Client
	Active       bool // it pulls by itself, and does not obey a broker's order to move
	ReadsRetries bool // it subscribes to the group's own retry topic
}

// membership is what a heartbeat says about a group.
type membership struct {
	Type  string `json:"consumeType"`
	Model string `json:"messageModel"`
}

func (m membership) client(id, address string) Client {
	return Client{
		Client: backend.Client{ID: id, Address: address, Mode: backend.ModeUnknown, Broadcast: m.Model == "BROADCASTING"},
		Active: m.Type == "CONSUME_ACTIVELY",
	}
}

// On returns who consumes as a group on a broker. Without a topic it cannot find those who send no heartbeats.
func (f *Finder) On(ctx context.Context, broker, group, topic string) (p Presence, _ error) {
	reply, err := f.Brokers.CallMaster(ctx, broker, remoting.Request(remoting.GetConsumerConnections, "consumerGroup", group))
	if err == nil && reply.Code != remoting.ConsumerNotOnline {
		p.Clients, err = parseConnections(broker, group, reply)
	}
	if p.Version5 = reply.Version >= remoting.Version5; err != nil || !p.Version5 {
		return p, err
	}
	proxied, complete := f.Proxies.clientsOf(ctx, group)
	if p.Clients = append(p.Clients, proxied...); topic == "" {
		return p, ctx.Err()
	}
	// Each POP is noted under the retry topic too, which tells it from a pull.
	for _, retries := range layout.RetryTopics(group, topic)[1:] {
		if p.LastPop.IsZero() && err == nil {
			p.LastPop, err = f.lastRequest(ctx, broker, group, retries)
		}
	}
	if !complete && err == nil {
		p.lastPull, err = f.lastRequest(ctx, broker, group, topic)
	}
	return p, err
}

func parseConnections(broker, group string, reply remoting.Command) (all []Client, _ error) {
	body, err := remoting.ParseBody[struct {
		membership
		Topics      map[string]struct{} `json:"subscriptionTable"`
		Connections []struct {
			ID      string `json:"clientId"`
			Address string `json:"clientAddr"`
		} `json:"connectionSet"`
	}](broker, reply)
	for _, connection := range body.Connections {
		c := body.client(connection.ID, connection.Address)
		_, c.ReadsRetries = body.Topics[layout.RetryPrefix+group]
		all = append(all, c)
	}
	return all, err
}

// lastRequest returns when a group last sent a filter for a topic, as each POP does, and each pull through a proxy.
// A broker stamps the filter with its own time. It returns zero if the broker has none, or does not say.
func (f *Finder) lastRequest(ctx context.Context, broker, group, topic string) (time.Time, error) {
	reply, err := f.Brokers.CallMaster(ctx, broker, remoting.Request(remoting.QuerySubscription, "group", group, "topic", topic))
	if err != nil || reply.Denied() || reply.Code == remoting.NotSupported {
		return time.Time{}, err
	}
	body, err := remoting.ParseBody[struct {
		Filter struct {
			Text  string `json:"subString"`
			Stamp int64  `json:"subVersion"`
		} `json:"subscriptionData"`
	}](broker, reply)
	if body.Filter.Stamp == 0 || body.Filter.Text == OwnFilter {
		return time.Time{}, err
	}
	return time.UnixMilli(body.Filter.Stamp), err
}

func recent(t time.Time) bool { return time.Since(t) < lapse }

// CheckNone fails with backend.ErrConsumersOnline if On finds anyone. Most consumers take no locks.
func (f *Finder) CheckNone(ctx context.Context, broker, group, topic string) error {
	p, err := f.On(ctx, broker, group, topic)
	const waitAMinute = "stop it and wait a minute, or use another group"
	var cause error
	switch {
	case err != nil:
		return err
	case len(p.Clients) > 0 && p.Clients[0].Proxy == "":
		cause = fmt.Errorf("the client %s consumes as the group %s on %s; stop it, or use another group", p.Clients[0], group, broker)
	case len(p.Clients) > 0:
		cause = fmt.Errorf("the client %s consumes as the group %s behind the proxy at %.60s; %s", p.Clients[0], group, p.Clients[0].Proxy, waitAMinute)
	case recent(p.LastPop):
		cause = fmt.Errorf("a POP consumer of the group %s has asked %s for %s within the last minute; %s", group, broker, topic, waitAMinute)
	case recent(p.lastPull):
		cause = fmt.Errorf("a consumer of the group %s has pulled %s from %s within the last minute, and may be behind a proxy; %s", group, topic, broker, waitAMinute)
	default:
		return nil
	}
	return backend.Because(backend.ErrTaken, backend.Because(backend.ErrConsumersOnline, cause))
}

func (c Client) String() string { return fmt.Sprintf("%.200q at %.60s", c.ID, c.Address) }

// ReadsRetries reports whether any client subscribes to the group's own retry topic.
func (p Presence) ReadsRetries() bool {
	return slices.ContainsFunc(p.Clients, func(c Client) bool { return c.ReadsRetries })
}

// Pops reports whether any client is known to use POP now.
func (p Presence) Pops() bool {
	return recent(p.LastPop) || slices.ContainsFunc(p.Clients, func(c Client) bool { return c.Mode == backend.ModePop })
}
