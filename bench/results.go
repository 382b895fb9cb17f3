package main

import (
	"slices"
)

// An outcome is what was measured for a row.
type outcome struct {
	Name     string   `json:"name"`
	Work     string   `json:"work"`
	Sides    []series `json:"sides,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	PeakAnon int64    `json:"peak_anonymous_bytes"`
	Failure  string   `json:"failure,omitempty"`
}

// A series holds a side's figure from each round.
type series struct {
	Name   string    `json:"name"`
	Unit   unit      `json:"unit"`
	Target target    `json:"target,omitzero"`
	Values []float64 `json:"values"`
}

// ratios divides the first side's figure by that of another, round by round, so that a slow spell hits both.
func (o outcome) ratios(yardstick series) []float64 {
	ratios := make([]float64, len(yardstick.Values))
	for round, value := range yardstick.Values {
		ratios[round] = o.Sides[0].Values[round] / value
	}
	return ratios
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
