package lease

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
)

type messageQueue struct {
	Topic  string `json:"topic"`
	Broker string `json:"brokerName"`
	ID     int32  `json:"queueId"`
}

func (l *lease) lockRequest(code int, queues []backend.Queue) remoting.Command {
	body := struct {
		Group  string         `json:"consumerGroup"`
		Client string         `json:"clientId"`
		Queues []messageQueue `json:"mqSet"`
	}{Group: l.group, Client: l.ClientID}
	for _, q := range queues {
		body.Queues = append(body.Queues, messageQueue(q))
	}
	return remoting.JSONRequest(code, body)
}

// lock takes or renews the locks on queues of one broker.
func (l *lease) lock(ctx context.Context, queues []backend.Queue) error {
	broker := queues[0].Broker
	if len(queues) > len(l.locked[broker]) {
		l.locked[broker] = queues
	}
	granted, err := brokers.AskMaster[struct {
		Queues []messageQueue `json:"lockOKMQSet"`
	}](ctx, l.Brokers, broker, l.lockRequest(remoting.LockQueues, queues))
	if err != nil || len(granted.Queues) >= len(queues) {
		return err
	}
	// A broker goes on listing a client that died during a heartbeat, or whose machine did, so a listed holder may be dead too.
	const ifDead = "the locks of one that has died lapse within a minute"
	if holders := l.Holders(ctx, broker, l.group, l.topic); len(holders) > 0 {
		return backend.Errorf(backend.ErrTaken, "the mount %.200q at %.60s consumes %s as the group %s; wait until it has been idle for a few seconds, or use another group; %s",
			holders[0].ID, holders[0].Address, l.topic, l.group, ifDead)
	}
	return backend.Errorf(backend.ErrTaken, "a client that is not connected to %s has locked %s for the group %s; %s", broker, l.topic, l.group, ifDead)
}

// unlock gives back all the locks. It cannot fail: a broker that does not hear it lets them lapse.
func (l *lease) unlock(ctx context.Context) {
	var all sync.WaitGroup
	for broker, queues := range l.locked {
		all.Go(func() {
			defer l.OffsetsChanged(broker)
			if l.Brokers.TellMaster(ctx, broker, l.lockRequest(remoting.UnlockQueues, queues)) == nil {
				_ = l.Brokers.TellMaster(ctx, broker, remoting.Request(remoting.UnregisterClient, "clientID", l.ClientID, "producerGroup", l.holderGroup()))
			}
		})
	}
	all.Wait()
	clear(l.locked)
}

// holderGroup is the group that the holder of the locks joins, because a broker does not say who has a lock.
// It is a producer group, since real consumers would leave a share of the queues to a fellow consumer.
func (k key) holderGroup() string {
	sum := sha256.Sum256([]byte(k.topic + "@" + k.group))
	return fmt.Sprintf("mqfs-lease-%x", sum[:12])
}

// announce joins the holderGroup. That only lets other mounts name this one in their errors, so a failure is ignored.
func (l *lease) announce(ctx context.Context, broker string) {
	_ = l.Brokers.TellMaster(ctx, broker, remoting.JSONRequest(remoting.Heartbeat, struct {
		Client    string              `json:"clientID"`
		Producers []map[string]string `json:"producerDataSet"`
	}{l.ClientID, []map[string]string{{"groupName": l.holderGroup()}}}))
}

// Holders lists the other mounts that have joined a subscription's holderGroup. A broker that fails to say has none.
func (c *Config) Holders(ctx context.Context, broker, group, topic string) (mounts []backend.Client) {
	body, _ := brokers.AskMaster[struct {
		Clients []struct {
			ID      string `json:"clientId"`
			Address string `json:"clientAddr"`
		} `json:"connectionSet"`
	}](ctx, c.Brokers, broker, remoting.Request(remoting.GetProducerConnections, "producerGroup", key{group, topic}.holderGroup()))
	for _, other := range body.Clients {
		if other.ID != c.ClientID {
			mounts = append(mounts, backend.Client{ID: other.ID, Address: other.Address, Mode: backend.ModeMount, Unknown: "only that mount knows its claims"})
		}
	}
	return mounts
}
