package keyindex

import (
	"errors"
	"io/fs"
	"slices"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// CanReplace reports whether a name is free between a file's and the next one's.
func CanReplace(f, next File) bool { return laterName(f.Name, 1) < next.Name }

// Replace puts the last Copy, which has this header, in the place of its files. If the header counts no entry,
// they go without a successor. It fails with fs.ErrNotExist if one has been removed meanwhile.
//
// The files stay on disk, since a crash or a follower goes by the last checkpoint. After the next, call Discard.
func (x *Index) Replace(old []File, header layout.IndexHeader) error {
	i, found := FindFile(x.Files(), old[0].Name) // files are removed oldest first
	if !found {
		return errors.Join(fs.ErrNotExist, x.remove(copyName))
	}
	var successor []File
	if name := laterName(old[len(old)-1].Name, 1); header.Next > 1 {
		for _, path := range []func(string) string{x.checksPath, x.Path} {
			if err := x.pool.FS().Rename(path(copyName), path(name)); err != nil {
				return errors.Join(err, x.remove(name), x.remove(copyName))
			}
			x.pool.MarkDirsDirty(path(name))
		}
		successor = []File{{name, header}}
	} else if err := x.remove(copyName); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.files = slices.Concat(x.files[:i], successor, x.files[i+len(old):])
	return nil
}

// Discard removes a file that has been replaced.
func (x *Index) Discard(f File) error {
	// Whoever closes it last waits for the kernel to free it. That must not be the pool, whose lock appends need.
	for _, path := range []string{x.Path(f.Name), x.checksPath(f.Name)} {
		if held, err := x.pool.FS().Open(path, vfs.Read); err == nil {
			defer func() { _ = held.Close() }()
		}
	}
	return x.remove(f.Name)
}
