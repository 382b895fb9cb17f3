package storedir

import (
	"mqfs/backend"
	"mqfs/engine/internal/keyindex"
	"mqfs/layout"
)

// Keys are Index entries in memory, in log order.
type Keys []keyindex.Key

// Add adds an entry for each hash of one record.
func (k *Keys) Add(hashes []int32, at layout.LogOffset, stored int64) {
	for _, hash := range hashes {
		*k = append(*k, keyindex.Key{Hash: hash, LogOffset: at, Stored: stored})
	}
}

// AppendKeys appends the Index entries of a record.
func (f *Files) AppendKeys(keys Keys, r layout.Record) Keys {
	if r.SysFlag().Indexed() {
		keys.Add(f.AppendHashes(make([]int32, 0, 8), r.Topic(), r.Properties()), r.LogOffset(), r.Stored())
	}
	return keys
}

// AppendInnerKeys appends entries for the keys of the messages in a batch, which a broker does not index.
func (f *Files) AppendInnerKeys(keys Keys, r layout.Record) Keys {
	if !r.SysFlag().Batch() {
		return keys
	}
	messages, _ := r.Inner() // reading them reports the error
	var hashes []int32
	for _, m := range messages {
		hashes = f.AppendHashes(hashes, r.Topic(), m.Properties)
	}
	keys.Add(hashes, r.LogOffset(), r.Stored())
	return keys
}

// AppendHashes appends the hashes under which a message is indexed. There are none if the Index is off.
func (f *Files) AppendHashes(dst []int32, topic []byte, p layout.Properties) []int32 {
	if f.Index == nil || len(p) == 0 {
		return dst
	}
	for key := range p.IndexKeys() {
		dst = append(dst, layout.KeyHash(topic, key))
	}
	if f.IndexTags && p.Tag() != nil {
		dst = append(dst, TagHash(topic, p.Tag()))
	}
	return dst
}

// TagHash returns the hash under which a 5.5 broker indexes a tag, after the record's keys.
func TagHash(topic, tag []byte) int32 { return layout.KeyHash(topic, append([]byte("T#"), tag...)) }

// ReserveKeys makes room in the Index. A new Index file is named for the time.
func (f *Files) ReserveKeys(keys Keys) error {
	if len(keys) == 0 {
		return nil
	}
	return f.Index.Reserve(len(keys), f.Now())
}

// AddKeys writes keys for which there is room. After an error, the first n are in the Index.
func (f *Files) AddKeys(keys Keys) (n int, err error) {
	if len(keys) == 0 {
		return 0, nil
	}
	return f.Index.Add(keys)
}

// IndexShape returns the layout of Index files that settings ask for.
func IndexShape(s backend.Settings) layout.IndexShape {
	return layout.IndexShape{Slots: s.IndexSlots, Entries: s.IndexEntries}
}

// NewIndex returns another handle on the Index files, which can be loaded without disturbing Index.
func (f *Files) NewIndex() *keyindex.Index {
	return keyindex.New(f.IndexPool, f.lookupPool, f.Path(IndexDir), f.Path(SumsDir), IndexShape(f.Settings()))
}

// SetIndexShape changes the layout of Index files to the one found on disk.
func (f *Files) SetIndexShape(shape layout.IndexShape) {
	f.Index.SetShape(shape)
	s := f.Settings()
	if asked := IndexShape(s); asked != shape && asked != IndexShape(DefaultSettings()) {
		f.Note("the files in %s have %d slots and %d entries, not the %d and %d asked for by maxHashSlotNum and maxIndexNum; the files decide",
			f.Path(IndexDir), shape.Slots, shape.Entries, asked.Slots, asked.Entries)
	}
	s.IndexSlots, s.IndexEntries = shape.Slots, shape.Entries
	f.settings.Store(&s)
}
