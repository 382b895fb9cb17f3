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
	target  target // for the first side's figure over this one's; if zero, the ratio is only reported
	unit    unit   // if it differs from the row's; such a side has no ratio
	measure func(b *bench) (float64, error)
}

// A target bounds a ratio from one side.
type target struct {
	AtLeast float64 `json:"at_least,omitzero"`
	AtMost  float64 `json:"at_most,omitzero"`
}

func atLeast(ratio float64) target { return target{AtLeast: ratio} }
func atMost(ratio float64) target  { return target{AtMost: ratio} }

func (t target) isSet() bool { return t != target{} }

// margin is how many times better than the target a ratio is. From 1 on, the target is met.
func (t target) margin(ratio float64) float64 {
	if t.AtMost > 0 {
		return t.AtMost / ratio
	}
	return ratio / t.AtLeast
}

// A unit is printed after a figure. Any text will do.
type unit string

const (
	perSecond   unit = "/s"
	mbPerSecond unit = " MB/s"
	seconds     unit = " s" // printed as ms or µs when small
	mebibytes   unit = " MiB"
)

func allRows() []row { return slices.Concat(bulkRows(), callRows(), scaleRows(), clusterRows()) }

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
			figures := series{Name: s.name, Unit: s.unit, Target: s.target}
			if s.unit == "" {
				figures.Unit = r.unit
			}
			out.Sides = append(out.Sides, figures)
		}
		for round := range b.rounds {
			for i, s := range sides {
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
