package engine

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"testing"
)

// The checksum is put right, so that the fuzzer reaches what lies behind it.
func FuzzState(f *testing.F) {
	seed := (&state{queues: []queueState{{Key: queueKey{1, 2}}}}).encode()
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, b []byte) {
		b = binary.BigEndian.AppendUint32(bytes.Clone(b), crc32.ChecksumIEEE(b))
		if st := decodeState(b); st != nil && len(st.encode()) != len(b) {
			t.Fatalf("%d bytes decode to a state of %d", len(b), len(st.encode()))
		}
	})
}

// Any bytes anywhere in a store reach every decoder of the engine in its place: the log's scanner,
// queues, Index, marks, state and synced mark. A message that still reads has to be the one written.
func FuzzStoreFiles(f *testing.F) {
	for file := range uint8(24) {
		f.Add(file, uint16(file)*37, []byte("\xff\xff\xff\xff\x00\x00\x00\x01"))
	}
	f.Fuzz(func(t *testing.T, file uint8, at uint16, junk []byte) {
		s, want := twoQueues(t)
		paths, lengths := s.filesBelow(testDir)
		n := int(file) % len(paths)
		from := int(at) % lengths[n]
		s.overwrite(paths[n], int64(from), junk[:min(len(junk), lengths[n]-from)])
		_, _ = Check(t.Context(), testDir, s.options(ReadOnly)) // a refusal is a fair answer
		for _, access := range []Access{ReadOnly, Writable} {
			store, err := Open(testDir, s.options(access))
			if err != nil {
				continue
			}
			for q, bodies := range want {
				check := func(item Item) {
					if got := string(item.StoredBody()); got != bodies[item.QueueOffset()] {
						t.Fatalf("message %d of %v reads %q", item.QueueOffset(), q, got)
					}
				}
				_ = each(t, store, q, 0, check)
				_ = lookup(t, store, KeyQuery{Keys: bodies[:8]}, check)
			}
			must(t, store.Close())
		}
	})
}
