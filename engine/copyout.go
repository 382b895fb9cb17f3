package engine

import (
	"errors"
	"fmt"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// copyOut durably copies a stretch of the log into a directory, and returns the
// copy's name. If the stretch holds only zeros, there is none.
func (s *Store) copyOut(dir string, from, to layout.LogOffset) (name string, err error) {
	var copied vfs.File
	err = s.log.Data(from, to, func(b []byte, at layout.LogOffset) (err error) {
		if copied == nil {
			if copied, name, err = s.createCopy(dir, from); err != nil {
				return err
			}
		}
		_, err = copied.WriteAt(b, int64(at-from))
		return err
	})
	if copied == nil {
		return "", err
	}
	return name, errors.Join(err, copied.Sync(), copied.Close(), s.disk.SyncDir(s.path(dir)))
}

// createCopy makes a file that is named for a log offset and the time, and is never an earlier copy.
func (s *Store) createCopy(dir string, at layout.LogOffset) (vfs.File, string, error) {
	if err := vfs.MkdirAll(s.w.spare, s.path(dir)); err != nil {
		return nil, "", err
	}
	for stamp := s.now().UnixMilli(); ; stamp++ {
		name := fmt.Sprintf("%s/%s-%d", dir, layout.FileName(int64(at)), stamp)
		if _, err := s.disk.Stat(s.path(name)); err != nil {
			f, err := s.w.spare.Open(s.path(name), vfs.Create)
			return f, name, err
		}
	}
}
