// Package freed remembers which stretches of the log hold no message any more.
//
// An Index entry, or a reader's place in a segment, may point into the middle of such a stretch, where no record starts.
// Only this map tells that from damage. A stretch is durably added before it is overwritten.
//
// Each segment has a file of entries: where a stretch starts and ends within the segment, and a CRC-32 of both.
package freed

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"
	"sort"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mqfs/engine/internal/commitlog"
	"mqfs/engine/internal/segment"
	"mqfs/internal/vfs"
	"mqfs/layout"
)

const (
	entrySize      = 12
	cachedSegments = 16
	// spareEntries is how many superseded entries are never worth a rewrite.
	spareEntries = 1024
)

// span is a stretch, counted from the start of its segment.
type span struct{ from, to uint32 }

// segmentMap is a file as it was read. Its spans are in order, and do not touch.
type segmentMap struct {
	file  vfs.Info
	spans []span
}

// next returns the first span that ends after a place.
func (m segmentMap) next(place uint32) (s span, ok bool) {
	i := sort.Search(len(m.spans), func(i int) bool { return m.spans[i].to > place })
	if i == len(m.spans) {
		return span{}, false
	}
	return m.spans[i], true
}

// Map is the freed stretches of one log. Lookups may run concurrently with anything. The caller serialises the changes.
type Map struct {
	disk vfs.FS
	dir  string
	log  *commitlog.Log

	mu     sync.Mutex
	cached *simplelru.LRU[layout.LogOffset, segmentMap]
	added  Stretch // covers all that has been added since TakeAdded
}

// New returns the map in dir. It touches no disk.
func New(disk vfs.FS, dir string, log *commitlog.Log) *Map {
	cached, _ := simplelru.NewLRU[layout.LogOffset, segmentMap](cachedSegments, nil) // fails only for a size below 1
	return &Map{disk: disk, dir: dir, log: log, cached: cached}
}

func (m *Map) path(base layout.LogOffset) string {
	return filepath.Join(m.dir, layout.FileName(int64(base)))
}

// End returns where the freed stretch ends that holds an offset. If the map cannot be read, there is none.
func (m *Map) End(at layout.LogOffset) (end layout.LogOffset, freed bool) {
	s, freed := m.find(at)
	return m.log.Base(at) + layout.LogOffset(s.to), freed
}

// Start returns where the freed stretch starts that leads up to an offset within its segment, or else that offset.
func (m *Map) Start(at layout.LogOffset) layout.LogOffset {
	if base := m.log.Base(at); at > base {
		if s, freed := m.find(at - 1); freed {
			return base + layout.LogOffset(s.from)
		}
	}
	return at
}

func (m *Map) find(at layout.LogOffset) (span, bool) {
	base := m.log.Base(at)
	in := func(known segmentMap) (span, bool) {
		place := uint32(at - base)
		if s, ok := known.next(place); ok && s.from <= place {
			return s, true
		}
		return span{}, false
	}
	m.mu.Lock()
	known, _ := m.cached.Get(base)
	m.mu.Unlock()
	if s, freed := in(known); freed { // what is freed stays so
		return s, true
	}
	known, _ = m.load(base)
	return in(known)
}

// Size returns how many bytes of a segment are freed.
func (m *Map) Size(base layout.LogOffset) (size int64) {
	known, _ := m.load(base)
	for _, s := range known.spans {
		size += int64(s.to - s.from)
	}
	return size
}

// load reads a segment's file, unless it is as it was.
func (m *Map) load(base layout.LogOffset) (segmentMap, error) {
	file, err := m.disk.Stat(m.path(base))
	if errors.Is(err, fs.ErrNotExist) {
		return segmentMap{}, nil
	} else if err != nil {
		return segmentMap{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if known, ok := m.cached.Get(base); ok && known.file == file {
		return known, nil
	}
	data, err := vfs.ReadFile(m.disk, m.path(base))
	if err != nil {
		return segmentMap{}, err
	}
	known := segmentMap{file, merge(decode(data))}
	m.cached.Add(base, known)
	return known, nil
}

// decode passes over entries that a crash has torn.
func decode(data []byte) (spans []span) {
	for be := binary.BigEndian; len(data) >= entrySize; data = data[entrySize:] {
		if be.Uint32(data[8:]) == crc32.ChecksumIEEE(data[:8]) {
			spans = append(spans, span{be.Uint32(data), be.Uint32(data[4:])})
		}
	}
	return spans
}

func encode(spans []span) (data []byte) {
	for _, s := range spans {
		data = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(data, s.from), s.to)
		data = binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data[len(data)-8:]))
	}
	return data
}

// merge sorts spans in place, and joins those that touch.
func merge(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	merged := spans[:0]
	for _, s := range spans {
		if n := len(merged); n > 0 && s.from <= merged[n-1].to {
			merged[n-1].to = max(merged[n-1].to, s.to)
		} else {
			merged = append(merged, s)
		}
	}
	return merged
}

// A Stretch is the log from From up to To, within one segment.
type Stretch struct {
	From layout.LogOffset
	To   layout.LogOffset
}

// Add durably adds stretches, which are in log order.
func (m *Map) Add(stretches []Stretch) error {
	if err := vfs.MkdirAll(m.disk, m.dir); err != nil {
		return err
	}
	for len(stretches) > 0 {
		var spans []span
		base := m.log.Base(stretches[0].From)
		for ; len(stretches) > 0 && m.log.Base(stretches[0].From) == base; stretches = stretches[1:] {
			spans = append(spans, span{uint32(stretches[0].From - base), uint32(stretches[0].To - base)})
		}
		if err := m.addTo(base, spans); err != nil {
			return err
		}
	}
	return m.disk.SyncDir(m.dir)
}

func (m *Map) addTo(base layout.LogOffset, spans []span) error {
	known, err := m.load(base)
	if err != nil {
		return err
	}
	entries := (known.file.Size + entrySize - 1) / entrySize
	if known.spans = merge(slices.Concat(known.spans, spans)); entries > 2*int64(len(known.spans))+spareEntries {
		err = vfs.ReplaceFile(m.disk, m.path(base), encode(known.spans))
	} else {
		err = m.write(base, encode(spans), entries*entrySize)
	}
	if err != nil {
		return err
	}
	known.file, _ = m.disk.Stat(m.path(base)) // without it, the file is just read again
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cached.Add(base, known)
	m.noteAdded(base+layout.LogOffset(spans[0].from), base+layout.LogOffset(spans[len(spans)-1].to))
	return nil
}

func (m *Map) write(base layout.LogOffset, data []byte, at int64) error {
	f, err := m.disk.Open(m.path(base), vfs.Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, at); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// Prune removes the files that do not describe a log with these bounds.
func (m *Map) Prune(start, end layout.LogOffset) error {
	entries, err := segment.ReadDir(m.disk, m.dir)
	for _, e := range entries {
		n, named := layout.ParseFileName(e.Name)
		base := layout.LogOffset(n)
		obsolete := !named || base < start
		if !obsolete && m.log.SegmentEnd(base) > end { // a broker may have cut the log
			known, _ := m.load(base)
			obsolete = len(known.spans) > 0 && base+layout.LogOffset(known.spans[len(known.spans)-1].to) > end
		}
		if obsolete {
			err = errors.Join(err, m.disk.Remove(filepath.Join(m.dir, e.Name)))
			m.mu.Lock()
			m.cached.Remove(base)
			m.mu.Unlock()
		}
	}
	return err
}
