package route

import (
	"context"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/cache"
	"mqfs/cluster/internal/remoting"
)

// policyTTL is how long a topic's cleanup policy is trusted. It changes only if the topic is made again.
const policyTTL = time.Minute

// Compaction knows which topics a broker compacts: it keeps only the last message with each key, and none without one.
type Compaction struct {
	Brokers *brokers.Client

	policies cache.LRU[TopicOnBroker, policy]
}

// TopicOnBroker is a key for what is known of one broker's part of a topic, until the topic is made again.
type TopicOnBroker struct {
	topic, broker string
	epoch         backend.Epoch
}

// On returns the key for a broker.
func (r *Route) On(broker string) TopicOnBroker { return TopicOnBroker{r.Topic, broker, r.Epoch} }

type policy struct {
	compacted, known bool
	fetched          time.Time
}

type topicConfig struct {
	Attributes map[string]string `json:"attributes"`
}

// Applies reports whether a broker compacts a topic. That is not known if this user may not see the topic's settings.
func (c *Compaction) Applies(ctx context.Context, r *Route, broker string) (compacted, known bool, _ error) {
	key := r.On(broker)
	p := c.policies.Get(key)
	if time.Since(p.fetched) < policyTTL {
		return p.compacted, p.known, nil
	}
	reply, err := c.Brokers.CallAny(ctx, broker, remoting.Request(remoting.GetTopicConfig, "topic", r.Topic))
	switch p = (policy{known: true, fetched: time.Now()}); {
	case err != nil:
		return false, false, err
	case reply.Version < remoting.Version5:
	case reply.Denied():
		p.known = false
	case reply.Busy():
		return false, false, reply.Refusal(broker)
	case reply.Code != remoting.Success: // it lacks the topic, which the caller's own request will find too
		return false, false, nil
	default:
		config, err := remoting.ParseBody[topicConfig](broker, reply)
		if err != nil {
			return false, false, err
		}
		p.compacted = strings.EqualFold(config.Attributes["cleanup.policy"], "COMPACTION")
	}
	c.policies.Set(key, p)
	return p.compacted, p.known, nil
}
