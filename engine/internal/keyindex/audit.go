package keyindex

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"mqfs/layout"
)

var (
	errEntry  = errors.New("the entry does not match its check byte or its chain")
	errSlot   = errors.New("the slot does not lead to its newest entry")
	errHeader = errors.New("the header is not the one that was saved")
	errShort  = errors.New("the file is missing or cut short")
)

// Auditor reads the whole index once, in step with a scan of the log.
type Auditor struct {
	index   *Index
	damaged func(path string, at int64, cause error)
	settled bool // nobody was writing, so the newest file's slots and header are final

	files   []File // that are still to be read, from entry next of the first
	next    int32
	slots   *slotTable // as the entries so far make them
	broken  bool       // the file's chains have been reported
	ahead   []layout.IndexEntry
	path    string // and position, of ahead[0]
	at      int64
	missing bool // the last record's keys were reported; a run of them counts once
}

// Audit returns an Auditor that reports what it finds to damaged.
func (x *Index) Audit(settled bool, damaged func(path string, at int64, cause error)) *Auditor {
	return &Auditor{index: x, damaged: damaged, settled: settled, files: x.Files(), next: 1, path: x.dir}
}

// Expect checks that the record at an offset has an entry for each of these hashes. Offsets must grow.
func (a *Auditor) Expect(at layout.LogOffset, hashes []int32) error {
	if len(hashes) == 0 {
		return nil
	}
	for {
		if err := a.fill(); err != nil {
			return err
		}
		if len(a.ahead) == 0 || a.ahead[0].LogOffset > at {
			break
		}
		if e := a.ahead[0]; e.LogOffset == at {
			hashes = slices.DeleteFunc(hashes, func(hash int32) bool { return hash == e.Hash })
		}
		a.ahead, a.at = a.ahead[1:], a.at+layout.IndexEntrySize
	}
	if len(hashes) > 0 && !a.missing {
		a.damaged(a.path, a.at, fmt.Errorf("a key of the record at log offset %d has no entry", at))
	}
	a.missing = len(hashes) > 0
	return nil
}

// Finish checks what is left.
func (a *Auditor) Finish() error {
	for len(a.files) > 0 {
		a.ahead = nil
		if err := a.fill(); err != nil {
			return err
		}
	}
	return nil
}

// fill reads ahead, unless there are no more entries.
func (a *Auditor) fill() error {
	for len(a.ahead) == 0 && len(a.files) > 0 {
		f := a.files[0]
		a.path, a.at = a.index.Path(f.Name), a.index.Shape().EntryAt(a.next)
		done := a.next >= f.Header.Next
		step := a.readEntries
		if done {
			step = a.compareSlots
		}
		err := a.index.withChains(f.Name, func(c *chains) error { return step(c, f) })
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
			a.damaged(a.path, a.at, errShort)
			done = true
		} else if err != nil {
			return err
		}
		if done {
			a.files, a.next, a.slots, a.broken = a.files[1:], 1, nil, false
		}
	}
	return nil
}

func (a *Auditor) readEntries(c *chains, f File) error {
	if a.slots == nil {
		a.slots = newSlotTable(c.shape)
	}
	from := a.next
	a.next = min(from+4096, f.Header.Next)
	return c.each(from, a.next, func(n int32, e layout.IndexEntry, sound bool) bool {
		slot := c.shape.Slot(e.Hash)
		if (!sound || e.Previous != a.slots.get(slot)) && !a.broken {
			a.damaged(a.path, c.shape.EntryAt(n), errEntry)
			a.broken = true
		}
		if a.slots.set(slot, n); !sound || e.LogOffset > f.Header.LastOffset {
			e.LogOffset = -1 // so that it holds up none of those after it
		}
		a.ahead = append(a.ahead, e)
		return true
	})
}

func (a *Auditor) compareSlots(c *chains, f File) error {
	if a.broken || a.slots == nil || !a.settled && len(a.files) == 1 {
		return nil
	}
	if saved, err := a.index.readHeader(f.Name); err != nil {
		return err
	} else if saved != f.Header {
		a.damaged(a.path, 0, errHeader)
	}
	for slot := range c.shape.Slots {
		if n, err := c.slot(slot); errors.Is(err, ErrInconsistent) || err == nil && n != a.slots.get(slot) {
			a.damaged(a.path, c.shape.SlotAt(slot), errSlot)
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}
