package brokers

import (
	"time"

	"github.com/magiconair/properties"
)

// versionRocksDBIndex is that of RocketMQ 5.4.0, the first that can keep its Index in RocksDB.
const versionRocksDBIndex = 493

// IndexKind is where a broker looks keys up.
type IndexKind uint8

// The kinds of Index.
const (
	IndexInFiles IndexKind = iota
	IndexInRocksDB
	IndexHidden // either of those, as this user may not see the settings
	IndexOff
)

// Index is how a broker looks keys up.
type Index struct {
	Kind  IndexKind
	OffBy string        // the setting that makes it IndexOff
	Span  time.Duration // the longest time that one query of RocksDB may cover
}

// MayBeRocksDB reports whether the Index may leave out the messages that have no UNIQ_KEY.
func (i Index) MayBeRocksDB() bool { return i.Kind == IndexInRocksDB || i.Kind == IndexHidden }

func parseIndex(p *properties.Properties, hidden bool, version int) Index {
	const day, mostDays = 24 * time.Hour, 29 // a broker silently cuts a query short at 30 days
	switch fromFiles := p.GetBool("indexFileReadEnable", true); {
	case hidden && version >= versionRocksDBIndex:
		return Index{Kind: IndexHidden, Span: day}
	case !p.GetBool("messageIndexEnable", true):
		return Index{Kind: IndexOff, OffBy: "messageIndexEnable=false"}
	case fromFiles && !p.GetBool("indexFileWriteEnable", true):
		return Index{Kind: IndexOff, OffBy: "indexFileWriteEnable=false, while indexFileReadEnable=true"}
	case fromFiles:
		return Index{Kind: IndexInFiles}
	case !p.GetBool("indexRocksDBEnable", false):
		return Index{Kind: IndexOff, OffBy: "indexFileReadEnable=false, and indexRocksDBEnable=false"}
	}
	return Index{Kind: IndexInRocksDB, Span: day * time.Duration(min(max(p.GetInt("maxRocksDBIndexQueryDays", 1), 1), mostDays))}
}
