package reader

import (
	"errors"
	"slices"
	"strings"

	"mqfs/backend"
	"mqfs/engine/internal/keyindex"
	"mqfs/engine/internal/queuetable"
	"mqfs/engine/internal/storedir"
	"mqfs/layout"
)

// RebuildRemedy ends a message about a file that a broker's store lacks.
const RebuildRemedy = "complete the copy, or mount it with --writable to rebuild"

// Keys looks messages up in the Index, and among the keys that its files still lack.
type Keys struct{ r *Reader }

// Keys returns the lookups of this reader's store.
func (r *Reader) Keys() Keys { return Keys{r} }

// search is a query as the Index sees it.
type search struct {
	keyindex.Query
	indexes   []*keyindex.Index // the store's, and that of its derived queues if it has those
	unindexed storedir.Keys
}

// plan turns a query into a search of the log as it stands, or says why keys cannot be looked up.
func (k Keys) plan(query backend.KeyQuery) (s search, err error) {
	if k.r.files.Index == nil {
		return s, backend.Errorf(backend.ErrNoIndex, "keys cannot be looked up, as this store's Index is off (messageIndexEnable=false)")
	}
	add := func(t *queuetable.Topic) {
		for _, key := range query.Keys {
			s.Hashes = append(s.Hashes, layout.KeyHash([]byte(t.Name), []byte(key)))
		}
	}
	k.r.table.Read(func(state *queuetable.State) {
		s.From, s.To, s.unindexed = state.Start, state.End, state.Unindexed
		if s.indexes = []*keyindex.Index{k.r.files.Index}; state.DerivedKeys != nil {
			s.indexes = append(s.indexes, state.DerivedKeys)
		}
		var t *queuetable.Topic
		if err = state.NoIndex; err != nil {
			return
		} else if query.Topic != "" {
			if t, err = state.Topic(query.Topic); err != nil {
				return
			}
			add(t)
			s.From = max(s.From, firstLive(t))
		}
		if t == nil || strings.HasPrefix(t.Name, layout.LightQueuePrefix) { // whose records are indexed under their own topics
			for _, t := range state.Topics {
				add(t)
			}
		}
	})
	slices.Sort(s.Hashes)
	s.Hashes = slices.Compact(s.Hashes)
	return s, err
}

// firstLive returns an offset before which a topic has no live message, so that a
// lookup need not walk through deleted ones. Over many queues it is not worth finding.
func firstLive(t *queuetable.Topic) layout.LogOffset {
	const fewQueues = 64
	if len(t.Queues) > fewQueues {
		return t.Since
	}
	head := storedir.EndOfTime
	for _, q := range t.Queues {
		if !q.Empty() {
			head = min(head, q.Head)
		}
	}
	return max(head, t.Since)
}

// inFiles returns the part of a search that the Index files answer, up to where the unindexed keys take over.
func (k Keys) inFiles(s search) keyindex.Query {
	q := s.Query
	if len(s.unindexed) > 0 {
		q.To = s.unindexed[0].LogOffset
	}
	q.Scan = func(from, to layout.LogOffset, visit func(layout.LogOffset) bool) (bool, error) {
		start, _ := k.r.table.Bounds()
		var keys storedir.Keys
		for scanner := k.r.files.Log.Scan(max(from, start)); ; {
			r, ok, err := scanner.NextSound(to)
			if !ok {
				return true, err
			}
			keys = k.r.files.AppendInnerKeys(k.r.files.AppendKeys(keys[:0], r), r)
			if slices.ContainsFunc(keys, func(key keyindex.Key) bool { return q.Wants(key.Hash, key.LogOffset) }) && !visit(r.LogOffset()) {
				return false, nil
			}
		}
	}
	return q
}

// findInFiles returns the first page of what the Index files have.
func (k Keys) findInFiles(s search) (found []layout.LogOffset, _ error) {
	last := storedir.EndOfTime // each page is complete only as far as it goes
	for _, index := range s.indexes {
		page, err := index.Find(k.inFiles(s))
		if err != nil {
			return nil, err
		} else if len(page) > 0 {
			found, last = append(found, page...), min(last, page[len(page)-1])
		}
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(at layout.LogOffset) bool { return at > last }), nil
}

// Find implements backend.Reader.
func (k Keys) Find(query backend.KeyQuery, after *layout.ID) ([]layout.ID, error) {
	s, err := k.plan(query)
	if err != nil {
		return nil, err
	}
	if after != nil {
		s.From = max(s.From, after.Offset+1)
	}
	found, err := k.findInFiles(s)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		for _, key := range s.unindexed {
			if len(found) < keyindex.PageSize && s.Wants(key.Hash, key.LogOffset) {
				found = append(found, key.LogOffset)
			}
		}
		found = slices.Compact(found)
	}
	if len(found) == 0 && after == nil {
		return nil, k.gap(s)
	}
	ids := make([]layout.ID, len(found))
	for i, at := range found {
		ids[i].Offset = at
	}
	return ids, nil
}

