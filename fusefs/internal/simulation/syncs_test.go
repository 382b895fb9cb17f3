package simulation

import (
	"errors"
	"strings"
	"testing"

	"mqfs/internal/vfs"
	"mqfs/internal/vfs/memfs"
)

// lyingDisk reports success for some syncs without doing them, as if the code had left them out.
type lyingDisk struct {
	vfs.FS
	skips func(memfs.Kind, string) bool
}

type unsyncedFile struct{ vfs.File }

func (unsyncedFile) Sync() error { return nil }

func (d lyingDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	if err == nil && d.skips(memfs.OpSync, path) {
		f = unsyncedFile{f}
	}
	return f, err
}

func (d lyingDisk) SyncDir(path string) error {
	if d.skips(memfs.OpSyncDir, path) {
		return nil
	}
	return d.FS.SyncDir(path)
}

type unsyncedDir struct{ vfs.Dir }

func (unsyncedDir) Sync() error { return nil }

func (d lyingDisk) OpenDir(path string) (vfs.Dir, error) {
	dir, err := d.FS.OpenDir(path)
	if err == nil && d.skips(memfs.OpSyncDir, path) {
		dir = unsyncedDir{dir}
	}
	return dir, err
}

func TestModelObjectsToMissingSyncs(t *testing.T) {
	for _, missing := range []memfs.Op{
		{Kind: memfs.OpSync, Path: "commitlog/"},
		{Kind: memfs.OpSync, Path: "mqfs/catalog"},
		{Kind: memfs.OpSync, Path: "mqfs/drafts.journal"},
		{Kind: memfs.OpSync, Path: "mqfs/acks.journal"},
		{Kind: memfs.OpSync, Path: "commitlog/sweep"},
		{Kind: memfs.OpSyncDir, Path: "commitlog"},
		{Kind: memfs.OpSyncDir, Path: "mqfs"},
	} {
		t.Run(string(missing.Kind)+" "+missing.Path, func(t *testing.T) {
			first := uint64(1)
			if missing.Path == "commitlog/sweep" {
				first = 470 // it shows in one run of some hundreds, so the search starts near one
			}
			for seed := first; seed < first+1000; seed++ {
				w := newWorld(seed)
				w.skips = func(kind memfs.Kind, path string) bool {
					return kind == missing.Kind && strings.HasPrefix(path, storeDir+"/"+missing.Path)
				}
				if objection, found := errors.AsType[violation](w.run(t, w.simulate)); found {
					t.Logf("run %d: %v", seed, objection)
					return
				}
			}
			t.Error("the model has no objection in 1,000 runs")
		})
	}
}
