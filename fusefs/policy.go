package fusefs

import (
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/group"
	"mqfs/fusefs/internal/settings"
)

func defaultSettings(o Options) settings.Values {
	v := settings.Defaults(o.Hold, o.Marker)
	p := group.Policy{ClaimTimeout: o.ClaimTimeout, RetryDelay: o.RetryDelay, MaxAttempts: o.MaxAttempts}.WithDefaults()
	v.ClaimTimeout, v.MaxAttempts, v.RetryDelays = p.ClaimTimeout, p.MaxAttempts, []time.Duration{p.RetryDelay}
	return v
}

func (s *services) claimPolicy(name, topic string, epoch backend.Epoch) group.Policy {
	v := s.Settings.Values(settings.Scope{Group: name, Topic: topic, Epoch: epoch})
	return group.Policy{
		ClaimTimeout: v.ClaimTimeout, MaxAttempts: v.MaxAttempts, RetryDelay: v.RetryDelays[0], LaterDelays: v.RetryDelays[1:],
		CountReads: v.CountReads, Tags: v.Tags,
	}
}
