package keyindex

import (
	"errors"
	"slices"

	"mqfs/engine/internal/segment"
	"mqfs/layout"
)

// Persist makes the index durable up to upTo, which Files once returned as the newest file.
// Add may run meanwhile. The slots that Persist writes leave out any later entries, which may not be synced.
func (x *Index) Persist(upTo File) error {
	x.persistMu.Lock()
	defer x.persistMu.Unlock()
	if err := x.pool.Sync(); err != nil {
		return err
	}
	if f, table := x.rolledOut(); table != nil {
		if err := x.persistSlots(f, table); err != nil {
			return err
		}
	}
	x.mu.Lock()
	table := x.slots
	x.rolled = rolledFile{}
	x.mu.Unlock()
	if last, _ := x.newest(); table == nil || last.Name != upTo.Name {
		return nil // nothing was added, or the whole file has been persisted since
	}
	return x.persistSlots(upTo, table)
}

// persistSlots writes a file's slots and header, whose entries have been synced.
func (x *Index) persistSlots(upTo File, table *slotTable) error {
	if saved, err := x.readHeader(upTo.Name); err != nil || saved == upTo.Header || saved.Next > upTo.Header.Next {
		return err
	}
	var slots slotArray
	for page, end := 0, 0; page < len(table.dirty); page = end {
		x.mu.Lock()
		slots, end = table.takeDirty(slots[:0], page)
		x.mu.Unlock()
		if len(slots) == 0 {
			continue
		}
		first := int32(page * slotsPerPage)
		rewound, err := x.rewindSlots(upTo, slots, first)
		if err == nil || errors.Is(err, ErrInconsistent) { // lookups cope with a broken chain
			err = x.writeSlots(upTo.Name, slots, first)
		}
		if rewound || err != nil { // the file still differs from the table
			x.mu.Lock()
			table.markDirty(page, end)
			x.mu.Unlock()
		}
		if err != nil {
			return err
		}
	}
	return x.commitHeader(upTo)
}

// commitHeader syncs the slots, and only then writes and syncs the header.
// A reader trusts the slots to cover every entry that the header counts.
func (x *Index) commitHeader(f File) error {
	if err := x.pool.Sync(); err != nil {
		return err
	}
	if err := x.pool.WriteAt(x.Path(f.Name), f.Header.Append(nil), 0); err != nil {
		return err
	}
	return x.pool.Sync()
}

// Restore returns the index to a checkpoint, given the files that it had then, and removes all others.
// With none, it empties the index. Files that point only before start may be missing.
// Unless the last stop was clean, the newest file's slots may be ahead of its header, and are rewound.
// After ErrInconsistent the caller has to empty the index and add all keys again.
func (x *Index) Restore(files []File, start layout.LogOffset, clean bool) error {
	names, err := x.Names()
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(slices.Clone(files), func(f File) bool {
		return f.Header.LastOffset < start && !Listed(names, f.Name)
	})
	for _, f := range files {
		if !x.hasSize(x.Path(f.Name), x.shape.FileSize()) || !x.hasSize(x.checksPath(f.Name), checksSize(x.shape)) {
			return ErrInconsistent
		}
	}
	checkFiles, err := segment.ReadDir(x.pool.FS(), x.checksDir)
	if err != nil {
		return err
	}
	for _, e := range checkFiles {
		names = append(names, e.Name)
	}
	if _, err := x.pool.FS().Stat(x.Path(copyName)); err == nil {
		names = append(names, copyName)
	}
	for _, name := range names {
		if _, kept := FindFile(files, name); !kept {
			if err := x.remove(name); err != nil {
				return err
			}
		}
	}
	x.files, x.slots, x.rolled, x.spares, x.reservedTo, x.hasChecks = files, nil, rolledFile{}, nil, 0, true
	for i, f := range files {
		saved, err := x.readHeader(f.Name)
		if err != nil {
			return err
		}
		if newest := i == len(files)-1; saved != f.Header || newest && !clean {
			if err := x.restoreSlots(f); err != nil {
				return err
			}
			if err := x.commitHeader(f); err != nil {
				return err
			}
		}
	}
	return x.pool.Sync()
}

func (x *Index) hasSize(path string, size int64) bool {
	info, err := x.pool.FS().Stat(path)
	return err == nil && info.Size == size
}

// restoreSlots rewinds a file's slots on disk.
// That must be durable before new entries overwrite those that their chains pass through.
func (x *Index) restoreSlots(f File) error {
	const batch = pagesPerBatch * slotsPerPage
	// A Restore that was killed may have rewound the slots already, and not synced them.
	x.pool.MarkDirty(x.Path(f.Name))
	x.pool.MarkDirty(x.checksPath(f.Name))
	buf := make(slotArray, min(batch, x.shape.Slots)*layout.IndexSlotSize)
	for first := int32(0); first < x.shape.Slots; first += batch {
		slots := buf[:min(batch, x.shape.Slots-first)*layout.IndexSlotSize]
		sound, err := x.readSlots(f.Name, slots, first)
		if err != nil {
			return err
		}
		if !sound { // a crash can keep a slot and lose its check byte, or the reverse
			rebuilt, err := x.loadSlots(f)
			if err != nil {
				return err
			}
			return x.writeSlots(f.Name, rebuilt.slotArray, 0)
		}
		changed, err := x.rewindSlots(f, slots, first)
		if changed && err == nil {
			err = x.writeSlots(f.Name, slots, first)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
