package keyindex

import (
	"errors"
	"time"

	"mqfs/layout"
)

// Reserve creates the files and allocates the disk space for n more entries.
func (x *Index) Reserve(n int, now time.Time) error {
	need := int64(n)
	last, ok := x.newest()
	if free := int64(x.shape.Entries - last.Header.Next); ok && free > 0 && need > 0 {
		if end := x.shape.EntryAt(last.Header.Next + int32(min(need, free))); end > x.reservedTo {
			reservedTo, err := x.allocate(last.Name, x.reservedTo, end)
			if err != nil {
				return err
			}
			x.reservedTo = reservedTo
		}
		need -= free
	}
	return x.reserveSpares(last.Name, need, now)
}

// reserveSpares makes the files that are to follow the one of this name, with room for that many entries.
func (x *Index) reserveSpares(name string, need int64, now time.Time) error {
	for i := 0; need > 0; i++ {
		if i == len(x.spares) {
			x.spares = append(x.spares, nameAfter(name, now))
		}
		name = x.spares[i]
		take := min(need, int64(x.shape.Entries-1))
		err := errors.Join(x.pool.Create(x.Path(name), x.shape.FileSize()), x.pool.Create(x.checksPath(name), checksSize(x.shape)))
		if err == nil {
			_, err = x.allocate(name, 0, x.shape.EntryAt(1+int32(take)))
		}
		if err != nil {
			return errors.Join(err, x.RemoveSpares())
		}
		need -= take
	}
	return nil
}

// allocate gives disk space to a range of a file, to some more after it, and to their check bytes.
// It returns where the space ends.
func (x *Index) allocate(name string, from, need int64) (int64, error) {
	ahead := min(max((need-x.shape.EntryAt(0))/4, 4<<10), 4<<20)
	end, err := x.pool.Allocate(x.Path(name), from, need, min(need+ahead, x.shape.FileSize()))
	if err == nil {
		_, err = x.pool.Allocate(x.checksPath(name), checkAt(x.shape, from), min(checkAt(x.shape, end)+1, checksSize(x.shape)), 0)
	}
	return end, err
}

// nameAfter names a file for the time, but after the previous one even if the clock has gone back.
func nameAfter(previous string, now time.Time) string {
	// Each replacement of the previous file takes the next name, and has about half the entries or fewer.
	const replacements = 32
	return max(layout.IndexFileName(now), laterName(previous, replacements))
}

// laterName returns the name that comes n after another.
func laterName(name string, n int) string {
	t, _ := layout.ParseIndexFileName(name)
	return layout.IndexFileName(t.Add(time.Duration(n) * time.Millisecond))
}

// RemoveSpares removes the files that were reserved and never used.
func (x *Index) RemoveSpares() error {
	for len(x.spares) > 0 {
		if err := x.remove(x.spares[len(x.spares)-1]); err != nil {
			return err
		}
		x.spares = x.spares[:len(x.spares)-1]
	}
	return nil
}

// Add appends entries for keys, which must be in log order and have been Reserved.
// After an error the first n are in the index, and the rest may be added again.
func (x *Index) Add(keys []Key) (n int, err error) {
	for n < len(keys) {
		last, ok := x.newest()
		if !ok || last.Header.Next >= x.shape.Entries {
			if err := x.rollOver(last); err != nil {
				return n, err
			}
			continue
		}
		more := min(len(keys)-n, int(x.shape.Entries-last.Header.Next))
		if err := x.addToNewest(keys[n : n+more]); err != nil {
			return n, err
		}
		n += more
	}
	return n, nil
}

// rollOver persists the full file, if there is one, and makes the first spare the newest file.
func (x *Index) rollOver(full File) error {
	if err := x.Persist(full); err != nil {
		return err
	}
	x.persistMu.Lock()
	defer x.persistMu.Unlock()
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.useSpare(full); x.slots == nil {
		x.slots = newSlotTable(x.shape)
	} else {
		clear(x.slots.slotArray)
	}
	return nil
}

// useSpare makes the first spare the newest file. The caller holds both locks.
func (x *Index) useSpare(last File) {
	x.files = append(x.files, File{Name: x.spares[0], Header: last.Header.Successor()})
	x.spares, x.reservedTo = x.spares[1:], 0
}

// addToNewest adds all of the keys, which must fit, or none.
func (x *Index) addToNewest(keys []Key) (err error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	f := &x.files[len(x.files)-1]
	if x.slots == nil {
		if x.slots, err = x.loadSlots(*f); err != nil {
			return err
		}
	}
	before, at := f.Header, x.shape.EntryAt(f.Header.Next)
	x.entryBuf, x.checkBuf = x.entryBuf[:0], x.checkBuf[:0]
	for _, k := range keys {
		slot, n := x.shape.Slot(k.Hash), f.Header.Next
		e := f.Header.Add(k.Hash, k.LogOffset, k.Stored, x.slots.get(slot))
		x.entryBuf, x.checkBuf = e.Append(x.entryBuf), append(x.checkBuf, entryCheck(e, n))
		x.slots.set(slot, n)
	}
	err = x.pool.WriteAt(x.Path(f.Name), x.entryBuf, at)
	if err == nil {
		err = x.pool.WriteAt(x.checksPath(f.Name), x.checkBuf, checkAt(x.shape, at))
	}
	if err != nil { // undo, newest first, so that no slot leads to an entry that is not there
		f.Header = before
		for end := len(x.entryBuf); end > 0; end -= layout.IndexEntrySize {
			e := layout.ParseIndexEntry(x.entryBuf[end-layout.IndexEntrySize:])
			x.slots.set(x.shape.Slot(e.Hash), e.Previous)
		}
	}
	return err
}
