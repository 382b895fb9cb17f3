package group

import (
	"time"

	"mqfs/fusefs/internal/steady"
)

// A moment is a time as another process can use it. An uptime compares only with those of the same boot.
type moment struct {
	Wall   time.Time     `json:"time"`
	Boot   string        `json:"boot,omitzero"`
	Uptime time.Duration `json:"uptime,omitzero"`
}

// A clock converts between times and moments.
type clock struct {
	now     func() time.Time
	machine func() steady.Reading
}

func (c clock) momentOf(t time.Time) moment {
	age, r := c.now().Sub(t), c.machine()
	return moment{r.Wall.Add(-age).UTC(), r.Boot, r.Uptime - age}
}

// timeOf never gives a time to come. It has to trust the time of day only if the machine has been started since.
// stale means that the moment should be saved anew, as it would mislead after a start of the machine.
func (c clock) timeOf(m moment) (t time.Time, stale bool) {
	now, r := c.now(), c.machine()
	byWall, byUptime := r.Wall.Sub(m.Wall), r.Uptime-m.Uptime
	if r.Boot == "" || r.Boot != m.Boot || byUptime < 0 {
		return now.Add(-max(byWall, 0)), true
	}
	return now.Add(-byUptime), (byUptime - byWall).Abs() > time.Second
}
