package layout_test

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/google/go-cmp/cmp"

	"mqfs/internal/samples"
	"mqfs/layout"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func glob(parts ...string) []string { return must(filepath.Glob(filepath.Join(parts...))) }

func startOf(t *testing.T, path string) int64 {
	t.Helper()
	start, ok := layout.ParseFileName(filepath.Base(path))
	if !ok || layout.FileName(start) != filepath.Base(path) {
		t.Fatalf("the name of %s reads as %d, %v", path, start, ok)
	}
	return start
}

// readLog returns a store's records by position, having checked their checksums and each segment's blank.
func readLog(t *testing.T, s samples.Store) map[layout.LogOffset]layout.Record {
	t.Helper()
	records := map[layout.LogOffset]layout.Record{}
	for _, path := range glob(s.Dir, "commitlog", "*") {
		rest := must(os.ReadFile(path))
		for at := layout.LogOffset(startOf(t, path)); at < s.LogEnd; {
			if bytes.HasPrefix(rest, layout.AppendBlank(nil, int32(len(rest)))) {
				break
			}
			r, err := layout.ParseRecord(rest)
			if claimed, _ := layout.ClaimedOffset(rest); !sound(rest) || claimed != at {
				t.Fatalf("the record at %d, which claims %d, is refused: %v", at, claimed, err)
			}
			records[at] = r
			at, rest = at+layout.LogOffset(r.Size()), rest[r.Size():]
		}
	}
	return records
}

func describe(r layout.Record) samples.Message {
	props := r.Properties()
	m := samples.Message{
		Topic: string(r.Topic()), Queue: r.QueueID(), Offset: r.QueueOffset(), LogOffset: r.LogOffset(), Size: r.Size(),
		ID: r.ID().String(), UniqueKey: string(props.Get(layout.PropUniqueKey)), Tag: string(props.Tag()),
		Properties: map[string]string{}, Born: r.Born(), Stored: r.Stored(), Body: must(r.AppendBody([]byte{})),
		Keys: []string{},
	}
	for key := range props.Keys() {
		m.Keys = append(m.Keys, string(key))
	}
	for name, value := range props.All() {
		m.Properties[string(name)] = string(value)
	}
	return m
}

func TestSamplesDecode(t *testing.T) {
	samples.Each(t, func(t *testing.T, s samples.Store) {
		records := readLog(t, s)
		maps.DeleteFunc(records, func(_ layout.LogOffset, r layout.Record) bool { return !r.SysFlag().Queued() })
		if len(records) != len(s.Messages) {
			t.Fatalf("%d records belong in a queue, and RocketMQ served %d", len(records), len(s.Messages))
		}
		for _, want := range s.Messages {
			r := records[want.LogOffset]
			if got := describe(r); !reflect.DeepEqual(got, want) {
				t.Fatal(cmp.Diff(want, got))
			}
			if id, ok := layout.ParseID(want.ID); !ok || id != r.ID() {
				t.Fatalf("%s parses as %v, %v", want.ID, id, ok)
			}
		}
	})
}

func TestSampleRecordsReencode(t *testing.T) {
	samples.Each(t, func(t *testing.T, s samples.Store) {
		for at, r := range readLog(t, s) {
			if got := layout.AppendRecord(nil, r.Header(), string(r.Topic()), r.Properties(), r.StoredBody()); !bytes.Equal(got, r.Bytes()) {
				t.Fatalf("the record at %d:\n got %x\nwant %x", at, got, r.Bytes())
			}
		}
	})
}

func TestChecksumIsRocketMQs(t *testing.T) {
	whole := 0
	for at, r := range readLog(t, samples.Unpack(t, samples.Unusual5)) {
		covered := slices.Clone(r.Bytes()[:int(r.Size())-layout.ChecksumSize])
		if !bytes.Equal(layout.Seal(covered), r.Bytes()) {
			t.Fatalf("the checksum at %d differs", at)
		}
		// Template sets its checksum apart from a broker's properties, so only the other records can be equal.
		props := r.Properties()[:len(r.Properties())-layout.ChecksumSize]
		if props.Get("CLUSTER") == nil && props.Get(layout.PropRetryTopic) == nil {
			var template layout.Template
			template.Reset(r.Header(), string(r.Topic()), props)
			if got := template.Append(nil, r.StoredBody(), r.QueueOffset(), at); !bytes.Equal(got, r.Bytes()) {
				t.Fatalf("the record at %d:\n got %x\nwant %x", at, got, r.Bytes())
			}
			whole++
		}
	}
	if whole == 0 {
		t.Fatal("no record was compared whole")
	}
}

func TestTornSampleRecordIsRefused(t *testing.T) {
	s := samples.Unpack(t, samples.Crashed)
	within := int64(s.LogEnd) % s.SegmentSize
	segment := must(os.ReadFile(filepath.Join(s.Dir, "commitlog", layout.FileName(int64(s.LogEnd)-within))))
	if size, _ := layout.Prefix(segment[within:]); size != 357 || sound(segment[within:]) {
		t.Fatalf("the torn record has size %d, and sound is %v", size, sound(segment[within:]))
	}
}

