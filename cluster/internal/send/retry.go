package send

import (
	"context"
	"math"

	"mqfs/backend"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/timer"
	"mqfs/layout"
)

// Retry sends a stored message to a queue of a retry topic, with other properties and no delay, and returns the copy's id.
// It keeps the body as it is stored, with its flags. The topic need have no route yet.
func (s *Sender) Retry(ctx context.Context, q backend.Queue, r layout.Record, properties layout.Properties) (id string, _ error) {
	const compression = layout.FlagCompressed | layout.FlagZlib
	to, err := s.unrouted(ctx, q)
	if err != nil {
		return "", err
	}
	p := payload{count: 1, born: r.Born(), body: r.StoredBody(), properties: to.appendProperties(nil, timer.Without(properties), true)}
	request := p.request(q)
	request.Fields["f"], request.Fields["h"] = remoting.Decimal(r.SysFlag()&compression), remoting.Decimal(r.Header().Flag)
	reply, err := s.call(ctx, to, p, request)
	return reply.Fields["msgId"], err
}

// SendBack has a broker copy one of its records to a group's retry topic, after its shortest delay.
func (s *Sender) SendBack(ctx context.Context, broker, group, topic string, at layout.LogOffset) error {
	to, err := s.unrouted(ctx, backend.Queue{Topic: layout.RetryPrefix + group, Broker: broker})
	if err != nil {
		return err
	}
	_, err = s.call(ctx, to, payload{count: 1}, remoting.Request(remoting.SendMessageBack,
		"group", group, "originTopic", topic, "offset", remoting.Decimal(at),
		"delayLevel", "1", "maxReconsumeTimes", remoting.Decimal(math.MaxInt32), "unitMode", "false"))
	return err
}

// unrouted is the part of a target that follows from its broker alone.
func (s *Sender) unrouted(ctx context.Context, q backend.Queue) (target, error) {
	settings, err := s.Settings.Get(ctx, q.Broker)
	return s.targetOn(settings, q), err
}
