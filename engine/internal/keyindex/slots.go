package keyindex

import (
	"encoding/binary"
	"errors"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	slotsPerPage  = 1024
	pagesPerBatch = 64 // the most pages that Persist or Restore copies at a time
)

// slotArray is consecutive slots in their stored form.
type slotArray []byte

func (a slotArray) len() int32 { return int32(len(a) / layout.IndexSlotSize) }

func (a slotArray) get(i int32) int32 {
	return int32(binary.BigEndian.Uint32(a[int(i)*layout.IndexSlotSize:]))
}

func (a slotArray) set(i, n int32) {
	binary.BigEndian.PutUint32(a[int(i)*layout.IndexSlotSize:], uint32(n))
}

// checks returns the slots' check bytes.
func (a slotArray) checks() []byte {
	checks := make([]byte, a.len())
	for i := range a.len() {
		checks[i] = slotCheck(a.get(i))
	}
	return checks
}

// slotTable is all of a file's slots, and which of their pages differ from the file.
type slotTable struct {
	slotArray
	dirty []bool
}

func newSlotTable(shape layout.IndexShape) *slotTable {
	return &slotTable{make(slotArray, int(shape.Slots)*layout.IndexSlotSize), make([]bool, (shape.Slots+slotsPerPage-1)/slotsPerPage)}
}

func (t *slotTable) set(slot, n int32) {
	t.slotArray.set(slot, n)
	t.dirty[slot/slotsPerPage] = true
}

func (t *slotTable) markDirty(fromPage, toPage int) {
	for page := fromPage; page < toPage; page++ {
		t.dirty[page] = true
	}
}

// takeDirty appends to dst the consecutive dirty pages that start at page, and marks them clean.
// It also returns the page to look at next.
func (t *slotTable) takeDirty(dst slotArray, page int) (slotArray, int) {
	const pageSize = slotsPerPage * layout.IndexSlotSize
	end := page
	for ; end < len(t.dirty) && t.dirty[end] && end-page < pagesPerBatch; end++ {
		t.dirty[end] = false
	}
	return append(dst, t.slotArray[page*pageSize:min(end*pageSize, len(t.slotArray))]...), max(end, page+1)
}

// loadSlots reads a file's slots. If one fails its check byte, it rebuilds them all from the entries.
// Otherwise the next entry would link to the bad value, under a check byte that passes.
func (x *Index) loadSlots(f File) (*slotTable, error) {
	t := newSlotTable(x.shape)
	sound, err := x.readSlots(f.Name, t.slotArray, 0)
	if err == nil && !sound {
		clear(t.slotArray)
		t.markDirty(0, len(t.dirty))
		err = x.pool.With(x.Path(f.Name), func(file vfs.File) error {
			r := reader{file: file, shape: x.shape}
			return r.eachEntry(1, f.Header.Next, func(n int32, e layout.IndexEntry, _ bool) bool {
				t.set(x.shape.Slot(e.Hash), n)
				return true
			})
		})
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// readSlots fills slots from slot first on, and reports whether all match their check bytes.
func (x *Index) readSlots(name string, slots slotArray, first int32) (sound bool, err error) {
	checks := make([]byte, slots.len())
	if err := x.pool.ReadAt(x.Path(name), slots, x.shape.SlotAt(first)); err != nil {
		return false, err
	}
	if err := x.pool.ReadAt(x.checksPath(name), checks, int64(first)); err != nil {
		return false, err
	}
	for i, check := range checks {
		if check != slotCheck(slots.get(int32(i))) {
			return false, nil
		}
	}
	return true, nil
}

// writeSlots stores slots and their check bytes from slot first on.
func (x *Index) writeSlots(name string, slots slotArray, first int32) error {
	if err := x.pool.WriteAt(x.Path(name), slots, x.shape.SlotAt(first)); err != nil {
		return err
	}
	return x.pool.WriteAt(x.checksPath(name), slots.checks(), int64(first))
}

// rewindSlots sets each of slots, which start at slot first, to its newest entry that f's header counts.
// Where a chain is broken it stops at the break, goes on with the other slots, and returns ErrInconsistent.
func (x *Index) rewindSlots(f File, slots slotArray, first int32) (changed bool, err error) {
	err = x.pool.With(x.Path(f.Name), func(file vfs.File) (broken error) {
		r := reader{file: file, shape: x.shape}
		for i := range slots.len() {
			if slots.get(i) < f.Header.Next {
				continue
			}
			n, err := r.rewind(first+i, slots.get(i), f.Header.Next)
			if errors.Is(err, ErrInconsistent) {
				broken = err
			} else if err != nil {
				return err
			}
			slots.set(i, n)
			changed = true
		}
		return broken
	})
	return changed, err
}
