package tree

import (
	"testing"
	"time"
)

// FuzzParseMove checks that how a line was saved does not matter, and that a write may end anywhere in a good one.
func FuzzParseMove(f *testing.F) {
	for _, line := range []string{"", "start", "END", "0 42", "3\t7", "15m", "2026-12-25 10:00:05.123+01:00", "2026-12-25T10:00Z", "force 2h", "FORCE 0 42", "force", "0 -1", "\xff"} {
		f.Add(line)
	}
	now := time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, line string) {
		want, err := parseMove("t", " "+line, now)
		saved := byteOrderMark + " " + line + " \r\n"
		got, savedErr := parseMove("t", saved, now)
		if (err == nil) != (savedErr == nil) || got.kind != want.kind || got.forced != want.forced || got.to != want.to || !got.time.Equal(want.time) || got.to.Offset < 0 {
			t.Fatalf("%q gives %v (%v), but %q gives %v (%v)", line, want, err, saved, got, savedErr)
		}
		for i := 0; err == nil && i < len(saved) && saved[i] < 0x80 == (i >= len(byteOrderMark)); i++ {
			if _, err := parseMove("t", saved[:i], now); err != nil && !mayBecomeMove(saved[:i]) {
				t.Fatalf("%q is refused, though it begins %q", saved[:i], saved)
			}
		}
	})
}
