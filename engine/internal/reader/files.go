package reader

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/keyindex"
	"mqfs/layout"
)

// Files lists the store's own files, and reads the messages in each.
type Files struct{ r *Reader }

// Files returns the listings of this reader's store.
func (r *Reader) Files() Files { return Files{r} }

// Segments lists the segments from the log's start to the one being written.
func (f Files) Segments() []layout.LogOffset {
	start, end := f.r.table.Bounds()
	return slices.DeleteFunc(f.r.files.Log.Segments(), func(base layout.LogOffset) bool { return base < start || base > end })
}

// List lists a directory of the store, oldest first, leaving out files with nothing live.
func (f Files) List(dir backend.Dir) ([]backend.FileInfo, error) {
	return f.list(dir, func(string) bool { return true })
}

// Find returns the one of List that has a name, or ErrNotFound.
func (f Files) Find(dir backend.Dir, name string) (backend.FileInfo, error) {
	found, err := f.list(dir, func(other string) bool { return other == name })
	if len(found) == 0 {
		return backend.FileInfo{}, cmp.Or(err, backend.Errorf(backend.ErrNotFound, "there is no file %q", name))
	}
	return found[0], nil
}

func (f Files) list(dir backend.Dir, wanted func(name string) bool) (found []backend.FileInfo, err error) {
	files := f.r.files
	add := func(path, name string, from, to int64) {
		if wanted(name) {
			info, _ := files.FS.Stat(path) // a file that is missing shows with no time
			found = append(found, backend.FileInfo{Name: name, From: from, To: to, ModTime: info.ModTime})
		}
	}
	switch {
	case dir.Kind == backend.LogFile:
		for _, base := range f.Segments() {
			add(files.Log.Path(base), layout.FileName(int64(base)), int64(base), int64(files.Log.SegmentEnd(base)))
		}
	case dir.Kind == backend.QueueFile:
		v, err := f.r.table.View(dir.Queue, 0)
		if err != nil {
			return nil, err
		}
		for offset := v.First; offset < v.Next; {
			path, _ := v.Entries.Locate(offset)
			from, to := v.Entries.FileOf(offset)
			add(path, layout.FileName(int64(from)*layout.EntrySize), int64(from), int64(to))
			offset = to
		}
	case dir.Kind == backend.IndexFile && files.Index != nil:
		start, _ := f.r.table.Bounds()
		for _, file := range files.Index.Files() {
			if file.Header.Next > 1 && file.Header.LastOffset >= start {
				add(files.Index.Path(file.Name), file.Name, 1, int64(files.Index.Shape().Entries))
			}
		}
	}
	return found, nil
}

// Read is backend.Files.ReadFile.
func (f Files) Read(kind backend.FileKind, name string, from int64, into *backend.Batch) (next int64, err error) {
	into.Reset()
	defer f.r.count(into)
	switch base, named := layout.ParseFileName(name); {
	case kind == backend.LogFile && named:
		at, err := f.readSegment(layout.LogOffset(base), layout.LogOffset(from), into)
		return int64(at), err
	case kind == backend.IndexFile:
		return f.readIndexFile(name, from, into)
	}
	return from, backend.Errorf(backend.ErrNotFound, "%q is no log or Index file", name)
}

func (f Files) readSegment(base, from layout.LogOffset, b *backend.Batch) (layout.LogOffset, error) {
	log := f.r.files.Log
	gone := func() error {
		return backend.Errorf(backend.ErrGone, "the segment %s has been deleted", layout.FileName(int64(base)))
	}
	start, end := f.r.table.Bounds()
	if base < start && from < log.SegmentEnd(base) {
		return from, gone()
	}
	scanner := log.Scan(from)
	scanner.Admit = b.Reserve
	for limit := min(end, log.SegmentEnd(base), from+layout.LogOffset(b.Capacity())); ; {
		record, ok, err := scanner.Next(limit)
		switch failedAtOnce := err != nil && scanner.At == from; {
		case failedAtOnce && f.r.expired(from):
			return from, gone()
		case failedAtOnce && commitlog.IsFault(err):
			if end, freed := f.r.files.Freed.End(from); freed {
				return end, nil
			}
			return from, f.r.files.Damage(from, err)
		case failedAtOnce:
			return from, err
		case !ok:
			return scanner.At, nil
		case f.r.table.Live(record):
			if b.Add(record); f.r.unpackLast(b) != nil {
				b.Add(record) // rows are for inspecting a store, so show the stored bytes
			} else if record.SysFlag().Batch() && b.Full(0) {
				return scanner.At, nil
			}
		}
	}
}

func (f Files) readIndexFile(name string, from int64, b *backend.Batch) (int64, error) {
	s, err := f.r.Keys().plan(backend.KeyQuery{})
	if err != nil {
		return from, err
	}
	index := f.r.files.Index
	gone := backend.Errorf(backend.ErrGone, "the Index file %s has been deleted", name)
	files := index.Files()
	i := slices.IndexFunc(files, func(file keyindex.File) bool { return file.Name == name })
	if i < 0 {
		return from, gone
	}
	entries, err := index.Entries(files[i], int32(from), 1+b.Capacity()/layout.RecordOverhead)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return from, gone
	case len(entries) == 0 && errors.Is(err, keyindex.ErrInconsistent):
		return from, &backend.CorruptionError{File: f.r.files.Relative(index.Path(name)), Offset: index.Shape().EntryAt(int32(from)), Cause: err}
	case len(entries) == 0:
		return from, err
	}
	next := from
	for _, e := range entries {
		if unpublished := e.LogOffset >= s.To && e.LogOffset <= files[i].Header.LastOffset; unpublished || b.Full(0) {
			break
		}
		record, ok, err := f.r.fetch(layout.ID{Offset: e.LogOffset}, b)
		if err != nil && next == from {
			return from, err
		} else if err != nil {
			break
		}
		if next++; ok {
			b.Items = append(b.Items, backend.Item{Record: record, Code: int64(e.Hash)})
		}
	}
	return next, nil
}
