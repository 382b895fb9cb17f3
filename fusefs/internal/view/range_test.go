package view

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"mqfs/backend"
)

func utc(t *testing.T, text string) bound {
	at, err := time.Parse(time.DateTime, text)
	check(t, err)
	return bound{byTime, at.UnixMilli()}
}

func TestParseRange(t *testing.T) {
	now := noon.In(time.FixedZone("", 8*3600))
	for text, want := range map[string]Range{
		"all":                          {},
		"042":                          {from: bound{byOffset, 42}, to: bound{byOffset, 42}, single: true},
		"3..3":                         {from: bound{byOffset, 3}, to: bound{byOffset, 3}},
		"..9":                          {to: bound{byOffset, 9}},
		"2026-12-25":                   {from: utc(t, "2026-12-24 16:00:00"), to: utc(t, "2026-12-25 16:00:00")},
		"..2026-12-25":                 {to: utc(t, "2026-12-24 16:00:00")},
		"2026-12-25T10:00..":           {from: utc(t, "2026-12-25 02:00:00")},
		"2026-12-25T10:00:05.123Z..":   {from: utc(t, "2026-12-25 10:00:05.123")},
		"..2026-12-25T10:00:05.1231Z":  {to: utc(t, "2026-12-25 10:00:05.124")},
		"2026-12-25T10:00-01:30..7":    {from: utc(t, "2026-12-25 11:30:00"), to: bound{byOffset, 7}},
		"2026-12-25T10:00:00+0100..0s": {from: utc(t, "2026-12-25 09:00:00"), to: utc(t, "2026-12-25 12:00:00"), endMoves: true},
		"15m":                          {from: utc(t, "2026-12-25 11:45:00"), startMoves: true},
		"1w..3d":                       {from: utc(t, "2026-12-18 12:00:00"), to: utc(t, "2026-12-22 12:00:00"), startMoves: true, endMoves: true},
	} {
		if got, err := ParseRange(text, now); err != nil || got != want {
			t.Errorf("%s: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}

func TestBadRangesSayWhatToType(t *testing.T) {
	for text, advice := range map[string]string{
		"": "A..B", "..": "A..B", "9..3": "write 3..9", "1h..2h": "write 2h..1h",
		"2026-12-25T10:00": "write 2026-12-25T10:00..", "10:00": "2026-12-25T10:00", "2026-02-30": "a date",
		"-1": "an offset", "+1": "an offset", "1..2..3": "an offset", "1...3": "an offset", "1 2": "an offset", "5y": "an age", "all..": "an age",
		"9223372036854775808": "the largest is", "99999w": "292 years", "99999999999999999999s": "292 years",
	} {
		if _, err := ParseRange(text, noon); !errors.Is(err, backend.ErrInvalid) || !strings.Contains(err.Error(), advice) {
			t.Errorf("%q: got %v, want advice with %q", text, err, advice)
		}
	}
}

func TestADayWithoutMidnight(t *testing.T) {
	zone, err := time.LoadLocation("America/Sao_Paulo")
	check(t, err)
	want := Range{from: utc(t, "2018-11-04 03:00:00"), to: utc(t, "2018-11-05 02:00:00")}
	if got, err := ParseRange("2018-11-04", noon.In(zone)); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestParseTime(t *testing.T) {
	if got, err := ParseTime("2h", noon); err != nil || !got.Equal(noon.Add(-2*time.Hour)) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := ParseTime("42", noon); !errors.Is(err, backend.ErrInvalid) {
		t.Errorf("an offset gave %v", err)
	}
}

func FuzzParseRange(f *testing.F) {
	for _, text := range []string{"all", "42", "1..2", "2026-12-25", "..2026-12-25T10:00:05.123+08:00", "15250w..1s"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRange(text, noon)
		if err != nil && !errors.Is(err, backend.ErrInvalid) ||
			r.from.kind == r.to.kind && r.from.value > r.to.value || r.Single() && !r.HasOffsets() {
			t.Errorf("%q gave %+v, %v", text, r, err)
		}
	})
}
