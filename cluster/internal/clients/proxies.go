package clients

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/concurrent"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

const (
	// heartbeatTopic is where proxies tell one another of each heartbeat of their consumers, and of each that leaves.
	heartbeatTopic = "DefaultHeartBeatSyncerTopic"
	// maxHeartbeats is the most that one look reads from a queue.
	maxHeartbeats = 20_000
)

// Proxies follows the heartbeats of the consumers behind proxies. It reads only when it is asked.
type Proxies struct {
	Source backend.Reader
	// Queues is a cheap Source.Queues.
	Queues func(ctx context.Context, topic string) ([]backend.QueueInfo, error)

	flight singleflight.Group
	// These belong to the one in flight.
	cursors     map[backend.Queue]cursor
	absentUntil time.Time
	gapUntil    time.Time // some heartbeats that have not yet lapsed were left unread

	mu     sync.Mutex
	newest map[member]heartbeat
}

type cursor struct {
	epoch backend.Epoch
	next  layout.QueueOffset
	at    time.Time
}

type member struct{ group, client string }

type heartbeat struct {
	Client
	left   bool
	stored time.Time
}

// clientsOf returns a group's clients, and whether those are all.
func (p *Proxies) clientsOf(ctx context.Context, group string) (all []Client, complete bool) {
	if p == nil {
		return nil, true
	}
	complete, _ = concurrent.Share(ctx, &p.flight, "", func(ctx context.Context) (bool, error) { return p.catchUp(ctx), nil })
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.newest, func(_ member, h heartbeat) bool { return !recent(h.stored) })
	for m, h := range p.newest {
		if m.group == group && !h.left {
			all = append(all, h.Client)
		}
	}
	slices.SortFunc(all, func(a, b Client) int { return cmp.Compare(a.ID, b.ID) })
	return all, complete
}

// catchUp reports whether it knows every heartbeat that has not lapsed.
func (p *Proxies) catchUp(ctx context.Context) (complete bool) {
	if time.Now().Before(p.absentUntil) {
		return true
	}
	infos, err := p.Queues(ctx, heartbeatTopic)
	if errors.Is(err, backend.ErrNotFound) { // no proxy has ever run
		p.absentUntil = time.Now().Add(brokers.TTL)
		return true
	}
	for _, info := range infos {
		err = cmp.Or(p.read(ctx, info), err)
	}
	return err == nil && time.Now().After(p.gapUntil)
}

func (p *Proxies) read(ctx context.Context, info backend.QueueInfo) (err error) {
	c := p.cursors[info.Queue]
	if c.epoch != info.Epoch || !recent(c.at) || c.next < info.First || c.next > info.Next {
		if c.next, err = p.Source.OffsetAt(ctx, info.Queue, time.Now().Add(-lapse)); err != nil {
			return err
		}
	}
	if info.Next-c.next > maxHeartbeats {
		c.next, p.gapUntil = info.Next-maxHeartbeats, time.Now().Add(lapse)
	}
	var batch backend.Batch
	for c.next < info.Next {
		next, err := p.Source.Read(ctx, backend.Span{Queue: info.Queue, From: c.next, To: info.Next}, &batch)
		if err != nil {
			return err
		} else if next == c.next {
			break
		}
		for _, item := range batch.Items {
			p.note(item.Record)
		}
		c.next = next
	}
	if p.cursors == nil {
		p.cursors = map[backend.Queue]cursor{}
	}
	p.cursors[info.Queue] = cursor{info.Epoch, c.next, time.Now()}
	return nil
}

// note passes over a message that is no heartbeat, as anyone may write to the topic.
func (p *Proxies) note(r layout.Record) {
	type subscription struct {
		Topic string `json:"topic"`
	}
	text, _ := r.AppendBody(nil)
	body, err := remoting.ParseJSON[struct {
		membership
		Kind          string         `json:"heartbeatType"`
		Client        string         `json:"clientId"`
		Group         string         `json:"group"`
		Channel       string         `json:"channelData"`
		Subscriptions []subscription `json:"subscriptionDataSet"`
	}](text)
	if err != nil || body.Client == "" {
		return
	}
	channel, _ := remoting.ParseJSON[struct {
		Proxy    string `json:"remoteProxyIp"`
		Address  string `json:"remoteAddress"`
		Protocol string `json:"type"`
	}]([]byte(body.Channel)) // it only describes the client
	h := heartbeat{body.client(body.Client, channel.Address), body.Kind == "UNREGISTER", time.UnixMilli(r.Stored())}
	h.Proxy = cmp.Or(channel.Proxy, "an unknown address")
	h.ReadsRetries = slices.Contains(body.Subscriptions, subscription{layout.RetryPrefix + body.Group})
	if channel.Protocol == "GRPC_V2" {
		h.Mode = backend.ModePop
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.newest == nil {
		p.newest = map[member]heartbeat{}
	}
	if m := (member{body.Group, body.Client}); !h.stored.Before(p.newest[m].stored) { // another broker may have had a later one
		p.newest[m] = h
	}
}
