package main

import (
	"fmt"
	"log"
	"slices"

	"golang.org/x/sys/unix"
)

// A row is one kind of work.
type row struct {
	name string // short, for --only and the chart
	work string // Markdown, for the table
	unit unit
	plan func(b *bench) ([]side, error)
}

// A side is one system doing a row's work, or a further figure to report.
type side struct {
	name    string
	unit    unit // if it differs from the row's; such a side has no ratio
	measure func(b *bench) (float64, error)
}

// A unit is printed after a figure. Any text will do.
type unit string

const (
	perSecond   unit = "/s"
	mbPerSecond unit = " MB/s"
	seconds     unit = " s" // printed as ms or µs when small
	mebibytes   unit = " MiB"
	percent     unit = "%"
)

// lowerIsBetter tells costs from rates.
func (u unit) lowerIsBetter() bool { return u == seconds || u == mebibytes }

func allRows() []row {
	return slices.Concat(bulkRows(), callRows(), spinRows(), jobRows(), scaleRows(), clusterRows())
}

// run measures a row's sides in turn, once in each round.
func (b *bench) run(r row) outcome {
	b.label, b.notes, b.peakAnon = r.name+"-plan", nil, 0
	out := outcome{Name: r.name, Work: r.work}
	err := b.scoped(func() error {
		sides, err := r.plan(b)
		if err != nil {
			return err
		}
		for _, s := range sides {
			figures := series{Name: s.name, Unit: s.unit}
			if s.unit == "" {
				figures.Unit = r.unit
			}
			out.Sides = append(out.Sides, figures)
		}
		for round := range b.rounds {
			inTurn := slices.All(sides)
			if b.comparing && round%2 == 1 {
				inTurn = slices.Backward(sides) // so that neither build always goes first
			}
			for i, s := range inTurn {
				b.label = fmt.Sprintf("%s-%d", r.name, round+1)
				value, err := b.measure(s)
				if err != nil {
					return fmt.Errorf("%s: %w", s.name, err)
				}
				out.Sides[i].Values = append(out.Sides[i].Values, value)
				log.Printf("%s, round %d: %s: %s", r.name, round+1, s.name, out.Sides[i].Unit.format(value))
			}
		}
		return nil
	})
	if err != nil {
		log.Printf("%s failed: %v", r.name, err)
		out.Sides, out.Failure = nil, err.Error()
	}
	out.Notes, out.PeakAnon = b.notes, b.peakAnon
	return out
}

func (b *bench) measure(s side) (value float64, err error) {
	unix.Sync() // so that no side pays for the writeback of another
	err = b.scoped(func() (err error) {
		value, err = s.measure(b)
		return err
	})
	return value, err
}
