package keyindex

import "time"

// rolledFile is a file that Roll has ended, and its slots, until Persist has written them or the file is gone.
type rolledFile struct {
	name  string
	slots *slotTable
}

// Roll ends the newest file before it is full, so that it can be replaced. It syncs nothing,
// and does nothing while the file that it last ended still waits for Persist.
func (x *Index) Roll(now time.Time) error {
	x.persistMu.Lock()
	defer x.persistMu.Unlock()
	last, ok := x.newest()
	if _, waiting := x.rolledOut(); !ok || waiting != nil {
		return nil
	}
	if err := x.reserveSpares(last.Name, 1, now); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.useSpare(last)
	x.rolled, x.slots = rolledFile{last.Name, x.slots}, newSlotTable(x.shape)
	return nil
}

// rolledOut returns the file that Roll has ended and its slots, which are nil if the disk is not waiting for them.
func (x *Index) rolledOut() (File, *slotTable) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	if i, found := FindFile(x.files, x.rolled.name); found {
		return x.files[i], x.rolled.slots
	}
	return File{}, nil
}
