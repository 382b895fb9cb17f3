package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"mqfs/internal/vfs"
)

// longRun is the number of entries past which runs are not merged, as their user waits meanwhile.
const longRun = 4 << 20

// A Dir holds runs. It is safe for concurrent use.
type Dir struct {
	fs   vfs.FS
	path string
	last atomic.Int64 // file number
}

// OpenDir removes the files that are not listed, which a crash has left. The directory is made with its first run.
func OpenDir(disk vfs.FS, path string, listed []Info) (*Dir, error) {
	d := &Dir{fs: disk, path: path}
	keep := map[string]bool{}
	for _, info := range listed {
		keep[d.pathOf(info.File)] = true
		d.last.Store(max(d.last.Load(), info.File))
	}
	files, err := disk.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return d, nil
	}
	for _, f := range files {
		if name := filepath.Join(path, f.Name); !keep[name] {
			err = errors.Join(err, disk.Remove(name))
		}
	}
	return d, err
}

func (d *Dir) pathOf(file int64) string { return filepath.Join(d.path, strconv.FormatInt(file, 10)) }

// Open opens runs, which then hold no descriptor.
func (d *Dir) Open(infos []Info) (opened []*Run, _ error) {
	for _, info := range infos {
		r := &Run{Info: info, path: d.pathOf(info.File)}
		var err error
		if r.file, err = d.fs.Open(r.path, vfs.MappedOnly); err != nil {
			if Close(opened); errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("%s %w", r.path, ErrDamaged)
			}
			return nil, err
		}
		opened = append(opened, r)
	}
	return opened, nil
}

// Write durably makes a run of the entries that keep accepts. It returns no run if there are none.
func (d *Dir) Write(from Cursors, keep func(Entry) bool) (written []*Run, err error) {
	if err := vfs.MkdirAll(d.fs, d.path); err != nil {
		return nil, err
	}
	info := Info{File: d.last.Add(1)}
	f, err := d.fs.Open(d.pathOf(info.File), vfs.Create)
	if err != nil {
		return nil, err
	}
	err = write(f, &info, func(yield func(Entry) bool) {
		for e := range from.Merged() {
			if keep(e) && !yield(e) {
				return
			}
		}
	})
	if err = errors.Join(err, from.Err(), f.Close()); err == nil && info.Entries > 0 {
		if err = d.fs.SyncDir(d.path); err == nil {
			written, err = d.Open([]Info{info})
		}
	}
	if written == nil {
		d.Remove([]Info{info})
	}
	return written, err
}

// Remove removes runs that no durable list has. What it cannot remove goes at the next OpenDir.
func (d *Dir) Remove(infos []Info) {
	for _, info := range infos {
		_ = d.fs.Remove(d.pathOf(info.File))
	}
}

// Close closes runs.
func Close(all []*Run) {
	for _, r := range all {
		_ = r.file.Close() // it has only been read
	}
}

// Infos describes runs.
func Infos(all []*Run) (infos []Info) {
	for _, r := range all {
		infos = append(infos, r.Info)
	}
	return infos
}

// Kept returns how many of the oldest runs stay as they are when entries are added. The others are merged with those.
// Each run is then over twice as long as the next, so there are few, and an entry is rewritten only a few times.
func Kept(all []*Run, added int) int {
	total := int64(added)
	for i, r := range slices.Backward(all) {
		if r.Entries > 2*total || total+r.Entries > longRun {
			return i + 1
		}
		total += r.Entries
	}
	return 0
}
