// Package periodic runs a service's background step, and lets it doze while nothing happens.
package periodic

import "time"

// Loop says when a step is due.
type Loop struct {
	Every time.Duration
	// Soon, if set, cuts a wait short.
	Soon <-chan struct{}
	// Activity, if set, lets the loop doze: it then takes a step only every dozeEvery.
	Activity *Activity
	// Busy, if set, is asked before dozing whether the step has work that time alone brings on.
	Busy func() bool
}

// Run calls step whenever it is due, until done is closed. It reports only the first of a run of failures.
func (l Loop) Run(done <-chan struct{}, step func() error, report func(error)) {
	failing := false
	l.Repeat(done, func() (ok bool) {
		err := step()
		if err != nil && !failing {
			report(err)
		}
		failing = err != nil
		return !failing
	})
}

// Repeat is Run for a step that reports its own failures. A loop does not doze after one.
func (l Loop) Repeat(done <-chan struct{}, step func() (ok bool)) {
	quiet := quietSpell{activity: l.Activity, since: time.Now()}
	ticker := time.NewTicker(l.Every)
	defer ticker.Stop()
	for ok := true; ; {
		due, woken := ticker.C, quiet.doze(func() bool { return !ok || l.Busy != nil && l.Busy() })
		if woken != nil {
			ticker.Stop()
			due = time.After(time.Until(time.Now().Truncate(dozeEvery).Add(dozeEvery))) // all loops wake together
		}
		select {
		case <-due:
			ok = step()
		case <-l.Soon:
			ok = step()
		case <-woken:
		case <-done:
			return
		}
		if woken != nil {
			ticker.Reset(l.Every)
		}
	}
}
