package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"syscall"
	"testing"

	"mqfs/backend"
	"mqfs/fusefs/internal/rights"
)

func TestRefusalsKeepTheLatestInOrder(t *testing.T) {
	r := NewErrorLog(nil)
	for i := range maxErrorRows + 30 {
		_ = r.Record(fmt.Sprint(i), backend.ErrInvalid)
	}
	_ = r.Record("interrupted", context.Canceled)
	rows := slices.Collect(strings.Lines(string(r.Text(rights.Access{}))))
	if len(rows) != maxErrorRows {
		t.Fatalf("%d rows", len(rows))
	}
	for i, row := range rows {
		if path := strings.Split(row, "\t")[1]; path != fmt.Sprint(i+30) {
			t.Fatalf("row %d is %q", i, row)
		}
	}
}

func TestRefusalIsOneRowAndFaultsAreLogged(t *testing.T) {
	var log strings.Builder
	r := NewErrorLog(slog.New(slog.NewTextHandler(&log, nil)))
	if errno := r.Record("keys/a\tb\n茶\xff", errors.New("two\nlines")); errno != syscall.EIO {
		t.Errorf("errno %v", errno)
	}
	cells := strings.Split(string(r.Text(rights.Access{})), "\t")
	if len(cells) != 5 || !slices.Equal(cells[1:4], []string{`keys/a\tb\n茶\xff`, "EIO", `two\nlines`}) {
		t.Errorf("cells %q", cells)
	}
	if !strings.Contains(log.String(), `two\nlines`) {
		t.Errorf("log %q", log.String())
	}
}

func TestRepeatsPushNoOtherRefusalOut(t *testing.T) {
	r := NewErrorLog(nil)
	_ = r.Record("real", backend.ErrTooLarge)
	_ = r.Record("same kind", backend.Because(backend.ErrInvalid, errors.New("another cause")))
	for i := range 3 * maxErrorRows {
		_ = r.Record("again", backend.ErrLimit)
		_ = r.Record(fmt.Sprint("walk/", i), backend.ErrInvalid)
		_ = r.Record("named", backend.Because(backend.ErrNoIndex, fmt.Errorf("name %d", i)))
	}
	text := string(r.Text(rights.Access{}))
	for _, want := range []string{"\treal\t", "\tsame kind\t", "\tagain\tEDQUOT\tlimit reached (300 times)\t"} {
		if strings.Count(text, want) != 1 {
			t.Errorf("%q should be there once:\n%s", want, text)
		}
	}
}
