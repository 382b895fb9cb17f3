// Package periodic runs a service's background step.
package periodic

import "time"

// Run calls step at each interval until done is closed. It reports only the first of a run of failures.
func Run(done <-chan struct{}, interval time.Duration, step func() error, report func(error)) {
	for ticks, failing := time.Tick(interval), false; ; {
		select {
		case <-done:
			return
		case <-ticks:
		}
		err := step()
		if err != nil && !failing {
			report(err)
		}
		failing = err != nil
	}
}
