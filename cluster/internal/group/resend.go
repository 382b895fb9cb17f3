package group

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// standInMark tells a group that sendToPop has made from anyone else's. It is "mqfs" in ASCII, as the id of a replica.
const standInMark = 0x6d716673

// A resend is one dead letter on its way back to its group.
type resend struct {
	*Consumers
	group, topic string
	from, broker string // which has the letter, and which gets the copy
	version5     bool   // the second is RocketMQ 5
	letter       layout.Record
}

// Resend chooses the retry topic that the group's consumers read.
func (c *Consumers) Resend(ctx context.Context, group, topic string, letter layout.Record, from backend.Queue) error {
	s := c.Groups
	if s.ErrReadOnly != nil {
		return s.ErrReadOnly
	}
	r, err := s.Routes.Get(ctx, topic)
	if err != nil {
		return err
	}
	one := resend{Consumers: c, group: group, topic: topic, from: from.Broker, broker: from.Broker, letter: letter}
	if len(r.Brokers) > 0 && !slices.Contains(r.Brokers, one.broker) { // a POP consumer asks only the topic's brokers
		one.broker = r.Brokers[0]
	}
	if err := s.Tables.checkOwn(ctx, one.broker); err != nil {
		return err
	}
	if mounts := s.Leases.Holders(ctx, one.broker, group, topic); len(mounts) > 0 {
		return backend.Errorf(backend.ErrTaken, "the mount %.200q consumes %s as the group %s, and reads no retry topic; move the letter to pending/ there", mounts[0].ID, topic, group)
	}
	online, err := c.Finder.On(ctx, one.broker, group, topic)
	if err != nil {
		return err
	}
	one.version5 = online.Version5
	return one.deliver(ctx, online)
}

// deliver goes by the consumers that are online, or else by the retry topics in which they have left offsets.
func (r resend) deliver(ctx context.Context, online clients.Presence) error {
	names := layout.RetryTopics(r.group, r.topic)
	own, err := r.Groups.ownBrokersOf(ctx, r.topic)
	if err != nil {
		return err
	}
	used, err := r.Groups.Tables.withOffsets(ctx, own, r.group, names)
	pulled := slices.Contains(used, names[0])
	popped := slices.Contains(used, names[1]) || slices.Contains(used, names[2]) || !online.LastPop.IsZero()
	switch {
	case err != nil:
		return err
	case online.ReadsRetries() && r.version5 && r.broker == r.from && r.isOrderly(ctx):
		return r.sendBack(ctx)
	case online.ReadsRetries():
	case online.Pops(), popped && !pulled && len(online.Clients) == 0:
		return r.sendToPop(ctx, names[1])
	case len(online.Clients) > 0:
		return backend.Errorf(backend.ErrTaken, "the client %s consumes as the group %s, but reads no retry topic, so it would not get the letter", online.Clients[0], r.group)
	case popped:
		return backend.Errorf(backend.ErrTaken, "the group %s has had both push and POP consumers, which read different retry topics; start one of its consumers, and try again", r.group)
	}
	return r.send(ctx, names[0])
}

func (r resend) isOrderly(ctx context.Context) bool {
	all, _ := r.Finder.Describe(ctx, []string{r.broker}, r.group, r.topic) // send notices what this misses
	return slices.ContainsFunc(all, func(c backend.Client) bool { return c.Orderly })
}

// sendBack is for a group whose queues are locked, as RocketMQ 5 makes a dead letter of whatever is sent to its retry topic.
// The broker copies the letter itself, after its shortest delay, and goes on counting its attempts.
func (r resend) sendBack(ctx context.Context) error {
	groups, err := r.Groups.Tables.fromMaster(ctx, groupsTable, r.broker)
	if err != nil {
		return err
	}
	if queues := groups.settings[r.group].RetryQueues; queues != nil && *queues <= 0 { // the broker would report success
		return backend.Errorf(backend.ErrInvalid, "the group %s has no retry queue on %s, which would drop the letter; give it one with mqadmin updateSubGroup -q 1", r.group, r.broker)
	}
	return r.Sender.SendBack(ctx, r.broker, r.group, r.topic, r.letter.LogOffset())
}

