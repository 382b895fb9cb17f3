package group

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/clients"
	"mqfs/cluster/internal/remoting"
	"mqfs/layout"
)

// A resend is one dead letter on its way back to its group.
type resend struct {
	*Consumers
	group, topic string
	broker       string // which gets the copy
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
	one := resend{c, group, topic, from.Broker, letter}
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
	names := layout.RetryTopics(group, topic)
	popRetries, err := s.Tables.withOffsets(ctx, r.Brokers, group, names[1:])
	switch pops := len(popRetries) > 0 || !online.LastPop.IsZero(); {
	case err != nil:
		return err
	case online.ReadsRetries() && online.Version5 && one.broker == from.Broker && one.isOrderly(ctx):
		return one.sendBack(ctx)
	case online.ReadsRetries():
	case pops || slices.ContainsFunc(online.Clients, func(c clients.Client) bool { return c.Mode == backend.ModePop }):
		return one.sendToPop(ctx, names[1])
	case len(online.Clients) > 0:
		return backend.Errorf(backend.ErrTaken, "the client %s consumes as the group %s, but reads no retry topic, so it would not get the letter", online.Clients[0], group)
	}
	return one.send(ctx, names[0])
}

func (r resend) isOrderly(ctx context.Context) bool {
	all, _ := r.Finder.Describe(ctx, []string{r.broker}, r.group, r.topic) // send notices what this misses
	return slices.ContainsFunc(all, func(c backend.Client) bool { return c.Orderly })
}

// sendBack is for a group whose queues are locked, as RocketMQ 5 makes a dead letter of whatever is sent to its retry topic.
// The broker copies the letter itself, after its shortest delay, and goes on counting its attempts.
func (r resend) sendBack(ctx context.Context) error {
	return r.Groups.Brokers.TellMaster(ctx, r.broker, remoting.Request(remoting.SendMessageBack,
		"group", r.group, "originTopic", r.topic, "offset", remoting.Decimal(r.letter.LogOffset()),
		"delayLevel", "1", "maxReconsumeTimes", remoting.Decimal(math.MaxInt32), "unitMode", "false"))
}

// sendToPop needs a group named after the rest of the retry topic, as a broker takes each such topic for a group's own.
// It would make one and keep it, so this makes one for the moment.
func (r resend) sendToPop(ctx context.Context, retries string) (err error) {
	tables, namesake := r.Groups.Tables, strings.TrimPrefix(retries, layout.RetryPrefix)
	settings, err := r.settings(ctx, r.broker)
	if err != nil {
		return err
	}
	if settings.GetBool("enableRetryTopicV2", false) && !settings.GetBool("retrieveMessageFromPopRetryTopicV1", true) {
		return backend.Errorf(backend.ErrInvalid, "%s takes no message for a retry topic with + in its name, and reads no other; set its retrieveMessageFromPopRetryTopicV1=true", r.broker)
	}
	groups, err := tables.fromMaster(ctx, groupsTable, r.broker)
	if err != nil {
		return err
	}
	offsets, err := tables.fromMaster(ctx, offsetsTable, r.broker)
	if err != nil {
		return err
	}
	if len(offsets.groups[namesake]) > 0 {
		return backend.Errorf(backend.ErrTaken, "the group %s reads %s too, so the letter would not reach %s alone", namesake, retries, r.group)
	}
	if _, exists := groups.groups[namesake]; !exists {
		if err := tables.create(ctx, r.broker, namesake); err != nil {
			return fmt.Errorf("a broker takes a message for %s only while there is a group %s: %w", retries, namesake, err)
		}
		defer func() { _ = tables.remove(context.WithoutCancel(ctx), r.broker, namesake, true) }() // if it stays, it does no harm
	}
	if len(offsets.groups[r.group][retries]) == 0 {
		if err := r.startAtZero(ctx, retries); err != nil {
			return err
		}
	}
	return r.send(ctx, retries)
}

// startAtZero does what a broker does before the first retry. Without an offset, a POP may start after the letter.
func (r resend) startAtZero(ctx context.Context, retries string) error {
	client := r.Groups.Brokers
	defer r.Groups.Tables.OffsetsChanged(r.broker)
	commit := remoting.CommitRequest(r.group, backend.Queue{Topic: retries}, 0)
	if err := client.TellMaster(ctx, r.broker, commit); !errors.Is(err, backend.ErrNotFound) {
		return err
	}
	if err := client.TellMaster(ctx, r.broker, remoting.Request(remoting.UpdateTopic, "topic", retries, "defaultTopic", retries,
		"readQueueNums", "1", "writeQueueNums", "1", "perm", "6", "topicFilterType", "SINGLE_TAG", "order", "false")); err != nil {
		return err
	}
	return client.TellMaster(ctx, r.broker, commit)
}

// send keeps the body as it is stored, with its flags. A broker makes a retry topic that it lacks.
func (r resend) send(ctx context.Context, retries string) error {
	const compression = layout.FlagCompressed | layout.FlagZlib
	request := remoting.Request(remoting.SendMessage, "a", "mqfs", "b", retries, "c", retries, "d", "1", "e", "0",
		"f", remoting.Decimal(r.letter.SysFlag()&compression), "g", remoting.Decimal(r.letter.Born()), "h", remoting.Decimal(r.letter.Header().Flag),
		"i", string(r.properties()), "j", "0", "l", remoting.Decimal(math.MaxInt32))
	request.Body = r.letter.StoredBody()
	reply, err := r.Groups.Brokers.CallMaster(ctx, r.broker, request)
	switch {
	case errors.Is(err, remoting.ErrNoReply), reply.Code == remoting.FlushDiskTimeout,
		reply.Code == remoting.ReplicaNotAvailable, reply.Code == remoting.FlushReplicaTimeout:
		return backend.Errorf(backend.ErrUnknown, "%s has not confirmed the copy in %s, so the letter stays, and sending it again may double it", r.broker, retries)
	case err != nil:
		return err
	case reply.Code != remoting.Success:
		return reply.Refusal(r.broker)
	case reply.Version >= remoting.Version5 && r.diedAgain(ctx, reply.Fields["msgId"]):
		return backend.Because(backend.ErrTaken, backend.Errorf(backend.ErrDeadAgain,
			"%s has put the letter back in dead/ under a new name, as a client has locked queues of the group %s; try again once that has stopped", r.broker, r.group))
	}
	return nil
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

// properties leaves out what told of the letter's earlier attempts, and what would make a broker delay or divert the copy.
func (r resend) properties() (kept layout.Properties) {
	for name, value := range r.letter.Properties().All() {
		switch text := string(name); text {
		case layout.PropRetryTopic, layout.PropChecksum, layout.PropDelay, layout.PropRealTopic, "REAL_QID", "TRAN_MSG", "WAIT",
			"RECONSUME_TIME", "MAX_RECONSUME_TIMES", "POP_CK", "1ST_POP_TIME", "MQFS_REASON", "MQFS_ATTEMPTS", "MQFS_LAST_TOPIC":
		default:
			if !strings.HasPrefix(text, "TIMER_") && !strings.HasPrefix(text, "INNER_MULTI_") {
				kept = kept.Append(name, value)
			}
		}
	}
	return kept.With(layout.PropRetryTopic, r.topic) // a client shows the copy under that name
}
