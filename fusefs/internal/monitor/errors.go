package monitor

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/fusefs/internal/refusal"
	"mqfs/fusefs/internal/rights"
	"mqfs/internal/escape"
)

const maxErrorRows = 100

// ErrorLog is the mount's errors file. It keeps the latest refused calls, since an errno alone cannot say why.
type ErrorLog struct {
	log *slog.Logger

	mu        sync.Mutex
	rows      []errorRow // oldest first
	counts    map[syscall.Errno]int64
	lastFault time.Time // of the last refusal with EIO or ENOSPC
}

// An errorRow stands for all repeats of a refusal, so that they push no other out.
type errorRow struct {
	why    refusal.Error // with no errno for a call that succeeded
	path   string
	member uint32 // whose call it was, or 0 if it was not a member's
	last   time.Time
	count  int64
}

// NewErrorLog returns an empty ErrorLog, which passes input/output errors on to log.
func NewErrorLog(log *slog.Logger) *ErrorLog {
	l := &ErrorLog{log: log, counts: map[syscall.Errno]int64{}}
	for _, errno := range refusal.UsualErrnos() {
		l.counts[errno] = 0 // or Prometheus would miss the first increase of each
	}
	return l
}

// Record notes why a call on a path failed, and returns the errno to answer with.
func (l *ErrorLog) Record(path string, err error) syscall.Errno { return l.RecordFor(0, path, err) }

// RecordFor is Record for a call by a member of a shared mount, who will see the row whatever its topic.
func (l *ErrorLog) RecordFor(member uint32, path string, err error) syscall.Errno {
	why := refusal.Explain(err)
	if why.Errno == syscall.EINTR {
		return why.Errno // the caller gave up; nothing was refused
	}
	path = cmp.Or(path, ".")
	if why.Errno == syscall.EIO {
		l.log.Error("input/output error", "path", path, "cause", why.Cause)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(errorRow{why: why, path: path, member: member})
	l.counts[why.Errno]++
	if why.Errno == syscall.EIO || why.Errno == syscall.ENOSPC {
		l.lastFault = time.Now()
	}
	return why.Errno
}

// Notice records that a call has succeeded, but probably not as its caller meant.
func (l *ErrorLog) Notice(path, cause, remedy string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(errorRow{why: refusal.Error{Cause: cause, Remedy: remedy}, path: path})
}

func (l *ErrorLog) add(row errorRow) {
	row.last, row.count = time.Now(), 1
	if i := slices.IndexFunc(l.rows, func(old errorRow) bool { return old.path == row.path && old.why == row.why && old.member == row.member }); i >= 0 {
		row.count += l.rows[i].count
		l.rows = slices.Delete(l.rows, i, i+1)
	}
	if l.rows = append(l.rows, row); len(l.rows) > maxErrorRows {
		i := leastInformative(l.rows)
		l.rows = slices.Delete(l.rows, i, i+1)
	}
}

// leastInformative picks the row to drop: the oldest of the commonest cause, within the commonest kind.
// A walk of the tree can be refused in every directory, and then pushes out only its own rows.
func leastInformative(rows []errorRow) (row int) {
	// A kind leaves out the cause, which may quote a name.
	kindOf := func(r errorRow) refusal.Error { return refusal.Error{Errno: r.why.Errno, Remedy: r.why.Remedy} }
	kinds, causes := map[refusal.Error]int{}, map[refusal.Error]int{}
	for _, r := range rows {
		kinds[kindOf(r)]++
		causes[r.why]++
	}
	for i, r := range rows {
		if cmp.Or(kinds[kindOf(r)]-kinds[kindOf(rows[row])], causes[r.why]-causes[rows[row].why]) > 0 {
			row = i
		}
	}
	return row
}

// totals counts the refusals by errno, and says when the last was a fault.
func (l *ErrorLog) totals() (counts map[syscall.Errno]int64, lastFault time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.counts), l.lastFault
}

// Text returns the rows, oldest first, without those that could tell a user of a topic which they may not read.
func (l *ErrorLog) Text(a rights.Access) (text []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, row := range l.rows {
		if !row.showsTo(a) {
			continue
		}
		cause := row.why.Cause
		if row.count > 1 {
			cause += fmt.Sprintf(" (%d times)", row.count)
		}
		text = append(text, TimeText(row.last)...)
		for _, cell := range []string{row.path, cmp.Or(unix.ErrnoName(row.why.Errno), "-"), cause, row.why.Remedy} {
			text = escape.Append(append(text, '\t'), []byte(cell))
		}
		text = append(text, '\n')
	}
	return text
}
