package group

import (
	"cmp"
	"path/filepath"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/handover"
)

// NoDelay is the RetryDelay that brings a message back at once.
const NoDelay time.Duration = -1

// Policy says what becomes of a message that a worker does not finish. A field left at 0 takes its default.
type Policy struct {
	ClaimTimeout time.Duration // five minutes
	RetryDelay   time.Duration // ten seconds
	MaxAttempts  int           // 16
}

// Options configures a Service.
type Options struct {
	Policy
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
	// Report is told of failures that have no caller to return to.
	Report func(path string, err error)
	// Handover, if set, keeps claims and unsaved acknowledgements for a successor, and has those of the last process.
	Handover *handover.Log
	// LockTopic, if set, is held around each append of a dead letter.
	LockTopic func(topic string) (unlock func())
	// Manual starts no goroutine: the caller calls Step.
	Manual bool
}

func (o Options) withDefaults() Options {
	o.ClaimTimeout = cmp.Or(o.ClaimTimeout, 5*time.Minute)
	o.RetryDelay = max(cmp.Or(o.RetryDelay, 10*time.Second), 0)
	o.MaxAttempts = cmp.Or(o.MaxAttempts, 16)
	if o.LockTopic == nil {
		o.LockTopic = func(string) func() { return func() {} }
	}
	if o.FileName == nil {
		o.FileName = func(string) string { return "" }
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	return o
}

func (o Options) journalPath() string { return filepath.Join(o.Dir, "acks.journal") }
