package monitor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"mqfs/backend"
)

const (
	nearlyFull = 90      // percent
	noRoom     = 1 << 20 // bytes
	// faultWindow is how long a call that failed with EIO or ENOSPC counts against the mount's health.
	faultWindow = 5 * time.Minute
)

// health lists failures, which keep a mount from doing its job, and warnings of what may come.
type health struct{ failures, warnings []string }

func (h health) ok() bool { return len(h.failures)+len(h.warnings) == 0 }

// String starts with a word that scripts may test: ok, warning or failing.
func (h health) String() string {
	switch {
	case h.ok():
		return "ok"
	case len(h.failures) == 0:
		return "warning - " + strings.Join(h.warnings, "; ")
	}
	return "failing - " + strings.Join(slices.Concat(h.failures, h.warnings), "; ")
}

func (st *state) health() (h health) {
	if st.store != nil {
		h.judgeStore(st.store)
	} else {
		h.judgeServers(st.servers)
	}
	if st.rightsErr != nil {
		h.failures = append(h.failures, "every topic is closed to the members")
	}
	if st.lagsErr != nil {
		h.warnings = append(h.warnings, "some groups cannot be read")
	}
	if time.Since(st.lastFault) < faultWindow {
		h.warnings = append(h.warnings, "calls have failed lately (see errors)")
	}
	return h
}

func (h *health) judgeStore(s *backend.Status) {
	switch {
	case s.Failure != nil && s.ReadOnly:
		h.failures = append(h.failures, "the store cannot be followed")
	case s.Failure != nil:
		h.failures = append(h.failures, "writes have stopped")
	}
	switch {
	case s.ReadOnly: // a read-only copy needs no free space
	case s.Disk.Total > 0 && s.Disk.Available < noRoom:
		h.failures = append(h.failures, "the disk is full")
	case s.Disk.Percent >= nearlyFull:
		h.warnings = append(h.warnings, fmt.Sprintf("the disk is %d%% full", s.Disk.Percent))
	}
}

func (h *health) judgeServers(servers []backend.Server) {
	all, down, downAll := map[string]int{}, map[string]int{}, 0
	for _, s := range servers {
		if all[s.Role]++; s.Failure != nil {
			down[s.Role]++
			downAll++
		}
	}
	for _, role := range []string{"name server", "master"} {
		if down[role] == all[role] {
			h.failures = append(h.failures, "no "+role+" answers")
		}
	}
	if downAll > 0 {
		h.warnings = append(h.warnings, fmt.Sprintf("%d of %d servers down", downAll, len(servers)))
	}
}
