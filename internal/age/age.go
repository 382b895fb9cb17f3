// Package age reads a length of time as people write it in flags and settings.
package age

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

var leadingDays = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?)d([0-9].*)?$`)

// Parse reads a Go duration, in any letter case, that may start with days.
func Parse(text string) (d time.Duration, ok bool) {
	text = strings.ToLower(text)
	if m := leadingDays.FindStringSubmatch(text); m != nil {
		days, _ := strconv.ParseFloat(m[1], 64) // too many digits give +Inf, which is refused below
		text = strconv.FormatFloat(days*24, 'f', -1, 64) + "h" + m[2]
	}
	d, err := time.ParseDuration(text)
	return d, err == nil
}

var months = regexp.MustCompile(`[0-9.]M($|[^S])`)

// MayMeanMonths reports whether an age has a capital M, which Parse takes for minutes.
func MayMeanMonths(text string) bool { return months.MatchString(text) }

// Format spells 72h0m0s as 72h.
func Format(d time.Duration) string {
	if d == 0 {
		return "0"
	}
	text := d.String()
	if d%time.Minute == 0 {
		text = strings.TrimSuffix(text, "0s")
	}
	if d%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
