package steady

import (
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/internal/vfs/memfs"
)

func TestOnlyTimeGoneByCounts(t *testing.T) {
	const day = 24 * time.Hour
	state := backend.State{Dir: "/", Spare: memfs.New()}
	r := Reading{Boot: "a", Uptime: time.Hour, Wall: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	read := func() Reading { return r }
	c, last := Open(state, read), r.Wall
	for _, step := range []struct {
		name         string
		wall, uptime time.Duration
		boot         string
		restart      bool
		want         time.Duration
	}{
		{name: "a minute", wall: time.Minute, uptime: time.Minute, want: time.Minute},
		{name: "a step forward", wall: day},
		{name: "a step back", wall: -3*day + time.Second, uptime: time.Second, want: time.Second},
		{name: "a step while no process runs", wall: day + time.Hour, uptime: time.Hour, restart: true, want: time.Hour},
		{name: "a day switched off", wall: day, uptime: -time.Hour, boot: "b", restart: true, want: day},
		{name: "a boot with no battery", wall: -20_000 * day, boot: "c", restart: true},
		{name: "the step that corrects that", wall: 20_001 * day},
	} {
		if r.Wall, r.Uptime = r.Wall.Add(step.wall), r.Uptime+step.uptime; step.boot != "" {
			r.Boot = step.boot
		}
		if step.restart {
			c = Open(state, read)
		}
		m, err := c.Save()
		if err != nil || m.Steady.Sub(last) != step.want || !m.Steady.Add(m.Ahead).Equal(r.Wall) {
			t.Errorf("%s counts for %v, not %v: %+v, %v", step.name, m.Steady.Sub(last), step.want, m, err)
		}
		last = m.Steady
	}
}
