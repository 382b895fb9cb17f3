// Package steady measures ages with a clock that nobody can set, and that outlasts the process.
//
// Steady time is the time of day less all the steps that it has been seen to make. While the machine runs, it follows
// the uptime. Across a reboot only the time of day can say how long the machine was off.
package steady

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"mqfs/backend"
	"mqfs/internal/journal"
)

const (
	journalName = "clock.journal"
	rowKey      = "clock"
	// leastStep is more than the delay between reading the two clocks usually is.
	leastStep = 20 * time.Millisecond
	// saveEvery bounds the time that is lost if the machine next boots with a time of day that is too early.
	saveEvery = 10 * time.Minute
)

// A Reading is what the machine's clocks show.
type Reading struct {
	Boot   string        // differs after a reboot
	Uptime time.Duration // with the time that the machine was suspended
	Wall   time.Time
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, every start counts as a reboot
	offsets, _ := os.ReadFile("/proc/self/timens_offsets")  // a container may have an uptime of its own
	return strings.Join(strings.Fields(string(id)+string(offsets)), " ")
})

// Machine reads the real clocks.
func Machine() Reading {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &up) // every supported kernel has it
	return Reading{Boot: bootID(), Uptime: time.Duration(up.Nano()), Wall: time.Now().Round(0)}
}

// A Moment is one instant on both clocks.
type Moment struct {
	Wall, Steady time.Time
	// Ahead is Wall less Steady, but changes only with a step.
	Ahead time.Duration
}

// row relates the clocks. docs/format.md describes the fields.
type row struct {
	Boot   string        `json:"boot"`
	Origin time.Time     `json:"origin"` // the steady time at that boot
	Ahead  time.Duration `json:"ahead"`
	Seen   time.Time     `json:"seen"` // a steady time that has passed
}

// A Clock is safe for concurrent use.
type Clock struct {
	read  func() Reading
	table *journal.Whole[row]

	mu    sync.Mutex
	now   row
	saved row
}

// Open returns the clock of a state directory. It writes nothing before the first Save.
func Open(state backend.State, read func() Reading) *Clock {
	c := &Clock{read: read, table: journal.OpenWhole[row](state.Spare, filepath.Join(state.Dir, journalName), false)}
	c.saved = c.table.Read().Rows[rowKey] // if it is unreadable, the time of day is the best guess
	c.now = c.saved
	r := read()
	if r.Boot != "" && r.Boot == c.now.Boot && !c.now.Origin.Add(r.Uptime).Before(c.now.Seen) {
		return c
	}
	start := r.Wall.Add(-c.now.Ahead)
	if start.Before(c.now.Seen) { // the time of day is wrong, as on a machine with no battery
		start = c.now.Seen
	}
	c.now.Boot, c.now.Origin = r.Boot, start.Add(-r.Uptime).UTC()
	return c
}

// Now returns the present moment.
func (c *Clock) Now() Moment {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.read()
	steady := c.now.Origin.Add(r.Uptime)
	if ahead := r.Wall.Sub(steady); (ahead - c.now.Ahead).Abs() > leastStep {
		c.now.Ahead = ahead
	}
	return Moment{r.Wall, steady, c.now.Ahead}
}

// Save is Now for a caller who has a steady time on disk, or is about to put one there. It seldom has to write.
func (c *Clock) Save() (Moment, error) {
	m := c.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.now == c.saved && m.Steady.Sub(c.saved.Seen) < saveEvery {
		return m, nil
	}
	next := c.now
	next.Seen = m.Steady.UTC()
	if err := c.table.Replace(map[string]row{rowKey: next}); err != nil {
		return m, err
	}
	c.now, c.saved = next, next
	return m, nil
}
