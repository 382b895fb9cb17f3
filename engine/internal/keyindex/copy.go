package keyindex

import (
	"context"
	"errors"

	"mqfs/internal/vfs"
	"mqfs/layout"
)

// copyName is what a copy is called until it is whole. A broker passes over a name that is no number.
const copyName = "copy.tmp"

// Each visits a file's entries in order. A damaged one ends it with ErrInconsistent.
func (x *Index) Each(ctx context.Context, f File, visit func(n int32, e layout.IndexEntry) error) (err error) {
	readErr := x.withReader(f.Name, func(r *reader) error {
		return r.eachEntry(1, f.Header.Next, func(n int32, e layout.IndexEntry, sound bool) bool {
			if !sound {
				err = ErrInconsistent
			} else if err = visit(n, e); err == nil && n%entriesPerRead == 0 {
				err = ctx.Err()
			}
			return err == nil
		})
	})
	return errors.Join(x.explainShort(f, readErr), err)
}

// CopySpace returns the most disk space that a copy with n entries takes.
func CopySpace(shape layout.IndexShape, n int64) int64 {
	const page = 4 << 10
	slots := min(n*3*page, int64(shape.Slots)*(layout.IndexSlotSize+1)) // a page of slots lies across two of the file's
	return slots + n*(layout.IndexEntrySize+1) + 8*page
}

// Copy writes the entries of consecutive files before the newest, except the dead, to one sparse file for Replace.
// They must fit. It returns the copy's header. Keys may be added meanwhile, but there is only one copy at a time.
func (x *Index) Copy(ctx context.Context, files []File, dead func(layout.LogOffset) bool) (layout.IndexHeader, error) {
	shape := x.Shape()
	c := &copier{shape: shape, header: layout.IndexHeader{Next: 1}, pages: make([]slotArray, (shape.Slots+slotsPerPage-1)/slotsPerPage)}
	// The files bypass the pool, so that no checkpoint waits for them, and their errors do not stop the store.
	err := x.withNew(x.Path(copyName), shape.FileSize(), func(file vfs.File) error {
		return x.withNew(x.checksPath(copyName), checksSize(shape), func(checks vfs.File) error {
			c.file, c.checks = file, checks
			for _, f := range files {
				err := x.Each(ctx, f, func(n int32, e layout.IndexEntry) error {
					if dead(e.LogOffset) {
						return nil
					}
					return c.add(f.Header, n, e)
				})
				if err != nil {
					return err
				}
			}
			return c.finish()
		})
	})
	if err != nil {
		err = errors.Join(err, x.remove(copyName))
	}
	return c.header, err
}

// withNew makes a file of zeros, and syncs it after fill.
func (x *Index) withNew(path string, size int64, fill func(vfs.File) error) error {
	f, err := x.pool.FS().Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err = errors.Join(f.Truncate(0), f.Truncate(size)); err == nil {
		err = fill(f)
	}
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// copier fills a new file. It writes only the pages of slots that it uses.
type copier struct {
	file, checks       vfs.File
	shape              layout.IndexShape
	header             layout.IndexHeader
	pages              []slotArray // nil while empty
	entryBuf, checkBuf []byte      // not yet written
}

// add appends entry n of a file with that header.
func (c *copier) add(from layout.IndexHeader, n int32, e layout.IndexEntry) error {
	if c.header.Next >= c.shape.Entries {
		return errors.New("the entries do not fit one Index file")
	}
	stored := from.FirstStored // the first entry's seconds count from the file before
	if n > 1 {
		stored += int64(e.Seconds) * 1000
	}
	if c.header.Next > 1 { // round up, or a broker's search from a time could miss by more than the second that its clients allow
		stored += 999
	}
	slot, number := c.shape.Slot(e.Hash), c.header.Next
	page, i := slot/slotsPerPage, slot%slotsPerPage
	if c.pages[page] == nil {
		c.pages[page] = make(slotArray, min(slotsPerPage, c.shape.Slots-page*slotsPerPage)*layout.IndexSlotSize)
	}
	e = c.header.Add(e.Hash, e.LogOffset, stored, c.pages[page].get(i))
	c.header.LastStored = from.LastStored
	c.pages[page].set(i, number)
	c.entryBuf, c.checkBuf = e.Append(c.entryBuf), append(c.checkBuf, entryCheck(e, number))
	if len(c.checkBuf) < entriesPerRead {
		return nil
	}
	return c.flush()
}

func (c *copier) flush() error {
	err := c.write(c.entryBuf, c.checkBuf, c.shape.EntryAt(c.header.Next-int32(len(c.checkBuf))))
	c.entryBuf, c.checkBuf = c.entryBuf[:0], c.checkBuf[:0]
	return err
}

func (c *copier) write(b, checks []byte, at int64) error {
	if _, err := c.file.WriteAt(b, at); err != nil {
		return err
	}
	_, err := c.checks.WriteAt(checks, checkAt(c.shape, at))
	return err
}

func (c *copier) finish() error {
	for page, slots := range c.pages {
		if slots == nil {
			continue
		}
		if err := c.write(slots, slots.checks(), c.shape.SlotAt(int32(page*slotsPerPage))); err != nil {
			return err
		}
	}
	if err := c.flush(); err != nil {
		return err
	}
	_, err := c.file.WriteAt(c.header.Append(nil), 0)
	return err
}
