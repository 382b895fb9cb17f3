package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart's measures, in pixels. Its scale is logarithmic, with the target in the middle.
const (
	chartWidth  = 900
	chartTop    = 64
	chartPitch  = 22
	labelsEnd   = 330
	targetX     = 540
	perDoubling = 48
	doublings   = 4 // to either side; a longer bar is cut
	figuresX    = targetX + doublings*perDoubling + 14
)

// chart draws a bar for each target. It brings its own background, so that it reads the same on any page.
func chart(outcomes []outcome) string {
	var bars strings.Builder
	y := chartTop
	for _, o := range outcomes {
		for _, s := range o.Sides {
			if s.Target.isSet() {
				bars.WriteString(bar(o, s, y+chartPitch/2))
				y += chartPitch
			}
		}
	}
	svg := fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" `+
		`font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="%[1]d" height="%[2]d" rx="6" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">How far mqfs is ahead of each target, or behind it</text>
<text x="%[3]d" y="%[4]d" fill="#59636e">ratio (target)</text>
`, chartWidth, y+14, figuresX, chartTop-8)
	for step := -doublings + 1; step < doublings; step++ {
		x, label, colour := targetX+step*perDoubling, fmt.Sprintf("%d×", 1<<max(step, 0)), "#d1d9e0"
		if step < 0 {
			label = fmt.Sprintf("1/%d", 1<<-step)
		} else if step == 0 {
			label, colour = "target", "#1f2328"
		}
		svg += fmt.Sprintf(`<path d="M%d %dV%d" stroke="%s"/><text x="%[1]d" y="%[5]d" text-anchor="middle" fill="#59636e">%s</text>`+"\n",
			x, chartTop-2, y+2, colour, chartTop-8, label)
	}
	return svg + bars.String() + "</svg>\n"
}

// bar reaches from the target to the median, with a line from the worst round to the best.
func bar(o outcome, s series, y int) string {
	place := func(ratio float64) float64 {
		return targetX + perDoubling*max(-doublings, min(doublings, math.Log2(s.Target.margin(ratio))))
	}
	ratios := o.ratios(s)
	middle, colour := median(ratios), "#54aeff"
	if s.Target.margin(middle) < 1 {
		colour = "#fb8f44"
	}
	label := html.EscapeString(strings.ReplaceAll(o.Name+" / "+s.Name, "`", ""))
	return fmt.Sprintf(`<text x="%d" y="%d" text-anchor="end">%s</text>`, labelsEnd, y+4, label) +
		fmt.Sprintf(`<path d="M%d %dH%.1f" stroke="%s" stroke-width="14"/>`, targetX, y, place(middle), colour) +
		fmt.Sprintf(`<path d="M%.1f %dH%.1f" stroke="#1f2328"/>`, place(slices.Min(ratios)), y, place(slices.Max(ratios))) +
		fmt.Sprintf(`<text x="%d" y="%d">%s (%s)</text>`+"\n", figuresX, y+4, times.format(middle), s.Target)
}
