package engine

import (
	"time"

	"mqfs/internal/vfs"
)

// stamps tell a follower whether two small files have changed.
type stamps struct {
	files [2]vfs.Info
	// settled is set if they were old enough that a later write must get another mtime, which is coarse.
	settled bool
}

func (s *Store) stamp(names ...string) stamps {
	const tick = 30 * time.Millisecond
	st := stamps{settled: true}
	for i, name := range names {
		st.files[i], _ = s.disk.Stat(s.path(name)) // a missing file has a stamp too
		st.settled = st.settled && time.Since(st.files[i].ModTime).Abs() > tick
	}
	return st
}

func (st stamps) same(now stamps) bool { return st.settled && st.files == now.files }
