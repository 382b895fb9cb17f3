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
	// propOverride starts a Timer's properties. It is never sent, so no copy of a stored message has it.
	propOverride = timerPrefix + "MQFS_OVERRIDE"
)

// Delays reports whether properties say when to deliver. A broker overlooks that in a batch.
func Delays(p layout.Properties) bool {
	for name, value := range p.All() {
		switch string(name) {
		case layout.PropDelay, propDelaySeconds, propDelayMillis, propDeliverMillis, propOverride:
			if string(value) != "0" {
				return true
			}
		}
	}
	return false
}

// Resolve returns the properties to send. A Timer's replace those of any earlier delay, which the broker would prefer:
// it obeys DELAY before its timer, and delivers at once what has TIMER_OUT_MS, as a copy of a delayed message does.
func Resolve(p layout.Properties) layout.Properties {
	overrides := 0
	for name := range p.All() {
		if string(name) == propOverride {
			overrides++
		}
	}
	if overrides == 0 {
		return p
	}
	sent := make(layout.Properties, 0, len(p))
	for name, value := range p.All() {
		switch {
		case string(name) == propOverride:
			overrides--
		case overrides == 0 || string(name) != layout.PropDelay && !bytes.HasPrefix(name, []byte(timerPrefix)):
			sent = sent.Append(name, value)
		}
	}
	return sent
}
