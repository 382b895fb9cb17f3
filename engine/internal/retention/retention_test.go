package retention_test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/parttest"
	"mqfs/engine/internal/retention"
	"mqfs/engine/internal/storedir"
	"mqfs/engine/internal/storetest"
	"mqfs/internal/vfs/memfs"
)

var a, b = storetest.A, storetest.B

func TestSegmentsGoOnceNothingInThemIsLive(t *testing.T) {
	r := storetest.New(t)
	r.Put(a, 100)
	r.Put(b, 1)
	parttest.Must(t, r.Deleter().Purge(t.Context(), a))
	r.Expect(a, 100, 100)
	r.Expect(b, 0, 1)
	segments, index := r.Files.Log.Segments(), r.Files.Index.Files()
	if len(segments) != 1 || segments[0] == 0 || index[0].Header.LastOffset < segments[0] {
		t.Errorf("the segments %v and the Index files %+v are left", segments, index)
	}
}

func TestNothingIsHiddenUntilTheCatalogHasTheDeletion(t *testing.T) {
	r := storetest.New(t)
	r.Put(a, 30)
	r.FailOn(memfs.OpSync, storedir.CatalogFile, syscall.EIO)
	parttest.Is(t, r.Deleter().Purge(t.Context(), a), backend.ErrFailed)
	r.Expect(a, 0, 30)
}

func TestOnlyTimeThatHasPassedExpiresASegment(t *testing.T) {
	r := storetest.New(t, func(s *backend.Settings) { s.Retention = time.Hour })
	var uptime time.Duration
	cleaner := retention.NewCleaner(r.Deleter(), func() time.Duration { return uptime }, nil)
	r.Clock, uptime = r.Clock.Add(time.Minute), time.Minute
	r.Put(a, 3)

	r.Clock = r.Clock.Add(48 * time.Hour) // a step of the clock
	parttest.Must(t, cleaner.Clean())
	r.Expect(a, 0, 3)
	if !strings.Contains(cleaner.Outlook(), "expires") {
		t.Errorf("the outlook is %q", cleaner.Outlook())
	}

	r.Clock, uptime = r.Clock.Add(time.Hour), uptime+time.Hour
	parttest.Must(t, cleaner.Clean())
	r.Expect(a, 3, 3)
}
