package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

const (
	waitingBody = 100
	// settleTime lets a new daemon do what it leaves until after its start.
	settleTime = 3 * time.Second
)

// waitingStores are a store whose messages all wait, and one with as many ordinary messages.
type waitingStores struct {
	waiting, ordinary fixture
}

func waitingRows() []row {
	s := &waitingStores{}
	return []row{{
		name: "waiting-start", work: "clean start with a million messages that fall due at random over a day", unit: seconds,
		plan: func(b *bench) ([]side, error) {
			return s.sides(b, func(d *daemon) float64 { return d.startup })
		},
	}, {
		name: "waiting-memory", work: "the same: anonymous memory after that start", unit: mebibytes,
		plan: func(b *bench) ([]side, error) {
			b.cleanup(func() error { return errors.Join(s.waiting.discard(), s.ordinary.discard()) })
			b.note("This is the peak of the first %v.", settleTime)
			return s.sides(b, func(d *daemon) float64 {
				time.Sleep(settleTime)
				return peakMiB(d)
			})
		},
	}, {
		name: "waiting-write", work: "the same: peak anonymous memory while they are written", unit: mebibytes,
		plan: func(b *bench) ([]side, error) {
			count := waitingCount(b)
			write := func(line func([]byte, int) []byte, waiting int) func(*bench) (float64, error) {
				return func(b *bench) (float64, error) {
					d, err := b.mount("--flush", "async")
					if err != nil {
						return 0, err
					}
					if err := pourJSON(d, count, line); err != nil {
						return 0, err
					}
					return peakMiB(d), checkWaiting(d, waiting, count-waiting)
				}
			}
			return []side{{name: "waiting", measure: write(dueOverADay(), count)}, {name: "ordinary messages", measure: write(timedLines(nil), 0)}}, nil
		},
	}, {
		name: "due", work: "10,000 messages falling due each second, written in random order: how late a reader of `follow` has them", unit: seconds, plan: planDue,
	}}
}

func peakMiB(d *daemon) float64 { return float64(d.peakAnon()) / (1 << 20) }

func waitingCount(b *bench) int { return b.scaled(1_000_000) }

// sides mount each store and take a figure from its daemon.
func (s *waitingStores) sides(b *bench, figure func(*daemon) float64) ([]side, error) {
	count := waitingCount(b)
	fill := func(f *fixture, line func([]byte, int) []byte) error {
		return f.need(b, func(dir string) error {
			d, err := b.mountStore(dir, "--flush", "async")
			if err != nil {
				return err
			}
			return pourJSON(d, count, line)
		})
	}
	on := func(f *fixture, waiting int) func(*bench) (float64, error) {
		return func(b *bench) (float64, error) {
			d, err := b.mountStore(f.dir)
			if err != nil {
				return 0, err
			}
			value := figure(d)
			d.endProfile()
			return value, checkWaiting(d, waiting, count-waiting)
		}
	}
	return []side{{name: "waiting", measure: on(&s.waiting, count)}, {name: "ordinary messages", measure: on(&s.ordinary, 0)}},
		errors.Join(fill(&s.waiting, dueOverADay()), fill(&s.ordinary, timedLines(nil)))
}

// checkWaiting compares the size of the topic, and the listing of scheduled/, with what was written.
func checkWaiting(d *daemon, waiting, ordinary int) error {
	const maxListed = 10_000
	info, err := os.Stat(d.path(scaleQueue, "messages"))
	if err != nil {
		return err
	}
	listed, err := os.ReadDir(d.path(scaleTopic, "scheduled"))
	if joined := int(info.Size()) / (waitingBody + 1); err == nil && (joined != ordinary || len(listed) != min(waiting, maxListed)) {
		err = fmt.Errorf("the topic has %d messages and lists %d as waiting, but was given %d and %d", joined, len(listed), ordinary, waiting)
	}
	return err
}

// timedLines is numberedLines as JSON, with the deliver_at that due gives unless it is nil.
func timedLines(due func(number int) time.Time) func(dst []byte, number int) []byte {
	return func(dst []byte, number int) []byte {
		dst = append(appendNumbered(append(dst, `{"body":"`...), number, waitingBody), '"')
		if due != nil {
			dst = append(due(number).UTC().AppendFormat(append(dst, `,"deliver_at":"`...), time.RFC3339Nano), '"')
		}
		return append(dst, "}\n"...)
	}
}

// dueOverADay makes lines for a day that begins well after the benchmark has ended.
func dueOverADay() func(dst []byte, number int) []byte {
	const day = 24 * time.Hour
	from, random := time.Now().Add(6*time.Hour), rand.New(rand.NewPCG(1, 3))
	return timedLines(func(int) time.Time { return from.Add(time.Duration(random.Int64N(int64(day)))) })
}

// pourJSON makes scaleTopic, and writes so many JSON lines to it.
func pourJSON(d *daemon, count int, line func(dst []byte, number int) []byte) error {
	if err := os.Mkdir(d.path(scaleTopic), 0o777); err != nil {
		return err
	}
	return pourInto(d.path("json", scaleTopic, "append"), 0, count, line)
}
