package inventory

import (
	"slices"
	"strings"
	"time"

	"mqfs/backend"
	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/layout"
)

// Layout is how a broker's store differs from the one that mqfs writes. Each field is the name that shows it, or "".
type Layout struct {
	Ledger, RocksQueues, BatchQueues string
}

// rocksMetadataDirs are where the versions of RocketMQ keep topics, groups and offsets in RocksDB.
var rocksMetadataDirs = []string{"config/topics", "config/consumerOffsets", "config/subscriptionGroups", "config/rdb", "config/metadata"}

// FindLayout looks at a few names in a store.
func FindLayout(dir *storedir.Dir) (l Layout) {
	if dir.Ledger != "" {
		l.Ledger = dir.Ledger + "/"
	}
	for _, name := range []string{storedir.QueueDir + "/CURRENT", "consumequeue_rocksdb/CURRENT"} {
		if info, err := dir.FS.Stat(dir.Path(name)); err == nil && !info.IsDir {
			l.RocksQueues = name
		}
	}
	if topics, _ := dir.FS.ReadDir(dir.Path(storedir.BatchDir)); len(topics) > 0 { // the inventory reports an error
		l.BatchQueues = storedir.BatchDir + "/" + topics[0].Name
	}
	return l
}

// describe names the first difference, or returns "".
func (l Layout) describe() string {
	switch {
	case l.RocksQueues != "":
		return "RocksDB queues (it has " + l.RocksQueues + ")"
	case l.BatchQueues != "":
		return "batch queues (it has " + l.BatchQueues + ")"
	case l.Ledger != "":
		return "DLedger (it has " + l.Ledger + ")"
	}
	return ""
}

// RefuseLayout keeps a writer from a store that mqfs can only read.
func RefuseLayout(dir *storedir.Dir) error {
	if what := FindLayout(dir).describe(); what != "" {
		return backend.Errorf(backend.ErrUnsupported, "the store %s uses %s, which mqfs reads but cannot write", dir.Root, what)
	}
	return nil
}

// RocksMetadata reports whether the broker keeps topics and offsets in RocksDB, so that its JSON files may be missing or old.
func (inv *Inventory) RocksMetadata() bool {
	return slices.ContainsFunc(rocksMetadataDirs, func(name string) bool { return inv.hasContents(inv.files.Path(name)) })
}

// hasContents takes a directory that cannot be read to hold anything.
func (inv *Inventory) hasContents(path string) bool {
	inside, err := segment.ReadDir(inv.files.FS, path)
	return len(inside) > 0 || err != nil
}

// A Derivation says why a store's queues are to be derived from its log. The zero value means that its own files will do.
type Derivation struct {
	Why string
	// Optional means that a follower can do without, by holding the entries in memory and searching the log for the rest.
	Optional bool
}

// Derivation decides that for a store whose broker is running, or is not.
func (inv *Inventory) Derivation(running bool) (Derivation, error) {
	switch {
	case inv.Layout.BatchQueues != "" || inv.Layout.RocksQueues != "" && len(inv.QueueDirs) == 0:
		return Derivation{Why: "the store uses " + inv.Layout.describe()}, nil
	case inv.Layout.RocksQueues != "" && inv.lightQueuesElsewhere():
		return Derivation{Why: "the store uses " + inv.Layout.describe() + " for its light queues", Optional: true}, nil
	case inv.Layout.RocksQueues != "":
		if behind, err := inv.queuesLeftBehind(running); !behind {
			return Derivation{}, err
		}
		return Derivation{Why: "the store has moved to " + inv.Layout.describe(), Optional: true}, nil
	case inv.BrokerOnly() && !running && len(inv.QueueDirs) == 0 && len(inv.Segments) > 0:
		if _, ok, _ := inv.files.Log.Scan(inv.Start()).Next(storedir.EndOfTime); ok {
			return Derivation{Why: "the store's " + storedir.QueueDir + "/ is missing or empty", Optional: true}, nil
		}
	}
	return Derivation{}, nil
}

// lightQueuesElsewhere reports whether a broker has light queues turned on, and no files for any. It can keep just those in RocksDB.
func (inv *Inventory) lightQueuesElsewhere() bool {
	for name := range inv.QueueDirs {
		if strings.HasPrefix(name, layout.LightQueuePrefix) {
			return false
		}
	}
	return !inv.files.Lacks(inv.files.Path(storedir.ConfigDir, brokerjson.LightOffsetsFile))
}

// queuesLeftBehind tells the plain queues of a broker that has moved to RocksDB from those of one that writes both kinds.
// The second has queued every record, but for those of the last moments.
func (inv *Inventory) queuesLeftBehind(running bool) (bool, error) {
	const dispatchTime = 10 * time.Second
	end := inv.Start()
	for name, count := range inv.QueueDirs {
		for _, q := range queuetable.NewTopic(inv.files, name, 0, 0, count).Queues {
			if e, err := q.LastOnDisk(); err != nil {
				return false, err
			} else if e != layout.Filler() {
				end = max(end, e.End())
			}
		}
	}
	r, ok, err := inv.files.Log.Scan(end).Next(storedir.EndOfTime)
	if commitlog.IsFault(err) {
		err = nil
	}
	return ok && (!running || time.Since(time.UnixMilli(r.Stored())) > dispatchTime), err
}

// QueueDirsChanged reports whether a topic has got or lost its directory of queue files since the inventory was taken.
func (inv *Inventory) QueueDirsChanged() (bool, error) {
	known := map[string]bool{}
	for _, parent := range queueParents {
		entries, err := segment.ReadDir(inv.files.FS, inv.files.Path(parent))
		if err != nil {
			return false, err
		}
		for _, e := range entries {
			if inv.QueueDirs[e.Name] > 0 {
				known[e.Name] = true
			} else if e.IsDir {
				return true, nil
			}
		}
	}
	return len(known) != len(inv.QueueDirs), nil
}

// HasPlainQueues reports whether a topic's own queue files are ordinary ones, and are kept up with the log.
func (inv *Inventory) HasPlainQueues(topic string) bool {
	return inv.Layout.RocksQueues == "" && !inv.files.Lacks(inv.files.Path(storedir.QueueDir, topic))
}
