package fusefs

import (
	"bytes"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/internal/view"
)

const keptRefusals = 100

// refusals remembers the latest refused calls, since an errno alone cannot say why.
type refusals struct {
	log *slog.Logger

	mu   sync.Mutex
	rows [keptRefusals][]byte
	next int // the oldest row, which the next one replaces
}

// record notes why a call on a path failed, and returns the errno to answer with.
func (r *refusals) record(path string, err error) syscall.Errno {
	why := explain(err)
	if why.errno == syscall.EINTR {
		return why.errno // the caller gave up; nothing was refused
	}
	if path == "" {
		path = "."
	}
	if why.errno == syscall.EIO {
		r.log.Error("input/output error", "path", path, "cause", why.cause)
	}
	row := []byte(timeText(time.Now()))
	for _, cell := range []string{path, unix.ErrnoName(why.errno), why.cause, why.remedy} {
		row = view.Escape(append(row, '\t'), []byte(cell))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.rows[r.next] = append(row, '\n')
	r.next = (r.next + 1) % keptRefusals
	return why.errno
}

// text returns the rows, oldest first.
func (r *refusals) text() []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append(bytes.Join(r.rows[r.next:], nil), bytes.Join(r.rows[:r.next], nil)...)
}
