package group

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/layout"
)

// job is what the model knows of one message.
type job struct {
	done, saved bool
	claimed     bool
	until       time.Time // when its claim or its retry delay ends
	attempts    int
}

// model runs random calls against a rig and against a plain list of jobs.
type model struct {
	*rig
	random *rand.Rand
	jobs   [2][]*job
	dead   map[string]bool
}

func TestSeededWorkloads(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &model{rig: newRig(t, "g", 2), random: rand.New(rand.NewPCG(seed, 0)), dead: map[string]bool{}}
			// The first queue's messages straddle two pages of the journal.
			m.grow(0, pageSize-5)
			m.move(0, pageSize-5)
			for range 300 {
				m.act()
				m.check()
			}
		})
	}
}

func (m *model) each(do func(Ref, *job)) {
	for queue, jobs := range m.jobs {
		for offset, j := range jobs {
			do(at(queue, offset), j)
		}
	}
}

func (m *model) isPending(j *job) bool { return !j.done && !j.claimed && !j.until.After(m.now) }

func (m *model) grow(queue, count int) {
	m.add(queue, count)
	for range count {
		m.jobs[queue] = append(m.jobs[queue], &job{})
	}
}

func (m *model) move(queue, to int) {
	must(m.t, m.Move(ctx, map[backend.Queue]layout.QueueOffset{at(queue, 0).Queue: layout.QueueOffset(to)}))
	for offset, j := range m.jobs[queue] {
		*j = job{done: offset < to, saved: offset < to}
	}
}

func (m *model) fail(ref Ref, j *job, at time.Time) {
	j.claimed, j.until = false, at.Add(policy.RetryDelay)
	if j.attempts >= policy.MaxAttempts {
		j.done, m.dead[nameOf(ref)] = true, true
	}
}

// expect reports whether a call was to succeed, having checked that it did, or else found nothing.
func (m *model) expect(success bool, err error) bool {
	m.t.Helper()
	if success && err != nil || !success && !errors.Is(err, backend.ErrNotFound) {
		m.t.Fatalf("got %v, want success: %v", err, success)
	}
	return success
}

func (m *model) act() {
	queue := m.random.IntN(2)
	jobs := m.jobs[queue]
	if len(jobs) == 0 || m.random.IntN(25) == 0 {
		m.grow(queue, 1+m.random.IntN(4))
		return
	}
	offset := max(len(jobs)-1-m.random.IntN(8), 0)
	ref, j := at(queue, offset), jobs[offset]
	switch n := m.random.IntN(100); {
	case n < 35:
		if m.expect(m.isPending(j), m.Claim(ctx, ref, nameOf(ref))) {
			j.claimed, j.until, j.attempts = true, m.now.Add(policy.ClaimTimeout), j.attempts+1
		}
	case n < 42:
		j.done = m.expect(m.isPending(j), m.Acknowledge(ctx, ref)) || j.done
	case n < 49:
		if m.expect(j.claimed, m.Finish(ctx, nameOf(ref))) {
			j.claimed, j.done = false, true
		}
	case n < 65:
		if m.expect(j.claimed, m.Return(ctx, nameOf(ref))) {
			m.fail(ref, j, m.now)
		}
	case n < 72:
		if m.expect(j.claimed, m.Touch(ctx, nameOf(ref))) {
			j.until = m.now.Add(policy.ClaimTimeout)
		}
	case n < 90:
		m.wait(time.Duration(m.random.IntN(40)) * time.Second)
	case n < 92:
		m.move(queue, offset)
	case n < 95:
		m.consume()
	default:
		m.crash(n%2 == 0)
	}
}

func (m *model) wait(d time.Duration) {
	m.now = m.now.Add(d)
	m.step()
	m.each(func(ref Ref, j *job) {
		if j.claimed && !j.until.After(m.now) {
			m.fail(ref, j, j.until)
		}
		j.saved = j.done
	})
}

// consume reads some bytes as a shell's read does, with a seek back to a random place.
func (m *model) consume() {
	feed := m.Feed(ctx, lines, false)
	defer feed.Close()
	var stream []byte
	passed, buffer := 0, make([]byte, 1+m.random.IntN(20))
	for off, reads := 0, m.random.IntN(6); reads > 0; reads-- {
		n, err := feed.ReadAt(ctx, buffer, int64(off))
		must(m.t, err)
		stream, passed = append(stream[:off], buffer[:n]...), off
		off += n - m.random.IntN(2)*m.random.IntN(n+1)
	}
	read := strings.Split(string(stream[:passed]), "\n")
	m.each(func(ref Ref, j *job) {
		if slices.Contains(read[:len(read)-1], nameOf(ref)) {
			j.done = m.expect(m.isPending(j), nil)
		}
	})
}

// crash may lose what was not saved, and must invent nothing.
func (m *model) crash(powerCut bool) {
	if powerCut {
		m.restart(m.disk.Crash(m.random))
	} else {
		m.restart(m.disk.Kill())
	}
	pending, dead := m.pending(), m.deadLetters()
	for queue := range m.jobs {
		for _, j := range m.jobs[queue][m.next(queue):] {
			if j.saved || !powerCut {
				m.t.Fatalf("queue %d lost a message that had to be on disk", queue)
			}
		}
		m.jobs[queue] = m.jobs[queue][:m.next(queue)]
	}
	m.each(func(ref Ref, j *job) {
		var until time.Time
		if c := m.progress.queues[ref.Queue].claims[ref.Offset]; c != nil {
			until = c.since.Add(policy.RetryDelay)
		}
		back, attempts := slices.Contains(pending, nameOf(ref)) || !until.IsZero(), m.Attempts(ref)
		switch {
		case !powerCut && !j.done && !j.claimed && j.until.After(m.now) && !until.Equal(j.until):
			m.t.Fatalf("%v is delayed until %v, want %v", ref, until, j.until)
		case back && j.saved:
			m.t.Fatalf("%v came back after its acknowledgement was saved", ref)
		case back && (attempts > j.attempts || attempts < j.attempts && !powerCut):
			m.t.Fatalf("%v has %d attempts, want %d", ref, attempts, j.attempts)
		case !back && !j.done && (j.attempts < policy.MaxAttempts || !slices.Contains(dead, nameOf(ref))):
			m.t.Fatalf("%v was lost", ref)
		case !back && !j.saved && j.attempts >= policy.MaxAttempts && slices.Contains(dead, nameOf(ref)):
			m.dead[nameOf(ref)] = true
		}
		*j = job{done: !back, saved: !back, until: until, attempts: attempts}
	})
}

func (m *model) check() {
	var pending, claimed []string
	var lag int64
	m.each(func(ref Ref, j *job) {
		if m.isPending(j) {
			pending = append(pending, nameOf(ref))
		}
		if j.claimed {
			claimed = append(claimed, nameOf(ref))
		}
		if !j.done {
			lag++
		}
	})
	m.expectPending(pending...)
	claims, err := m.Claims(ctx)
	must(m.t, errors.Join(append(m.reports, err)...))
	if slices.Sort(claimed); !slices.Equal(claims, claimed) || m.lag() != lag {
		m.t.Fatalf("got claims %v and lag %d, want %v and %d", claims, m.lag(), claimed, lag)
	}
	if dead := slices.Compact(slices.Sorted(slices.Values(m.deadLetters()))); len(dead) != len(m.dead) {
		m.t.Fatalf("got the dead letters %v, want %v", dead, m.dead)
	}
}
