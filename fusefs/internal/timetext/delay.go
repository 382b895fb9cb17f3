package timetext

import (
	"math"
	"strconv"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/internal/age"
)

// units are those of an age in a file's name.
var units = map[byte]time.Duration{
	's': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour, 'w': 7 * 24 * time.Hour,
}

// ParseAge reads a whole number with one unit, such as 15m. An age that is too large is backend.ErrInvalid.
func ParseAge(text string) (d time.Duration, isAge bool, _ error) {
	if len(text) < 2 {
		return 0, false, nil
	}
	count, unit := text[:len(text)-1], units[text[len(text)-1]]
	if unit == 0 || strings.Trim(count, "0123456789") != "" {
		return 0, false, nil
	}
	n, err := strconv.ParseInt(count, 10, 64)
	if err != nil || n > int64(math.MaxInt64/unit) {
		return 0, true, backend.Errorf(backend.ErrInvalid, "the age %s is too large; write one under 292 years", text)
	}
	return time.Duration(n) * unit, true, nil
}

// ParseDay returns the first moment in a zone of a date, or of one some days later, even where the clocks skip midnight.
func ParseDay(text string, zone *time.Location, daysLater int) (time.Time, bool) {
	day, err := time.Parse(time.DateOnly, text)
	day = day.AddDate(0, 0, daysLater)
	t := time.Date(day.Year(), day.Month(), day.Day(), 0, 0, 0, 0, zone)
	if t.Day() != day.Day() {
		_, t = t.ZoneBounds()
	}
	return t, err == nil
}

// ParseDelay reads an age, a date or a time. If it has no zone, it is in local.
func ParseDelay(text string, local *time.Location) (backend.Delay, error) {
	text = strings.TrimSpace(text)
	if t, err := time.Parse(time.RFC3339, text); err == nil { // as programs write it, and far quicker than the rest
		return until(t), nil
	}
	if d, isAge, err := ParseAge(text); isAge {
		return backend.Delay{For: d}, err
	}
	if d, ok := age.Parse(text); ok && d >= 0 && !age.MayMeanMonths(text) {
		return backend.Delay{For: d}, nil
	}
	if t, ok := ParseDay(text, local, 0); ok {
		return until(t), nil
	}
	if t, ok := parseLatest(text, local); ok {
		return until(t), nil
	}
	advice := "an age (30s, 10m, 1h30m, 3d, 1w), a date (2026-12-25) or a time (" + Forms + ")"
	n, _ := strconv.ParseInt(text, 10, 64)
	if unix, likely := AsUnix(n); likely {
		advice = unix + " for a Unix time"
	}
	return backend.Delay{}, backend.Errorf(backend.ErrInvalid, "cannot read %.80q as a delay; write %s", text, advice)
}

func until(t time.Time) backend.Delay {
	if t.IsZero() { // which would mean an age
		t = time.Unix(0, 0)
	}
	return backend.Delay{Until: t.UTC()}
}

// parseLatest is Parse that takes the later meaning of a time which the zone's clocks repeat or skip, so that nothing is early.
func parseLatest(text string, local *time.Location) (time.Time, bool) {
	t, ok := Parse(text, local)
	if !ok {
		return t, false
	}
	var latest, latestShown time.Time
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := t.Add(near).In(local).Zone()
		meant, _ := Parse(text, time.FixedZone("", offset))
		if meant.After(latest) {
			latest = meant
		}
		if _, then := meant.In(local).Zone(); then == offset && meant.After(latestShown) {
			latestShown = meant
		}
	}
	if latestShown.IsZero() {
		return latest, true
	}
	return latestShown, true
}
