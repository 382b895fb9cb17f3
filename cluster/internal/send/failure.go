package send

import (
	"strings"

	"mqfs/backend"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/timer"
)

// Codes that only a send is answered with.
const (
	notLeaderForQueue = 501
	goAway            = 1500
	lightQueueQuota   = 2017
)

// anyCode is for a refusal whose code depends on the broker's version.
const anyCode = -1

// refusals are the replies that a broker gives only before it has stored anything, by their code and some words of their
// remark. The first that fits counts.
var refusals = []struct {
	code  int
	words string
	kind  error
	why   string // follows the broker's name
}{
	{remoting.MessageIllegal, "timer message", backend.ErrInvalid, "refuses the message's time of delivery"},
	{remoting.MessageIllegal, "topic length", backend.ErrInvalid, "takes no messages for a topic with so long a name"},
	{remoting.MessageIllegal, "", backend.ErrTooLarge, "refuses a message this large; see its maxMessageSize"},
	{remoting.SystemError, "size exceeded", backend.ErrTooLarge, "refuses a message this large; see its maxMessageSize"},
	{remoting.SystemError, "Properties size", backend.ErrTooLarge, "refuses properties this large"},
	{remoting.SystemError, "NumberFormatException", backend.ErrInvalid, "cannot read a property as a number; DELAY must be a level, such as 3"},
	{remoting.SystemError, "The specified topic", backend.ErrInvalid, "refuses the topic's name"},
	{remoting.NoPermission, "is forbidden", backend.ErrDenied, "takes no such message from anyone; see its brokerPermission, or use another topic"},
	{lightQueueQuota, "", backend.ErrLimit, "has no room for more light queues; see its maxLmqConsumeQueueNum"},
	{remoting.SystemError, "[LMQ_", backend.ErrLimit, "has no room for more light queues; see its maxLmqConsumeQueueNum"},
	{remoting.SystemError, "create mapped file failed", backend.ErrUnavailable, "cannot add a file to its log; see its disk"},
	{remoting.SystemError, "replicas not enough", backend.ErrUnavailable, "takes no messages while too few of its replicas keep up"},
	{remoting.SystemError, "unable to service", backend.ErrUnavailable, "takes no messages yet"},
	{remoting.SystemError, "under flow control", backend.ErrUnavailable, "takes no more messages for that time of delivery"},
	{remoting.SystemError, "] not exist", backend.ErrUnavailable, "cannot make the group's dead-letter topic"},
	{anyCode, "request queueId", backend.ErrUnavailable, "no longer has this queue"},
	{notLeaderForQueue, "", backend.ErrUnavailable, "no longer has this queue of a static topic"},
	{goAway, "", backend.ErrUnavailable, "is shutting down"},
	{remoting.NotSupported, "", backend.ErrUnavailable, "takes no messages at the address that the name servers give"},
}

// doubt says why the messages may be stored in spite of a reply, or returns "".
func (t target) doubt(reply remoting.Command) string {
	switch code := reply.Code; {
	case code == remoting.FlushDiskTimeout:
		return " did not get them to its disk in time"
	case code == remoting.ReplicaNotAvailable || code == remoting.FlushReplicaTimeout:
		return " has them, but its replica is down or behind"
	// With DLedger, each of these also stands for a write that a majority did not confirm in time.
	case t.dledger && code == remoting.SystemError && (strings.Contains(reply.Remark, "replicas not enough") || reply.Busy()):
		return " has not had them confirmed by its replicas"
	}
	return ""
}

// failure tells the replies that refuse messages for certain from those after which they may be stored.
func (t target) failure(p payload, reply remoting.Command) error {
	broker, code := t.queue.Broker, reply.Code
	says := func(words string) bool { return strings.Contains(reply.Remark, words) }
	switch doubt := t.doubt(reply); {
	case doubt != "":
		return t.unknown(p, broker+doubt)
	case code == remoting.MessageIllegal && says("key is missing"):
		return needsKey(t.queue.Topic)
	case code == remoting.SystemError && (says("timerWheelEnable") || says("TimerMessageStore.isReject")): // the second, if it was off at the start
		return timer.ErrOff(broker)
	}
	for _, r := range refusals {
		if (r.code == code || r.code == anyCode) && says(r.words) {
			return backend.Errorf(r.kind, "%s %s: %s", broker, r.why, reply.QuoteRemark())
		}
	}
	switch code {
	case remoting.ServiceNotAvailable, remoting.TopicNotExist, remoting.GroupNotExist, remoting.InvalidParameter:
	default:
		if !reply.Denied() && !reply.Busy() { // The broker may have failed after it wrote them.
			return t.unknown(p, reply.Refusal(broker).Error())
		}
	}
	return reply.Refusal(broker)
}

// unknown takes its cause as text, so that the error cannot match one that means the queue is unchanged.
func (t target) unknown(p payload, cause string) error {
	return backend.Errorf(backend.ErrUnknown, "%d message(s) sent to %s/%s may or may not be stored; look before sending them again: %s",
		p.count, t.queue.Topic, t.queue.Name(), cause)
}