func TestDamagedCompressedBodies(t *testing.T) {
	codecs := map[layout.SysFlag]bool{}
	for _, r := range readLog(t, samples.Unpack(t, samples.Unusual)) {
		codec := r.SysFlag() & 0x700
		if r.SysFlag()&layout.FlagCompressed == 0 || codecs[codec] {
			continue
		}
		codecs[codec] = true
		want := "kept" + string(must(r.AppendBody(nil)))
		for n := range len(r.StoredBody()) {
			if n > 24 && n < len(r.StoredBody())-12 && n%100 != 0 {
				continue // the frame's ends are where a decoder may stop quietly
			}
			cut := must(layout.ParseRecord(layout.AppendRecord(nil, r.Header(), "t", nil, r.StoredBody()[:n])))
			got, err := cut.AppendBody([]byte("kept"))
			if err == nil && string(got) != want || err != nil && string(got) != "kept" {
				t.Errorf("codec %#x, cut to %d of %d bytes, gives %d bytes and %v", codec, n, len(r.StoredBody()), len(got), err)
			}
		}
	}
	if len(codecs) != 4 {
		t.Fatalf("the sample has the codecs %v", codecs)
	}
}

func TestSampleQueuesReencode(t *testing.T) {
	samples.Each(t, func(t *testing.T, s samples.Store) {
		records := readLog(t, s)
		live, fillers := 0, 0
		for _, path := range glob(s.Dir, "consumequeue", "*", "*", "*") {
			offset := layout.QueueOffset(startOf(t, path) / layout.EntrySize)
			for raw := range slices.Chunk(must(os.ReadFile(path)), layout.EntrySize) {
				e := layout.ParseEntry(raw)
				switch {
				case e == layout.Filler():
					fillers++
				case e.Valid() && e.LogOffset >= s.LogStart:
					r := records[e.LogOffset]
					queue := filepath.Join(s.Dir, "consumequeue", string(r.Topic()), strconv.Itoa(int(r.QueueID())))
					if queue != filepath.Dir(path) || r.QueueOffset() != offset || e.End() > s.LogEnd {
						t.Fatalf("entry %d of %s leads to %+v", offset, path, r.Header())
					}
					if string(r.Topic()) != "SCHEDULE_TOPIC_XXXX" { // whose codes are due times
						e = layout.Entry{LogOffset: r.LogOffset(), Size: r.Size(), TagCode: layout.TagCode(r.Properties().Tag())}
					}
					live++
				}
				if got := e.Append(nil); !bytes.Equal(got, raw) {
					t.Fatalf("entry %d of %s is %x, want %x", offset, path, got, raw)
				}
				offset++
			}
		}
		undispatched := map[string]int{samples.Crashed: 260}[s.Name]
		if live != s.MessageCount-undispatched || (fillers > 0) != (s.Name == samples.Expired) {
			t.Fatalf("%d live entries and %d fillers for %d messages", live, fillers, s.MessageCount)
		}
	})
}

// indexed is one key of one record.
type indexed struct {
	hash   int32
	at     layout.LogOffset
	stored int64
}

func TestSampleIndexesReencode(t *testing.T) {
	samples.Each(t, func(t *testing.T, s samples.Store) {
		records := readLog(t, s)
		var keys []indexed
		for _, at := range slices.Sorted(maps.Keys(records)) {
			if r := records[at]; r.SysFlag().Indexed() {
				for key := range r.Properties().IndexKeys() {
					keys = append(keys, indexed{layout.KeyHash(r.Topic(), key), at, r.Stored()})
				}
			}
		}
		var previous layout.IndexHeader
		for _, path := range glob(s.Dir, "index", "*") {
			want := must(os.ReadFile(path))
			header := layout.ParseIndexHeader(want)
			if made, ok := layout.ParseIndexFileName(filepath.Base(path)); !ok || layout.IndexFileName(made) != filepath.Base(path) {
				t.Errorf("the name of %s reads as %v, %v", path, made, ok)
			}
			got := make([]byte, s.Index.FileSize())
			h := previous.Successor()
			for n := int32(1); n < header.Next; n++ {
				old := layout.ParseIndexEntry(want[s.Index.EntryAt(n):])
				// The record of an expired entry is gone, so its time has to come from the file.
				key := indexed{old.Hash, old.LogOffset, header.FirstStored + 1000*int64(old.Seconds)}
				switch {
				case old.LogOffset >= s.LogStart:
					key, keys = keys[0], keys[1:]
				case n == header.Next-1:
					key.stored = header.LastStored
				case n == 1:
					key.stored = header.FirstStored
				}
				slot := got[s.Index.SlotAt(s.Index.Slot(key.hash)):]
				e := h.Add(key.hash, key.at, key.stored, int32(binary.BigEndian.Uint32(slot)))
				if n == 1 && previous.Next == 0 && s.LogStart > 0 {
					e.Seconds = old.Seconds // counted from a file that has expired
				}
				binary.BigEndian.PutUint32(slot, uint32(n))
				copy(got[s.Index.EntryAt(n):], e.Append(nil))
			}
			if copy(got, h.Append(nil)); !bytes.Equal(got, want) {
				t.Fatalf("%s: %s", path, cmp.Diff(want, got))
			}
			previous = header
		}
		if previous.Next == 0 || len(keys) > 0 && (s.Name != samples.Crashed || keys[0].at != 399044) {
			t.Fatalf("%d keys are in no index file", len(keys))
		}
	})
}

func TestSampleCheckpoint(t *testing.T) {
	s := samples.Unpack(t, samples.Basic)
	raw := must(os.ReadFile(filepath.Join(s.Dir, "checkpoint")))
	c := layout.ParseCheckpoint(raw)
	full := layout.ParseIndexHeader(must(os.ReadFile(glob(s.Dir, "index", "*")[1])))
	if !bytes.Equal(c.Append(nil), raw) || c.Index != full.LastStored {
		t.Fatalf("the checkpoint reads as %+v; the last full index file ends at %d", c, full.LastStored)
	}
}
