package keyindex

import (
	"fmt"
	"math"
	"slices"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// ProveShape returns the shape of the loaded files: the hint if they bear it out, or else
// the only one that fits. A file's length allows many, but under the wrong one its
// first and last entries disagree with its header. With no entries, the hint stands.
func (x *Index) ProveShape(hint layout.IndexShape) (shape layout.IndexShape, err error) {
	files := slices.DeleteFunc(x.Files(), func(f File) bool { return f.Header.Next <= 1 })
	if len(files) == 0 {
		return hint, nil
	}
	for _, f := range files { // one may be damaged, or in the middle of a write
		var fitting []layout.IndexShape
		err = x.pool.With(x.Path(f.Name), func(file vfs.File) (err error) {
			fitting, err = shapesOf(file, f.Header, hint)
			return err
		})
		if err != nil {
			return hint, err
		}
		if len(fitting) == 1 {
			return fitting[0], nil
		}
	}
	return hint, &ShapeError{x.Path(files[0].Name)}
}

// ShapeError means that the numbers of slots and entries cannot be told from a file.
type ShapeError struct{ Path string }

func (e *ShapeError) Error() string {
	return fmt.Sprintf("%s does not show its numbers of slots and entries; it may be damaged or cut short, "+
		"or else give --config a broker.conf with the store's maxHashSlotNum and maxIndexNum", e.Path)
}

func shapesOf(file vfs.File, h layout.IndexHeader, hint layout.IndexShape) ([]layout.IndexShape, error) {
	size, err := file.Size()
	if err != nil || size > math.MaxInt32 {
		return nil, err
	}
	c := chains{file: file, shape: hint}
	if hint.FileSize() == size && c.fits(h) {
		return []layout.IndexShape{hint}, nil
	}
	var fitting []layout.IndexShape
	room := size - layout.IndexHeaderSize
	for entries := int64(h.Next); entries*layout.IndexEntrySize < room && len(fitting) < 2; entries++ {
		c.shape = layout.IndexShape{Slots: int32((room - entries*layout.IndexEntrySize) / layout.IndexSlotSize), Entries: int32(entries)}
		if c.shape.Slots >= max(h.SlotsUsed, 1) && c.shape.FileSize() == size && c.fits(h) {
			fitting = append(fitting, c.shape)
		}
	}
	return fitting, nil
}

func (c *chains) fits(h layout.IndexHeader) bool {
	if h.Next > c.shape.Entries {
		return false
	}
	last, err := c.read(h.Next - 1)
	if err != nil || last.LogOffset != h.LastOffset {
		return false
	}
	if first, err := c.read(1); err != nil || first.LogOffset != h.FirstOffset || first.Previous != 0 {
		return false
	}
	if unused, err := c.read(0); err != nil || unused != (layout.IndexEntry{}) {
		return false
	}
	slot := c.shape.Slot(last.Hash)
	n, err := c.slot(slot)
	if err != nil {
		return false
	}
	for n >= h.Next { // a live writer may have added more
		e, err := c.entry(slot, n)
		if err != nil {
			return false
		}
		n = e.Previous
	}
	return n == h.Next-1
}
