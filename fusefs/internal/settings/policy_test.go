package settings

import (
	"errors"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/internal/bytesize"
)

func TestPoliciesAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct {
		name, file string
		want       backend.Policy
	}{
		{Retention, "\ufeff 3D\r\n", backend.Policy{Retention: 72 * time.Hour}}, {Retention, "Forever", backend.Policy{Retention: backend.Forever}},
		{MaxBytes, "1.5 GiB\n", backend.Policy{MaxBytes: 3 << 29}}, {MaxBytes, "500m", backend.Policy{MaxBytes: 5e8}},
		{MaxBytes, "8.2MB", backend.Policy{MaxBytes: 8_200_000}}, {MaxBytes, "1025", backend.Policy{MaxBytes: 1025}}, {MaxBytes, "OFF", backend.Policy{}},
		{Keep, "Unacknowledged\n", backend.Policy{DropAcknowledged: true}}, {Keep, Default, backend.Policy{}},
	} {
		change, err := parsePolicy(c.name, []byte(c.file))
		must(t, err)
		var got backend.Policy
		if change(&got); got != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
		if n, _ := bytesize.Parse(bytesize.Format(got.MaxBytes)); n != got.MaxBytes {
			t.Errorf("%d reads back as %d", got.MaxBytes, n)
		}
	}
}

func TestADoubtfulPolicyIsRefused(t *testing.T) {
	for name, files := range map[string][]string{
		Retention: {"", "0", "0s", "-1h", "30", "6M", "+6M", "1d6M", "1month", "1h\n1m", "off"},
		MaxBytes:  {"", "0", "0.1", "1.000", "1.000 MB", "1,5GB", "100\nGB", "-1", "9EiB"},
		Keep:      {"", "none", "off"},
	} {
		for _, file := range files {
			if _, err := parsePolicy(name, []byte(file)); !errors.Is(err, backend.ErrInvalid) {
				t.Errorf("%s takes %q: %v", name, file, err)
			}
		}
	}
}