// sendToPop needs a group named after the rest of the retry topic, as a broker takes each such topic for a group's own.
// It would make one and keep it, so this makes a stand-in for the moment.
func (r resend) sendToPop(ctx context.Context, retries string) error {
	settings, err := r.Groups.Brokers.MasterSettings(ctx, r.broker)
	if err != nil {
		return err
	} else if settings.SkipsOldRetries {
		return backend.Errorf(backend.ErrInvalid, "%s takes no message for a retry topic with + in its name, and reads no other; set its retrieveMessageFromPopRetryTopicV1=true", r.broker)
	}
	r.standInMu.Lock()
	defer r.standInMu.Unlock()
	tables, namesake := r.Groups.Tables, strings.TrimPrefix(retries, layout.RetryPrefix)
	if err := r.checkUnused(ctx, namesake); err != nil {
		return err
	}
	if err := tables.create(ctx, r.broker, groupSettings{Name: namesake, SlowReplica: standInMark}); err != nil {
		return fmt.Errorf("a broker takes a message for %s only while there is a group %s: %w", retries, namesake, err)
	}
	defer func() { _ = tables.remove(context.WithoutCancel(ctx), r.broker, namesake, true) }() // if it stays, the next letter removes it
	return r.send(ctx, retries)
}

// checkUnused fails if any master has offsets of a group's, or has the group other than as a stand-in that was left behind.
func (r resend) checkUnused(ctx context.Context, namesake string) error {
	for _, kind := range []tableKind{groupsTable, offsetsTable} {
		tables, err := r.Groups.Tables.fromMasters(ctx, kind)
		if err != nil {
			return err
		}
		for _, t := range tables {
			if _, has := t.groups[namesake]; has && t.settings[namesake].SlowReplica != standInMark {
				return backend.Errorf(backend.ErrTaken, "the group %s on %s would get the letter too, as its retry topic is also that of %s for POP; "+
					"remove that group if nobody uses it, or else write the letter to its topic", namesake, t.broker, r.group)
			}
		}
	}
	return nil
}

// startAtZero gives the group an offset in a retry queue, if it has none. Without one, a consumer may start after the letter.
func (r resend) startAtZero(ctx context.Context, q backend.Queue) error {
	client, tables := r.Groups.Brokers, r.Groups.Tables
	offsets, err := tables.fromMaster(ctx, offsetsTable, r.broker)
	if _, has := offsets.groups[r.group][q.Topic][q.ID]; has || err != nil {
		return err
	}
	defer tables.OffsetsChanged(r.broker)
	for remedies := 2; ; remedies-- {
		reply, err := client.CallMaster(ctx, r.broker, remoting.CommitRequest(r.group, q, 0))
		switch {
		case err != nil, reply.Code == remoting.Success:
			return err
		case reply.Code == remoting.GroupNotExist && remedies > 0:
			err = tables.CopyGroup(ctx, r.broker, r.group)
		case reply.Code == remoting.TopicNotExist && remedies > 0:
			err = client.TellMaster(ctx, r.broker, remoting.Request(remoting.UpdateTopic, "topic", q.Topic, "defaultTopic", q.Topic,
				"readQueueNums", "1", "writeQueueNums", "1", "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false"))
		default:
			err = reply.Refusal(r.broker)
		}
		if err != nil {
			return err
		}
	}
}

func (r resend) send(ctx context.Context, retries string) error {
	q := backend.Queue{Topic: retries, Broker: r.broker}
	if err := r.startAtZero(ctx, q); err != nil {
		return fmt.Errorf("giving the group %s a place in %s: %w", r.group, retries, err)
	}
	id, err := r.Sender.Retry(ctx, q, r.letter, r.properties())
	if err == nil && r.version5 && r.diedAgain(ctx, id) {
		return backend.Because(backend.ErrTaken, backend.Errorf(backend.ErrDeadAgain,
			"%s has put the letter back in dead/ under a new name, as a client has locked queues of the group %s; try again once that has stopped", r.broker, r.group))
	}
	return err
}

// diedAgain reports whether the broker is known to have stored a copy outside the retry topic. Its reply does not say.
func (r resend) diedAgain(ctx context.Context, copyID string) bool {
	id, ok := layout.ParseID(copyID)
	if !ok {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	reply, _ := r.Groups.Brokers.CallMaster(ctx, r.broker,
		remoting.Request(remoting.ViewMessageByID, "offset", remoting.Decimal(id.Offset), "topic", string(r.letter.Topic())))
	stored, err := layout.ParseRecord(reply.Body)
	return err == nil && !strings.HasPrefix(string(stored.Topic()), layout.RetryPrefix)
}

// properties leaves out what told of the letter's earlier attempts. The sender leaves out what would delay or divert the copy.
func (r resend) properties() (kept layout.Properties) {
	for name, value := range r.letter.Properties().All() {
		switch string(name) {
		case layout.PropRetryTopic, layout.PropChecksum, layout.PropRealTopic, "REAL_QID", "WAIT",
			"RECONSUME_TIME", "MAX_RECONSUME_TIMES", "1ST_POP_TIME", "MQFS_REASON", "MQFS_ATTEMPTS", "MQFS_LAST_TOPIC":
		default:
			kept = kept.Append(name, value)
		}
	}
	return kept.With(layout.PropRetryTopic, r.topic) // a client shows the copy under that name
}
