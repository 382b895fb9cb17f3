// Package timer has the brokers hold messages back, by the timer of RocketMQ 5.
//
// A Timer gives properties to add after a message's own. The sender passes the whole through Resolve.
package timer

import (
	"context"
	"time"

	"mqfs/backend"
	"mqfs/cluster/internal/brokers"
	"mqfs/cluster/internal/remoting"
	"mqfs/cluster/internal/route"
	"mqfs/internal/age"
	"mqfs/layout"
)

// Timer turns delays into properties, by the settings of each queue's broker.
type Timer struct {
	Routes   *route.Table
	Settings *brokers.SettingsCache // of the masters
}

// Properties implements backend.Capabilities.Timer. The broker's clock decides when a time has come, or an age has passed.
func (t *Timer) Properties(ctx context.Context, q backend.Queue, d backend.Delay) (layout.Properties, error) {
	_, q, err := t.Routes.Resolve(ctx, q, 0)
	if err != nil {
		return nil, err
	}
	s, err := t.Settings.Get(ctx, q.Broker)
	switch {
	case err != nil:
		return nil, err
	case !s.TimerWheel && !s.Version5: // It would ignore the properties, and deliver at once.
		return nil, backend.Errorf(backend.ErrNoTimer, "%s runs RocketMQ 4, which has no timer; delays need RocketMQ 5, or a store", q.Broker)
	case !s.TimerWheel && !s.Hidden: // With hidden settings, the broker's answer to the send tells this, and its limit too.
		return nil, ErrOff(q.Broker)
	}
	wait := d.For
	if !d.Until.IsZero() {
		wait = time.Until(d.Until)
	}
	// The broker rounds a time down to its step, so it is asked for one step more.
	p, most := layout.Properties(nil).With(propOverride, "1"), s.TimerLimit-s.TimerStep
	switch {
	case wait <= 0:
		return p, nil
	case s.TimerLimit > 0 && wait > most:
		return nil, backend.Errorf(backend.ErrInvalid, "%s holds a message back for at most %s, less the %s by which it rounds; raise its timerMaxDelaySec",
			q.Broker, age.Format(s.TimerLimit), age.Format(s.TimerStep))
	case d.Until.IsZero():
		return p.With(propDelayMillis, remoting.Decimal((wait-1).Milliseconds()+1+s.TimerStep.Milliseconds())), nil
	}
	return p.With(propDeliverMillis, remoting.Decimal(d.Until.Add(s.TimerStep+time.Millisecond-1).UnixMilli())), nil
}

// ErrOff is the error for a delay on a broker whose timer is off.
func ErrOff(broker string) error {
	return backend.Errorf(backend.ErrNoTimer, "the timer of %s is off; start it with timerWheelEnable=true", broker)
}
