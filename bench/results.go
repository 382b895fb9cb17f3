package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	resultsFile = "performance.json"
	tableFile   = "performance.md"
	chartFile   = "performance.svg"
	memoryLimit = 100 // MiB

	// The table replaces what lies between these, and the rest of its page stays.
	tableStart = "<!-- go run ./bench writes from here -->\n"
	tableEnd   = "<!-- to here -->\n"
)

// results are the outcomes of one run, or of several that each measured some rows.
type results struct {
	Rows []outcome `json:"rows"`
}

// loadResults reads what an earlier run left in a directory, if anything.
func loadResults(dir string) (r results, err error) {
	path := filepath.Join(dir, resultsFile)
	text, err := os.ReadFile(path)
	if dir == "" || errors.Is(err, fs.ErrNotExist) {
		return r, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		return r, fmt.Errorf("cannot read %s; mend or delete it: %w", path, err)
	}
	return r, nil
}

// put adds or replaces a row, and leaves only those named in order, in that order.
func (r *results) put(o outcome, order []string) {
	all := append([]outcome{o}, r.Rows...)
	r.Rows = nil
	for _, name := range order {
		if i := slices.IndexFunc(all, func(o outcome) bool { return o.Name == name }); i >= 0 {
			r.Rows = append(r.Rows, all[i])
		}
	}
}

// withMemory returns the rows and one more, for the highest peak of memory among them.
func (r results) withMemory() []outcome {
	var top outcome
	for _, o := range r.Rows {
		if o.PeakAnon > top.PeakAnon {
			top = o
		}
	}
	if top.PeakAnon == 0 {
		return r.Rows
	}
	return append(slices.Clone(r.Rows), outcome{Name: "memory", Work: "Peak anonymous memory, in all of these", Sides: []series{
		{Name: "in `" + top.Name + "`", Unit: mebibytes, Values: []float64{float64(top.PeakAnon) / (1 << 20)}},
		{Name: "limit", Unit: mebibytes, Target: atMost(1), Values: []float64{memoryLimit}},
	}})
}

func (r results) markdown() string { return table(r.withMemory()) + "\n" + settings(r.Rows) }

// save writes the figures, the table and the chart.
func (r results) save(dir string) error {
	figures, err := json.MarshalIndent(r, "", "\t")
	if err := errors.Join(err, os.MkdirAll(dir, 0o777)); err != nil {
		return err
	}
	page, err := os.ReadFile(filepath.Join(dir, tableFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	before, rest, _ := strings.Cut(string(page), tableStart)
	_, after, _ := strings.Cut(rest, tableEnd)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, resultsFile), append(figures, '\n'), 0o666),
		os.WriteFile(filepath.Join(dir, tableFile), []byte(before+tableStart+r.markdown()+tableEnd+after), 0o666),
		os.WriteFile(filepath.Join(dir, chartFile), []byte(chart(r.withMemory())), 0o666),
	)
}

// An outcome is what was measured for a row.
type outcome struct {
	Name     string   `json:"name"`
	Work     string   `json:"work"`
	Sides    []series `json:"sides,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	PeakAnon int64    `json:"peak_anonymous_bytes"`
	Setting  string   `json:"setting"` // the machine, versions and flags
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
