package derived

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"
	"io/fs"
	"time"

	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// The state file is magic, the state as a gob, and the CRC-32 of both. Changing magic has every cache made again.
const (
	stateFile = "state"
	magic     = "mqfs derived queues 1\n"
)

// state is what the log has been found to hold, from Start up to Position.
type state struct {
	Start, Position layout.LogOffset
	Last            layout.Entry // the newest record
	LastStored      int64
	Topics          map[string][]*Queue
	// Damage is where the log was passed over, and Misplaced the sound records that fit no queue. Each lists up to maxDamage places.
	Damage, Misplaced []layout.LogOffset
	// Remade is where each topic last started again from offset 0.
	Remade map[string]layout.LogOffset

	IndexOff   bool
	IndexFiles []keyindex.File
}

const maxDamage = 1000

func emptyState(start layout.LogOffset) state {
	return state{Start: start, Position: start, Topics: map[string][]*Queue{}, Remade: map[string]layout.LogOffset{}}
}

// save makes the cache durable as far as it has got.
func (c *Cache) save() error {
	if c.own == nil || c.savedAt == c.Position {
		return nil
	}
	if err := c.own.QueuePool.Sync(); err != nil {
		return err
	}
	if c.IndexFiles = c.own.Index.Files(); len(c.IndexFiles) > 0 {
		if err := c.own.Index.Persist(c.IndexFiles[len(c.IndexFiles)-1]); err != nil {
			return err
		}
	}
	b := bytes.NewBufferString(magic)
	if err := gob.NewEncoder(b).Encode(c.state); err != nil {
		return err
	}
	c.savedAt, c.savedOn = c.Position, time.Now()
	return vfs.ReplaceFile(c.own.FS, c.own.Path(stateFile), binary.BigEndian.AppendUint32(b.Bytes(), crc32.ChecksumIEEE(b.Bytes())))
}

// load returns to the saved state, and reports whether there is one that the files bear out.
func (c *Cache) load() (ok bool, err error) {
	if c.own == nil {
		return false, nil
	}
	b, err := vfs.ReadFile(c.own.FS, c.own.Path(stateFile))
	n := len(b) - crc32.Size
	if err != nil || n < len(magic) || !bytes.HasPrefix(b, []byte(magic)) || binary.BigEndian.Uint32(b[n:]) != crc32.ChecksumIEEE(b[:n]) {
		return false, storedir.IgnoreMissing(err)
	}
	c.state, c.pending = emptyState(0), pending{}
	if err := gob.NewDecoder(bytes.NewReader(b[len(magic):n])).Decode(&c.state); err != nil {
		return false, err
	}
	c.savedAt, c.savedOn = c.Position, time.Now()
	c.reopen()
	for topic, queues := range c.Topics {
		for id := range queues {
			if q := c.queue(topic, int32(id)); !q.Empty() {
				if e, err := q.entries.Entry(q.Next - 1); err != nil || e != q.Last {
					return false, err
				}
			}
		}
	}
	err = c.own.Index.Restore(c.IndexFiles, c.Start, false)
	if errors.Is(err, keyindex.ErrInconsistent) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// reopen forgets the open files, which a user may have removed. Lookups that are under way keep the old Index.
func (c *Cache) reopen() {
	for _, pool := range c.own.Pools() {
		pool.EvictAll()
	}
	c.own.Index = c.own.NewIndex()
}

// fits reports whether the state is that of the log as it is now, which starts at start.
// It is not if the log has been cut or replaced, or has got back what it lacked.
func (c *Cache) fits(start layout.LogOffset) (bool, error) {
	if start < c.Start || c.Position < start || c.IndexOff != (c.store.Index == nil) {
		return false, nil
	}
	for _, at := range c.Damage {
		if _, _, err := c.store.RecordAt(at); at >= start && !commitlog.IsFault(err) {
			return false, nil
		}
	}
	stored, err := c.store.StoredAt(c.Last)
	return stored == c.LastStored || c.Last.LogOffset < start && c.Position == start, err
}

// reset empties the cache.
func (c *Cache) reset(start layout.LogOffset) error {
	c.state = emptyState(start)
	c.IndexOff = c.store.Index == nil
	c.pending, c.savedAt = pending{}, -1
	if c.own == nil {
		return nil
	}
	c.reopen()
	// The state goes first and durably, so that a crash cannot leave it beside other files.
	if err := vfs.ReplaceFile(c.own.FS, c.own.Path(stateFile), nil); err != nil {
		return err
	}
	return errors.Join(c.own.QueuePool.RemoveTree(c.own.Path(storedir.QueueDir)), c.own.Index.Restore(nil, 0, true))
}
