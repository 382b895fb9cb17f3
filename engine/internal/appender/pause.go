package appender

import (
	"mqfs/engine/internal/queuetable"
	"mqfs/internal/vfs"
)

// These methods are for the other parts that change what an append also touches.

// Pause runs do while no append is in progress. Every producer waits for it, so it must not sync.
func (a *Appender) Pause(do func() error) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return do()
}

// Flushed calls look at a moment when the files hold all that the table shows.
func (a *Appender) Flushed(look func(*queuetable.State)) error {
	return a.Pause(func() error {
		err := a.flushBacklog()
		if err == nil {
			a.Table.Read(look)
		}
		return err
	})
}

// Hold makes appends to one topic wait until release is called. Only one topic can be held at a time.
func (a *Appender) Hold(topic string) (release func()) {
	hold := func(topic string) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.held = topic
		a.released.Broadcast()
	}
	hold(topic)
	return func() { hold("") }
}

// RollIf starts a new segment if a condition holds, with no append in between.
// It comes before a deletion, so it may use the reserve.
func (a *Appender) RollIf(condition func(*queuetable.State) bool) error {
	return a.Pause(func() error {
		var due bool
		if a.Table.Read(func(s *queuetable.State) { due = condition(s) }); !due {
			return nil
		}
		return a.Guard.Reserve.Retry(a.roll)
	})
}

// RewriteEntries writes repaired entries to a queue's files, unless their messages have been deleted meanwhile.
func (a *Appender) RewriteEntries(v *queuetable.View, repaired queuetable.Overlay) error {
	return a.Pause(func() error {
		if now, err := a.Table.View(v.Name(), v.Topic.Epoch); err != nil || now.First > repaired.From || a.Guard.Writable() != nil {
			return nil //nolint:nilerr // there is nothing left to repair, or no way to
		}
		return vfs.IgnoreShortage(repaired.Write(v.Entries, repaired.From))
	})
}
