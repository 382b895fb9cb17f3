package send

import (
	"context"
	"errors"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/route"
	"mqfs/cluster/internal/timer"
)

// trialTTL is how long the outcome of a trial holds. A topic's cleanup policy changes only if it is made again.
const trialTTL = 10 * time.Minute

var errNeedsKey = errors.New("a key is needed")

type trial struct {
	compacted bool
	made      time.Time
}

func needsKey(topic string) error {
	return backend.Because(errNeedsKey, backend.Errorf(backend.ErrInvalid,
		`the topic %q is compacted, so its broker would drop a message without a key; write to keys/<key>, or give JSON lines "keys"`, topic))
}

// Unkeyed implements backend.Capabilities.Unkeyed. Any other failure is left for the send to report.
func (s *Sender) Unkeyed(ctx context.Context, q backend.Queue) error {
	if to, err := s.resolve(ctx, q, 0); err == nil && to.compacted {
		return needsKey(q.Topic)
	}
	return nil
}

// compacts reports whether a target's broker, of RocketMQ 5, compacts its topic. It would take a batch without keys, and drop it later.
func (s *Sender) compacts(ctx context.Context, r *route.Route, to target) (bool, error) {
	if to.isRetryTopic() { // which takes no batches
		return false, nil
	}
	compacted, known, err := s.Compaction.Applies(ctx, r, to.queue.Broker)
	if known || err != nil {
		return compacted, err
	}
	key := r.On(to.queue.Broker)
	last := s.trials.Get(key)
	if time.Since(last.made) > trialTTL {
		if last.compacted, err = s.tryUnkeyed(ctx, to); err != nil {
			return false, err
		}
		s.trials.Set(key, trial{last.compacted, time.Now()})
	}
	return last.compacted, nil
}

// tryUnkeyed is for a user who may not see a topic's settings. It sends a lone message without a key, which no broker
// stores, as its delay is not a number. A broker that compacts the topic objects to the missing key first.
func (s *Sender) tryUnkeyed(ctx context.Context, to target) (compacted bool, _ error) {
	err := s.send(ctx, to, payload{body: []byte("-"), properties: timer.Unreadable(), diverted: true})
	switch {
	case errors.Is(err, errNeedsKey):
		return true, nil
	case errors.Is(err, backend.ErrInvalid) || errors.Is(err, backend.ErrNoTimer):
		return false, nil
	case errors.Is(err, backend.ErrUnknown):
		return false, backend.Errorf(backend.ErrUnavailable, "%s did not say whether it compacts the topic %q", to.queue.Broker, to.queue.Topic)
	}
	return false, err
}
