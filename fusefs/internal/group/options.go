package group

import (
	"cmp"
	"path/filepath"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/steady"
	"mqfs/internal/periodic"
)

// NoDelay is the RetryDelay that brings a message back at once.
const NoDelay time.Duration = -1

// Policy says what becomes of a message that a worker does not finish. A field left at 0 takes its default.
type Policy struct {
	ClaimTimeout time.Duration // five minutes
	RetryDelay   time.Duration // ten seconds
	MaxAttempts  int           // 16
	// LaterDelays follow the second attempt and the later ones, in place of RetryDelay. The last repeats.
	LaterDelays []time.Duration
	// CountReads has a feed that is closed while it holds messages use an attempt on the first.
	CountReads bool
	// Tags, if there are any, are those of the only messages that are delivered.
	Tags []string
}

// WithDefaults returns the policy with every field in force. A RetryDelay of 0 then means no delay.
func (p Policy) WithDefaults() Policy {
	p.ClaimTimeout = cmp.Or(p.ClaimTimeout, 5*time.Minute)
	p.RetryDelay = max(cmp.Or(p.RetryDelay, 10*time.Second), 0)
	p.MaxAttempts = cmp.Or(p.MaxAttempts, 16)
	return p
}

// delayAfter returns the retry delay that follows the nth attempt, counted from 0.
func (p Policy) delayAfter(n int) time.Duration {
	if n = min(n, len(p.LaterDelays)); n > 0 {
		return p.LaterDelays[n-1]
	}
	return p.RetryDelay
}

// Options configures a Service.
type Options struct {
	Policy
	// PolicyOf, if set, gives each subscription a policy of its own, with every field in force. It must not wait.
	// It is asked when the subscription is loaded, and at UpdatePolicy.
	PolicyOf func(group, topic string, epoch backend.Epoch) Policy
	// Dir is the state directory, and FS reaches it even when the disk is full.
	// Over a read-only back end it is only read, and may be missing or empty.
	Dir string
	FS  backend.FS
	// Name names a message in a listing. The key is its first, or empty.
	Name func(m Ref, key string) string
	// FileName, if set, makes a label's FileName of that key.
	FileName func(key string) string
	// Now tells the time; nil is time.Now.
	Now func() time.Time
	// Clocks measure a retry delay across a restart. If nil they are the machine's, unless Now is set, which then serves.
	Clocks func() steady.Reading
	// Report is told of failures that have no caller to return to.
	Report func(path string, err error)
	// Handover, if set, keeps claims and unsaved acknowledgements for a successor, and has those of the last process.
	Handover *handover.Log
	// LockTopic, if set, is held around each append of a dead letter.
	LockTopic func(topic string) (unlock func())
	// Manual starts no goroutine: the caller calls Step.
	Manual bool
	// Activity, if set, lets the background doze. It must be told of each request, and of each change in the back end.
	Activity *periodic.Activity
}

func (o Options) withDefaults() Options {
	if all := o.WithDefaults(); o.PolicyOf == nil {
		o.PolicyOf = func(string, string, backend.Epoch) Policy { return all }
	}
	if o.LockTopic == nil {
		o.LockTopic = func(string) func() { return func() {} }
	}
	if o.FileName == nil {
		o.FileName = func(string) string { return "" }
	}
	if now := o.Now; o.Clocks == nil && now == nil {
		o.Clocks = steady.Machine
	} else if o.Clocks == nil {
		o.Clocks = func() steady.Reading { return steady.Reading{Wall: now()} }
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	return o
}

func (o Options) journalPath() string { return filepath.Join(o.Dir, "acks.journal") }
