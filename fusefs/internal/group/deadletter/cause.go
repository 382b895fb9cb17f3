package deadletter

import (
	"strconv"

	"mqfs/layout"
)

// The properties in which a dead letter says why it died.
const (
	PropReason   = "MQFS_REASON"
	PropAttempts = "MQFS_ATTEMPTS"
)

// A Reason is how a message's last attempt ended. Programs read these words, so they must not change.
type Reason string

const (
	Rejected     Reason = "rejected"
	FailedFolder Reason = "failed-folder"
	Returned     Reason = "returned"
	TimedOut     Reason = "timed-out"
	ReaderClosed Reason = "reader-closed"
	Interrupted  Reason = "interrupted" // the mount ended
	Unknown      Reason = "unknown"     // a broker or an older mqfs wrote the letter
)

// A Cause is why a message became a dead letter.
type Cause struct {
	Reason   Reason
	Attempts int
}

// CauseOf reads a dead letter. Anyone may write to its topic, so only known words are passed on.
func CauseOf(letter layout.Record) Cause {
	p := letter.Properties()
	attempts, err := strconv.ParseUint(string(p.Get(PropAttempts)), 10, 31)
	if err != nil {
		attempts = uint64(max(letter.ReconsumeTimes(), 0)) // which is a broker's count
	}
	for _, reason := range []Reason{Rejected, FailedFolder, Returned, TimedOut, ReaderClosed, Interrupted} {
		if string(p.Get(PropReason)) == string(reason) {
			return Cause{reason, int(attempts)}
		}
	}
	return Cause{Unknown, int(attempts)}
}

// Origin returns the topic in which a dead letter died, or nil.
func Origin(p layout.Properties) []byte {
	if last := p.Get(PropLastTopic); last != nil {
		return last
	}
	return p.Get(layout.PropRetryTopic)
}
