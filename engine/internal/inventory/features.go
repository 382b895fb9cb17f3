package inventory

import (
	"path/filepath"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/engine/internal/segment"
	"mqfs/engine/internal/storedir"
	"mqfs/internal/brokerjson"
	"mqfs/layout"
)

// A feature is something that a broker keeps beside its log and queues, and that mqfs does not understand.
// The rest of the store can still be read, but writing it would leave the feature out of step with the log.
type feature struct {
	name   string
	effect string // on what a read-only mount shows, if it has any
}

var (
	rocksMetadata = feature{"RocksDB metadata", "groups and empty topics may be missing or out of date"}
	rocksOnly     = feature{"RocksDB metadata", "groups are not shown, nor are topics and queues that have no messages, and a deleted topic shows while the log has it"}
	rocksMessages = feature{"a RocksDB index, timer or transaction table", "keys that only RocksDB has are not found"}
	compaction    = feature{"compacted topics", "they show only what the log still holds, uncompacted"}
	lightQueues   = feature{name: "light queues"}
	batchQueues   = feature{name: "batch queues"}
	controller    = feature{name: "a controller's epochs"}
	unknown       = feature{name: "a directory that is unknown to mqfs"}
)

const (
	compactionDir = "compaction"
	rocksDir      = "rocksdbstore" // 5.5 always makes it, even with nothing to keep there
)

// harmlessDirs are understood, or hold nothing that new messages or deletions could contradict.
var harmlessDirs = []string{
	storedir.LogDir, storedir.QueueDir, storedir.IndexDir, storedir.ConfigDir, storedir.OwnDir, compactionDir, rocksDir,
	"consumequeue_ext", "timerlog", "config/users", "config/acls", "lost+found",
}

// A featureSign is a feature, and what shows that a store has it.
type featureSign struct {
	feature
	sign string
}

// findFeatures returns one sign of each feature that the store has.
func (inv *Inventory) findFeatures() (found []featureSign, err error) {
	add := func(f feature, sign string) {
		if !slices.ContainsFunc(found, func(other featureSign) bool { return other.feature == f }) {
			found = append(found, featureSign{f, sign})
		}
	}
	for name := range inv.QueueDirs {
		if light, err := inv.IsLightQueue(name); err != nil {
			return nil, err
		} else if light {
			add(lightQueues, storedir.QueueDir+"/"+layout.LightQueuePrefix+"*")
			break
		}
	}
	if inv.Listed != nil {
		if topic, ok := inv.Listed.WithAttribute("cleanup.policy", "COMPACTION"); ok {
			add(compaction, "the topic "+topic)
		}
		if topic, ok := inv.Listed.WithAttribute("queue.type", "BatchCQ"); ok {
			add(batchQueues, "the topic "+topic)
		}
	}
	for _, parent := range []string{"", storedir.ConfigDir, compactionDir, rocksDir} {
		entries, err := segment.ReadDir(inv.files.FS, inv.files.Path(parent))
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			name := filepath.Join(parent, e.Name)
			if f, shows := inv.featureOf(name, e.IsDir); shows && e.IsDir {
				add(f, name+"/")
			} else if shows {
				add(f, name)
			}
		}
	}
	return found, nil
}

// featureOf returns the feature that a name in the store shows, if it shows any.
func (inv *Inventory) featureOf(name string, isDir bool) (f feature, shows bool) {
	parent, path := filepath.Dir(name), inv.files.Path(name)
	if !isDir {
		if ext := filepath.Ext(name); parent == rocksDir && (ext == ".sst" || ext == ".log") {
			info, _ := inv.files.FS.Stat(path) // a running broker may have removed it
			return rocksMessages, info.Size > 0
		}
		return controller, name == "epochFileCheckpoint" || name == "epochFileCheckpoint.bak"
	}
	holdsLog := slices.ContainsFunc(inv.files.LogDirs, func(dir string) bool { return strings.HasPrefix(dir+"/", path+"/") })
	switch rocks := slices.Contains(rocksMetadataDirs, name); {
	case rocks && inv.files.Lacks(inv.files.Path(storedir.ConfigDir, brokerjson.OffsetsFile)) && inv.Listed == nil:
		f = rocksOnly
	case rocks:
		f = rocksMetadata
	case parent == compactionDir:
		f = compaction
	case parent == rocksDir, !inv.BrokerWroteLast(), strings.HasPrefix(name, "."), slices.Contains(harmlessDirs, name), holdsLog:
		return f, false
	default:
		f = unknown
	}
	return f, inv.hasContents(path)
}

// RefuseFeatures keeps a writer from a store with a feature that mqfs does not understand.
func (inv *Inventory) RefuseFeatures() error {
	found, err := inv.findFeatures()
	if len(found) == 0 {
		return err
	}
	remedy := "mount it read-only"
	if found[0].feature == unknown {
		remedy += ", or move that out of the store if it is not the broker's"
	}
	return backend.Errorf(backend.ErrUnsupported, "the store %s uses %s (it has %s), which mqfs cannot keep in step with the log; %s",
		inv.files.Root, found[0].name, found[0].sign, remedy)
}

// NoteFeatures tells a reader what such features keep from showing.
func (inv *Inventory) NoteFeatures() error {
	found, err := inv.findFeatures()
	for _, f := range found {
		if f.effect != "" {
			inv.files.Note("the store %s uses %s (it has %s): %s", inv.files.Root, f.name, f.sign, f.effect)
		}
	}
	return err
}
