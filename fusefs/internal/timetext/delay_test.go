package timetext

import (
	"errors"
	"testing"
	"time"
	_ "time/tzdata"

	"mqfs/backend"
)

func TestDelays(t *testing.T) {
	for _, c := range []struct{ zone, text, want string }{
		{"UTC", "10m", "10m0s"},
		{"UTC", " 1w\r\n", "168h0m0s"},
		{"UTC", "1H30m", "1h30m0s"},
		{"UTC", "1.5d", "36h0m0s"},
		{"UTC", "0", "0s"},
		{"UTC", "@1798192800.5", "2026-12-25T10:00:00.5Z"},
		{"UTC", "0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"},
		{"Europe/Berlin", "2027-01-31", "2027-01-30T23:00:00Z"},
		{"Europe/Berlin", "2027-03-27 12:00", "2027-03-27T11:00:00Z"},
		{"Europe/Berlin", "2027-03-28T12:00", "2027-03-28T10:00:00Z"},
		{"Europe/Berlin", "2027-03-28T02:30", "2027-03-28T01:30:00Z"},
		{"Europe/Berlin", "2027-10-31T02:30", "2027-10-31T01:30:00Z"},
		{"Europe/Berlin", "2027-10-31T02:30+02:00", "2027-10-31T00:30:00Z"},
		{"America/New_York", "2027-03-14T02:30", "2027-03-14T07:30:00Z"},
		{"America/New_York", "2027-11-07T01:30", "2027-11-07T06:30:00Z"},
		{"UTC", "", ""}, {"UTC", "10", ""}, {"UTC", "-1h", ""}, {"UTC", "6M", ""}, {"UTC", "99999999w", ""}, {"UTC", "2027-02-30", ""},
	} {
		zone, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		d, err := ParseDelay(c.text, zone)
		got := d.For.String()
		if errors.Is(err, backend.ErrInvalid) {
			got = ""
		} else if !d.Until.IsZero() {
			got = d.Until.Format(time.RFC3339Nano)
		}
		if got != c.want {
			t.Errorf("%q in %s gives %q, not %q: %v", c.text, c.zone, got, c.want, err)
		}
	}
}
