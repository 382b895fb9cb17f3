package inventory

import (
	"path/filepath"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
)

// Identify says whose store a directory holds, and with what settings. It is fresh if it holds none yet.
func Identify(dir *storedir.Dir) (row catalog.Store, fresh bool, err error) {
	row.Settings = storedir.DefaultSettings()
	if info, err := dir.FS.Stat(dir.Root); err == nil && !info.IsDir {
		return row, false, backend.Errorf(backend.ErrNotStore, "%s is a file; a store is a directory", dir.Root)
	}
	entries, err := segment.ReadDir(dir.FS, dir.Root)
	if err != nil {
		return row, false, err
	}
	rows, err := catalog.Load(dir)
	if err != nil {
		return row, false, err
	} else if rows.Store != nil {
		return *rows.Store, false, nil
	}
	// What an interrupted creation leaves, or a new file system has, does not count.
	entries = slices.DeleteFunc(entries, func(e vfs.DirEntry) bool {
		return e.Name == storedir.OwnDir || e.Name == storedir.LockFile || e.Name == "lost+found"
	})
	has := func(names ...string) bool {
		return slices.ContainsFunc(entries, func(e vfs.DirEntry) bool { return slices.Contains(names, e.Name) })
	}
	hasSegments := slices.ContainsFunc(dir.LogDirs, func(logDir string) bool {
		names, _ := dir.FS.ReadDir(logDir)
		return len(names) > 0
	})
	row.Foreign = hasSegments || has(storedir.LogDir, storedir.QueueDir) || has(storedir.CheckpointFile) && has(storedir.ConfigDir, storedir.AbortFile)
	if !row.Foreign && len(entries) > 0 {
		return row, false, backend.Errorf(backend.ErrNotStore, "%s is not a store, and it is not empty (it holds %q); %s",
			dir.Root, entries[0].Name, suggestRoot(dir, entries))
	}
	return row, !row.Foreign, nil
}

// suggestRoot looks for a store one level up or down from a directory that is none.
func suggestRoot(dir *storedir.Dir, entries []vfs.DirEntry) string {
	const maxTried = 100
	near := []string{dir.Path("store"), filepath.Dir(dir.Root)}
	for _, e := range entries[:min(len(entries), maxTried)] {
		near = append(near, dir.Path(e.Name))
	}
	for _, path := range near {
		if info, err := dir.FS.Stat(filepath.Join(path, storedir.LogDir)); err == nil && info.IsDir {
			return "did you mean " + path + "?"
		}
	}
	return "name a store's root, which holds commitlog/, or a new or empty directory"
}
