package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// toolsGroup is the group of RocketMQ's own tools. Every broker has it, and reading as it commits no offset.
const toolsGroup = "TOOLS_CONSUMER"

// Puller makes single pulls, and decodes the records that brokers send.
type Puller struct {
	Brokers *brokers.Client
	Traffic *backend.Traffic
}

// pullResult is the answer to one pull.
type pullResult struct {
	items      []backend.Item
	size       int
	next       layout.QueueOffset // to go on from
	first, end layout.QueueOffset // the queue's bounds
}

// pull asks once for up to count messages from an offset. With an error it returns those that precede it.
//
// RocketMQ 4 writes a message of its own about a pull outside a queue's bounds, so callers keep within them.
func (p *Puller) pull(ctx context.Context, q backend.Queue, from layout.QueueOffset, count int, tags string) (pullResult, error) {
	got := pullResult{next: from}
	reply, err := p.Brokers.Read(ctx, q.Broker, remoting.PullRequest(toolsGroup, q, from, count, tags),
		remoting.PullNotFound, remoting.PullRetry, remoting.PullOffsetMoved)
	if err != nil {
		if reply.Denied() {
			err = fmt.Errorf("%w (reading takes SUB on the topic %s and on the group %s)", err, q.Topic, toolsGroup)
		}
		return got, err
	}
	next, badNext := reply.Offset(q.Broker, "nextBeginOffset")
	first, badFirst := reply.Offset(q.Broker, "minOffset")
	end, badEnd := reply.Offset(q.Broker, "maxOffset")
	if err := cmp.Or(badNext, badFirst, badEnd); err != nil {
		return got, err
	}
	got.first, got.end = first, end
	switch delta := reply.Fields["offsetDelta"]; {
	case delta != "" && delta != "0":
		return got, backend.Errorf(backend.ErrUnsupported, "%s is a static topic whose queues have moved, which mqfs cannot read", q.Topic)
	case from < first && reply.Code != remoting.Success || reply.Remark == "MESSAGE_WAS_REMOVING":
		return got, expired(q, from)
	case reply.Code != remoting.Success:
		if reply.Remark == "NO_MATCHED_MESSAGE" {
			got.next = max(from, next)
		}
		return got, nil
	}
	got.size = len(reply.Body)
	got.items, err = p.Decode(q.Broker, reply.Body, count)
	for len(got.items) > 0 && got.items[0].QueueOffset() < from { // the start of an inner batch
		got.items = got.items[1:]
	}
	if damage, ok := errors.AsType[*backend.CorruptionError](err); ok {
		if len(got.items) > 0 {
			got.next = got.items[len(got.items)-1].QueueOffset() + 1
		}
		damage.Queue, damage.Message = q, got.next
		return got, damage
	}
	if got.next = next; next <= from {
		return pullResult{next: from}, remoting.BadReply(q.Broker, fmt.Errorf("after message %d it goes on from %d", from, next))
	}
	return got, nil
}

// MessageAt returns the message at an offset within a queue's bounds or, where compaction has left a gap, the next.
func (p *Puller) MessageAt(ctx context.Context, q backend.Queue, offset layout.QueueOffset) (layout.Record, error) {
	got, err := p.pull(ctx, q, offset, 1, remoting.EveryTag)
	if len(got.items) == 0 {
		return layout.Record{}, cmp.Or(err, missing(q, offset))
	}
	return got.items[0].Record, nil
}

func expired(q backend.Queue, offset layout.QueueOffset) error {
	return backend.Errorf(backend.ErrGone, "message %d of %s/%s has expired; open the file again to read what is left", offset, q.Topic, q.Name())
}

func missing(q backend.Queue, offset layout.QueueOffset) error {
	return backend.Errorf(backend.ErrUnavailable,
		"the copy of %s that answers lacks message %d of %s/%s; try again when its master is back", q.Broker, offset, q.Topic, q.Name())
}

// unreadable reports whether a pull was answered, but its message is damaged or has expired.
func unreadable(err error) bool {
	_, damaged := errors.AsType[*backend.CorruptionError](err)
	return damaged || errors.Is(err, backend.ErrGone)
}

// tagFilter writes tags as a broker's filter, or asks for every message if that syntax cannot express them.
func tagFilter(topic string, tags []string) string {
	inexpressible := func(tag string) bool {
		return tag == "" || tag == remoting.EveryTag || strings.Contains(tag, "|") || tag[0] <= ' ' || tag[len(tag)-1] <= ' '
	}
	if len(tags) == 0 || slices.ContainsFunc(tags, inexpressible) || topic == layout.ScheduleTopic { // whose entries hold times, not tags
		return remoting.EveryTag
	}
	return strings.Join(tags, "||")
}

// Decode returns the messages in a reply, which borrow its memory, and counts them as traffic.
// It stops at a damaged record, with a *backend.CorruptionError. expected only sizes the result.
func (p *Puller) Decode(broker string, body []byte, expected int) ([]backend.Item, error) {
	items, err := appendRecords(make([]backend.Item, 0, min(expected, len(body)/layout.RecordOverhead)), broker, body)
	p.Traffic.Out.Add(len(items), len(body))
	return items, err
}

func appendRecords(items []backend.Item, broker string, body []byte) ([]backend.Item, error) {
	for len(body) > 0 {
		r, err := layout.ParseRecord(body)
		if err == nil {
			err = r.Verify()
		}
		switch {
		case err != nil:
		case r.SysFlag().Batch():
			inner := backend.Batch{Items: items}
			err = inner.AddUnpacked(r, 0, math.MaxInt64)
			items = inner.Items
		default:
			items = append(items, backend.Item{Record: r})
		}
		if err != nil {
			at, _ := layout.ClaimedOffset(body)
			return items, &backend.CorruptionError{File: "the log of " + broker, Offset: int64(at), LogOffset: at, Cause: err}
		}
		body = body[r.Size():]
	}
	return items, nil
}
