package monitor

import "slices"

// Forget removes the rows that match. They still count in the metrics.
func (l *ErrorLog) Forget(matches func(path, cause string) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rows = slices.DeleteFunc(l.rows, func(r errorRow) bool { return matches(r.path, r.why.Cause+"\n"+r.why.Remedy) })
}
