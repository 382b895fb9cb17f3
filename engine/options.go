package engine

import (
	"cmp"
	"log/slog"
	"net/netip"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/catalog"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/vfs"
)

// FormatVersion is the newest version of all that lies in mqfs/. Every later version
// keeps the catalog's "store" row readable, so that an older build can refuse by name.
const FormatVersion = catalog.FormatVersion

// Access says whether a store may be written.
type Access uint8

// The kinds of access.
const (
	// WriteOwn writes a store that is new or that mqfs created, and only reads any other.
	WriteOwn Access = iota
	// ReadOnly changes nothing, takes no lock, and follows whoever writes the store.
	ReadOnly
	// Writable also writes a store that mqfs did not create.
	Writable
)

// Options are the choices for one opening of a store. The zero value is ready to use.
type Options struct {
	Access Access
	// Configure changes the settings, which start as those the store remembers or,
	// failing that, the defaults. A writable store remembers the result.
	Configure func(*Settings)
	// LogDirs are the directories of a CommitLog that does not lie in commitlog/.
	LogDirs []string
	// CacheDir is where the queues of a broker's store are kept if they have to be derived from its log. It must lie outside
	// the store. Without it, a store with RocksDB or batch queues is refused.
	CacheDir string
	// Host is the store host of new records, and so part of their ids. The default is 127.0.0.1:10911.
	Host netip.AddrPort
	// Log hears of recovery, cleanup and failures. The default discards them.
	Log *slog.Logger
	// Progress hears how many bytes of a long pass over the log are done.
	Progress func(done, total int64)
	// Memo is for a store that several processes open in turn under one mount. Writes that
	// a disk error has stopped then stay stopped, and a broker's topics keep their epochs.
	Memo backend.Memo
	// AwaitMount deletes nothing unasked until Capabilities.BeforeExpiry has been called,
	// which a mount does once it has looked for the messages of the last run's drafts.
	AwaitMount bool

	// FS, Now and Uptime replace the disk, the time of day and the clock that never
	// steps, which follows Now if only that is given. With Manual, nothing runs
	// in the background, and the caller takes the steps: Sync, Checkpoint, Clean, Free and Refresh.
	FS     backend.FS
	Now    func() time.Time
	Uptime func() time.Duration
	Manual bool
}

// DefaultSettings returns the settings of a new store: RocketMQ's file sizes, and no cleanup.
func DefaultSettings() Settings { return storedir.DefaultSettings() }

func (o Options) withDefaults() Options {
	o.Host = cmp.Or(o.Host, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 10911))
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.FS == nil {
		o.FS = vfs.OS{}
	}
	if o.Memo == nil {
		o.Memo = backend.NewMemo()
	}
	if o.Progress == nil {
		o.Progress = func(_, _ int64) {}
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Uptime == nil {
		began := o.Now()
		o.Uptime = func() time.Duration { return o.Now().Sub(began) }
	}
	return o
}
