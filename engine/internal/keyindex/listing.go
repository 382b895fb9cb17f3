package keyindex

import (
	"errors"
	"io/fs"
)

// errReplaced means that a file has gone since it was listed, and another may have its entries.
var errReplaced = errors.New("the Index file has been replaced")

// listing is the files that one lookup goes through.
type listing struct {
	*Index
	files []File
}

// lookUp calls search with the files, and again whenever one has been replaced under it.
func (x *Index) lookUp(search func(*listing) error) error {
	for l := (&listing{x, x.Files()}); ; {
		if err := search(l); !errors.Is(err, errReplaced) {
			return err
		}
	}
}

// read calls use with a reader of f. If f is gone, it lists the files anew and returns errReplaced.
// One that is still listed has expired since a follower's checkpoint, and is passed over.
func (l *listing) read(f File, use func(*reader) error) error {
	err := l.withReader(f.Name, use)
	if !errors.Is(err, fs.ErrNotExist) {
		return l.explainShort(f, err)
	}
	l.mu.RLock()
	relist := l.relist
	l.mu.RUnlock()
	files := l.Files()
	if relist != nil {
		if files, err = relist(); err != nil {
			return err
		}
	}
	if _, listed := FindFile(files, f.Name); listed {
		return nil
	}
	l.files = files
	return errReplaced
}

// search is read, unless f lies outside the query's range.
func (l *listing) search(f File, q Query, use func(*reader) error) error {
	if f.Header.Next <= 1 || f.Header.LastOffset < q.From || f.Header.FirstOffset >= q.To {
		return nil
	}
	return l.read(f, use)
}
