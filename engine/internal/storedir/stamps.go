package storedir

import (
	"slices"
	"time"

	"mqfs/internal/vfs"
)

// Stamps are the sizes and times of a few small files, by which a reader sees that another process has changed them.
type Stamps struct {
	files []vfs.Info
	// Modification times are coarse, so a file that was written a moment ago can change again and keep its time.
	reliable bool
}

// Stamp takes the stamps of some names in the store.
func (d *Dir) Stamp(names ...string) Stamps {
	const clockTick = 30 * time.Millisecond
	s := Stamps{files: make([]vfs.Info, len(names)), reliable: true}
	for i, name := range names {
		s.files[i], _ = d.FS.Stat(d.Path(name)) // a missing file has a stamp too
		s.reliable = s.reliable && time.Since(s.files[i].ModTime).Abs() > clockTick
	}
	return s
}

// Unchanged reports whether later stamps prove that the files are as they were.
func (s Stamps) Unchanged(later Stamps) bool { return s.reliable && slices.Equal(s.files, later.files) }
