package view

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/fusefs/internal/timetext"
	"mqfs/layout"
)

// Range bounds messages by offset or by store time. The zero value is all of them.
type Range struct {
	from, to bound
	single   bool
	// These are set for an age, which gives another bound each time it is parsed.
	startMoves, endMoves bool
}

type boundKind uint8

const (
	unbounded boundKind = iota
	byOffset            // included at either end
	byTime              // Unix milliseconds; excluded at the end
)

type bound struct {
	kind  boundKind
	value int64
}

// Single reports whether the range is a lone offset, such as 42.
func (r Range) Single() bool { return r.single }

// HasOffsets reports whether either end is an offset, which only a queue can serve.
func (r Range) HasOffsets() bool { return r.from.kind == byOffset || r.to.kind == byOffset }

// UnixTime finds a Unix time that was written as an offset by mistake, and returns it with the @ that it needs.
// Only an offset past next, the queue's end, is taken for one.
func (r Range) UnixTime(next layout.QueueOffset) (text string, found bool) {
	for _, b := range []bound{r.from, r.to} {
		if text, likely := timetext.AsUnix(b.value); likely && b.kind == byOffset && b.value > int64(next) {
			return text, true
		}
	}
	return "", false
}

func (r Range) hasTimes() bool { return r.from.kind == byTime || r.to.kind == byTime }

func (r Range) holdsTime(stored int64) bool {
	return (r.from.kind != byTime || stored >= r.from.value) && (r.to.kind != byTime || stored < r.to.value)
}

const timeForms = "a date (2026-12-25), a time (" + timetext.Forms + ") or an age (30s, 15m, 2h, 3d, 1w)"

// ParseRange reads all, A..B, A.., ..B, or a lone offset, date or age.
// Ages count back from now, and times without a zone are in now's.
func ParseRange(text string, now time.Time) (Range, error) {
	if text == "all" {
		return Range{}, nil
	}
	first, last, paired := strings.Cut(text, "..")
	if first == "" && last == "" {
		return Range{}, backend.Errorf(backend.ErrInvalid, "%q is not a range; write all, A..B, A.. or ..B", text)
	}
	from, badFrom := parseBound(first, now)
	to, badTo := parseBound(last, now)
	switch err := cmp.Or(badFrom, badTo); {
	case err != nil:
		return Range{}, err
	case !paired:
		return rangeOf(text, from, now)
	case from.kind == to.kind && from.value > to.value:
		return Range{}, backend.Errorf(backend.ErrInvalid, "the range %q ends before it starts; write %s..%s", text, last, first)
	}
	_, startMoves, _ := timetext.ParseAge(first)
	_, endMoves, _ := timetext.ParseAge(last)
	return Range{from: from, to: to, startMoves: startMoves, endMoves: endMoves}, nil
}

// rangeOf gives the range that one bound stands for by itself.
func rangeOf(text string, start bound, now time.Time) (Range, error) {
	if start.kind == byOffset {
		return Range{from: start, to: start, single: true}, nil
	}
	if next, ok := timetext.ParseDay(text, now.Location(), 1); ok {
		return Range{from: start, to: timeBound(next)}, nil
	}
	if _, isAge, _ := timetext.ParseAge(text); isAge {
		return Range{from: start, startMoves: true}, nil
	}
	return Range{}, backend.Errorf(backend.ErrInvalid, "%q is a moment, not a range; write %s.. for what came since, or ..%s for what came before", text, text, text)
}

func parseBound(text string, now time.Time) (bound, error) {
	if text == "" {
		return bound{}, nil
	}
	if allDigits(text) {
		offset, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return bound{}, backend.Errorf(backend.ErrInvalid, "the offset %s is too large; the largest is %d", text, int64(math.MaxInt64))
		}
		return bound{byOffset, offset}, nil
	}
	t, err := parseTime(text, now, "an offset (42), "+timeForms)
	return timeBound(t), err
}

// timeBound rounds up, which suits both an included start and an excluded end.
func timeBound(t time.Time) bound { return bound{byTime, t.Add(time.Millisecond - 1).UnixMilli()} }

// ParseTime reads a date, a time or an age, as ParseRange does.
func ParseTime(text string, now time.Time) (time.Time, error) { return parseTime(text, now, timeForms) }

// parseTime's error offers forms as what to write instead.
func parseTime(text string, now time.Time, forms string) (time.Time, error) {
	if d, isAge, err := timetext.ParseAge(text); isAge {
		return now.Add(-d).Truncate(time.Millisecond), err
	}
	if day, ok := timetext.ParseDay(text, now.Location(), 0); ok {
		return day, nil
	}
	if t, ok := timetext.Parse(text, now.Location()); ok {
		return t, nil
	}
	return time.Time{}, backend.Errorf(backend.ErrInvalid, "cannot read %q; write %s", text, forms)
}

func allDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
