package state

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"mqfs/backend"
)

func mustOpen(t *testing.T, dir string) *Dir {
	t.Helper()
	d, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	return d
}

func write(t *testing.T, dir, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestAStateDirectoryOfANewerFormatIsRefusedByName(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, `{"version":1000,"epochs":"in another form"}`)
	if _, err := Open(dir); !errors.Is(err, backend.ErrUnsupported) || !strings.Contains(err.Error(), "format version 1000") {
		t.Errorf("a newer format: %v", err)
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
		t.Errorf("the directory now has %v: %v", files, err)
	}

	write(t, dir, `{"clientId":"kept","epochs":{"t":7}}`) // version 1 need not say so
	if d := mustOpen(t, dir); d.ClientID() != "kept" || d.Epoch("t") != 7 {
		t.Errorf("version 1 opens as %+v", d.saved)
	}
}

func TestTheClientIDAndEpochsOutlastARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	d := mustOpen(t, dir)
	if err := errors.Join(d.NextEpoch("t"), d.Close()); err != nil {
		t.Fatal(err)
	}
	again := mustOpen(t, dir)
	if again.ClientID() != d.ClientID() || again.Epoch("t") != d.Epoch("t") || d.Epoch("t") == firstEpoch || again.Epoch("other") != firstEpoch {
		t.Errorf("%+v became %+v", d.saved, again.saved)
	}
}

func TestAFailedOpenLeavesTheDirectoryUnlocked(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "{")
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "cannot be read") {
		t.Fatal(err)
	}
	write(t, dir, "{}")
	if mustOpen(t, dir).ClientID() == "" {
		t.Error("no client id")
	}
}

func TestOnlyUpgradeRaisesTheVersion(t *testing.T) {
	dir := t.TempDir()
	for _, step := range []struct {
		do   func(*Dir) error
		want string
	}{
		{func(d *Dir) error { return d.NextEpoch("t") }, `"version":1`},
		{(*Dir).Upgrade, `"version":2`},
		{func(d *Dir) error { return d.NextEpoch("t") }, `"version":2`},
	} {
		d := mustOpen(t, dir)
		err := errors.Join(step.do(d), d.Close())
		if text, _ := os.ReadFile(filepath.Join(dir, fileName)); err != nil || !strings.Contains(string(text), step.want) {
			t.Fatalf("%s lacks %s: %v", text, step.want, err)
		}
	}
}
