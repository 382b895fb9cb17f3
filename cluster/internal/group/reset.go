package group

import (
	"context"
	"fmt"
	"slices"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
)

// Reset changes nothing unless every broker answers, and has a way to move its consumers.
func (c *Consumers) Reset(ctx context.Context, group, topic string, to backend.Position) error {
	s := c.Groups
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	r, err := s.Routes.Get(ctx, topic)
	if err != nil {
		return err
	}
	requests := map[string][]remoting.Command{}
	for _, broker := range r.Brokers {
		if requests[broker], err = c.planReset(ctx, r, broker, group, to); err != nil {
			return err
		}
	}
	ctx, begun := context.WithoutCancel(ctx), false // an interrupt must not leave half a move
	for _, broker := range r.Brokers {
		defer s.Tables.OffsetsChanged(broker)
		for _, request := range requests[broker] {
			if err := s.Brokers.TellMaster(ctx, broker, request); err != nil && begun {
				return fmt.Errorf("only some queues were moved; write the position again: %w", err)
			} else if err != nil {
				return err
			}
			begun = true
		}
	}
	return nil
}

func (c *Consumers) planReset(ctx context.Context, r *route.Route, broker, group string, to backend.Position) (requests []remoting.Command, _ error) {
	request := func(millis int64, fields ...string) remoting.Command {
		return remoting.Request(remoting.ResetOffset,
			append(fields, "group", group, "topic", r.Topic, "timestamp", remoting.Decimal(millis), "isForce", "true")...)
	}
	for _, q := range r.QueuesOn(broker) {
		if offset, ok := to.Offsets[q]; ok {
			requests = append(requests, request(0, "queueId", remoting.Decimal(q.ID), "offset", remoting.Decimal(offset)))
		}
	}
	if len(requests) == 0 {
		return nil, nil
	}
	if err := c.Groups.Tables.checkOwn(ctx, broker); err != nil {
		return nil, err
	}
	online, err := c.Finder.On(ctx, broker, group, r.Topic)
	if err != nil {
		return nil, err
	}
	settings, err := c.Groups.Brokers.MasterSettings(ctx, broker)
	if err != nil {
		return nil, err
	}

	if settings.ResetsOffsets { // it tells each consumer at its next request
		if i := slices.IndexFunc(online.Clients, func(c clients.Client) bool { return c.Broadcast }); i >= 0 {
			return nil, backend.Errorf(backend.ErrTaken, "the client %s broadcasts, and so keeps offsets of its own, which %s cannot move", online.Clients[i], broker)
		}
		return requests, nil
	}
	// This broker takes only a time, and passes the new offsets to the clients that are connected.
	const stopThem = "stop the consumers, and write the position again"
	switch deaf := slices.IndexFunc(online.Clients, func(c clients.Client) bool { return c.Active || c.Proxy != "" }); {
	case deaf >= 0:
		return nil, backend.Errorf(backend.ErrTaken, "%s can move only the push consumers that are connected to it, and %s is not one; %s", broker, online.Clients[deaf], stopThem)
	case !online.LastPop.IsZero():
		return nil, backend.Errorf(backend.ErrTaken, "%s cannot move POP consumers while its useServerSideResetOffset is false; %s", broker, stopThem)
	case to.Time.IsZero():
		return nil, backend.Errorf(backend.ErrInvalid, "%s moves online consumers only by time, not to an offset; write force with start, end or a time", broker)
	case to.Time.After(time.Now()):
		return []remoting.Command{request(-1)}, nil // the end; a search by time would stop at the last message
	}
	return []remoting.Command{request(max(to.Time.UnixMilli(), 0))}, nil
}
