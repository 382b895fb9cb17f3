package group

import (
	"context"

	"mqfs/fusefs/internal/group/deadletter"
)

// Forward acknowledges a pending message if send succeeds. Nobody can claim it meanwhile.
func (sub *Subscription) Forward(ctx context.Context, m Ref, send func() error) error {
	return sub.forward(ctx, m, func(*claim) error { return send() })
}

// ForwardClaim is Forward for a claimed message, whose claim starts anew if send fails.
func (sub *Subscription) ForwardClaim(ctx context.Context, name string, send func() error) error {
	return sub.forwardClaim(ctx, name, func(*claim) error { return send() })
}

// Reject makes a dead letter of a pending message, whatever attempts it has left. It returns the letter, or the zero Ref if it has lost sight of that.
func (sub *Subscription) Reject(ctx context.Context, m Ref, why deadletter.Reason) (letter Ref, err error) {
	err = sub.forward(ctx, m, func(c *claim) (err error) {
		letter, err = sub.deadLetters.write(ctx, c, why)
		return err
	})
	return letter, err
}

// RejectClaim is Reject for a claimed message.
func (sub *Subscription) RejectClaim(ctx context.Context, name string, why deadletter.Reason) (letter Ref, err error) {
	err = sub.forwardClaim(ctx, name, func(c *claim) (err error) {
		letter, err = sub.deadLetters.write(ctx, c, why)
		return err
	})
	return letter, err
}

func (sub *Subscription) forward(ctx context.Context, m Ref, send func(*claim) error) error {
	p := sub.progress
	var c *claim
	err := sub.takePending(ctx, m, "", func(q *queue) error {
		c = p.claims.add(q, m.Offset)
		return nil
	})
	if err == nil {
		err = send(c)
		p.finishOr(c, err, func() { p.claims.release(c) })
	}
	return err
}

func (sub *Subscription) forwardClaim(ctx context.Context, name string, send func(*claim) error) error {
	var c *claim
	err := sub.changeClaim(ctx, name, func(found *claim) {
		c = found
		c.pause()
	})
	if err == nil {
		err = send(c)
		sub.progress.finishOr(c, err, func() {
			if c.name != "" { // it may have been returned meanwhile
				sub.progress.claims.touch(c)
			}
		})
	}
	return err
}
