package storedir

import (
	"cmp"
	"math"
	"strconv"
	"sync/atomic"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/consumequeue"
	"mqfs/engine/internal/freed"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/segment"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

// How many files of each kind stay open, at most. Together they take under half of the process's descriptors.
const (
	openSegments   = 256
	openQueueFiles = 512
	openIndexFiles = 16
	// mappedIndexFiles take no descriptors. It is a quarter of the mappings that Linux allows a process by default.
	mappedIndexFiles = 16 << 10
)

// EndOfTime is a log offset after every record.
const EndOfTime = layout.LogOffset(math.MaxInt64)

// Files is the log, queue and Index files of an open store.
type Files struct {
	*Dir
	Log   *commitlog.Log
	Freed *freed.Map
	Index *keyindex.Index // nil when it is off
	// QueuePool holds the files of every queue and of its marks, and IndexPool those of the Index.
	QueuePool, IndexPool *segment.Pool
	// Foreign means that mqfs did not create the store.
	Foreign bool
	// IndexTags means that tags get Index entries too. Only a writer needs to know.
	IndexTags bool

	logPool, lookupPool *segment.Pool
	settings            atomic.Pointer[backend.Settings] // replaced only by whoever is loading the store
}

// DefaultSettings returns the settings of a new store: RocketMQ's file sizes, and no cleanup.
func DefaultSettings() backend.Settings {
	return backend.Settings{
		SegmentSize: 1 << 30, QueueFileSize: 6_000_000, IndexSlots: 5_000_000, IndexEntries: 20_000_000,
		MaxMessageSize: 64 << 20, UrgentRatio: 75,
	}
}

// Open returns a store's files, with no segments listed yet. It touches no disk. A nil spare makes them read-only.
func Open(dir *Dir, settings backend.Settings, spare vfs.FS) *Files {
	f := &Files{
		Dir:        dir,
		logPool:    segment.NewPool(dir.FS, spare, dir.Root, vfs.Mapped, vfs.DescriptorShare(8, openSegments)),
		QueuePool:  segment.NewPool(dir.FS, spare, dir.Root, vfs.Read, vfs.DescriptorShare(4, openQueueFiles)),
		IndexPool:  segment.NewPool(dir.FS, spare, dir.Root, vfs.Mapped, vfs.DescriptorShare(16, openIndexFiles)),
		lookupPool: segment.NewPool(dir.FS, nil, dir.Root, vfs.MappedOnly, mappedIndexFiles),
	}
	f.settings.Store(&settings)
	f.Log = commitlog.Open(f.logPool, dir.LogDirs, settings.SegmentSize, nil)
	f.Log.Framed = dir.Ledger != ""
	f.Freed = freed.New(cmp.Or(spare, dir.FS), dir.Path(FreedDir), f.Log)
	if !settings.IndexOff {
		f.Index = f.NewIndex()
	}
	return f
}

// Settings returns the settings in force.
func (f *Files) Settings() backend.Settings { return *f.settings.Load() }

// MaxBody returns the longest body that a message of a topic with that many bytes of properties may have.
func (f *Files) MaxBody(topic string, properties int) int64 {
	const slack = 2*12 + 21 // IPv6 hosts, and the checksum
	s := f.settings.Load()
	return min(s.MaxMessageSize, s.SegmentSize-layout.PrefixSize-layout.RecordOverhead-slack-int64(len(topic)+properties))
}

// SetSizes changes the sizes of segments and queue files to those found on disk.
func (f *Files) SetSizes(segment, queueFile int64) {
	f.Log.SetSegmentSize(segment)
	s := f.Settings()
	s.SegmentSize, s.QueueFileSize = segment, queueFile
	f.settings.Store(&s)
}

// Entries returns a new handle on a queue's files.
func (f *Files) Entries(topic string, id int32) *consumequeue.Queue {
	return consumequeue.New(f.QueuePool, f.Path(QueueDir, topic, strconv.Itoa(int(id))), f.Settings().QueueFileSize)
}

// Pools returns every pool of open files.
func (f *Files) Pools() []*segment.Pool {
	return []*segment.Pool{f.logPool, f.QueuePool, f.IndexPool, f.lookupPool}
}

// Close closes the files, without a sync.
func (f *Files) Close() {
	for _, pool := range f.Pools() {
		pool.Close()
	}
}

// Damage returns the error for a bad record.
func (f *Files) Damage(at layout.LogOffset, cause error) *backend.CorruptionError {
	return &backend.CorruptionError{File: f.Relative(f.Log.Path(at)), Offset: int64(at - f.Log.Base(at)), Cause: cause, LogOffset: at}
}

// RecordAt reads the record that starts at an offset. Its results are those of commitlog.Scanner.Next.
func (f *Files) RecordAt(at layout.LogOffset) (layout.Record, bool, error) {
	return f.Log.Scan(max(at, 0)).Next(at + 1)
}

// StoredAt returns the store time of the record that an entry describes, or 0 if none starts there.
func (f *Files) StoredAt(e layout.Entry) (int64, error) {
	if !e.Valid() || e == layout.Filler() {
		return 0, nil
	}
	var header [layout.MaxHeaderSize]byte
	if err := f.Log.ReadAt(header[:], e.LogOffset); err != nil {
		return 0, err
	}
	size, _ := layout.Prefix(header[:])
	if claimed, _ := layout.ClaimedOffset(header[:]); claimed != e.LogOffset || size != e.Size {
		return 0, nil
	}
	return layout.ClaimedStored(header[:]), nil
}

// Sample visits the sound records at the start of a stretch of the log, until visit returns false.
func (f *Files) Sample(from, to layout.LogOffset, visit func(layout.Record) bool) error {
	const window = 128 << 10
	for scanner := f.Log.Scan(from); ; {
		r, ok, err := scanner.Next(min(to, from+window))
		if commitlog.IsFault(err) {
			return nil
		} else if !ok || !visit(r) {
			return err
		}
	}
}
