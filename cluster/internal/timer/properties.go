package timer

import (
	"bytes"

	"mqfs/layout"
)

const (
	timerPrefix       = "TIMER_"
	propDelaySeconds  = timerPrefix + "DELAY_SEC"
	propDelayMillis   = timerPrefix + "DELAY_MS"
	propDeliverMillis = timerPrefix + "DELIVER_MS"
	// propOutMillis is added by a broker's timer, as REAL_TOPIC is by its delay levels, and both stay on the delivered message.
	propOutMillis = timerPrefix + "OUT_MS"
	// propOverride starts a Timer's properties. It is never sent, so no copy of a stored message has it.
	propOverride = timerPrefix + "MQFS_OVERRIDE"
)

// request is what a message's properties say about its delay.
type request struct {
	asks      bool // for a delay
	served    bool // it is a copy of a message that a broker has held back already
	overrides int  // how many Timers have added theirs
}

func requestOf(p layout.Properties) (r request) {
	for name, value := range p.All() {
		switch string(name) {
		case layout.PropDelay, propDelaySeconds, propDelayMillis, propDeliverMillis:
			r.asks = r.asks || string(value) != "0" && value[0] != '-'
		case layout.PropRealTopic, propOutMillis:
			r.served = true
		case propOverride:
			r.overrides++
		}
	}
	return r
}

// Delays reports whether a message is to wait, which it does only outside a batch. A copy does not wait again.
func Delays(p layout.Properties) bool {
	r := requestOf(p)
	return r.overrides > 0 || r.asks && !r.served
}

// Resolve returns the properties to send outside a batch. It leaves out those of a delay that has been served, and those
// that a Timer's replace, as the broker would prefer them: it obeys DELAY before its timer, and delivers at once what has TIMER_OUT_MS.
func Resolve(p layout.Properties) layout.Properties {
	r := requestOf(p)
	if r.overrides == 0 && !r.served {
		return p
	}
	sent, current := make(layout.Properties, 0, len(p)), false
	for name, value := range p.All() {
		switch {
		case string(name) == propOverride:
			r.overrides--
			current = r.overrides == 0
		case current || !isDelay(name):
			sent = sent.Append(name, value)
		}
	}
	return sent
}

// Without leaves out every property of a delay, served or not.
func Without(p layout.Properties) (rest layout.Properties) {
	for name, value := range p.All() {
		if !isDelay(name) {
			rest = rest.Append(name, value)
		}
	}
	return rest
}

func isDelay(name []byte) bool {
	return string(name) == layout.PropDelay || bytes.HasPrefix(name, []byte(timerPrefix))
}

// Unreadable returns properties for which any broker of RocketMQ 5 refuses a lone message, with its timer on or off.
func Unreadable() layout.Properties { return layout.Properties(nil).With(propDelayMillis, "never") }
