package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// table is Markdown, with a line for each yardstick, and then the notes.
func table(outcomes []outcome) string {
	var text, notes strings.Builder
	line := func(cells ...string) {
		for _, cell := range cells {
			text.WriteString("| " + strings.NewReplacer("|", `\|`, "\n", " ").Replace(cell) + " ")
		}
		text.WriteString("|\n")
	}
	line("Work", "mqfs", "Beside", "Ratio", "Target", "Result")
	text.WriteString("|---|---|---|---|---|---|\n")
	for _, o := range outcomes {
		if len(o.Notes) > 0 {
			fmt.Fprintf(&notes, "- `%s`: %s\n", o.Name, strings.Join(o.Notes, " "))
		}
		work := fmt.Sprintf("%s (`%s`)", o.Work, o.Name)
		if o.Failure != "" {
			line(work, "", "", "", "", "**failed**: "+o.Failure)
			continue
		}
		ours := spread(o.Sides[0].Values, o.Sides[0].Unit)
		if name := o.Sides[0].Name; name != "mqfs" {
			ours = name + ": " + ours
		}
		if len(o.Sides) == 1 {
			line(work, ours, "", "", "", "")
		}
		for _, s := range o.Sides[1:] {
			ratio, goal, verdict := o.judge(s)
			line(work, ours, s.Name+": "+spread(s.Values, s.Unit), ratio, goal, verdict)
			work, ours = "", ""
		}
	}
	return strings.TrimSpace(text.String()+"\n"+notes.String()) + "\n"
}

// settings says how the rows were measured, and names them if they differ in that.
func settings(outcomes []outcome) string {
	var order []string
	rows := map[string][]string{}
	for _, o := range outcomes {
		if rows[o.Setting] == nil {
			order = append(order, o.Setting)
		}
		rows[o.Setting] = append(rows[o.Setting], "`"+o.Name+"`")
	}
	text := "Figures are medians, with the least and the greatest in brackets. Ratios are taken round by round.\n"
	for _, setting := range order {
		if len(order) > 1 {
			setting = "For " + strings.Join(rows[setting], ", ") + ": " + setting
		}
		text += "\n" + setting + "\n"
	}
	return text
}

// judge fills the last three cells of a yardstick's line.
func (o outcome) judge(s series) (ratio, goal, verdict string) {
	if s.Unit != o.Sides[0].Unit {
		return "", "", ""
	}
	ratios := o.ratios(s)
	ratio = spread(ratios, times)
	switch {
	case !s.Target.isSet():
		return ratio, "", ""
	case s.Target.margin(median(ratios)) >= 1:
		return ratio, s.Target.String(), "met"
	}
	return ratio, s.Target.String(), "**missed**"
}

const times unit = "×"

func (t target) String() string {
	if t.AtMost > 0 {
		return fmt.Sprintf("≤ %g×", t.AtMost)
	}
	return fmt.Sprintf("≥ %g×", t.AtLeast)
}

// spread gives the median and, if they differ, the least and the greatest value.
func spread(values []float64, u unit) string {
	middle, least, most := median(values), slices.Min(values), slices.Max(values)
	if least == most {
		return u.format(middle)
	}
	factor, _ := u.scale(middle)
	return fmt.Sprintf("%s (%s–%s)", u.format(middle), threeDigits(least*factor), threeDigits(most*factor))
}

func (u unit) format(value float64) string {
	factor, suffix := u.scale(value)
	return threeDigits(value*factor) + suffix
}

// scale picks the multiple of a unit in which a value reads best.
func (u unit) scale(value float64) (factor float64, suffix string) {
	switch {
	case u == perSecond && value >= 1e6:
		return 1e-6, "M/s"
	case u == perSecond && value >= 1e3:
		return 1e-3, "k/s"
	case u == seconds && value < 1e-3:
		return 1e6, " µs"
	case u == seconds && value < 1:
		return 1e3, " ms"
	}
	return 1, string(u)
}

func threeDigits(value float64) string {
	if value <= 0 {
		return fmt.Sprint(value)
	}
	return strconv.FormatFloat(value, 'f', max(0, 2-int(math.Floor(math.Log10(value)))), 64)
}
