package engine

import (
	"context"
	"time"

	"mqfs/engine/internal/sweep"
)

const (
	sweepEvery = time.Second
	// While the log grows, a sweep rests this many times as long as it has worked, for up to maxSweepRest in a pass.
	sweepRestFactor = 6
	maxSweepRest    = 20 * time.Second
	// Above this disk use, in percent, it does not rest, as the writers are about to need the space.
	sweepUrgentAbove = 60
	// A store keeps the older format for this long after a start, so that a short trial can be undone.
	upgradeAfter = 10 * time.Second
	// sweepAtStop is how long a stop goes on sweeping, once erased messages are overwritten.
	sweepAtStop = time.Second
)

// freer decides when a writer's sweeper runs.
type freer struct {
	sweeper *sweep.Sweeper
	began   time.Time
}

// all sweeps all that is dead, without a rest.
func (f *freer) all() error { return f.sweeper.Checkpointer.Change(f.sweeper.All) }

// mayUpgrade reports whether a sweep may run unasked.
func (f *freer) mayUpgrade() bool {
	return time.Since(f.began) >= upgradeAfter || f.sweeper.Ledger.Catalog.Upgraded()
}

// pass sweeps in the background, and gives way to writers by calling rest.
func (f *freer) pass(ctx context.Context, rest func(time.Duration)) error {
	s := f.sweeper
	if !f.mayUpgrade() {
		return nil
	}
	for rested := time.Duration(0); ctx.Err() == nil; {
		began := time.Now()
		_, before := s.Table.Bounds()
		var more bool
		if err := s.Checkpointer.Change(func() (err error) { more, err = s.Step(false); return err }); !more {
			return err
		}
		if _, end := s.Table.Bounds(); end == before || rested >= maxSweepRest {
			continue
		}
		if disk, _ := s.Files.Usage(); disk.Percent <= sweepUrgentAbove {
			pause := min(sweepRestFactor*time.Since(began), sweepEvery)
			rest(pause)
			rested += pause
		}
	}
	return nil
}

// last leaves no plan and no erased message behind, and little else. It may be called only within Checkpointer.Exclusive.
func (f *freer) last() error {
	s := f.sweeper
	if !s.Ledger.Catalog.Upgraded() {
		return nil
	}
	for began := time.Now(); ; {
		more, err := s.Step(true)
		if _, erased := s.Ledger.Waiting(); !more || !erased && time.Since(began) > sweepAtStop {
			return err
		}
	}
}
