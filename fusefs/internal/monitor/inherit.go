package monitor

import (
	"maps"
	"syscall"
	"time"

	"mqfs/fusefs/internal/handover"
	"mqfs/fusefs/internal/refusal"
)

// errorStates has one row, from a reload until the next process has read it. A crash loses the errors.
var errorStates = handover.Define[bool, errorState]("errors")

type errorState struct {
	Rows      []savedRow
	Counts    map[syscall.Errno]int64
	LastFault time.Time
}

type savedRow struct {
	Why    refusal.Error
	Path   string
	Last   time.Time
	Count  int64
	Member uint32
}

// Keep leaves the errors to a successor.
func (l *ErrorLog) Keep(log *handover.Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := errorState{Counts: maps.Clone(l.counts), LastFault: l.lastFault}
	for _, r := range l.rows {
		s.Rows = append(s.Rows, savedRow{r.why, r.path, r.last, r.count, r.member})
	}
	errorStates.In(log).Put(true, s)
}

// Inherit fills a new ErrorLog with what the last process kept.
func (l *ErrorLog) Inherit(log *handover.Log) {
	s, _ := errorStates.In(log).Get(true)
	errorStates.In(log).Delete(true)
	maps.Copy(l.counts, s.Counts)
	l.lastFault = s.LastFault
	for _, r := range s.Rows {
		l.rows = append(l.rows, errorRow{r.Why, r.Path, r.Member, r.Last, r.Count})
	}
}