// Has reports whether any message matches, or may match but is damaged.
func (k Keys) Has(query backend.KeyQuery) (bool, error) {
	s, err := k.plan(query)
	if err != nil {
		return false, err
	}
	var b backend.Batch
	var getErr error
	matches := func(at layout.LogOffset) bool {
		for b.SkipBodies = true; ; b.SkipBodies = false { // only a record's checksum tells another key from a damaged one
			_, getErr = k.r.Get([]layout.ID{{Offset: at}}, &b)
			if found := getErr != nil || slices.ContainsFunc(b.Items, func(item backend.Item) bool { return query.Matches(item.Record) }); found || b.Skipped == 0 {
				return found
			}
		}
	}
	found := slices.ContainsFunc(s.unindexed, func(key keyindex.Key) bool { return s.Wants(key.Hash, key.LogOffset) && matches(key.LogOffset) })
	for _, index := range s.indexes {
		if !found && err == nil {
			found, err = index.Any(k.inFiles(s), matches)
		}
	}
	if !IsDamage(getErr) {
		err = errors.Join(err, getErr)
	}
	if !found && err == nil {
		err = k.gap(s)
	}
	return found && err == nil, err
}

// Check returns an ErrNoIndex if keys cannot be looked up, or if some would not be found.
func (k Keys) Check() error {
	s, err := k.plan(backend.KeyQuery{})
	if err != nil {
		return err
	}
	return k.gap(s)
}

// gap returns an ErrNoIndex if a broker's Index is seen to leave out a record with keys, as a lookup that
// finds nothing then proves nothing. It looks at the start of each stretch of the log that no Index file covers.
func (k Keys) gap(s search) error {
	f := k.r.files
	if !k.r.following || !f.Foreign {
		return nil
	}
	files := slices.DeleteFunc(f.Index.Files(), func(file keyindex.File) bool { return file.Header.Next <= 1 })
	start, _ := k.r.table.Bounds()
	covered, where := layout.LogOffset(-1), "at the start of "+storedir.IndexDir+"/"
	for i := 0; ; i++ {
		to, lost := k.inFiles(s).To, false
		if i < len(files) {
			to = min(to, files[i].Header.FirstOffset)
		}
		err := f.Sample(max(covered, start), to, func(r layout.Record) bool {
			keys := f.AppendKeys(nil, r)
			if r.LogOffset() <= covered || r.LogOffset() >= to || len(keys) == 0 || !k.r.table.Live(r) {
				return true
			}
			lost = !k.derivedHas(s, keys[0])
			return false
		})
		if lost {
			return backend.Errorf(backend.ErrNoIndex, "some keys cannot be looked up, as a file is missing or incomplete %s; %s", where, RebuildRemedy)
		} else if err != nil || i == len(files) {
			return err
		}
		covered, where = max(covered, files[i].Header.LastOffset), "after "+f.Relative(f.Index.Path(files[i].Name))
	}
}

// derivedHas reports whether there is an Index of derived queues, and it has a key.
func (k Keys) derivedHas(s search, key keyindex.Key) (has bool) {
	s.Hashes, s.From, s.To, s.unindexed = []int32{key.Hash}, key.LogOffset, key.LogOffset+1, nil
	for _, index := range s.indexes[1:] {
		has, _ = index.Any(k.inFiles(s), func(layout.LogOffset) bool { return true }) // after an error it is not known to
	}
	return has
}

// Recent returns the distinct keys, as stored, of live messages among the newest Index entries.
func (k Keys) Recent(entries int) ([]string, error) {
	records, err := k.recentRecords(entries)
	if err != nil {
		return nil, err
	}
	var keys []string
	b := backend.Batch{SkipBodies: true}
	for _, at := range records {
		if _, err := k.r.Get([]layout.ID{{Offset: at}}, &b); err != nil && !IsDamage(err) {
			return nil, err
		}
		for _, item := range b.Items {
			for key := range item.Properties().Keys() {
				keys = append(keys, string(key))
			}
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func (k Keys) recentRecords(entries int) ([]layout.LogOffset, error) {
	s, err := k.plan(backend.KeyQuery{})
	if err != nil {
		return nil, err
	}
	var records []layout.LogOffset
	for _, key := range s.unindexed[max(len(s.unindexed)-entries, 0):] {
		records = append(records, key.LogOffset)
	}
	entries -= len(records)
	for _, index := range s.indexes {
		indexed, err := index.Newest(entries)
		if err != nil {
			return nil, err
		}
		records = append(records, indexed...)
	}
	slices.Sort(records)
	return slices.Compact(records), nil
}
